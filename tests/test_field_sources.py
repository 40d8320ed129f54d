"""Which cells a model of whole fields learns from, with which labels, and on which side of the split."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from giemsa.batches import DRAWS
from giemsa.datamodules import AnnotatedFields, LocalFields
from giemsa.datamodules.fields.source_splits import split_sources
from giemsa.errors import UserError
from giemsa.fields.drawing.fields import draw_photograph
from giemsa.fields.objects import match_objects
from giemsa.fields.stain import FieldCrops
from giemsa.inputs import Purpose
from giemsa.lightning_modules import FieldClassifier
from tests.drawn_laboratory import TINY_FIELDS, draw_laboratory, loaded_fields, write_boxes
from tests.helpers import giemsa, refusal


@pytest.fixture
def truth(laboratory):
    return pd.read_json(laboratory.parent / "truth.json")


@pytest.fixture
def copy(laboratory):
    return Path(shutil.copytree(laboratory, "north"))


def labels_of(data, truth):
    """For each true cell, the label of the sample that lies on it; empty if none does."""
    samples = data.samples
    labels = pd.Series("", index=truth.index)
    for name, cells in truth.groupby("path"):
        own = samples[samples["picture_id"] == name]
        if len(own):
            matches = match_objects(cells, own)
            labels[cells.index] = np.where(matches >= 0, own["label"].to_numpy()[matches], "")
    return labels


def test_a_cell_without_a_box_is_unlabelled(copy, truth):
    boxed = truth.index % 3 > 0
    write_boxes(copy, truth[boxed])
    labels = labels_of(loaded_fields(copy, only_parasites_boxed=True), truth)
    assert set(labels[~boxed]) == {""}
    assert set(labels[boxed & truth["infected"]]) == {"infected"}
    assert labels[boxed & ~truth["infected"]].eq("uninfected").mean() > 0.98


def test_unboxed_cells_are_healthy_only_when_the_user_says_so(copy, truth):
    # A point on each parasite, away from its cell's centre.
    points = truth[truth["infected"]].assign(x=truth["x"] + 8, label="parasite")
    points[["path", "label", "x", "y"]].to_csv(copy / "boxes.csv", index=False)
    with pytest.raises(UserError, match="only_parasites_boxed"):
        loaded_fields(copy)
    labels = labels_of(loaded_fields(copy, only_parasites_boxed=True), truth)
    assert set(labels[truth["infected"]]) == {"infected"}
    assert labels[~truth["infected"]].eq("uninfected").mean() > 0.98


def test_sources_are_listed_and_split_by_patient_and_check_draws_the_boxes(laboratory, cells, truth):
    draw_laboratory("south/uninfected", [""] * 2, fields=1, infected_share=0, seed=5, boxed="none")
    also = [str(cells / "manifest.csv"), "south"]
    output = giemsa("check", *TINY_FIELDS, "--data.path", laboratory, "--data.also", also, "--run_dir", "run")
    assert f"north: 16 fields, table; 8 patients; {truth['infected'].sum()} infected" in output
    assert "cut-out cells; 12 patients" in output
    assert "south names no patients, so it is used for training only" in output
    samples = loaded_fields(laboratory, also=also).samples
    assert samples.groupby("source")["split"].nunique().to_dict() == {"north": 3, "manifest.csv": 3, "south": 1}
    assert samples.groupby("patient")["split"].nunique().max() == 1
    assert samples.query("source == 'north'")["split"].equals(loaded_fields(laboratory).samples["split"])
    field = truth[truth["path"] == truth.groupby("path")["infected"].sum().idxmax()]
    picture = np.asarray(Image.open("run/boxes/source-1-field-1.jpg")).astype(int)
    columns, rows = (900 / 384 * np.array([field["x"], field["y"] - field["height"] / 2])).round().astype(int)
    edge = picture[rows + 1, columns]
    assert (edge[:, 0] - edge[:, 2] > 120).tolist() == field["infected"].tolist()


def test_a_patient_a_copy_and_a_cut_out_stay_with_their_field(laboratory, truth):
    tested = loaded_fields(laboratory).samples.query("split == 'test'")
    field, patient = tested.iloc[0][["picture_id", "patient"]]
    draw_laboratory("second", [patient.lower(), "S1", "S2"], fields=1, seed=6)
    samples = loaded_fields(laboratory, also=["second"]).samples
    assert set(samples["split"][samples["patient"].str.upper() == patient]) == {"test"}

    picture, cut_outs = Image.open(laboratory / field), truth[truth["path"] == field]
    for number, cell in enumerate(cut_outs.itertuples()):
        folder = Path("cut", "infected" if cell.infected else "uninfected")
        folder.mkdir(parents=True, exist_ok=True)
        crop = picture.crop((cell.x - 24, cell.y - 24, cell.x + 24, cell.y + 24)).resize((96, 96))
        crop.save(folder / f"{Path(field).stem}_cell_{number}.png")
    Path("again/images").mkdir(parents=True)
    picture.rotate(180).save("again/images/other name.jpg", quality=85)
    write_boxes("again", cut_outs.assign(path="images/other name.jpg", x=384 - cut_outs["x"], y=320 - cut_outs["y"]))
    for first, second in ((laboratory, "cut"), ("again", str(laboratory))):
        data = loaded_fields(first, also=[second])
        tied = data.samples[(data.samples["patient"] == patient) | (data.samples["source"] != "north")]
        assert tied["source"].nunique() == 2
        assert tied["split"].nunique() == 1
    assert "repeats again/images/other name.jpg" in " ".join(data.notes)
    shutil.move("again/images", "again/uninfected")
    Path("again/boxes.csv").unlink()
    with pytest.raises(UserError, match="parasites in one copy and none in another"):
        loaded_fields(laboratory, also=["again"])


@given(st.integers(0, 2**32 - 1), st.sampled_from([None, 3]))
def test_no_patient_or_picture_crosses_a_split_of_any_sources(seed, folds):
    random, parts = np.random.default_rng(seed), []
    for source in range(random.integers(1, 5)):
        fields = pd.DataFrame({"copies": random.integers(400, size=random.integers(1, 25)).astype(str)})
        patients = random.integers(30, size=len(fields)).astype(str) if source == 0 or random.random() < 0.6 else ""
        parts.append(fields.assign(source=str(source), patient=patients, split="", id="cell", picture_id="field"))
    samples = pd.concat(parts).sample(300, replace=True, random_state=seed).sort_values("source", ignore_index=True)
    samples["label"] = random.choice(["infected", "uninfected"], len(samples))
    split = pd.Series(split_sources(samples, {"train": 0.7, "val": 0.15, "test": 0.15}, seed, folds, 0)[0])
    assert set(split) <= {"train", "val", "test"}
    named = samples["patient"] != ""
    assert set(split[~samples["copies"].isin(samples["copies"][named])]) <= {"train"}
    for groups in (samples["patient"][named], samples["copies"]):
        assert split.groupby(groups).nunique().max() == 1


def test_a_model_remembers_the_patient_of_a_copy_and_the_names_of_its_fields(laboratory, truth):
    field = loaded_fields(laboratory).samples.query("split == 'train'")["picture_id"].iloc[0]
    shutil.copytree(laboratory / "images", "again/images", ignore=lambda _, names: set(names) - {Path(field).name})
    write_boxes("again", truth[truth["path"] == field])
    Path("again/fields.csv").write_text(f"path,patient\n{field},Yorick\n")
    model = FieldClassifier(weights=None, image_size=32)
    model.remember(loaded_fields(laboratory, also=["again"]).training_data())
    model.classes = ["uninfected", "infected"]
    draw_laboratory("later", ["Yorick"], fields=1, seed=9)
    Path("cut/infected").mkdir(parents=True)
    Path("cut/uninfected").mkdir()
    for number, cell in enumerate(truth[truth["path"] == field].itertuples()):
        crop = (
            Image.open(laboratory / field).crop((cell.x - 24, cell.y - 24, cell.x + 24, cell.y + 24)).resize((96, 96))
        )
        crop.save(Path("cut", "infected" if cell.infected else "uninfected", f"{Path(field).stem}_{number}.png"))
    for path in ("later", "cut"):
        with pytest.raises(UserError, match="trained or tuned on"):
            AnnotatedFields(path).load(model.inputs, Purpose.TEST)


def test_adapt_holds_out_none_of_the_models_own_cells_and_a_shared_start_is_remembered(laboratory):
    draw_laboratory("local", ["L1", "L2", "L3", "L4"], fields=3, seed=10)
    model, known = FieldClassifier(weights=None, image_size=32), loaded_fields(laboratory)
    model.classes, model.is_trained = ["uninfected", "infected"], True
    model.remember(known.training_data())
    data = LocalFields("local", also=[str(laboratory)])
    data.load(model.inputs, Purpose.FIT)
    assert set(data.samples.query("split == 'val'")["patient"]).isdisjoint(
        known.samples.query("split != 'test'")["patient"]
    )
    tested = AnnotatedFields("local")
    tested.load(model.inputs, Purpose.TEST)
    assert "not checked for overlap" in " ".join(tested.caveats)


def test_what_cannot_be_trained_on_is_refused(copy, laboratory):
    command = ("fit", *TINY_FIELDS, "--run_dir", "run", "--data.path")
    assert "given twice" in refusal(*command, copy, "--data.also", "[north/images]")
    (copy / "fields.csv").unlink()
    assert "--data.patient_pattern" in refusal(*command, copy)
    (copy / "boxes.csv").unlink()
    assert "a folder named uninfected" in refusal(*command, copy)
    assert "--ckpt_path" in refusal("fit", *TINY_FIELDS, "--data", "LocalFields", "--data.path", laboratory)


def test_the_standard_stain_undoes_the_light_and_the_depth_of_the_stain():
    drawn = draw_photograph(3, 48, (480, 384), infected_share=0.2)
    cells = drawn.truth.query("kind == 'red_cell' and not at_edge")
    darker = (255 * (drawn.photograph / 255) ** 2.2 * [0.9, 1.0, 0.75]).round().astype(np.uint8)
    first, second = (
        FieldCrops(pixels, cells).cut_out(cells, 48).astype(float) for pixels in (drawn.photograph, darker)
    )
    assert np.abs(darker - drawn.photograph.astype(float)).mean() > 40
    assert np.abs(first - second).mean() < 1.5
    assert np.median(first[:, 24, 11], axis=0) == pytest.approx(255 * 0.92 * np.exp([-0.24, -0.42, -0.28]), abs=8)


def test_a_source_of_one_class_is_shown_with_both(laboratory):
    draw_laboratory("well/uninfected", [""] * 3, fields=1, infected_share=0, seed=7, boxed="none")
    draw_laboratory("ill", [""] * 2, fields=1, infected_share=0.5, seed=8, boxed="parasites")
    data = loaded_fields(laboratory, also=["well", "ill"], only_parasites_boxed=False, confirmed=["classes"])
    # Each source's look is a mark of its own in a corner, where no stain is grafted.
    sources = ["north", "well", "ill"]
    marked = np.array(data.pixels.array[:])
    marked[: len(data.samples), 0, 0] = 50 * (1 + data.samples["source"].map(sources.index).to_numpy()[:, None])
    data.pixels.array = marked
    rows = data.training_rows(0)
    pixels = data.training_reader()(rows, torch.rand(len(rows), DRAWS, generator=torch.manual_seed(0)))["pixels"]
    looks = [sources[round(mark / 50) - 1] for mark in pixels[:, 0, 0, 0].tolist()]
    infected = (data.samples["label"][rows] == "infected").groupby(looks).mean()
    assert set(infected.index) == {"north", "well"}
    assert infected.between(0.15, 0.55).all()
