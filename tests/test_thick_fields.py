"""Thick smears: finding and counting their parasites and white cells, on drawn fields whose truth is known."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score

from giemsa import checkpoint, load
from giemsa.batches import DRAWS
from giemsa.datamodules import AnnotatedFields
from giemsa.diagnosis.evidence import SUSPICIOUS, Evidence, is_above
from giemsa.diagnosis.expectations import Controls, Expectations
from giemsa.evaluation.parasitaemia import widened_by_white_cells
from giemsa.fields.clarity import CLARITY
from giemsa.fields.laboratories import LOOK, Laboratory
from giemsa.fields.network import Maps
from giemsa.fields.objects import match_in_boxes
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.sensitivity import Parasites, Sensitivity
from giemsa.fields.tally import LEVEL_COLUMNS, LEVELS, Tally
from giemsa.fields.targets import finder_loss
from giemsa.fields.thick import ThickFilm
from giemsa.inputs import Purpose
from giemsa.jobs.fields.thick_measures import measure_objects
from giemsa.lightning_modules import ThickClassifier
from giemsa.migration import migrate_checkpoint
from tests.drawn_laboratory import draw_thick_laboratory
from tests.helpers import CONFIGS, FORMAT_2, best, giemsa, predictions, read_json, refusal

pytestmark = pytest.mark.usefixtures("no_plots")
TINY_THICK = ("--config", "thick_fields", "--config", CONFIGS / "tiny_thick.yaml")
STORED_THICK, STORED_THIN = FORMAT_2 / "thick_fields", FORMAT_2 / "fields"


@pytest.fixture(scope="session")
def thick(shared):
    """One source boxes parasites and white cells, and the other only parasites."""

    def build(folder):
        draw_thick_laboratory(folder / "east", [f"E{number}" for number in range(6)])
        draw_thick_laboratory(folder / "west", ["", ""], seed=1, boxed=["parasite"])
        draw_thick_laboratory(folder / "well", [*"ABCD"], seed=4, parasites=0, boxed=None)
        draw_thick_laboratory(folder / "new", ["F", "V"], seed=2, parasites=12).to_json(folder / "truth.json")

    return shared("thick", build)


@pytest.fixture(scope="session")
def thick_run(shared, thick):
    flags = ("--data.path", thick / "east", "--data.also", f"[{thick / 'west'}]", "--data.subgroups", "source")
    return shared("thick-run", lambda run: giemsa("fit", *TINY_THICK, *flags, "--run_dir", run))


def diagnosed(model, path, *flags, run="out"):
    giemsa("diagnose", "--ckpt_path", model, "--data.path", path, "--run_dir", run, *flags)
    return pd.read_csv(Path(run, "patients.csv")).set_index("patient")


def test_diagnose_counts_parasites_and_white_cells_and_gives_whos_density(thick_run, thick):
    precision = read_json(thick_run, "metrics.json")["test"]["average_precision"]["value"]
    assert precision > 0.9
    by_source = pd.read_csv(thick_run / "tables/subgroups.csv").set_index("subgroup")["average_precision"]
    assert by_source.to_dict() == {"east": pytest.approx(precision)}
    assert len(pd.read_csv(thick_run / "explanations/cases.csv")) == 2
    shutil.copytree(thick / "new", "new")
    manifest = pd.read_csv("new/fields.csv")
    manifest.assign(wbc_count=manifest["patient"].map({"V": 4.0})).to_csv("new/fields.csv", index=False)
    patients, truth = (
        diagnosed(best(thick_run), "new", "--data.controls", thick / "well"),
        pd.read_json(thick / "truth.json"),
    )
    objects = pd.read_csv("out/objects.csv").query("infected or kind == 'white_cell'")
    for kind, boxes in truth.groupby(truth["infected"].map({True: "parasite", False: "white_cell"})):
        pairs = boxes.merge(objects[objects["kind"] == kind], left_on="path", right_on="field")
        assert (np.hypot(pairs["x_x"] - pairs["x_y"], pairs["y_x"] - pairs["y_y"]) < 6).sum() >= 0.8 * len(boxes)
    assert patients["infected"].tolist() == pytest.approx([24, 24], abs=4)
    assert patients["white_cells"].tolist() == pytest.approx([6, 6], abs=1)
    assert patients[["result", "species"]].to_numpy().tolist() == [["detected", "falciparum"], ["detected", "vivax"]]
    plain = patients["infected"] * [8000, 4000] / patients["white_cells"]
    assert patients["per_microlitre"].tolist() == pytest.approx(plain.tolist(), rel=0.2)
    assert patients["reason"].str.contains("Too few white cells were counted: ., where WHO asks for 500").all()

    suspects = pd.read_csv("out/suspects.csv").query("patient == 'F' and infected")
    suspects[["field", "x", "y"]].assign(label=np.where(suspects.index % 4, "vivax", "artefact")).to_csv(
        "corrections.csv", index=False
    )
    reviewed = diagnosed(best(thick_run), "new", "--data.corrections", "corrections.csv")
    assert reviewed.loc["F", "infected"] == patients.loc["F", "infected"] - (suspects.index % 4 == 0).sum()
    assert reviewed.loc["F", "species"] == "vivax"


def test_a_thick_smear_is_cleared_only_beside_other_peoples_controls(thick_run, thick):
    draw_thick_laboratory("healthy", ["H"] * 2, seed=9, parasites=0, boxed=None)
    stored = checkpoint.load(best(thick_run))
    # These drawings are too soft to rule anything out.
    stored["giemsa"]["model"]["operating_point"]["sensitivity"]["costs"] = [0.0] * 4
    checkpoint.save(stored, Path("clear.ckpt"))
    cases = {"alone": (), "own": ("--data.controls", "healthy"), "others": ("--data.controls", thick / "well")}
    alone, own, others = (diagnosed("clear.ckpt", "healthy", *cases[name], run=name).loc["H"] for name in cases)
    assert [one["result"] for one in (alone, own, others)] == ["inconclusive", "inconclusive", "not detected"]
    assert "--data.controls" in alone["reason"]


@pytest.mark.parametrize(("counts", "parasites"), [([142, 74, 16, 2], 322), ([80, 30, 15, 4], 170), ([20, 8, 4, 0], 0)])
def test_many_weak_calls_are_not_taken_for_a_dirty_slide(counts, parasites):
    """In 15 fields. The model calls about 60% of the parasites, and scores its two false alarms a field as high."""
    look, rest = [100.0] * len(LOOK), [0] * (LEVELS - 4)
    laboratory = Laboratory(look, look, [Tally([27, 9, 6, 0, *rest], 36_000, 113)], Parasites(0.3, 113, 2))
    point = OperatingPoint(laboratories=[laboratory], sensitivity=Sensitivity(0.3, 1.9, 1))
    fields = pd.DataFrame([[*look, 30_000, *counts, *rest]], columns=[*LOOK, "chances", *LEVEL_COLUMNS])
    fields = fields.assign(patient="P", has_patient=True, picture=0, called=0, **dict.fromkeys(CLARITY, np.nan))
    expectations = Expectations(point, ThickFilm(40))
    expected = expectations.setting_of(fields, Controls(fields[:0], expectations)).expected
    evidence = Evidence(fields["chances"].to_numpy(), fields[LEVEL_COLUMNS].to_numpy(), expected)
    assert is_above(evidence.likelihoods, SUSPICIOUS) == bool(parasites)
    assert 30_000 * evidence.estimate[0] == pytest.approx(parasites, rel=0.35, abs=15)


@pytest.mark.slow
def test_white_cells_that_only_drawn_fields_box_count_from_a_fixed_score():
    brief = ("--finetuning.stages", "[{epochs: 1, lr: 1.0e-3, unfreeze: all}]", "--data.cells_per_epoch", 32)
    draw_thick_laboratory("local", ["A", "B", "C"], boxed=["parasite"])
    printed = giemsa(
        "fit", *TINY_THICK, *brief, "--data.path", "local", "--explanations.samples", 0, "--run_dir", "run"
    )
    assert "their count is unvalidated" in printed
    assert load(best("run")).point.white_cell_floor == 0.35


@pytest.mark.slow
def test_a_few_plain_white_cells_do_not_raise_their_threshold_far(thick_run, monkeypatch):
    """A threshold of 0.86 from six real ones counted a third of the others, which triples every density."""
    monkeypatch.setattr("giemsa.jobs.fields.thick_job.break_even", lambda *_: 0.86)
    draw_thick_laboratory("local", ["A", "B", "C"], seed=5)
    brief = ("--finetuning.stages", "[{epochs: 1, lr: 1.0e-5, unfreeze: all}]", "--data.cells_per_epoch", 64)
    flags = ("--ckpt_path", best(thick_run), "--data.path", "local", "--data.drawn_fields", 4)
    giemsa("fit", "--config", "adapt", *flags, *brief, "--explanations.samples", 0, "--run_dir", "run")
    assert 0.35 < load(best("run")).point.white_cell_floor < 0.6


def test_a_model_without_white_cells_gives_no_density(thick):
    stored = migrate_checkpoint(checkpoint.load(best(STORED_THICK)))
    stored["giemsa"]["model"]["operating_point"]["white_cell_floor"] = None
    checkpoint.save(stored, Path("blind.ckpt"))
    patients = diagnosed("blind.ckpt", thick / "new")
    assert (patients["infected"] > 15).all()
    assert patients[["per_microlitre", "parasitaemia", "detection_limit"]].isna().all(axis=None)
    assert patients["reason"].str.contains("cannot find white cells").all()


def test_a_smear_of_the_other_kind_is_set_aside(thick, laboratory):
    thin = next(laboratory.glob("images/*"))
    Image.new("RGB", (800, 600), (200, 190, 210)).save("blank.png")
    cases = (
        (STORED_THICK, thin, "a thin smear"),
        (STORED_THIN, thick / "new/images/0-0.png", "a thick one"),
        (STORED_THICK, "blank.png", "blank"),
    )
    for number, (run, photograph, reason) in enumerate(cases):
        assert diagnosed(best(run), photograph, run=str(number))["result"].tolist() == ["inconclusive"]
        assert reason in pd.read_csv(f"{number}/fields.csv")["reason"][0]
    assert "--config fields" in refusal("fit", *TINY_THICK, "--data.path", laboratory)


def test_evaluation_and_diagnose_give_the_same_calls(thick):
    giemsa("test", "--ckpt_path", best(STORED_THICK), "--data.path", thick / "new", "--run_dir", "tested")
    diagnosed(best(STORED_THICK), thick / "new")
    tested, objects = predictions("tested").query("found"), pd.read_csv("out/objects.csv").query("kind == 'parasite'")
    assert tested["prediction"].eq("infected").sum() > 40
    assert tested[["x", "y"]].to_numpy().tolist() == objects[["x", "y"]].to_numpy().tolist()
    assert tested["probability"].tolist() == pytest.approx(objects["probability"].tolist(), abs=1e-4)
    assert tested["prediction"].eq("infected").tolist() == objects["infected"].tolist()


@pytest.mark.parametrize("is_released", [False, True])
def test_adapt_keeps_the_finder_and_the_white_cells(thick_run, is_released):
    thick_run = STORED_THICK if is_released else thick_run
    draw_thick_laboratory("local", ["L1", "L2", "L3"], seed=3, boxed=["parasite"], tint=(0.4, 0.1, 0.3))
    brief = ("--finetuning.stages", "[{epochs: 1, lr: 1.0e-4, unfreeze: all}]", "--data.cells_per_epoch", 128)
    output = giemsa(
        "fit", "--config", "adapt", *brief, "--ckpt_path", best(thick_run), "--data.path", "local", "--run_dir", "run"
    )
    assert "in each held-out field went from" in output
    assert read_json("run/fields.json")["adaptation"]["earlier"]["after"]["white_cell_f1"] > 0.8
    assert set(predictions("run")["source"]) == {"local", "earlier laboratories"}
    patients = diagnosed(best("run"), "local")
    assert patients["trained_on"].all()
    assert patients["per_microlitre"].notna().all()


def test_a_kind_without_boxes_is_not_taught_to_be_absent(thick):
    data = AnnotatedFields(str(thick / "east"), also=[str(thick / "west")])
    data.load(ThickClassifier(weights=None, image_size=32).inputs, Purpose.FIT)
    rows = data.samples.query("split == 'train' and label == 'infected'").groupby("source").head(2).index.to_numpy()
    draws = torch.rand(len(rows), DRAWS, generator=torch.manual_seed(0))
    # No tile is moved to a white cell.
    draws[:, -6] = 0.9
    batch = data.training_reader()(rows, draws)
    assert batch["annotated"].tolist() == [[1, 1], [1, 0]]
    for tile, objects in zip(batch["tiles"].numpy(), batch["objects"].numpy(), strict=True):
        columns, lines = (
            objects[(objects[:, 4] >= 0) & (np.abs(objects[:, :2] - 64) < 62).all(axis=1), :2].astype(int).T
        )
        assert len(columns)
        assert (tile[lines, columns, 1] < 0.6 * np.median(tile[..., 1])).all()
    logits = torch.zeros(2, 2, 64, 64, requires_grad=True)
    finder_loss(Maps(logits, torch.zeros(2, 2, 64, 64)), batch["objects"], 32, batch["annotated"]).sum().backward()
    assert (logits.grad.abs().sum(dim=(2, 3)) > 0).tolist() == [[True, True], [True, False]]


def test_a_box_is_matched_once_by_the_surest_centre_inside_it():
    boxes = pd.DataFrame({"x": [10.0, 40.0], "y": 10.0, "width": [20.0, 6.0], "height": 8.0})
    found = pd.DataFrame({"x": [10.0, 19.0, 10.0, 44.0], "y": [10.0, 13.0, 15.0, 10.0]})
    assert match_in_boxes(boxes, found, np.array([0.5, 0.6, 0.9, 0.9])).tolist() == [1, -1]


@pytest.mark.parametrize("seed", range(3))
def test_a_parasite_that_was_never_proposed_lowers_the_average_precision(seed):
    random = np.random.default_rng(seed)
    boxed, found = random.random(200) < 0.4, np.arange(200) >= 30
    boxed |= ~found
    probability = np.where(found, random.random(200) / 2 + 0.3 * boxed, 0)
    units = {
        "unit": random.choice(["a", "b"], 200),
        "sample": 0,
        "boxes_parasites": True,
        "kind": "parasite",
        "species": "",
        "species_called": "",
    }
    objects = pd.DataFrame(
        {"boxed": boxed, "found": found, "probability": probability, "called": probability > 0.5, **units}
    )
    fields = pd.DataFrame(
        {"unit": [*"aabb"], "patient": [*"aabb"], "picture_id": [*"1234"], "split": "test", "boxes_parasites": True}
    )
    measured = measure_objects(objects, fields)
    assert measure_objects(objects[:0], fields.assign(boxes_parasites=False))["average_precision"]["value"] is None
    expected = average_precision_score(boxed[found], probability[found]) * boxed[found].sum() / boxed.sum()
    assert measured["average_precision"]["value"] == pytest.approx(expected)
    assert measured["false_alarms_a_field"]["value"] == (objects["called"] & ~boxed).sum() / 4


@pytest.mark.parametrize(("parasites", "white_cells"), [(400, 12), (60, 60), (30, 400)])
def test_the_interval_of_a_density_allows_for_the_white_cells(parasites, white_cells):
    from scipy.stats import chi2

    counts = np.random.default_rng(0).poisson([parasites, white_cells], (1000, 2))
    covered = []
    for found, white in counts[(counts > 0).all(axis=1)]:
        low, high = chi2.ppf([0.025, 0.975], [2 * found, 2 * found + 2]) / 2 / white
        low, high = widened_by_white_cells(found / white, low, high, white)
        covered.append(low <= parasites / white_cells <= high)
    assert 0.94 <= np.mean(covered) <= 0.985


@pytest.mark.slow
def test_a_model_whose_run_never_finished_is_adapted_without_a_memory(thick):
    stored = checkpoint.load(FORMAT_2 / "unfinished-thick/checkpoints/last.ckpt")
    stored["giemsa"]["private"]["provenance"]["data_path"] = str(FORMAT_2 / "data/thick")
    checkpoint.save(stored, Path("last.ckpt"))
    assert "holds none of its training cells" in giemsa(
        "check", "--config", "adapt", "--ckpt_path", "last.ckpt", "--data.path", thick / "east"
    )
