"""Learning from photographs without boxes: from a review's verdicts, and from unlabelled ones."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from giemsa import checkpoint, load
from giemsa.fields.objects import match_objects
from giemsa.jobs.fields.presumed_cells import by_calls
from tests.drawn_laboratory import OTHER_STAIN, TINY_FIELDS, draw_laboratory, loaded_fields
from tests.helpers import assert_same_run, best, callback, giemsa, read_json, refusal
from tests.published_files import methods_of
from tests.test_resume import stopped

pytestmark = pytest.mark.usefixtures("no_plots")
BRIEFLY = ("--data.cells_per_epoch", 512, "--finetuning.stages", "[{epochs: 3, lr: 5.0e-4, unfreeze: all}]")
ADAPT = ("fit", "--config", "adapt", "--explanations.samples", 0, *BRIEFLY)


@pytest.fixture(scope="session")
def review(shared):
    """Photographs, their truth, and the verdicts of someone who followed the shipped model's queue."""

    def build(folder):
        truth = draw_laboratory(folder / "photos", [f"L{number}" for number in range(5)], 4, 0.12, 31, "none")
        giemsa("diagnose", "--data.path", folder / "photos", "--run_dir", folder / "diagnosed")
        # Half of the surveyed cells are cut by the edge, and so have no truth. A measurement needs ten verdicts.
        queue = pd.read_csv(folder / "diagnosed/suspects.csv")[:200].query("index < 110 or chosen == 'survey'")
        for name, own in queue.groupby("field"):
            cells = truth[truth["path"] == name]
            labels = np.where(cells["infected"], np.where(cells["x"] < 190, "ring", "schizont"), "uninfected")
            queue.loc[own.index, "label"] = np.append(labels, "unsure")[match_objects(own, cells)]
        queue["model"] = read_json(folder / "diagnosed", "review.json")["model"]
        queue[["field", "x", "y", "label", "chosen", "model"]].to_csv(folder / "corrections.csv", index=False)
        truth.to_json(folder / "truth.json")

    return shared("reviewed-photographs", build)


def from_review(review, corrections=None):
    return (*ADAPT, "--data.path", review / "photos", "--data.corrections", corrections or review / "corrections.csv")


@pytest.fixture(scope="session")
def adapted(shared, review):
    return shared("adapted-from-review", lambda run: giemsa(*from_review(review), "--run_dir", run))


@pytest.mark.slow
def test_adapt_learns_from_verdicts_alone_and_its_sensitivity_holds_on_new_patients(review, adapted):
    splits = pd.read_csv(adapted / "splits.csv").dropna(subset="patient")
    assert splits.groupby("patient")["split"].nunique().tolist() == [1] * 5
    reported, reader = read_json(adapted, "metrics.json")["val"], load(best(adapted))
    assert set(reported) == {"sensitivity", "false_alarms"}
    truth, calls = draw_laboratory("new", ["N1", "N2"], 5, 0.12, seed=32, boxed="none"), []
    for name, cells in truth.groupby("path"):
        objects = reader.read(f"new/{name}")
        calls += np.append(objects["infected"], False)[match_objects(cells, objects)].tolist()
    calls, is_ill = np.array(calls), truth.sort_values("path", kind="stable")["infected"].to_numpy()
    assert 0.6 < calls[is_ill].mean() <= reported["sensitivity"]["high"]
    assert reported["sensitivity"]["low"] <= calls[is_ill].mean()
    assert calls[~is_ill].mean() < 0.03
    presumed = read_json(adapted, "fields.json")["presumed"]
    assert presumed["infected"] < 60 < 150 < presumed["uninfected"]
    assert reader.model.subtypes["stage"] == ["ring", "schizont"]
    assert "labels of the unjudged held-out cells were drawn" in methods_of(adapted)
    # No guess passes for a label in the files.
    assert pd.read_csv(adapted / "predictions.csv").query("source == 'photos'")["label"].count() < 110
    printed = giemsa("diagnose", "--ckpt_path", best(adapted), "--data.path", review / "photos", "--run_dir", "out")
    assert "trained or tuned on L0, L1" in printed
    giemsa("export", "--ckpt_path", best(adapted), "--output", "shared.ckpt")


@pytest.mark.slow
def test_the_survey_measures_the_model_that_asked_and_moves_the_figures(review):
    command = ("diagnose", "--data.path", review / "photos", "--data.corrections")
    assert "By the review, the model calls" in giemsa(*command, review / "corrections.csv", "--run_dir", "asked")
    pd.read_csv(review / "corrections.csv").assign(model="m0").to_csv("other.csv", index=False)
    assert "By the review" not in giemsa(*command, "other.csv", "--run_dir", "other")
    asked, other = (pd.read_csv(f"{run}/patients.csv") for run in ("asked", "other"))
    # It sees drawn parasites better than it is feared to see a new laboratory's.
    assert asked["high"].sum() < other["high"].sum()


