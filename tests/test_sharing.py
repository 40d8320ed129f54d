from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from giemsa import checkpoint, workflows
from giemsa.datamodules import ClinicalTable
from giemsa.datamodules.tables.synthetic import draw_table
from giemsa.errors import UserError
from giemsa.export.shared_checkpoint import write_shared_checkpoint
from giemsa.lightning_modules import ClinicalEnsembles, FieldClassifier, ImageClassifier, ThickClassifier
from tests.drawn_laboratory import draw_laboratory
from tests.helpers import ROOT, TINY_TABLE, best, giemsa, predictions, read_json, refusal
from tests.test_ensembles import trainer
from tests.test_thick_fields import thick, thick_run  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_plots")
FORMAT_1 = ROOT / "tests/fixtures/format-1"


def secrets_of(path):
    """The bytes that a checkpoint's private section is made of, in pieces that nothing else would hold."""
    private = checkpoint.load(path)["giemsa"]["private"]
    known = private["provenance"]
    texts = [known["salt"], known["data_path"], *known["seen_patients"], *known["seen_contents"][:20]]
    tensors = [private.get("background"), known.get("signatures"), (private.get("memory") or {}).get("pixels")]
    arrays = [tensor.numpy().tobytes() for tensor in tensors if tensor is not None]
    return [text.encode() for text in texts if text] + [array[len(array) // 2 :][:400] for array in arrays]


def assert_left_out(secrets, source, shared="shared.ckpt"):
    original, written = Path(source).read_bytes(), Path(shared).read_bytes() + Path(f"{shared}.card.md").read_bytes()
    assert [secret for secret in secrets if secret not in original] == []
    assert [secret for secret in secrets if secret in written] == []


@pytest.mark.slow
def test_a_shared_clinical_model_holds_nothing_that_was_planted_and_predicts_the_same():
    frame = draw_table(150, seed=0).assign(patient=lambda rows: "Kofi-" + rows.index.astype(str))
    frame.loc[:1, "district"], frame["site"] = "Hermitage", np.where(frame.index < 100, "Lyonesse", "Xanadu")
    Path("ward-seven").mkdir()
    frame.to_csv("ward-seven/table.csv", index=False)
    flags = ("--model.models", "[catboost]", "--model.candidates", 1, "--model.cv_folds", 2, "--run_dir", "run-of-Ama")
    flags += ("--explanations.patients", "[Kofi-17]", "--wandb.name", "Abena", "--wandb.tags", "[Yaw]")
    flags += ("--data.hold_out", "site=Xanadu", "--data.subgroups", "[site]")
    giemsa("fit", *TINY_TABLE, *flags, "--data.path", "ward-seven/table.csv")
    source = best("run-of-Ama")
    before = source.read_bytes()
    giemsa("export", "--ckpt_path", source, "--output", "shared.ckpt")
    assert_left_out([*secrets_of(source), b"ward-seven", b"Kofi-17", b"Abena", b"Yaw", b"Xanadu"], source)
    assert not any(
        text in Path("shared.ckpt").read_bytes() for text in (b"Kofi", b"Hermitage", b"Lyon", b"of-Ama", b"/tmp")
    )
    assert "The categories of district: North, River, Town." in Path("shared.ckpt.card.md").read_text()
    assert list(checkpoint.load(Path("shared.ckpt"))["giemsa"]["model"]["pipelines"]["catboost"]) == ["tuned"]

    output = giemsa("test", "--ckpt_path", "shared.ckpt", "--data.path", "ward-seven/table.csv", "--run_dir", "out")
    assert "overlap was not checked" in output
    tested, columns = predictions("run-of-Ama").query("split == 'test'"), ["probability", "prediction", "reason"]
    pd.testing.assert_frame_equal(
        predictions("out").set_index("id").loc[tested["id"], columns], tested.set_index("id")[columns]
    )

    assert "not as giemsa wrote it" in refusal("export", "--ckpt_path", "shared.ckpt", "--output", source)
    assert "the checkpoint itself" in refusal("export", "--ckpt_path", "shared.ckpt", "--output", "./shared.ckpt")
    assert source.read_bytes() == before


def test_a_text_that_the_user_kept_is_not_shared_if_few_have_it():
    frame = draw_table(150, seed=0)
    frame.loc[:1, "district"] = "Hermitage"
    frame.to_csv("table.csv", index=False)
    giemsa("fit", *TINY_TABLE, "--data.path", "table.csv", "--data.categorical", "[District]", "--run_dir", "run")
    with pytest.raises(UserError, match=r"'district' has texts that fewer than 3 training rows share \(Hermitage\)"):
        write_shared_checkpoint(ClinicalEnsembles.load_from_checkpoint(best("run")), "shared.ckpt")
    assert not list(Path().glob("shared*"))


def test_a_released_clinical_model_keeps_its_ranges_without_its_rows():
    source = best(FORMAT_1 / "table")
    write_shared_checkpoint(ClinicalEnsembles.load_from_checkpoint(source), "shared.ckpt")
    assert_left_out([*secrets_of(source)], source)
    rows = pd.read_csv(FORMAT_1 / "rows.csv")
    rows.loc[0, "haemoglobin"] = 900
    rows.to_csv("rows.csv", index=False)
    original, shared = (
        workflows.predict(trainer(path.stem), ClinicalEnsembles.load_from_checkpoint(path), ClinicalTable("rows.csv"))
        for path in (source, Path("shared.ckpt"))
    )
    assert "outside the training range" in shared.predictions["reason"][0]
    pd.testing.assert_frame_equal(shared.predictions, original.predictions)


@pytest.mark.parametrize(
    ("kind", "run"),
    [
        (ImageClassifier, None),
        (ImageClassifier, "tiny_run"),
        pytest.param(FieldClassifier, "fields_run", marks=pytest.mark.slow),
        pytest.param(ThickClassifier, "thick_run", marks=pytest.mark.slow),
    ],
)
def test_a_shared_image_model_holds_no_image_and_gives_the_same_scores(kind, run, request):
    source = best(request.getfixturevalue(run) if run else FORMAT_1 / "images")
    model = kind.load_from_checkpoint(source).eval()
    write_shared_checkpoint(model, "shared.ckpt")
    assert_left_out(secrets_of(source), source)
    shared, images = kind.load_from_checkpoint("shared.ckpt").eval(), torch.rand(3, 3, 32, 32)
    assert torch.equal(shared(images), model(images))
    assert (shared.decision, getattr(shared, "domain", None)) == (model.decision, getattr(model, "domain", None))
    # As text, since the look of cut-outs is partly NaN.
    assert repr(shared.operating_point) == repr(model.operating_point)
    # Sums over the healthy patients and over the others, and nothing of a single one.
    assert all(len(laboratory.slides) <= 2 for laboratory in shared.operating_point.laboratories)


@pytest.mark.slow
def test_a_shared_model_of_whole_fields_diagnoses_the_same(fields_run):
    giemsa("export", "--ckpt_path", best(fields_run), "--output", "shared.ckpt")
    assert_left_out([b"north"], best(fields_run))
    draw_laboratory("new", ["P1"], seed=5, boxed="none")
    for name, path in (("original", best(fields_run)), ("shared", "shared.ckpt")):
        giemsa("diagnose", "--ckpt_path", path, "--data.path", "new/fields.csv", "--run_dir", name)
        assert read_json(name, "summary.json")["from_known_laboratories"] == 1
    assert Path("shared/patients.csv").read_text() == Path("original/patients.csv").read_text()
