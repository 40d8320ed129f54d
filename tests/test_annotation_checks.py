"""Annotations that can be read and are still wrong, and what the run asks before it learns them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from giemsa.datamodules.fields import thin_examples
from giemsa.datamodules.fields.annotations import list_annotated_fields
from giemsa.datamodules.fields.annotations.stain_check import judge_places
from giemsa.errors import UserError
from giemsa.runs.privacy import without_private
from tests.annotation_writers import coco
from tests.drawn_laboratory import (
    SIZE,
    TINY_FIELDS,
    draw_laboratory,
    draw_thick_laboratory,
    loaded_fields,
    write_boxes,
)
from tests.helpers import CONFIGS, giemsa, refusal

TINY_THICK = ("--config", "thick_fields", "--config", CONFIGS / "tiny_thick.yaml")
FIRST = "images/north-field-0-0.png"


@pytest.fixture
def truth(laboratory):
    shutil.copytree(laboratory, "north")
    return pd.read_json(laboratory.parent / "truth.json")


def scaled(boxes, across, down):
    return boxes.assign(
        x=boxes["x"] * across, width=boxes["width"] * across, y=boxes["y"] * down, height=boxes["height"] * down
    )


SLIPS = {
    "0.50 times this size": lambda boxes: scaled(boxes, 0.5, 0.5),
    "256 x 256": lambda boxes: scaled(boxes, 256 / SIZE[0], 256 / SIZE[1]),
    "mirrored": lambda boxes: boxes.assign(x=SIZE[0] - boxes["x"]),
    "x and y are swapped": lambda boxes: boxes.assign(x=boxes["y"], y=boxes["x"]).query(f"y < {SIZE[1] - 20}"),
    "corner is given where its centre": lambda boxes: boxes.assign(
        x=boxes["x"] - boxes["width"] / 2, y=boxes["y"] - boxes["height"] / 2
    ),
    "those of other pictures": lambda boxes: boxes.assign(path=np.roll(boxes["path"], 100)),
}


@pytest.mark.parametrize("cause", SLIPS)
@pytest.mark.parametrize("boxed", ["x > 0", "infected"])
def test_boxes_that_miss_their_cells_stop_the_run_with_the_cause(truth, cause, boxed):
    write_boxes("north", SLIPS[cause](truth).query(boxed))
    with pytest.raises(UserError, match=f"north: the boxes of .* do not lie on stained objects .*{cause}"):
        loaded_fields("north", only_parasites_boxed=True)


def test_one_picture_that_was_turned_later_is_named_and_the_user_can_overrule_that(truth):
    Image.open(Path("north", FIRST)).rotate(180).save(Path("north", FIRST))
    with pytest.raises(UserError, match=rf"1 of 16 fields .*\({FIRST}\)\. The pictures were probably turned"):
        loaded_fields("north")
    assert FIRST in set(loaded_fields("north", confirmed=["places"]).samples["picture_id"])


def test_pictures_that_were_each_turned_in_another_way_are_found_too(truth):
    for path, turn in zip(truth["path"].unique(), ("ROTATE_180", "FLIP_LEFT_RIGHT", "FLIP_TOP_BOTTOM"), strict=False):
        Image.open(Path("north", path)).transpose(Image.Transpose[turn]).save(Path("north", path))
    with pytest.raises(UserError, match=r"3 of 16 fields .* The pictures were probably"):
        loaded_fields("north")


def test_check_shows_a_field_whose_one_box_lies_on_nothing(truth):
    first = truth["path"] == FIRST
    glass = np.unravel_index(np.asarray(Image.open(Path("north", FIRST)))[40:-40, 40:-40, 1].argmax(), (240, 304))
    stray = truth[first][:1].assign(x=glass[1] + 40, y=glass[0] + 40, width=12, height=12, infected=True)
    # So that it is not the field with the fewest parasites, which is shown in any case.
    others = truth[~first & ~(truth["infected"] & (truth["path"] == truth["path"].max()))]
    write_boxes("north", pd.concat([others, stray]))
    output = giemsa("check", *TINY_FIELDS, "--data.path", "north", "--run_dir", "run")
    assert f"hardly stand out, so look at their places: {FIRST}" in output
    assert len(list(Path("run/boxes").iterdir())) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "folder", ["thin/lahore", "thin/nlm", "thin/radboud", "thin/txl_pbc", "thin/bccd", "thick/fiocruz", "thick/lacuna"]
)
def test_real_boxes_and_points_lie_on_stain_and_halved_ones_do_not(real_data, folder):
    listing = list_annotated_fields(real_data / folder, None, {})
    boxes = listing.boxes[listing.boxes["kind"].isin(["infected", "uninfected", "white_cell"])]
    assert judge_places(listing.source, boxes)[0] == ""
    assert judge_places(listing.source, boxes.assign(width=np.nan, height=np.nan))[0] == ""
    some = boxes[boxes["field"].isin(boxes["field"].unique()[:12])]
    assert "0.50 times this size" in judge_places(listing.source, scaled(some, 0.5, 0.5))[0]


def test_radbouds_masks_give_its_boxes(real_data):
    from_masks = list_annotated_fields(real_data / "thin/radboud-masks", None, {"mask": "parasite"})
    given = list_annotated_fields(real_data / "thin/radboud", None, {})
    columns = ["field", "x", "y", "width", "height"]
    assert sorted(from_masks.boxes[columns].to_numpy().tolist()) == sorted(given.boxes[columns].to_numpy().tolist())
    assert from_masks.fields.equals(given.fields)


def as_coco(folder, boxes, pictures, size):
    corners = [boxes["x"] - boxes["width"] / 2, boxes["y"] - boxes["height"] / 2]
    boxes = boxes.assign(name="ring", x0=corners[0], y0=corners[1])
    boxes = boxes.assign(x1=boxes["x0"] + boxes["width"], y1=boxes["y0"] + boxes["height"])
    Path(folder, "boxes.csv").unlink()
    rows = {
        name: boxes[boxes["path"] == name][["name", "x0", "y0", "x1", "y1"]].to_numpy().tolist() for name in pictures
    }
    coco(Path(folder), {name: (size, own) for name, own in rows.items()})


def test_a_frame_that_nobody_annotated_is_not_learned_as_free_of_parasites(truth):
    as_coco("north", truth[truth["infected"] & (truth["path"] != FIRST)], truth["path"].unique(), SIZE)
    with pytest.raises(UserError, match=rf"1 of 16 fields have no box \({FIRST}\)"):
        loaded_fields("north", only_parasites_boxed=True)
    samples = loaded_fields("north", only_parasites_boxed=True, confirmed=["empty_fields"]).samples
    assert set(samples["label"][samples["picture_id"] == FIRST]) == {"uninfected"}
    Path("north", FIRST).unlink()
    assert loaded_fields("north", only_parasites_boxed=True).samples["picture_id"].nunique() == 15


def test_a_source_whose_annotations_are_all_empty_is_told_so(truth):
    as_coco("north", truth[:0], truth["path"].unique(), SIZE)
    with pytest.raises(UserError, match=r"all of its annotations are empty .* Export them again"):
        loaded_fields("north")


@pytest.mark.parametrize("taken_for", ["infected", "wbc"])
def test_a_field_with_swapped_classes_is_named(truth, taken_for):
    is_swapped = truth["path"] == FIRST
    label = truth["infected"].map({True: "infected", False: "rbc"})
    write_boxes("north", truth.assign(label=label.mask(is_swapped, label.map({"rbc": taken_for, "infected": "rbc"}))))
    with pytest.raises(UserError, match=f"in 1 fields, most cells are not boxed as healthy red cells: {FIRST}"):
        loaded_fields("north")
    assert len(loaded_fields("north", confirmed=["classes"]).samples) > 400


def test_thick_smears_get_the_same_questions():
    truth = draw_thick_laboratory("thick", ["P1", "P2", "P3"])
    check, first = ("check", *TINY_THICK, "--data.path", "thick"), truth["path"] == "images/0-0.png"
    swapped = truth["label"].mask(first, truth["infected"].map({True: "wbc", False: "vivax"}))
    write_boxes("thick", truth.assign(label=swapped))
    assert "parasites are boxed larger than the white cells: images/0-0.png" in refusal(*check)
    write_boxes("thick", scaled(truth, 0.5, 0.5))
    assert "0.50 times this size" in refusal(*check)
    as_coco("thick", truth[truth["infected"] & ~first], truth["path"].unique(), (750, 250))
    assert "1 of 6 fields have no box (images/0-0.png)" in refusal(*check)


def test_each_source_is_asked_whether_it_boxes_every_parasite(truth):
    write_boxes("north", truth[truth["infected"] | (truth.index % 20 == 0)])
    draw_laboratory("labs/south", ["S1"], seed=3, boxed="parasites")
    draw_laboratory("labs/west", ["W1"], seed=4, boxed="parasites")

    def healthy(said):
        samples = loaded_fields("north", also=["labs/south", "labs/west"], only_parasites_boxed=said).samples
        return (samples["label"].eq("uninfected").groupby(samples["source"]).sum() > 30).to_dict()

    with pytest.raises(UserError, match=r"south boxes parasites and no healthy cell.*boxed '{south: true}'"):
        healthy(None)
    with pytest.raises(UserError, match=r"west boxes parasites and no healthy cell.*south: true, west: true}"):
        healthy({"south": True})
    assert healthy({"south": True, "labs/west": False}) == {"north": False, "south": True, "west": False}
    assert healthy({"north": True, "south": False, "west": False}) == {"north": True, "south": False, "west": False}
    assert healthy(True) == {"north": False, "south": True, "west": True}
    with pytest.raises(UserError, match="speaks of 'east', which is not one of the sources: north, south, west"):
        healthy({"east": True})
    assert without_private({"data": {"init_args": {"only_parasites_boxed": {"Ann": True}}}})["data"]["init_args"] == {}


@pytest.mark.slow
def test_a_run_remembers_the_answers_for_its_own_data_alone(truth, no_plots):
    as_coco("north", truth[truth["infected"] & (truth["path"] != FIRST)], truth["path"].unique(), SIZE)
    answers = ("--data.only_parasites_boxed", "{north: true}", "--data.confirmed", "[empty_fields]")
    giemsa("fit", *TINY_FIELDS, "--data.path", "north", *answers, "--run_dir", "run", "--explanations.samples", 0)
    test = ("test", "--ckpt_path", "run/checkpoints/best.ckpt", "--explanations.samples", 0)
    giemsa(*test, "--run_dir", "again")
    tested, again = (pd.read_csv(f"{run}/predictions.csv").query("split == 'test'") for run in ("run", "again"))
    assert again["label"].tolist() == tested["label"].tolist()
    draw_laboratory("south", ["S1"], seed=3, boxed="parasites")
    assert "south boxes parasites and no healthy cell" in refusal(*test, "--data.path", "south")


def test_nothing_is_drawn_before_a_refusal(truth, monkeypatch):
    monkeypatch.setattr(thin_examples, "drawn_folder", lambda seeds: pytest.fail("It began to draw."))
    Path("north/fields.csv").unlink()
    with pytest.raises(UserError, match="Too few patients"):
        loaded_fields("north", drawn_fields=987)
