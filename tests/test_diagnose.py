"""giemsa diagnose on drawn patients, and the review in its report and in that of a cells run."""

import os
import pkgutil
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.stats import norm

from giemsa import load
from giemsa.datamodules.fields.drawn_patients import draw_patients
from giemsa.fields import thin
from giemsa.fields.drawing.fields import draw_photograph
from giemsa.fields.objects import match_objects
from giemsa.jobs.diagnosis import pictures
from tests.helpers import FORMAT_2, TINY, best, callback, giemsa, read_json, refusal, spawn
from tests.test_report import HOSTILE, browser, opened  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_plots")
SIZE = (640, 512)
CELLS = FORMAT_2 / "cells"


@pytest.fixture(scope="session")
def photos(shared):
    def build(folder):
        draw_patients(folder / "patients", {"ill": 0.3, "well": 0}, fields=3, seed=1, size=SIZE)
        draw_patients(folder / "controls", dict.fromkeys("abcdefgh", 0), fields=2, seed=2, size=SIZE)

    return shared("photos", build)


@pytest.fixture
def command(photos):
    patients, controls = photos / "patients/manifest.csv", photos / "controls"
    return ("diagnose", "--ckpt_path", best(CELLS), "--data.path", patients, "--data.controls", controls)


@pytest.fixture
def diagnosed(shared, command):
    """A copy of a finished run, in `out`."""
    return Path(shutil.copytree(shared("diagnosed", lambda run: giemsa(*command, "--run_dir", run)), "out"))


def table(name, run="out"):
    return pd.read_csv(Path(run, f"{name}.csv"), dtype={"patient": str})


def patients(run="out"):
    return table("patients", run).set_index("patient")


@pytest.mark.usefixtures("diagnosed")
def test_a_cells_model_with_controls_finds_the_ill_patient_and_clears_nobody_on_so_few_cells(photos):
    truth = pd.read_csv(photos / "patients/manifest.csv").groupby("patient")["parasitaemia"].first()
    ill, well = patients().loc["ill"], patients().loc["well"]
    assert (ill["result"], well["result"]) == ("detected", "inconclusive")
    assert 0 < ill["low"] < truth["ill"] < ill["high"]
    assert ill["parasitaemia"] == pytest.approx(truth["ill"], rel=0.25)
    assert ill["per_microlitre"] == pytest.approx(ill["parasitaemia"] * 50_000, abs=5)
    assert ill["detection_limit"] > 3 * 5e6 / ill["red_cells"]
    objects = table("objects").assign(red_cells=lambda cells: cells["kind"] == "red_cell")
    for counts in (objects, table("fields")):
        assert counts.groupby("patient")[["red_cells", "infected"]].sum().equals(patients()[["red_cells", "infected"]])
    scores = read_json("out/metrics.json")["test"]
    assert [scores[name]["value"] for name in ("sensitivity", "specificity", "counts_within_25")] == [1, 0, 1]


@pytest.mark.parametrize(
    ("flags", "threshold"),
    [(None, 0.8), ((), 0.8), (("--evaluation.threshold", 0.5), 0.5)],
    ids=["stored", "unset", "set"],
)
def test_only_confident_calls_count_and_the_sensitivity_is_theirs(command, photos, cells, flags, threshold):
    run = CELLS
    if flags is not None:
        run, stages = "model", ("--finetuning.stages", "[{epochs: 2, lr: 3.0e-3, unfreeze: all}]")
        giemsa("fit", *TINY, *stages, *flags, "--data.path", cells / "manifest.csv", "--run_dir", run)
    giemsa("diagnose", "--ckpt_path", best(run), "--data.path", photos / "patients/ill", "--run_dir", "out")
    # The file rounds a probability just below the threshold up to it.
    scored = table("objects").dropna(subset="probability").query(f"probability != {threshold}")
    assert f"at a threshold of {threshold}." in Path("out/methods.txt").read_text()
    assert scored["infected"].equals(scored["probability"] >= threshold)
    infected = table("predictions", run).query("split == 'val' and label == 'Parasitized'")["probability"]
    expected = ((infected >= threshold).sum() + 0.5) / (len(infected) + 1)
    point = load(best(run)).point
    above = norm.sf(point.strengths(threshold), point.sensitivity.median, point.sensitivity.spread)
    assert above == pytest.approx(expected)


