"""Training on whole fields, diagnosing with that model, and adapting it."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score

from giemsa import checkpoint, load
from giemsa.evaluation.decision import DecisionSettings, fit_decision
from giemsa.fields.objects import match_objects
from giemsa.fields.screening import Screening
from giemsa.fields.tally import Tally
from giemsa.fields.thin import enlargement_odds
from giemsa.jobs.fields.thresholds import LeastSensitivity, UnbiasedCount
from giemsa.jobs.fields.validation import tally_slides
from tests.drawn_laboratory import OTHER_STAIN, TINY_FIELDS, draw_laboratory, loaded_fields, write_boxes
from tests.helpers import CONFIGS, assert_same_run, best, callback, giemsa, predictions, read_json, refusal
from tests.published_files import methods_of
from tests.test_resume import stopped

pytestmark = pytest.mark.usefixtures("no_plots")
BRIEFLY = ("--data.cells_per_epoch", 96, "--finetuning.stages", "[{epochs: 2, lr: 1.0e-3, unfreeze: all}]")
ADAPT = ("fit", "--config", "adapt", "--data.cells_per_epoch", 1024, "--explanations.samples", 0)


@pytest.fixture
def truth(laboratory):
    return pd.read_json(laboratory.parent / "truth.json")


@pytest.fixture(scope="session")
def other_laboratory(shared):
    def build(folder):
        draw_laboratory(folder / "local", ["L1", "L2", "L3", "L4"], seed=11, **OTHER_STAIN)
        draw_laboratory(folder / "well/uninfected", [""] * 6, 1, 0, seed=12, boxed="none", **OTHER_STAIN)
        draw_laboratory(folder / "new", ["M1", "M2"], seed=13, **OTHER_STAIN).to_json(folder / "truth.json")

    return shared("other-laboratory", build)


def diagnosed(model, path, run="out"):
    giemsa("diagnose", "--ckpt_path", best(model), "--data.path", path, "--run_dir", run)
    return pd.read_csv(Path(run, "objects.csv")), pd.read_csv(Path(run, "patients.csv")).set_index("patient")


def with_calls(truth, objects):
    parts = []
    for name, cells in truth.groupby("path"):
        own = objects[objects["field"] == name]
        matches = match_objects(cells, own)
        calls = own.iloc[matches][["probability", "infected"]].set_axis(cells.index).add_prefix("called_")
        parts.append(cells.join(calls)[matches >= 0])
    return pd.concat(parts)


def test_the_figures_are_those_of_whole_fields_and_diagnose_gives_the_same_calls(fields_run, laboratory, truth):
    cells, scores = predictions(fields_run).query("split == 'test'"), read_json(fields_run, "metrics.json")["test"]
    in_fields = cells[cells["source"] == "north"]
    infected, called = in_fields["label"] == "infected", in_fields["prediction"] == "infected"
    assert scores["n"] == len(in_fields) < len(cells)
    assert scores["false_alarms"]["value"] == pytest.approx(1000 * called[~infected].mean())
    assert scores["sensitivity"]["value"] == pytest.approx(called[infected].mean())
    assert scores["average_precision"]["value"] == pytest.approx(
        average_precision_score(infected, in_fields["probability"])
    )
    assert scores["average_precision"]["value"] > 0.9
    # This model is never sure of a cell, so no density would be detected without a review.
    assert in_fields["probability"].max() < 0.95
    assert scores["detection_limit"]["value"] is None
    sources = pd.read_csv(fields_run / "sources.csv").query("split == 'test'").set_index("source")
    hits = (
        cells.query("label == 'infected'")
        .groupby("source")["prediction"]
        .agg(lambda calls: calls.eq("infected").mean())
    )
    assert sources["sensitivity"].to_dict() == pytest.approx(hits.to_dict())
    report = (fields_run / "report.html").read_text()
    assert "false alarms for each 1,000" in report.partition("</h1>")[0]
    assert "Accuracy" not in report.partition("</header>")[0]
    assert len(pd.read_csv(fields_run / "explanations/cases.csv")) == 2

    objects, patients = diagnosed(fields_run, laboratory)
    names = "north/" + objects["field"] + "#" + objects["x"].map("{:.0f},".format) + objects["y"].map("{:.0f}".format)
    both = in_fields.merge(objects.assign(id=names), on="id", suffixes=("", "_diagnosed"))
    assert len(both) > 0.8 * len(in_fields)
    assert both["infected"].tolist() == both["prediction"].eq("infected").tolist()
    assert both["probability_diagnosed"].tolist() == pytest.approx(both["probability"].tolist(), abs=1e-4)
    assert set(patients.index[~patients["trained_on"]]) == set(in_fields["patient"])


def test_validation_patients_are_the_controls_in_their_own_laboratory_only(fields_run, other_laboratory, laboratory):
    draw_laboratory("same", ["ill"], fields=3, infected_share=0.7, seed=21, boxed="none")
    assert diagnosed(fields_run, "same")[1].loc["ill", "result"] == "detected"
    others = diagnosed(fields_run, other_laboratory / "new", "other")[1]
    assert set(others["result"]) == {"inconclusive"}
    assert others["reason"].str.contains("To settle it, review").all()
    assert [read_json(run, "summary.json")["from_known_laboratories"] for run in ("out", "other")] == [1, 0]
    assert others["unlike_training"].all()
    Image.open(next(Path("same/images").iterdir())).convert("L").save("grey.png")
    assert diagnosed(fields_run, "grey.png", "grey")[1]["unlike_training"].all()
    assert not pd.read_csv("out/patients.csv")["unlike_training"].any()
    trained_on = pd.read_csv(fields_run / "splits.csv").query("split == 'train'")["id"].iloc[0].partition("#")[0]
    shutil.copy(laboratory.parent / trained_on, "renamed.png")
    assert diagnosed(fields_run, "renamed.png", "renamed")[1]["trained_on"].all()


def test_test_repeats_the_run_and_refuses_what_it_learned_from(fields_run, laboratory, other_laboratory):
    command = ("test", "--ckpt_path", best(fields_run), "--explanations.samples", 0)
    giemsa(*command, "--run_dir", "own")
    assert read_json("own/metrics.json")["test"] == read_json(fields_run, "metrics.json")["test"]
    giemsa("compare", fields_run, "own", "--run_dir", "compared")
    assert len(predictions("compared")) == 2 * read_json("own/metrics.json")["test"]["n"]
    shutil.copytree(laboratory, "nameless", ignore=shutil.ignore_patterns("fields.csv"))
    assert "trained or tuned on" in refusal(*command, "--data.path", "nameless")
    giemsa(*command, "--data.path", other_laboratory / "new", "--run_dir", "other")
    assert set(predictions("other")["source"]) == {"new"}


@pytest.mark.slow
def test_a_resume_keeps_the_hard_cells_stages_are_learned_and_a_miss_of_the_finder_counts(laboratory, truth):
    shutil.copytree(laboratory, "north")
    stages = np.where(truth["infected"], np.where(truth.index % 2, "ring", "schizont"), "rbc")
    # On empty glass in each field, where no cell can be found.
    grid = np.array([(x, y) for x in range(24, 360, 4) for y in range(24, 296, 4)])
    unseen = []
    for name, cells in truth.groupby("path"):
        gaps = np.linalg.norm(grid[:, None] - cells[["x", "y"]].to_numpy(), axis=2).min(axis=1)
        x, y = grid[np.where(((grid > 64) & (grid < (320, 256))).all(axis=1), gaps, 0).argmax()]
        unseen.append({"path": name, "x": x, "y": y, "width": 30, "height": 30, "label": "ring", "infected": True})
    write_boxes("north", pd.concat([truth.assign(label=stages), pd.DataFrame(unseen)]))
    command = ("fit", *TINY_FIELDS, *BRIEFLY, "--data.path", "north")
    giemsa(*command, "--run_dir", "whole", *callback("Record"))
    for epoch, batch in ((0, 2), (1, 0)):
        stopped(*command, "--run_dir", "parts", *callback("SignalAt", epoch=epoch, batch=batch))
    hard = checkpoint.load(Path("parts/checkpoints/last.ckpt"))["AnnotatedFields"]["hard_rows"]
    giemsa(*command, "--run_dir", "parts")
    assert_same_run("parts", "whole")
    assert set(pd.read_csv("whole/splits.csv").loc[hard].eval("split + label")) == {"trainuninfected"}
    rows = [row for epoch, row in torch.load("whole/record-0.pt")["rows"] if epoch == 1]
    assert np.isin(rows, hard).mean() >= 0.19
    cells = predictions("whole")
    assert set(cells["stage_called"][cells["found"]]) <= {"ring", "schizont"}
    missed = cells[~cells["found"]]
    assert len(missed) == 2 * cells["patient"].nunique()
    assert set(zip(missed["label"], missed["prediction"], strict=True)) == {("infected", "uninfected")}


@pytest.mark.parametrize("local", ["local", "well"])
def test_adapting_helps_in_new_fields_and_keeps_what_was_known(local, fields_run, other_laboratory):
    output = giemsa(
        *ADAPT, "--ckpt_path", best(fields_run), "--data.path", other_laboratory / local, "--run_dir", "run"
    )
    assert "held-out healthy cells went from" in output
    assert all(words in methods_of("run") for words in ("giemsa had trained earlier", "There was no test set"))
    assert "tables/adaptation-earlier.csv" in Path("run/report.html").read_text()
    truth = pd.read_json(other_laboratory / "truth.json")
    (before, _), (after, patients) = (
        diagnosed(run, other_laboratory / "new", name) for run, name in ((fields_run, "a"), ("run", "b"))
    )
    before, after = (with_calls(truth, objects) for objects in (before, after))
    was, now = (average_precision_score(cells["infected"], cells["called_probability"]) for cells in (before, after))
    assert now > was + 0.03
    assert not patients["reason"].str.contains("unknown").any()
    assert not patients["unlike_training"].any()
    assert any("is assumed" in caveat for caveat in read_json("b/summary.json")["caveats"]) == (local == "well")
    assert read_json("run/fields.json")["adaptation"]["earlier"]["after"]["average_precision"] > 0.85
    splits = pd.read_csv("run/splits.csv")
    assert splits.groupby(splits["id"].str.partition("#")[0])["split"].nunique().max() == 1
    again = (*ADAPT, "--ckpt_path", best("run"), "--data.path", other_laboratory / local, "--run_dir", "again")
    assert "trained or tuned on some of these fields" in refusal(*again)


@pytest.mark.parametrize(("top", "expected"), [([0.06, 0.05, 0.03, 0.02], 0.04), ([0.002], 0.01), ([0.9] * 5, 0.9)])
def test_without_local_parasites_the_threshold_goes_as_low_as_the_false_alarms_allow(top, expected):
    healthy = pd.DataFrame({"probability": np.pad(top, (0, 1000 - len(top))), "label": "uninfected", "in_field": True})
    remembered = pd.DataFrame({"probability": [0.99] * 9 + [0.01], "label": "infected", "in_field": False})
    cells = pd.concat([healthy, remembered], ignore_index=True)
    assert LeastSensitivity(0.85, 0.01).choose(cells, 10, DecisionSettings(), plain=1) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, 0.65), ({"threshold": 0.5}, 0.5), ({"target_sensitivity": 2 / 3}, 0.45)]
)
def test_a_count_is_unbiased_unless_a_threshold_is_asked_for(settings, expected):
    labels = ["infected", "uninfected", "uninfected", "infected", "uninfected"]
    found = pd.DataFrame({"probability": [0.9, 0.8, 0.7, 0.6, 0.3], "label": labels})
    # A third parasite was never proposed.
    assert UnbiasedCount().choose(found, 3, DecisionSettings(**settings), plain=0.5) == pytest.approx(expected)


@pytest.mark.slow
def test_adapt_takes_a_model_of_single_cells_and_says_when_it_did_not_help(tiny_run, other_laboratory):
    idle = ("--finetuning.stages", "[{epochs: 1, lr: 1.0e-30}]", "--data.cells_per_epoch", 64)
    output = giemsa(
        *ADAPT, *idle, "--ckpt_path", best(tiny_run), "--data.path", other_laboratory / "well", "--run_dir", "run"
    )
    assert "Adapting did not help" in output
    assert "The sensitivity in whole fields is unmeasured" in output
    earlier = pd.read_csv(tiny_run / "splits.csv").query("split == 'val' and label == 'Parasitized'")
    assert (predictions("run")["label"] == "infected").sum() == len(earlier)


def test_export_agrees_and_a_shared_checkpoint_holds_no_cells(fields_run, laboratory):
    giemsa("export", "--ckpt_path", best(fields_run), "--output", "model.onnx")
    assert "standard stain" in Path("model.card.md").read_text()
    data, cells = loaded_fields(laboratory), predictions(fields_run).query("source == 'north' and probability > 0.5")
    rows = pd.Index("north/" + data.samples["id"]).get_indexer(cells["id"])
    exported = onnxruntime.InferenceSession("model.onnx").run(None, {"images": data.pixels.array[rows]})[0][:, 1]
    # The file sees only the crop, and not how large its cell is.
    found = pd.concat([data.samples, data.unboxed]).query("found").groupby("picture")
    gains = pd.concat(pd.Series(enlargement_odds(own, 1.3), own.index) for _, own in found)[rows]
    exported = expit(logit(exported) + read_json(fields_run, "summary.json")["decision"]["scale"] * gains.to_numpy())
    assert gains.max() > 0.1
    assert exported == pytest.approx(cells["probability"].to_numpy(), abs=0.001)
    checkpoint.save(checkpoint.public(checkpoint.load(best(fields_run))), Path("public.ckpt"))
    assert Path("public.ckpt").stat().st_size < best(fields_run).stat().st_size - 300 * 32 * 32 * 3
    assert b"north" not in Path("public.ckpt").read_bytes()


def test_probabilities_hold_at_the_stated_prevalence():
    random = np.random.default_rng(0)
    labels = np.arange(20_000) % 2
    # For unit normals at -1 and 1, the log of the likelihood ratio is twice the score.
    scores = random.normal(2 * labels - 1)
    decision = fit_decision(np.column_stack([0 * scores, scores]), labels, DecisionSettings(), prevalence=0.01)
    assert (decision.scale, decision.shift) == pytest.approx((2, np.log(1 / 99)), abs=0.08)


@pytest.mark.parametrize("seed", range(20))
def test_the_screening_loses_at_most_a_hundredth_in_any_source(seed):
    random = np.random.default_rng(seed)
    sources = np.repeat(["large", "small"], random.integers([100, 1], [3000, 60]))
    screened, first_view = 3 * random.standard_t(2, (2, len(sources))) - 6 * (sources == "small")
    hits = pd.DataFrame({"screened": screened, "first_view": first_view, "log_odds": 1e6, "source": sources})
    kept = Screening.fit(hits).log_odds(hits.assign(is_top=False)) == 1e6
    assert pd.Series(kept).groupby(sources).mean().min() >= 0.99


def test_only_people_known_to_be_free_of_malaria_count_as_healthy():
    fields = pd.DataFrame(
        [("ill", "ill", "a"), ("ill", "ill", "a"), ("well", "well", "a"), ("", "x", "a"), ("", "y", "b")],
        columns=["patient", "unit", "source"],
    ).assign(picture=range(5), chances=[100, 200, 400, 800, 1600])
    objects = fields.iloc[[0, 0, 1, 2, 3, 4, 4]].assign(
        label=["infected", "uninfected", "", "uninfected", "uninfected", "uninfected", "uninfected"],
        probability=expit([9, 0.5, 2.5, 1.5, 30, 1.1, -0.1]),
    )
    healthy, others = tally_slides(objects, fields, faintest=0.5)
    assert healthy == Tally([0, 2, *[0] * 8], 2000, parasites=0)
    assert others == Tally([1, 0, 1, *[0] * 6, 1], 1100, parasites=1)


@pytest.mark.slow
def test_a_third_kind_of_film_trains_and_diagnoses(laboratory):
    settings = yaml.safe_load((CONFIGS / "tiny_fields.yaml").read_text())
    settings["model"]["class_path"] = "tests.toy_film.CultureModel"
    del settings["model"]["init_args"]["prevalence"]
    Path("culture.yaml").write_text(yaml.safe_dump(settings))
    giemsa("fit", "--config", "fields", "--config", "culture.yaml", "--data.path", laboratory, "--run_dir", "run")
    assert "Cultured cells were found" in methods_of("run")
    draw_laboratory("same", ["ill"], fields=3, infected_share=0.7, seed=21, boxed="none")
    patient = diagnosed("run", "same")[1].loc["ill"]
    assert patient["per_microlitre"] == pytest.approx(patient["parasitaemia"] * 10_000, abs=500)
    assert "The culture stands at" in Path("out/report.html").read_text()
    assert load(best("run")).diagnose("same").parasitaemia == patient["parasitaemia"]
