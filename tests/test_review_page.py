"""The review in the report of giemsa diagnose, opened as a file in Chromium and in Firefox."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from giemsa.datamodules.fields.drawn_patients import draw_patients
from giemsa.fields.drawing import draw_photograph
from giemsa.jobs import review
from tests.browsers import Chromium, firefox
from tests.helpers import giemsa
from tests.test_report import HOSTILE, browser  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_plots")
SIZE = (640, 512)
PLACE = ["field", "x", "y"]


@pytest.fixture(scope="module")
def one_firefox(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as window:
        yield window


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def window(request):
    if request.param == "firefox":
        yield request.getfixturevalue("one_firefox")
    else:
        yield (window := Chromium(request.getfixturevalue("browser")))
        assert window.errors == []


@pytest.fixture
def batch(shared):
    """`photos`, and their run in `out`. The healthy patients have too few cells, and so are undecided."""

    def build(folder):
        draw_patients(folder / "photos", {"ill": 0.3, "well": 0, "fit": 0}, fields=2, seed=1, size=SIZE)
        (folder / "photos/manifest.csv").unlink()
        giemsa("diagnose", "--data.path", folder / "photos", "--run_dir", folder / "out")

    shutil.copytree(shared("review-batch", build), ".", dirs_exist_ok=True)
    # The folder knows its photographs by their path, which is now another.
    Path("out/run.json").write_text('{"command": "diagnose", "format_version": 3}')
    return pd.read_csv("out/suspects.csv")


def diagnose(*flags):
    return giemsa("diagnose", "--data.path", "photos", "--run_dir", "out", *flags)


def start(window, size=(1200, 800), report="out/report.html", name=""):
    window.open(Path(report).absolute().as_uri(), size)
    window.click("[data-review]")
    if window.run("document.activeElement.name") == "reader":
        window.press(*name, "Enter")


def shown(window):
    field, x, y = window.run("['field', 'x', 'y'].map(name => document.querySelector('#desk').dataset[name])")
    return [field, float(x or "nan"), float(y or "nan")]


def saved(window):
    window.download("#desk [data-save]", "corrections.csv")
    return pd.read_csv("corrections.csv", keep_default_na=False).rename(columns={"id": "field"})


def labels(window):
    return {tuple(row[:3]): row[3] for row in saved(window)[[*PLACE, "label"]].to_numpy()}


def on_screen(window, x, y):
    matrix = "document.querySelector('#desk .field').getScreenCTM()"
    return window.run(f"(point => [point.x, point.y])(new DOMPoint({x}, {y}).matrixTransform({matrix}))")


def test_undecided_patients_come_first_and_leave_the_queue_with_their_first_parasite(window, batch):
    start(window)
    seen = []
    for key in "ynnnnnnnnnn":
        seen.append(shown(window))
        window.press(key)
    settled, other = (batch.query("settles")["patient"].unique()[place] for place in (0, 1))
    assert {settled, other} == {"well", "fit"}
    suspects = [cell for turn, cell in enumerate(seen) if turn % 5 != 4]
    assert [field.partition("/")[0] for field, *_ in suspects] == [settled, *[other] * 8]
    assert seen[4::5] == batch.query("chosen == 'survey'")[PLACE][:2].to_numpy().tolist()
    assert shown(window) == batch.query("patient == 'ill'")[PLACE].loc[batch["settles"]].iloc[0].tolist()
    verdicts = saved(window).set_index(PLACE).loc[[*map(tuple, seen)]]
    assert verdicts["chosen"].tolist() == [*["suspect"] * 4, "survey"] * 2 + ["suspect"]
    assert [*map(float, verdicts["chance"][4::5])] == pytest.approx(list(batch["chance"].dropna()[:2]), rel=0.01)
    window.press("Escape")
    assert window.text(f"[data-patient={settled}] .progress").endswith("judged, 1 parasite")


def test_one_press_is_one_verdict_and_undo_takes_back_the_last(window, batch):
    start(window)
    first = tuple(shown(window))
    window.hold("n")
    second = tuple(shown(window))
    window.click("[data-label=artefact]", count=2)
    third = tuple(shown(window))
    window.press("y", "Backspace")
    assert tuple(shown(window)) == third
    assert labels(window) == {first: "uninfected", second: "artefact"}
    window.press("Backspace", "2", "ArrowLeft", "v")
    assert labels(window) == {first: "uninfected", second: "vivax trophozoite"}


def test_no_verdict_is_lost_or_changed_from_run_to_run(window, batch):
    start(window, name="Ada")
    window.press("4", "a", "u")
    assert window.text("#desk [data-tally]") == "3 judged, 3 not saved."
    Image.fromarray(draw_photograph(5, 64, SIZE).photograph).save("photos/well/more.jpg")
    diagnose()
    start(window)
    assert window.text("#desk [data-tally]") == "3 judged, 3 not saved."
    first = saved(window)
    assert sorted(first["label"]) == ["artefact", "gametocyte", "unsure"]
    assert set(first["reader"]) == {"Ada"}
    assert window.text("#desk [data-tally]") == "3 judged, 3 saved but not yet counted."
    diagnose("--data.corrections", "corrections.csv")
    assert sorted(pd.read_csv("out/objects.csv")["review"].dropna()) == ["confirmed", "rejected", "unsure"]
    start(window)
    assert window.text("#desk [data-tally]") == "3 judged."
    window.run("localStorage.clear()")
    start(window)
    assert saved(window).sort_values(PLACE, ignore_index=True).equals(first.sort_values(PLACE, ignore_index=True))


def test_a_verdict_that_was_counted_can_be_taken_back(window, batch):
    start(window)
    patient = shown(window)[0].partition("/")[0]
    window.press("y")
    saved(window)
    assert f"{patient}: Detected" in diagnose("--data.corrections", "corrections.csv")
    shutil.copy("corrections.csv", "older.csv")
    window.press("Backspace")
    assert saved(window)["label"].tolist() == ["withdrawn"]
    assert f"{patient}: Inconclusive" in diagnose("--data.corrections", "corrections.csv")
    # The later verdict holds, and not the later file.
    assert f"{patient}: Inconclusive" in diagnose("--data.corrections", "older.csv")


@pytest.mark.parametrize("size", [(1200, 800), (768, 1024)], ids=["desktop", "tablet"])
def test_a_tap_marks_a_parasite_anywhere_in_a_field_that_was_zoomed_and_moved(window, batch, size):
    start(window, size)
    inside = "box.left >= 0 && box.top >= 0 && box.right <= innerWidth && box.bottom <= innerHeight"
    parts = "[...document.querySelectorAll('#desk .choices button, #desk > * > svg')]"
    assert window.run(f"{parts}.map(one => one.getBoundingClientRect()).every(box => {inside} && box.height >= 40)")
    field, *_ = shown(window)
    objects = pd.read_csv("out/objects.csv").query("field == @field")
    places = np.mgrid[150:500:5, 150:380:5].reshape(2, -1).T
    room = np.linalg.norm(places[:, None] - objects[["x", "y"]].to_numpy(), axis=2) - objects["width"].to_numpy() / 2
    glass = places[room.min(axis=1).argmax()]
    window.press("0")
    before = on_screen(window, *glass)
    window.press("+")
    window.drag(start_at := window.centre("#desk .field"), [start_at[0] + 30, start_at[1] - 20])
    assert window.text("#desk [data-tally]") == "0 judged."
    expected = np.add(start_at, (30, -20)) + 1.5 * np.subtract(before, start_at)
    assert on_screen(window, *glass) == pytest.approx(expected, abs=2)
    window.tap(*on_screen(window, *glass))
    window.press("1")
    (mark,) = saved(window).to_dict("records")
    assert (mark["field"], mark["label"], mark["chosen"]) == (field, "ring", "")
    assert [mark["x"], mark["y"]] == pytest.approx(glass, abs=2)
    diagnose("--data.corrections", "corrections.csv")
    added = pd.read_csv("out/objects.csv").query("review == 'confirmed'")
    assert added[["kind", "x", "y"]].to_numpy().tolist() == [["parasite", mark["x"], mark["y"]]]


def test_a_cell_is_enlarged_and_the_marks_are_hidden(window, batch):
    start(window)
    _, x, y = shown(window)
    box = "(({x, y, width}) => [x + width / 2, y + width / 2, width])(desk.querySelector('.close-up').viewBox.baseVal)"
    plain = window.run(box)
    window.press("e")
    assert window.run(box) == pytest.approx([x, y, plain[2] * 1.2 / 2.2], abs=0.1)
    is_marked = "getComputedStyle(document.querySelector('#desk .field .found')).display !== 'none'"
    assert window.run(is_marked)
    window.press("h")
    assert not window.run(is_marked)


def test_a_blind_reader_sees_no_score_result_or_other_verdict_and_judges_the_same_cells(window, batch):
    start(window, name="Ada")
    cell = shown(window)
    window.press("3")
    saved(window)
    diagnose("--data.corrections", "corrections.csv")
    window.run("localStorage.clear()")
    window.open(Path("out/report.html").absolute().as_uri() + "#blind")
    window.press(*"Bea", "Enter")
    assert shown(window) == cell
    text = window.text("body")
    assert "No parasite" in text
    assert not [word for word in ("detected", "inconclusive", "suspect", "well", "fit/", "Ada", "%") if word in text]
    window.press("n")
    assert sorted(saved(window)[["reader", "label"]].to_numpy().tolist()) == [
        ["Ada", "schizont"],
        ["Bea", "uninfected"],
    ]
    window.run("localStorage.clear()")


def test_there_is_always_a_next_cell_and_then_the_fields(window, batch):
    start(window)
    window.press(*"n" * len(batch))
    assert len(labels(window)) == len(batch) == pd.read_csv("out/objects.csv")["probability"].notna().sum()
    assert "Look through the fields" in window.text("[data-says=notice]")


def test_the_first_screen_names_the_batch_the_date_and_who_needs_attention(window, batch):
    window.open(Path("out/report.html").absolute().as_uri(), (768, 600))
    assert window.run("document.querySelector('[data-review]').getBoundingClientRect().bottom < innerHeight")
    assert f"Batch photos, read on {pd.Timestamp.today():%Y-%m}" in window.text("h1 + p")
    assert window.text(".attention").split(": ")[-1].strip() == "detected"
    window.click(".attention a:last-of-type")
    window.wait_for("document.querySelectorAll('[data-patient=ill] .fields svg').length === 2")
    window.click("[data-patient=ill] .cells button")
    assert shown(window) == batch.query("patient == 'ill' and settles")[PLACE].iloc[0].tolist()


def test_names_stay_text_and_a_page_without_its_pictures_takes_no_verdict(window, batch, monkeypatch):
    name = HOSTILE.replace("\\", "") + ', "a"<!--<script>'
    shutil.rmtree("photos/well")
    shutil.rmtree("photos/fit")
    Path("photos/ill").rename(Path("photos", name))
    monkeypatch.setattr(review.PictureBudget.__init__, "__defaults__", (0, 0))
    diagnose()
    assert "data:image/jpeg" not in Path("out/report.html").read_text()
    start(window, name="=A1")
    window.press("y")
    assert (window.run("document.title"), window.text("[data-says=patient]")) == ("giemsa report", name)
    assert saved(window)[["field", "reader"]].iloc[0].str[:3].tolist() == ["'=1", "'=A"]
    assert "Detected" in diagnose("--data.corrections", "corrections.csv")
    window.run("localStorage.clear()")
    start(window, report=shutil.copy("out/report.html", "alone.html"))
    window.wait_for("document.querySelector('[data-says=notice]').innerText.includes('picture is missing')")
    window.press("n")
    assert window.text("#desk [data-tally]") == "1 judged."
