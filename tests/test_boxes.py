"""What `diagnose --boxes` writes, and its way back into training."""

import json
import shutil
from pathlib import Path

import globox
import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from giemsa.errors import UserError
from giemsa.fields.drawing import draw_photograph
from giemsa.jobs.diagnosis.box_formats import WRITERS, Box, BoxedPicture
from giemsa.jobs.diagnosis.boxes import flat_names, write_annotations
from giemsa.jobs.diagnosis.files import DiagnosisFiles
from tests.annotation_writers import as_stored, boxes_of, coco, column, draw, put, qupath, read, yolo
from tests.drawn_laboratory import loaded_fields
from tests.helpers import giemsa, refusal

pytestmark = pytest.mark.usefixtures("no_plots")
SIZE = (480, 400)
CLASSES = ["red blood cell", "infected", "vivax ring", "white blood cell", "artefact", "unsure"]
PATIENTS = ["", "P01", "north/P1", "Zoë (2)", "=1+1", "<a & b>", "a__b", "&&&", "李", "x" * 80, "x" * 81]
DIAGNOSE = ("diagnose", "--data.path", "photos", "--run_dir", "out")


def random_pictures(seed):
    random, pictures = np.random.default_rng(seed), []
    patients = [*map(str, random.choice(PATIENTS, 6))]
    ids = [f"{patient}/{random.choice(['1.jpg', '1.PNG', 'day 0/é%20.webp.jpg', 'y' * 200])}" for patient in patients]
    for stem, patient in zip(flat_names(ids, patients), patients, strict=True):
        size, count = random.integers(80, 300, 2), random.integers(0, 6)
        lows = random.uniform(0, size - 30, (count, 2))
        corners = np.hstack([lows, lows + random.uniform(3, 30, (count, 2))]).round(1).tolist()
        boxes = [Box(str(random.choice(CLASSES)), *own, bool(random.integers(2))) for own in corners]
        pictures.append(BoxedPicture(f"{stem}.jpg", patient, *size.tolist(), boxes))
        draw(Path("boxes/images", pictures[-1].name), [], size.tolist())
    return pictures


def assert_same(found, boxes):
    assert [name for name, *_ in found] == [box.name for box in boxes]
    np.testing.assert_allclose([corners for _, *corners in found], [box[1:5] for box in boxes], atol=0.01)


@pytest.mark.parametrize("box_format", WRITERS)
@pytest.mark.parametrize("seed", range(5))
def test_random_boxes_and_their_patients_come_back(box_format, seed):
    pictures = random_pictures(seed)
    write_annotations(DiagnosisFiles("."), box_format, pictures, [])
    listing = read(Path("boxes"))
    for picture in pictures:
        assert_same(boxes_of(listing, f"images/{picture.name}"), picture.boxes)
    patients = {f"images/{picture.name}": picture.patient for picture in pictures}
    assert column(listing, "patient") == patients
    assert set(listing.fields["split"]) == {""}
    # A tool keeps only the names.
    Path("boxes/fields.csv").unlink()
    pairs = pd.DataFrame({"given": patients, "read": column(read(Path("boxes")), "patient")}).drop_duplicates()
    assert pairs["given"].is_unique
    assert pairs["read"].is_unique


def opened_by_others(box_format, picture):
    if box_format == "coco":
        dataset = COCO("boxes/annotations/instances_default.json")
        (number,) = [key for key, image in dataset.imgs.items() if image["file_name"] == picture.name]
        boxes = [(dataset.cats[one["category_id"]]["name"], *one["bbox"]) for one in dataset.imgToAnns[number]]
        return [(name, x, y, x + width, y + height) for name, x, y, width, height in boxes]
    if box_format == "geojson":
        features = json.loads(Path(f"boxes/geojson/{picture.stem}.geojson").read_text())["features"]
        shapes = map(shapely.from_geojson, map(json.dumps, features))
        return [(f["properties"]["classification"]["name"], *s.bounds) for f, s in zip(features, shapes, strict=True)]
    if box_format == "cvat":
        return [
            (box.label, *box.ltrb)
            for box in globox.AnnotationSet.from_cvat("boxes/annotations.xml")[picture.name].boxes
        ]
    names, size = Path("boxes/classes.txt").read_text().splitlines(), (picture.width, picture.height)
    annotation = globox.Annotation.from_yolo_v5(Path(f"boxes/labels/{picture.stem}.txt"), image_size=size)
    return [(names[int(box.label)], *box.ltrb) for box in annotation.boxes]


