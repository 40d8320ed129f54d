"""The model that comes with giemsa."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score

from giemsa import load
from giemsa.fields.drawing import draw_photograph
from giemsa.fields.drawing.fields import draw_any_laboratory
from giemsa.fields.objects import centres, match_objects, nearest_objects
from giemsa.paths import SHIPPED_MODEL
from tests.drawn_laboratory import OTHER_STAIN, draw_laboratory
from tests.helpers import FORMAT_2, ROOT, best, giemsa, read_json, refusal

sys.path.append(str(ROOT / "benchmarks"))
import left_out

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(scope="module")
def reader():
    return load()


def tensors_in(value):
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [value] if isinstance(value, torch.Tensor) else [tensor for part in parts for tensor in tensors_in(part)]


def test_it_is_small_started_from_nothing_and_holds_only_weights():
    checkpoint = torch.load(SHIPPED_MODEL, weights_only=True)
    assert SHIPPED_MODEL.stat().st_size < 5e6
    assert checkpoint["giemsa"]["config"]["model"]["init_args"]["weights"] == "none"
    assert checkpoint["giemsa"]["private"] == {}
    assert len(tensors_in(checkpoint)) == len(checkpoint["state_dict"])
    assert "National Library of Medicine" in checkpoint["giemsa"]["card"]["credits"]


def test_the_demo_needs_no_checkpoint_and_its_patients_are_right(reader):
    printed = giemsa("diagnose", "--config", "demo_patients", "--run_dir", "demo")
    patients = pd.read_csv("demo/patients.csv")
    assert patients["result"].tolist() == ["not detected", "detected", "detected", "not detected"]
    assert not patients["unlike_training"].any()
    assert [read_json("demo/metrics.json")["test"][name]["value"] for name in ("sensitivity", "specificity")] == [1, 1]
    ill = patients[patients["known_result"] == "positive"]
    assert ill["known_parasitaemia"].between(ill["low"], ill["high"]).all()
    np.testing.assert_allclose(100 * ill["infected"] / ill["red_cells"], ill["known_parasitaemia"], rtol=0.25)
    assert "Results on those are no test" in " ".join(printed.split())
    assert "National Library of Medicine" in Path("demo/methods.txt").read_text().replace("\n", " ")
    shutil.copytree("demo/records", "again/records")
    giemsa("diagnose", "--config", "demo/config.yaml", "--run_dir", "again")
    pd.testing.assert_frame_equal(pd.read_csv("again/patients.csv"), patients)


def test_it_calls_parasites_of_every_form_also_outside_the_red_cells(reader):
    called, false = [], 0
    for seed in range(2 * 10**9, 2 * 10**9 + 12):
        field = draw_any_laboratory(seed, 576, 48, 0.08)
        objects = reader.read(field.photograph)
        assert objects["probability"].notna().all()
        nearest, _ = nearest_objects(objects, centres(field.truth))
        called.append(objects.iloc[nearest[field.truth["shows"]]])
        false += objects["infected"].drop(index=nearest).sum()
    called = pd.concat(called)
    assert called["infected"].mean() > 0.7
    assert called.query("kind != 'red_cell'")["infected"].sum() >= 2
    assert false < 0.15 * len(called)


def test_white_cells_and_platelets_are_scored_and_not_called_and_can_be_corrected(reader):
    field = draw_photograph(5, size=(960, 720), white_cells=1.5, platelets=3)
    objects = reader.read(field.photograph)
    others = objects.query("kind != 'red_cell'")
    assert others["kind"].value_counts().reindex(["white_cell", "parasite"]).min() >= 3
    assert others["probability"].notna().all()
    assert not objects["infected"].any()
    assert (match_objects(field.truth.query("kind == 'white_cell' and not at_edge"), others) >= 0).mean() > 0.7

    Path("photos/P1").mkdir(parents=True)
    Image.fromarray(field.photograph).save("photos/P1/field.png")
    marks = others.drop_duplicates("kind")[["x", "y"]].assign(id="P1/field.png", label="schizont")
    marks.to_csv("corrections.csv", index=False)
    giemsa("diagnose", "--data.path", "photos", "--data.corrections", "corrections.csv", "--run_dir", "out")
    assert pd.read_csv("out/patients.csv")[["result", "confirmed"]].to_numpy().tolist() == [["detected", 2]]


@pytest.mark.slow
@pytest.mark.parametrize("is_annotated", [True, False])
def test_adapt_starts_from_it_and_practises_on_drawn_cells(is_annotated, reader):
    folder, settings = ("local", {}) if is_annotated else ("local/uninfected", {"infected_share": 0, "boxed": "none"})
    draw_laboratory(
        folder, [f"L{number}" for number in range(5)] if is_annotated else [""] * 5, **settings, **OTHER_STAIN
    )
    flags = ("--data.cells_per_epoch", 128, "--explanations.samples", 0, "--run_dir", "run")
    assert "drawn ones stand in" in giemsa("fit", "--config", "adapt", "--data.path", "local", *flags)
    assert read_json("run/fields.json")["adaptation"]["earlier"]["after"]["average_precision"] > 0.9
    methods = " ".join(Path("run/methods.txt").read_text().split())
    assert all(words in methods for words in ("they were drawn by giemsa", "stained spots", "CC BY 4.0"))
    assert "CC BY 4.0" in " ".join(read_json("run/summary.json")["caveats"])
    adapted = load(best("run"))
    assert adapted.model.card["credits"] == reader.model.card["credits"]
    assert adapted.scorer.kinds == reader.scorer.kinds
    field = draw_photograph(9, 40, (640, 480), 0.15, coverage=0.5, **OTHER_STAIN)
    before, after = (one.read(field.photograph) for one in (reader, adapted))
    is_ill = after.index.isin(match_objects(field.truth.query("infected"), after))
    assert after["infected"][is_ill].sum() >= before["infected"][is_ill].sum() > 0
    assert after["infected"][~is_ill].mean() < 0.05
    assert adapted.point.borrows_sensitivity != is_annotated
    # Healthy fields alone move the threshold, and need not improve the ranking.
    if is_annotated:
        was, now = (average_precision_score(is_ill, objects["probability"]) for objects in (before, after))
        assert now > was
    assert "This run is finished" in giemsa("fit", "--config", "adapt", "--data.path", "local", *flags)


@pytest.mark.slow
def test_the_other_commands_take_it_by_name_and_credit_its_data(laboratory):
    giemsa("export", "--ckpt_path", "shipped", "--output", "shared.ckpt")
    assert "CC BY 4.0" in Path("shared.ckpt.card.md").read_text()
    other = best(FORMAT_2 / "adapt")
    giemsa("test", "--ckpt_path", "shipped", "--data.path", laboratory, "--run_dir", "alone")
    assert "no test" in " ".join(read_json("alone/summary.json")["caveats"])
    assert read_json("alone/metrics.json")["test"]["average_precision"]["value"] > 0.9
    assert "prevalence" in refusal("test", "--ckpt_path", "shipped", other, "--data.path", laboratory)


def test_the_benchmark_counts_a_parasite_without_a_score_and_a_second_call_as_errors():
    square = {"width": 50, "height": 50, "y": 0}
    objects = pd.DataFrame({"x": [0, 20, 200, 300, 400], "probability": [0.9, 0.8, 0.7, 0.95, np.nan], **square})
    objects = objects.assign(kind="red_cell", infected=objects["probability"] > 0.75)
    boxes = pd.DataFrame({"x": [10, 200, 300, 400], "kind": ["infected", "infected", "ignored", "infected"], **square})
    figures = left_out.measure(left_out.judge(objects, boxes, boxes_healthy_cells=False))
    assert figures == pytest.approx({"parasites": 3, "scored": 2 / 3, "AP": (1 + 2 / 3) / 3, "sensitivity": 1 / 3})


@pytest.mark.slow
def test_it_keeps_its_figures_in_laboratories_that_it_did_not_learn_from(real_data, reader):
    """On the patients who are not sealed, since a failure here guides a change."""
    (figures,) = left_out.score_laboratory(reader, real_data, "lahore", False, ["none"])
    assert figures["scored"] == 1
    assert figures["AP"] >= 0.74
    assert figures["sensitivity"] >= 0.55
    assert left_out.score_healthy(reader, real_data, "all_idb", False)["alarms in 1,000"] <= 0.5
