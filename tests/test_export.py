import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from giemsa.datamodules import SyntheticCells
from giemsa.errors import UserError
from giemsa.export import checks
from tests.helpers import TINY, best, giemsa, predictions, refusal


@pytest.fixture(scope="module")
def exported(shared, demo_run):
    return shared(
        "export", lambda folder: giemsa("export", "--ckpt_path", best(demo_run), "--output", folder / "model.onnx")
    )


@pytest.fixture(scope="module")
def hardest(demo_run):
    """The seven cells whose probability is the least settled, and those probabilities."""
    table = predictions(demo_run)
    table = table.loc[(table["probability"] - 0.5).abs().nsmallest(7).index]
    return [Image.open(SyntheticCells().locate().parent / name) for name in table["id"]], table[
        "probability"
    ].to_numpy()


@pytest.mark.slow
def test_one_file_gives_the_runs_probabilities_at_any_batch_and_image_size(exported, hardest):
    assert sorted(path.name for path in exported.iterdir()) == ["model.card.md", "model.onnx"]
    session, (images, expected) = onnxruntime.InferenceSession(exported / "model.onnx"), hardest
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["Uninfected", "Parasitized"]
    batch = np.stack([image.resize((64, 64), Image.Resampling.BILINEAR) for image in images])
    for count in (1, 7):
        assert session.run(None, {"images": batch[:count]})[0][:, 1] == pytest.approx(expected[:count], abs=0.001)
    whole = [session.run(None, {"images": np.asarray(image)[None]})[0][0, 1] for image in images]
    assert whole == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_the_card_and_the_file_name_no_patient_or_path(exported):
    card = (exported / "model.card.md").read_text()
    assert all(words in card for words in ("For research only", "by patient", "Sensitivity", "synthetic"))
    assert b".py" not in (exported / "model.onnx").read_bytes()[:20_000]
    assert "S00" not in card


@pytest.mark.slow
def test_int8_is_a_third_of_the_size(demo_run, exported):
    assert "In int8, validation sensitivity" in giemsa(
        "export", "--ckpt_path", best(demo_run), "--output", "small.onnx", "--int8"
    )
    assert Path("small.onnx").stat().st_size <= (exported / "model.onnx").stat().st_size / 3
    assert "classes" in onnxruntime.InferenceSession("small.onnx").get_modelmeta().custom_metadata_map


@pytest.mark.parametrize(("label", "metric"), [(1, "sensitivity"), (0, "specificity")])
def test_int8_may_lose_half_a_point_and_no_more(label, metric):
    labels = np.arange(400) % 2
    calls = labels.copy()
    calls[label] = 1 - label
    assert checks.require_little_loss(labels, labels, calls)[metric] == pytest.approx(0.005)
    calls[label + 2] = 1 - label
    with pytest.raises(UserError, match=f"loses 1.00 points of validation {metric}"):
        checks.require_little_loss(labels, labels, calls)


@pytest.mark.slow
def test_a_file_that_fails_its_check_is_not_written(tiny_run, monkeypatch):
    monkeypatch.setattr("giemsa.export.graph.Runner.__call__", lambda self, pixels: np.zeros((len(pixels), 2)))
    assert "differs from the checkpoint" in refusal("export", "--ckpt_path", best(tiny_run), "--output", "model.onnx")
    assert list(Path().iterdir()) == []


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
def test_a_vit_trains_from_the_cache_and_exports(cells):
    vit = ("--model.backbone", "vit_tiny_patch16_224", "--model.augmentation.flips", "false")
    vit += ("--model.drop_layers", json.dumps([f"blocks.{index}" for index in range(10)]))
    stages = '[{"epochs": 1, "lr": 0.001}, {"epochs": 1, "lr": 0.001, "unfreeze": ["blocks.11", "norm"]}]'
    flags = ("--data.path", cells / "manifest.csv", "--finetuning.stages", stages, "--run_dir", "run")
    assert giemsa("fit", *TINY, *vit, *flags).count("Feature cache: on") == 2
    giemsa("export", "--ckpt_path", best("run"), "--output", "vit.onnx")
    table = predictions("run")[:3]
    batch = np.stack([Image.open(cells / name).resize((32, 32), Image.Resampling.BILINEAR) for name in table["id"]])
    exported = onnxruntime.InferenceSession("vit.onnx").run(None, {"images": batch})[0][:, 1]
    assert exported == pytest.approx(table["probability"].to_numpy(), abs=1e-4)