@pytest.mark.parametrize("box_format", ["coco", "yolo", "cvat", "geojson"])
def test_another_reader_finds_the_same_boxes(box_format):
    pictures = random_pictures(0)
    write_annotations(DiagnosisFiles("."), box_format, pictures, [])
    for picture in pictures:
        assert_same(opened_by_others(box_format, picture), picture.boxes)


def test_corrected_boxes_replace_giemsas_own_however_few_they_are():
    pictures = random_pictures(1)
    write_annotations(DiagnosisFiles("."), "coco", pictures, [])
    assert "6 of 6 fields are as a model wrote them" in read(Path("boxes")).doubts[-1]
    first = pictures[0]
    coco(Path("boxes/corrected"), {first.name: ((first.width, first.height), [("ring", 5, 5, 20, 20)])})
    listing = read(Path("boxes"))
    assert boxes_of(listing) == [("ring", 5, 5, 20, 20)]
    assert "model" not in " ".join(listing.doubts)
    assert listing.notes[0].startswith("5 pictures are left out, because the corrected annotations do not list them")


def ringed(picture, left=5):
    return {picture.name: ((picture.width, picture.height), [("ring", left, 5, 20, 20)])}


def test_a_correction_beats_the_untouched_file_beside_it_and_two_rounds_are_asked_about():
    first, second, *_ = pictures = random_pictures(1)
    write_annotations(DiagnosisFiles("."), "geojson", pictures, [])
    qupath(Path(), ringed(first) | ringed(second))
    Path(f"qupath/{first.name}.geojson").rename(f"boxes/geojson/{first.name}.geojson")
    shutil.move("qupath", "boxes")
    listing = read(Path("boxes"))
    assert [boxes_of(listing, f"images/{one.name}") for one in (first, second)] == [[("ring", 5, 5, 20, 20)]] * 2
    assert "4 of 6 fields are as a model wrote them" in listing.doubts[-1]
    coco(Path("boxes/later"), ringed(first, left=9))
    with pytest.raises(UserError, match="different boxes"):
        read(Path("boxes"))


def test_an_export_that_cannot_be_read_is_not_passed_over():
    write_annotations(DiagnosisFiles("."), "cvat", random_pictures(1), [])
    put(Path("boxes/corrected/job_5.zip"), "PK")
    with pytest.raises(UserError, match=r"only giemsa's own boxes, since corrected/job_5\.zip cannot be read"):
        read(Path("boxes"))


def test_fields_csv_holds_for_a_tools_own_copies_of_the_pictures():
    pictures = random_pictures(1)
    write_annotations(DiagnosisFiles("."), "cvat", pictures, [])
    pd.read_csv("boxes/fields.csv").assign(patient="one").to_csv("boxes/fields.csv", index=False)
    copies = [picture._replace(name=f"28b75789__{picture.name}") for picture in pictures]
    for copy in copies:
        draw(Path("boxes/corrected/images", copy.name), [], (copy.width, copy.height))
        yolo(Path("boxes/corrected"), ringed(copy))
    listing = read(Path("boxes"))
    assert (listing.fields["patient"].tolist(), listing.notes) == (["one"] * 6, [])


@pytest.fixture
def diagnosed(shared):
    """Three patients, whose second photographs are a turned JPEG, a HEIC, and most of the first again."""

    def build(folder):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        for number, patient in enumerate(["Ann Lee", "P02", "P03"]):
            (own := folder / "photos" / patient).mkdir(parents=True)
            wide, other = (
                Image.fromarray(draw_photograph([7, number, n], 40, (640, 400), 0.15, coverage=0.5).photograph)
                for n in range(2)
            )
            wide.crop((0, 0, *SIZE)).save(own / "1.jpg", quality=95)
            second = [as_stored(other, 6), other, wide.crop((160, 0, 640, 400))][number]
            second.save(
                own / ["2.jpg", "2.HEIC", "2.png"][number], quality=90, exif=exif.tobytes() if not number else None
            )

    shutil.copytree(shared("boxed-photographs", build) / "photos", "photos")
    giemsa(*DIAGNOSE)
    return pd.read_csv("out/objects.csv", keep_default_na=False)