@pytest.mark.slow
@pytest.mark.parametrize("is_whole", [True, False])
def test_verdicts_that_no_queue_asked_for_teach_the_model_and_give_no_figure(review, is_whole):
    marks = pd.read_csv(review / "corrections.csv").drop(columns=["chosen", "model"])
    (marks if is_whole else marks.groupby("label").head(4)).to_csv("marks.csv", index=False)
    printed = giemsa(*from_review(review, "marks.csv"), "--run_dir", "run")
    assert ("its sensitivity is unmeasured" in printed, "fewer than 10 parasites" in printed) == (True, not is_whole)
    assert read_json("run", "metrics.json") == {"val": {}}
    assert not any(laboratory.parasites for laboratory in load(best("run")).point.laboratories)


@pytest.mark.slow
def test_it_resumes_with_the_same_presumed_cells(review, adapted):
    assert stopped(*from_review(review), "--run_dir", "run", *callback("SignalAt", epoch=1, batch=3)) == "SIGTERM"
    giemsa(*from_review(review), "--run_dir", "run")
    assert_same_run("run", adapted)


def test_rejections_alone_are_refused(review):
    pd.read_csv(review / "corrections.csv").query("label == 'uninfected'").to_csv("marks.csv", index=False)
    assert "confirms no parasite" in refusal(*from_review(review, "marks.csv"))


def test_unlabelled_photographs_of_held_out_patients_are_left_out_and_change_no_split(laboratory):
    plain = loaded_fields(laboratory)
    patient_of = plain.samples.groupby("split")["patient"].first()
    tested = plain.samples.query("split == 'test'")["picture_id"].iloc[0]
    people = {"free": "X1", "trained": patient_of["train"], "tested": patient_of["test"].lower()}
    people |= {"tuned": patient_of["val"], "twin": "X2"}
    Path("more").mkdir()
    draw_laboratory("drawn", [*people.values(), ""], 1, seed=41, boxed="none")
    draw_laboratory("far", [""], 1, seed=42, boxed="none", **OTHER_STAIN)
    for number, patient in enumerate(people.values()):
        Path("more", patient).mkdir()
        shutil.move(f"drawn/images/drawn-field-{number}-0.png", f"more/{patient}/{number}.png")
    # Another name hides nobody: one of X2's photographs is a test patient's, turned and saved again.
    Image.open(laboratory / tested).rotate(180).save("more/X2/copy.jpg")
    Path("more/X3").mkdir()
    Image.open(laboratory / tested).crop((45, 30, 384, 320)).save("more/X3/cropped.png")
    data = loaded_fields(laboratory, unlabelled=["more", "drawn/images", "far"])
    assert data.samples[["id", "split"]].equals(plain.samples[["id", "split"]])
    used = data.unlabelled_cells().drop_duplicates("picture")
    assert used["picture_id"].tolist() == [f"{people['trained']}/1.png", "X1/0.png", "images/far-field-0-0.png"]
    assert [caveat[:2] for caveat in data.caveats] == ["4 ", "1 "]
    assert loaded_fields(laboratory, unlabelled=[str(laboratory / "images")]).unlabelled_cells().empty


@pytest.mark.slow
def test_a_model_remembers_its_unlabelled_patients_and_shares_nothing_of_them(laboratory):
    draw_laboratory("secret", ["U1", "U2"], 4, 0.2, seed=43)
    command = ("fit", *TINY_FIELDS, "--data.path", laboratory, "--explanations.samples", 0, "--run_dir", "run")
    draw_laboratory("clean", ["U3"], 2, 0, seed=44, boxed="none")
    printed = giemsa(*command, "--data.unlabelled", "[secret, clean]")
    assert ("learned from clean" in printed, "learned from secret" in printed) == (True, False)
    presumed = checkpoint.load(Path("run/checkpoints/last.ckpt"))["AnnotatedFields"]["presumed"]
    assert 20 < len(presumed["infected"]) < len(presumed["uninfected"])
    assert "In 10 photographs without boxes" in methods_of("run")
    draw_laboratory("later", ["U1", "V1"], 1, seed=45)
    assert "U1" in refusal("test", "--ckpt_path", best("run"), "--data.path", "later")
    assert "trained or tuned" in refusal("test", "--ckpt_path", best("run"), "--data.path", "secret")
    assert "data differs" in refusal(*command)
    giemsa("test", "--ckpt_path", best("run"), "--run_dir", "again")
    assert (
        read_json("again", "metrics.json")["test"]["confusion"] == read_json("run", "metrics.json")["test"]["confusion"]
    )
    giemsa("export", "--ckpt_path", best("run"), "--output", "shared.ckpt")
    assert b"secret" not in Path("shared.ckpt").read_bytes()


@pytest.mark.parametrize("seed", range(3))
def test_unlabelled_calls_teach_only_where_they_stand_apart_from_the_healthy_cells(seed):
    random = np.random.default_rng(seed)
    dirty = random.normal(-3, 2, 20_000)
    assert (dirty >= 1.5).sum() > 100
    assert set(by_calls(pd.Series(dirty))) == {""}
    labels = by_calls(pd.Series(np.append(dirty, random.normal(5, 1.5, 200))))
    assert (labels[20_000:] == "infected").sum() > 2 * (labels[:20_000] == "infected").sum()
    assert not (labels[20_000:] == "uninfected").any()
    assert (labels[:20_000] == "uninfected").mean() > 0.8
