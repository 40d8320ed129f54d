"""What thick models share with thin ones: compare, the ONNX file, and learning from a review."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import maximum_filter
from sklearn.metrics import average_precision_score

from giemsa import load
from giemsa.fields.objects import match_in_boxes
from tests.drawn_laboratory import draw_thick_laboratory, write_boxes
from tests.helpers import FORMAT_2, best, giemsa, predictions, read_json, refusal
from tests.published_files import methods_of
from tests.test_thick_fields import STORED_THICK, TINY_THICK, thick, thick_run  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_plots")
QUIET = ("--explanations.samples", 0)


def precision_of(table):
    found, boxed = table[table["found"]], table["label"] == "infected"
    return average_precision_score(boxed[found.index], found["probability"]) * boxed[found.index].sum() / boxed.sum()


@pytest.mark.slow
def test_compare_pools_folds_and_pairs_models_that_propose_other_objects():
    truth = draw_thick_laboratory("data", [f"P{number}" for number in range(8)], boxed=None)
    write_boxes("data", truth.drop(truth.index[::5]))
    for name, flags in {"near": ("--model.cell_width", 32), "far": ("--model.cell_width", 26)}.items():
        for fold in range(2):
            folds = ("--data.folds", 2, "--data.fold", fold, "--run_dir", f"runs/{name}-{fold}")
            giemsa("fit", *TINY_THICK, *QUIET, *flags, "--data.path", "data", *folds)
    assert "average precision" in giemsa("compare", "runs", "--run_dir", "both")
    compared, expected = read_json("both", "comparison.json"), {}
    for name in ("far", "near"):
        table = pd.concat([predictions(f"runs/{name}-{fold}") for fold in range(2)], ignore_index=True)
        table, test = table[table["split"] == "test"], compared["models"][name]["test"]
        expected[name] = precision_of(table)
        assert (test["n"], test["average_precision"]["value"]) == (16, pytest.approx(expected[name]))
        alarms = (table["prediction"].eq("infected") & table["label"].ne("infected")).sum()
        assert test["false_alarms_a_field"]["value"] == pytest.approx(alarms / 16)
        by_fold = [read_json(f"runs/{name}-{fold}/metrics.json")["test"]["white_cell_f1"]["value"] for fold in range(2)]
        assert min(by_fold) - 1e-9 <= test["white_cell_f1"]["value"] <= max(by_fold) + 1e-9
    (difference,) = compared["differences"]
    assert difference["n"] == 16
    assert difference["average_precision"]["value"] == pytest.approx(expected["far"] - expected["near"])
    assert "16 fields from 8 patients" in methods_of("both")


def test_a_released_run_is_compared_once_it_is_tested_again():
    assert "giemsa test" in refusal("compare", STORED_THICK)
    truth = draw_thick_laboratory("new", ["F", "V"], seed=2, boxed=None)
    write_boxes("new", truth.drop(truth.index[::4]))
    for run in ("a", "b"):
        giemsa("test", "--ckpt_path", best(STORED_THICK), "--data.path", "new", *QUIET, "--run_dir", run)
    giemsa("compare", "a", "b", "--run_dir", "both")
    compared, own = read_json("both", "comparison.json"), read_json("a", "metrics.json")["test"]
    assert own["false_alarms_a_field"]["value"] > 1
    for name in ("average_precision", "sensitivity", "false_alarms_a_field", "white_cell_f1"):
        assert compared["models"]["a"]["test"][name] == pytest.approx(own[name])
        assert compared["differences"][0][name] == {"value": 0, "low": 0, "high": 0}
    assert "among themselves" in refusal("compare", "a", FORMAT_2 / "fields")
    pd.read_csv("a/scored_fields.csv").assign(white_cells_matched=0).to_csv("a/scored_fields.csv", index=False)
    assert "not as the run left it" in refusal("compare", "a", "b", "--run_dir", "edited")


@pytest.mark.slow
@pytest.mark.parametrize("is_released", [False, True])
def test_the_onnx_file_finds_what_giemsa_finds_when_used_as_its_card_says(thick_run, thick, is_released):  # noqa: F811
    model = best(STORED_THICK if is_released else thick_run)
    assert "fp32 only" in refusal("export", "--ckpt_path", model, "--output", "model.onnx", "--int8")
    giemsa("export", "--ckpt_path", model, "--output", "model.onnx")
    session, reader = onnxruntime.InferenceSession("model.onnx"), load(model)
    stored = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    photograph = np.asarray(Image.open(thick / "new/images/1-0.png"))
    field, objects = reader.scorer.film.prepare(photograph), reader.read(photograph)
    (centres,) = session.run(["centres"], {"field": field.pixels, "places": np.zeros((1, 2), np.float32)})
    parasites, white_cells = (
        2 * np.argwhere((own == maximum_filter(own, 9)) & (own >= floor))[:, ::-1] + 1
        for own, floor in zip(centres, (0.03, stored["white_cell_floor"]), strict=True)
    )
    (probabilities,) = session.run(["probabilities"], {"field": field.pixels, "places": parasites.astype(np.float32)})
    called = pd.DataFrame(parasites[probabilities >= stored["threshold"]] / field.zoom, columns=["x", "y"])
    own = objects[objects["infected"]].assign(width=12, height=12)
    assert len(own) >= 9
    assert len(called) == pytest.approx(len(own), abs=1)
    assert (match_in_boxes(own, called, np.ones(len(called))) < 0).sum() <= 1
    assert len(white_cells) == objects["kind"].eq("white_cell").sum() > 0


@pytest.mark.slow
def test_adapt_learns_from_a_review_what_the_laboratory_calls_a_parasite(thick_run):  # noqa: F811
    """In this laboratory, what the model learned as P. vivax is an artefact."""

    def calls(model, truth, folder):
        reader, found = load(model), []
        for name, own in truth[truth["infected"]].groupby("path"):
            objects = reader.read(f"{folder}/{name}").query("infected")
            found.append(own.assign(called=match_in_boxes(own, objects, objects["probability"].to_numpy()) >= 0))
        return pd.concat(found).groupby("label")["called"].mean()

    truth = draw_thick_laboratory("photos", [f"L{number}" for number in range(8)], seed=5, boxed=None)
    giemsa("diagnose", "--ckpt_path", best(thick_run), "--data.path", "photos", "--run_dir", "diagnosed")
    queue = pd.read_csv("diagnosed/suspects.csv")[:150].assign(model=read_json("diagnosed", "review.json")["model"])
    for name, own in queue.groupby("field"):
        rings = truth[(truth["path"] == name) & (truth["label"] == "falciparum")]
        matches = match_in_boxes(rings, own, own["probability"].to_numpy())
        queue.loc[own.index, "label"] = np.where(np.isin(np.arange(len(own)), matches), "infected", "artefact")
    # These clean fields leave the survey too few uncalled objects to draw.
    queue.loc[queue.index[-15:], "chosen"] = "survey"
    queue[["field", "x", "y", "label", "chosen", "model"]].to_csv("corrections.csv", index=False)
    stages = ("--finetuning.stages", "[{epochs: 3, lr: 2.0e-3, unfreeze: all}]", "--data.cells_per_epoch", 512)
    flags = ("--ckpt_path", best(thick_run), "--data.path", "photos", "--data.batch_size", 16, *stages)
    printed = giemsa("fit", "--config", "adapt", *flags, "--data.corrections", "corrections.csv", "--run_dir", "run")
    assert "false alarms a field" in printed
    assert set(read_json("run", "metrics.json")["val"]) == {"sensitivity", "false_alarms_a_field"}
    assert pd.read_csv("run/splits.csv").dropna(subset="patient").groupby("patient")["split"].nunique().max() == 1
    new = draw_thick_laboratory("new", ["N1", "N2"], seed=6, boxed=None)
    before, after = (calls(best(run), new, "new") for run in (thick_run, "run"))
    # The fields that the model remembers still teach the opposite, so some calls stay.
    assert after["vivax"] < before["vivax"] - 0.3
    assert after["falciparum"] > 0.7
    assert load(best("run")).read("new/images/0-0.png")["kind"].eq("white_cell").any()


def test_unlabelled_thick_smears_are_refused_with_what_to_do(thick):  # noqa: F811
    flags = ("--data.path", thick / "east", "--data.unlabelled", f"[{thick / 'well'}]", "--data.drawn_fields", 0)
    assert "Review those photographs" in refusal("check", *TINY_THICK, *flags)