def test_a_turned_photograph_gives_its_cells_in_upright_pixels():
    drawn, exif = draw_photograph(5, 64, SIZE, infected_share=0.3), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(drawn.photograph)).save("one.jpg", quality=95, exif=exif)
    output = giemsa("diagnose", "--ckpt_path", best(CELLS), "--data.path", "one.jpg", "--run_dir", "out")
    truth = drawn.truth.query("kind == 'red_cell' and not at_edge")
    found = match_objects(truth, table("objects"))
    assert (found >= 0).mean() > 0.95
    assert (table("objects")["infected"].to_numpy()[found] == truth["infected"]).mean() > 0.85
    assert patients().loc["one.jpg", "result"] == "inconclusive"
    assert "--data.controls" in " ".join(Path("out/report.html").read_text().split())
    assert "each is reported by itself" in output


@pytest.mark.usefixtures("diagnosed")
def test_bad_and_repeated_photographs_are_named_and_cost_nobody_a_result(command, photos):
    expected = patients()
    shutil.copytree(photos / "patients", "photos")
    shutil.copytree("out/records", "again/records")
    Path("photos/ill/broken.jpg").write_bytes(Path("photos/ill/field-1.jpg").read_bytes()[:2000])
    Image.new("RGB", SIZE, "white").save("photos/well/blank.png")
    Image.open("photos/ill/field-2.jpg").rotate(180).save("photos/ill/twice.jpg", quality=80)
    Path("photos/amina").mkdir()
    Path("photos/amina/a.heic").write_bytes(b"\0\0\0\x18ftypheic")
    trained_on = pd.read_csv(CELLS / "splits.csv").query("split == 'train'")["patient"].iloc[0]
    draw_patients(Path("photos"), {trained_on: 0}, fields=1, seed=3, size=SIZE)
    output = giemsa(*command[:3], "--data.path", "photos", *command[5:], "--run_dir", "again")
    reasons = table("fields", "again").query("not used").set_index("field")["reason"]
    assert reasons.str[:10].to_dict() == {
        "ill/broken.jpg": "it cannot ",
        "ill/twice.jpg": "it repeats",
        "amina/a.heic": "it cannot ",
        "well/blank.png": "blank: it ",
    }
    assert all(name in output for name in reasons.index)
    columns = ["fields", "red_cells", "infected", "parasitaemia", "result"]
    assert patients("again").loc[["ill", "well"], columns].equals(expected[columns])
    assert patients("again").loc["amina", "result"] == "inconclusive"
    assert patients("again").query("trained_on").index.tolist() == [trained_on]