def test_the_boxes_have_the_reviews_verdicts_and_train_a_model(diagnosed):
    inner = diagnosed.query("40 < y < 360 and x > 40")
    shared_cells = inner.query("field == 'P03/1.jpg' and kind == 'red_cell' and 220 < x < 420 and not infected")
    called = inner.query("field == 'Ann Lee/2.jpg' and kind == 'red_cell' and infected")
    judged = pd.concat([shared_cells[:2], called[:1]]).assign(label=["vivax schizont", "unsure", "uninfected"])
    judged[["field", "x", "y", "label"]].to_csv("verdicts.csv", index=False)
    output = giemsa(*DIAGNOSE, "--data.corrections", "verdicts.csv", "--boxes", "Label-Studio")
    assert "Boxes to correct, as label_studio: out/boxes" in output
    listing = read(Path("out/boxes"))

    def name_at(picture, x, y):
        boxes = listing.boxes[listing.boxes["field"] == f"images/patient-{picture}"]
        distances = np.hypot(boxes["x"] - x, boxes["y"] - y)
        assert distances.min() < 4
        return boxes["name"][distances.idxmin()]

    (x, y), unsure, rejected = judged[["x", "y"]].to_numpy()
    assert name_at("P03__1.jpg", x, y) == name_at("P03__2.png", x - 160, y) == "vivax schizont"
    assert (name_at("P03__1.jpg", *unsure), name_at("Ann_Lee__2.jpg", *rejected)) == ("unsure", "red blood cell")
    own = listing.boxes[listing.boxes["field"].str.contains("P02")]
    assert own["kind"].eq("infected").sum() == diagnosed.query("patient == 'P02'")["infected"].sum() > 5
    for path in Path("out/boxes/images").iterdir():
        with Image.open(path) as image:
            assert (image.format in ("JPEG", "PNG"), image.height, dict(image.getexif())) == (True, 400, {})
    samples = loaded_fields("out/boxes").samples
    assert samples.groupby("patient")["split"].nunique().to_dict() == {"Ann Lee": 1, "P02": 1, "P03": 1}


def test_objects_csv_is_a_table_of_boxes(diagnosed):
    assert "lies in a run's folder" in refusal("check", "--config", "adapt", "--data.path", "out/objects.csv")
    shutil.copy("out/objects.csv", "photos")
    listing = read(Path("photos"))
    infected = listing.boxes[listing.boxes["kind"] == "infected"]
    assert infected.groupby("field").size().to_dict() == diagnosed.query("infected").groupby("field").size().to_dict()
    assert set(loaded_fields("photos").samples["patient"]) == {"Ann Lee", "P02", "P03"}


def test_a_later_run_leaves_the_boxes_and_never_loses_a_correction(diagnosed):
    giemsa(*DIAGNOSE, "--boxes", "cvat")
    put(Path("out/boxes/annotations.xml"), "corrected")
    shutil.rmtree("photos/P02")
    assert "boxes still has copies of removed or replaced photographs (2)" in giemsa(*DIAGNOSE)
    assert len(list(Path("out/boxes/images").iterdir())) == 6
    assert "still has copies" not in giemsa(*DIAGNOSE, "--boxes", "yolo")
    assert len(list(Path("out/boxes/images").iterdir())) == 4
    assert Path("out/earlier/boxes/annotations.xml").read_text() == "corrected"
    assert len(list(Path("out/earlier/boxes/images").iterdir())) == 6
    giemsa(*DIAGNOSE, "--boxes", "coco")
    assert not Path("out/boxes/labels").exists()
    assert not Path("out/earlier-2").exists()
