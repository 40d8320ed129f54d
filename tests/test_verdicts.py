"""What giemsa diagnose does with a review's verdicts, and how its run folder keeps them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image, ImageFilter

from giemsa.datamodules.fields.verdicts import digest_of
from giemsa.fields.drawing import draw_photograph
from tests.helpers import giemsa, refusal
from tests.test_review_page import SIZE, batch, diagnose  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_plots", "batch")
AGAIN = ("diagnose", "--data.path", "photos", "--run_dir", "out")


def patients():
    return pd.read_csv("out/patients.csv").set_index("patient")


def cell_of(patient, place=0):
    cell = (
        pd.read_csv("out/objects.csv").query("patient == @patient and kind == 'red_cell' and 100 < x < 500").iloc[place]
    )
    return {"id": cell["field"], "x": cell["x"], "y": cell["y"]}


def write(*verdicts):
    pd.DataFrame(verdicts).to_csv("marks.csv", index=False)
    return "--data.corrections", "marks.csv"


def contents():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([{"id": "other.jpg"}], "'other.jpg' is not among these photographs"),
        ([{"x": 9000}], "is 640 by 512 pixels, and that place lies outside it"),
        ([{"x": 0.5, "y": 0.4}], "Give them in pixels"),
        ([{"y": None}], "needs the x and y"),
        ([{"label": "perhaps"}], "neither infected nor uninfected"),
        ([{"photograph": "p0123456789abcde"}], "is no longer the file that was judged"),
        ([{}, {"label": "artefact"}], "two verdicts of one reader"),
    ],
)
def test_a_refused_file_changes_nothing(changes, message):
    flags, before = write(*(cell_of("well") | {"label": "ring"} | change for change in changes)), contents()
    assert message in refusal(*AGAIN, *flags)
    assert contents() == before


def test_the_folder_keeps_its_verdicts_until_their_file_is_deleted():
    diagnose(*write(cell_of("well") | {"label": "vivax ring"}))
    diagnose(*write(cell_of("fit") | {"label": "platelet"}))
    diagnose()
    assert patients().loc["well", ["result", "confirmed"]].tolist() == ["detected", 1]
    assert pd.read_csv("out/verdicts.csv")["label"].tolist() == ["vivax ring", "platelet"]
    Path("out/verdicts.csv").unlink()
    diagnose()
    assert patients().loc["well", "result"] == "inconclusive"


def test_without_a_run_dir_the_review_goes_into_the_folder_of_its_report():
    shutil.rmtree("photos/ill")
    giemsa(*AGAIN[:3])
    giemsa(*AGAIN[:3], *write(cell_of("well") | {"label": "ring"}))
    assert len(list(Path("runs").iterdir())) == 1


def test_a_verdict_follows_its_photograph_and_does_not_pass_to_another():
    flags = write(cell_of("well") | {"label": "infected"})
    diagnose(*flags)
    judged = Path("photos", cell_of("well")["id"])
    judged.rename("photos/fit/moved.jpg")
    Image.fromarray(draw_photograph(5, 64, SIZE, infected_share=0).photograph).save(judged)
    diagnose(*flags)
    assert patients()["confirmed"].to_dict() == {"fit": 1, "ill": 0, "well": 0}
    Path("photos/fit/moved.jpg").rename("moved.jpg")
    assert "keeps 1 verdict that cannot count" in diagnose()
    assert patients()["confirmed"].sum() == 0
    Path("moved.jpg").rename(judged)
    diagnose()
    assert patients()["confirmed"].to_dict() == {"fit": 0, "ill": 0, "well": 1}


def test_a_row_that_names_one_photograph_and_has_the_digest_of_another_is_refused():
    digest = digest_of(Path("photos", cell_of("fit")["id"]).read_bytes())
    assert "another photograph's digest" in refusal(
        *AGAIN, *write(cell_of("well") | {"label": "ring", "photograph": digest})
    )


def test_a_copy_that_is_added_later_does_not_displace_the_judged_photograph():
    cell = cell_of("well")
    diagnose(*write(cell | {"label": "artefact", "reader": "Ann"}))
    shutil.copy(Path("photos", cell["id"]), "photos/well/a copy.jpg")
    Image.open(Path("photos", cell["id"])).rotate(180).save("photos/well/a turn.png")
    diagnose(*write(cell | {"label": "ring", "reader": "ann"}))
    assert patients().loc["well", ["fields", "confirmed"]].tolist() == [2, 1]


def test_any_place_in_a_cell_is_that_cell_and_readers_who_differ_leave_it_unsure():
    one, other, before = cell_of("well"), cell_of("fit"), len(pd.read_csv("out/objects.csv"))
    diagnose(
        *write(
            one | {"label": "ring", "reader": "A"},
            one | {"x": one["x"] + 12, "label": "infected", "reader": "B"},
            other | {"label": "ring", "reader": "A"},
            other | {"label": "artefact", "reader": "B"},
        )
    )
    objects = pd.read_csv("out/objects.csv")
    assert len(objects) == before
    assert objects.dropna(subset="review").set_index("review")[["x", "infected"]].to_dict("index") == {
        "confirmed": {"x": one["x"], "infected": True},
        "unsure": {"x": other["x"], "infected": False},
    }
    assert patients()["result"][["well", "fit"]].tolist() == ["detected", "inconclusive"]


def test_a_parasite_in_a_field_that_is_set_aside_is_detected_unless_nobody_knows_whose_it_is():
    Path("photos/soft").mkdir()
    for name, seed in (("soft/a.png", 5), ("well/soft.png", 6)):
        Image.fromarray(draw_photograph(seed, 64, SIZE).photograph).filter(ImageFilter.BoxBlur(40)).save(
            f"photos/{name}"
        )
    shutil.copy("photos/ill/field-1.jpg", "photos/fit/copy.jpg")
    marked = ("soft/a.png", "well/soft.png", "fit/copy.jpg")
    printed = diagnose(*write(*({"id": name, "x": 99, "y": 99, "label": "ring"} for name in marked)))
    assert not pd.read_csv("out/fields.csv").set_index("field")["used"][list(marked)].any()
    assert patients()["result"][["soft", "well", "fit"]].tolist() == ["detected", "detected", "inconclusive"]
    assert "nan" not in printed