@pytest.mark.usefixtures("diagnosed")
def test_controls_count_only_for_other_patients_with_a_like_stain(command, photos):
    shutil.copytree("out/records", "again/records")
    shutil.copytree(photos / "patients/ill", "photos/ill")
    Path("photos/dark").mkdir()
    Image.fromarray(draw_photograph(9, 64, SIZE, infected_share=0.4).photograph // 2).save("photos/dark/a.png")
    output = giemsa(*command[:3], "--data.path", "photos", "--data.controls", "photos/ill", "--run_dir", "again")
    shutil.rmtree("photos/dark")
    giemsa(*command[:3], "--data.path", "photos", "--run_dir", "alone")
    figures = ["parasitaemia", "high", "result"]
    assert patients("again").loc["ill", figures].tolist() == patients("alone")[figures].iloc[0].tolist()
    # Whether the model calls many of these cells or none, it cannot be believed.
    assert patients("again").loc["dark", ["result", "unlike_training"]].tolist() == ["inconclusive", True]
    assert "are unlike the model's training data" in output
    assert "known to have it" in refusal(*command[:5], "--data.controls", command[4])


def test_a_stopped_run_reads_only_the_rest(command, diagnosed, monkeypatch):
    seen, find_cells = [], thin.find_cells_in_all

    def stop_at_the_second(photographs, *settings):
        seen.extend(photographs)
        if photographs and len(seen) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return find_cells(photographs, *settings)

    monkeypatch.setattr(thin, "find_cells_in_all", stop_at_the_second)
    first, second, damaged, *_ = sorted(Path(shutil.copytree(diagnosed / "records", "run/records")).iterdir())
    first.unlink()
    second.unlink()
    os.truncate(damaged, 1000)
    with pytest.raises(SystemExit, match="143"):
        giemsa(*command, "--run_dir", "run")
    giemsa(*command, "--run_dir", "run")
    assert len(seen) == 4
    assert table("objects", "run").equals(table("objects"))
    assert patients("run").equals(patients())


def test_nothing_stays_of_a_patient_who_is_removed(command, diagnosed, photos):
    shutil.copytree(diagnosed / "records", "run/records")
    shutil.copytree(photos / "patients", "photos", ignore=shutil.ignore_patterns("*.csv"))
    flags = (*command[:3], "--data.path", "photos", "--run_dir", "run")
    giemsa(*flags)
    assert len(list(Path("run/records").iterdir())) == 6
    Path("run/pictures/mine.jpg").touch()
    shutil.rmtree("photos/ill")
    giemsa(*flags)
    records = list(Path("run/records").iterdir())
    assert len(records) == 3
    assert max(path.stat().st_size for path in records) < 20_000
    fields, cells = table("fields", "run")["picture"], table("suspects", "run")["picture"].dropna()
    shown = {*fields, *fields.str.replace(".jpg", ".svg"), *cells}
    assert len(shown) == 6 + len(cells)
    assert {path.relative_to("run").as_posix() for path in Path("run/pictures").iterdir()} == {
        *shown,
        "pictures/mine.jpg",
    }
    assert not [path for path in Path("run").rglob("*.*") if b"ill/" in path.read_bytes()]


def test_a_repeat_decodes_only_the_photographs_of_new_suspects(command, diagnosed, monkeypatch):
    decoded, decode = [], pictures.decode
    monkeypatch.setattr(pictures, "decode", lambda *given: decoded.append(1) or decode(*given))
    monkeypatch.setattr(thin, "find_cells_in_all", lambda photographs, *_: [pytest.fail("scored") for _ in photographs])
    before = table("suspects")
    giemsa(*command, "--run_dir", diagnosed)
    assert (decoded, table("suspects").equals(before)) == ([], True)
    before.query("patient == 'well' and settles")[["field", "x", "y"]][:1].assign(label="uninfected").to_csv(
        "marks.csv"
    )
    giemsa(*command, "--data.corrections", "marks.csv", "--run_dir", diagnosed)
    assert len(decoded) == len(set(table("suspects")["picture"].dropna()) - set(before["picture"])) == 1


@pytest.mark.parametrize(
    "step", ["giemsa.datamodules.fields.photograph_files.signature_of", "giemsa.fields.finding.find_view"]
)
def test_a_photograph_that_overflows_the_memory_is_set_aside_and_tried_again(
    command, diagnosed, photos, step, monkeypatch
):
    expected, plain = patients(), pkgutil.resolve_name(step)

    def overflow(picture):
        return torch.empty(2**60, dtype=torch.uint8) if np.shape(picture)[0] > SIZE[1] else plain(picture)

    shutil.copytree(photos / "patients", "photos", ignore=shutil.ignore_patterns("*.csv"))
    Image.fromarray(draw_photograph(7, 64, (640, 640)).photograph).save("photos/ill/large.jpg")
    flags = (*command[:3], "--data.path", "photos", "--data.batch_size", 3, "--run_dir", "run")
    with monkeypatch.context() as patched:
        patched.setattr(step, overflow)
        assert "ill/large.jpg (it is too large for the memory" in giemsa(*flags)
    assert patients("run")[["red_cells", "infected"]].equals(expected[["red_cells", "infected"]])
    giemsa(*flags)
    assert table("fields", "run")["used"].all()
    assert {max(Image.open(Path("run", name)).size) for name in table("fields", "run")["picture"]} == {640}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_under_a_cap_on_the_memory_a_huge_photograph_costs_the_others_nothing(photos):
    shutil.copytree(photos / "patients/ill", "photos/ill")
    Path("photos/a").mkdir()
    Image.fromarray(np.tile(np.asarray(Image.open("photos/ill/field-1.jpg")), (18, 20, 1))).save("photos/a/huge.jpg")
    flags = ("--ckpt_path", best(FORMAT_2 / "fields"), "--data.path", "photos", "--run_dir", "out")
    assert "a/huge.jpg (it is too large" in spawn("diagnose", *flags, *callback("CapMemory", megabytes=800)).stdout
    assert patients()["fields"].to_dict() == {"a": 0, "ill": 3}


def test_workers_and_batches_change_no_score_even_in_a_zip(command, diagnosed, photos):
    archive = shutil.make_archive("photos", "zip", photos / "patients")
    giemsa(*command[:3], "--data.path", archive, "--data.batch_size", 4, "--data.num_workers", 3, "--run_dir", "run")
    pd.testing.assert_frame_equal(table("objects", "run"), table("objects"), atol=2e-4)


def test_one_field_alone_is_not_detected_and_an_infected_control_is_named(command, diagnosed, photos):
    shutil.copytree(diagnosed / "records", "again/records")
    giemsa(*command[:4], photos / "patients/ill/field-1.jpg", *command[5:], "--run_dir", "again")
    assert patients("again")["reason"].str.contains("rests on one field").tolist() == [True]
    shutil.copytree(photos / "controls", "controls", ignore=shutil.ignore_patterns("a", "d", "*.csv"))
    shutil.copytree(photos / "patients/ill", "controls/sick")
    assert "The controls sick score" in giemsa(*command[:6], "controls", "--run_dir", diagnosed)


def test_a_manifests_columns_reach_the_patients_and_name_subgroups(command, diagnosed, photos):
    shutil.copytree(diagnosed / "records", "again/records")
    manifest = pd.read_csv(shutil.copytree(photos / "patients", Path("photos")) / "manifest.csv")
    columns = {"ward": ["", "A", "", "B", "B", "B"], "reason": ["fever", "", "cough", "TRUE", "", ""]}
    manifest.assign(**columns).to_csv("photos/manifest.csv", index=False)
    giemsa(*command[:4], "photos/manifest.csv", *command[5:], "--data.subgroups", "ward", "--run_dir", "again")
    assert patients("again")[["ward", "reason (data)"]].to_numpy().tolist() == [["A", "(several)"], ["B", "TRUE"]]
    scores = table("tables/subgroups", "again").set_index("subgroup")[["sensitivity", "specificity"]]
    assert scores.fillna(-1).to_dict("index") == {
        "A": {"sensitivity": 1, "specificity": -1},
        "B": {"sensitivity": -1, "specificity": 0},
    }


def test_other_models_are_refused(command, tiny_table_run, tiny_run):
    assert "a model that calls cells" in refusal("diagnose", "--ckpt_path", best(tiny_table_run), *command[3:])
    assert "was validated" in refusal("diagnose", "--ckpt_path", tiny_run / "checkpoints/last.ckpt", *command[3:])
    assert "fixes the settings" in refusal(*command, "--evaluation.threshold", 0.9)


def saved(page):
    with page.expect_download() as download:
        page.click("[data-save]")
    download.value.save_as("corrections.csv")
    return pd.read_csv("corrections.csv")


@pytest.mark.slow
def test_a_cells_run_learns_from_the_review_of_its_labels_on_the_same_split(browser, cells):  # noqa: F811
    command = ("fit", *TINY, "--data.path", cells / "manifest.csv", "--trainer.max_epochs", 1)
    giemsa(*command, "--run_dir", "first")
    doubtful = table("review", "first").dropna(subset="picture").reset_index()
    page = opened(browser, "first", 360)
    page.click("nav a[href='#patients']")
    page.click("[data-review] > summary")
    chosen = doubtful.groupby("split").head(1)
    assert set(chosen["split"]) == {"train", "val", "test"}
    for position, cell in chosen.iterrows():
        page.locator(".review-card").nth(position).get_by_role("button", name=cell["prediction"]).click()
    # A held key judges one cell, and undo takes back that verdict and no other.
    page.locator(".review-card").nth(next(place for place in range(9) if place not in chosen.index)).focus()
    for _ in range(3):
        page.keyboard.down("y")
    page.keyboard.up("y")
    page.keyboard.press("Backspace")
    assert len(saved(page)) == 3
    output = giemsa(*command, "--data.corrections", "corrections.csv", "--run_dir", "second")
    before, after = (table("splits", run).set_index("id") for run in ("first", "second"))
    assert after["split"].equals(before["split"])
    assert after["label"][after["label"] != before["label"]].to_dict() == chosen.set_index("id")["prediction"].to_dict()
    assert table("history", "first")["train_loss"][0] != table("history", "second")["train_loss"][0]
    assert "1 of the test labels have changed" in output
