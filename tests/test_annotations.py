import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import ExifTags, Image

from giemsa.datamodules.fields.annotations import discovery, list_plain_fields
from giemsa.datamodules.fields.annotations.meanings import Meaning, meaning_of
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images import sources
from giemsa.errors import UserError
from tests.annotation_writers import (
    BOXES,
    NAMES,
    POINT_WRITERS,
    SIZE,
    WRITERS,
    as_stored,
    boxes_of,
    coco,
    column,
    draw,
    export,
    masks,
    nlm,
    put,
    read,
    stored_boxes,
    table,
    voc,
    yolo,
)


@pytest.mark.parametrize("writer", WRITERS)
def test_each_format_gives_the_same_boxes_from_a_folder_and_a_zip(tmp_path, writer):
    root = export(tmp_path / "set", writer)
    for path in (root, Path(shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "set"))):
        listing = read(path)
        assert boxes_of(listing) == BOXES
        assert listing.boxes["kind"].tolist() == ["uninfected", "infected", "white_cell"]
        assert listing.fields[["patient", "split", "healthy"]].to_numpy().tolist() == [["", "", False]]
        assert decode(listing.source.read(listing.boxes["field"][0])).size == SIZE
        assert not listing.notes


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("writer", WRITERS)
def test_boxes_of_either_frame_land_on_the_upright_picture(tmp_path, writer, orientation):
    rng = np.random.default_rng([orientation, WRITERS.index(writer)])
    for is_stored in (False, True):
        root, fields, expected = tmp_path / str(is_stored), {}, {}
        size = [(300, 200), (200, 300), (240, 240)][rng.integers(3)]
        for stem in "ab":
            picture = f"{stem}.{rng.choice(['jpg', 'png', 'tif', 'webp'])}"
            lows, extents = rng.integers(0, np.subtract(size, 22), (5, 2)), rng.integers(10, 22, (5, 2))
            boxes = [(NAMES[rng.integers(3)], *box) for box in np.hstack([lows, lows + extents]).tolist()]
            draw(root / picture, boxes, size, orientation)
            expected[picture], turn = boxes, orientation if is_stored else 1
            fields[picture] = (size[::-1] if turn > 4 else size, stored_boxes(boxes, size, turn))
        writer(root, fields)
        listing = read(root)
        assert {picture: boxes_of(listing, picture) for picture in expected} == expected
        assert (picture in " ".join(listing.notes)) == (is_stored and orientation > 1)


@pytest.mark.parametrize("writer", [*WRITERS, masks, *POINT_WRITERS])
@pytest.mark.parametrize("seed", range(3))
def test_random_boxes_come_back_from_turned_pictures_with_awkward_names(tmp_path, writer, seed):
    rng, fields, expected = np.random.default_rng([seed, len(writer.__name__)]), {}, {}
    stems = ["lame é (2)", "100% & more", "a.webp", "IMG_1", "IMG_1_2", "涂片 #7", "=1+1, or so", "-0.5"]
    for stem in rng.choice(stems, 4, replace=False):
        picture, size, orientation = f"{stem}.{rng.choice(['jpg', 'PNG', 'tif'])}", (300, 240), int(rng.integers(1, 9))
        lows = 30 * np.array(divmod(rng.choice(80, 7, replace=False), 8)).T + rng.integers(0, 4, (7, 2))
        corners = np.hstack([lows, lows + 2 * rng.integers(6, 12, (7, 2)) + 1]).tolist()
        expected[picture] = [(NAMES[rng.integers(3)], *box) for box in corners]
        draw(tmp_path / picture, expected[picture], size, orientation)
        turn = orientation if seed else 1
        fields[picture] = (size[::-1] if turn > 4 else size, stored_boxes(expected[picture], size, turn))
    writer(tmp_path, fields)
    listing = read(tmp_path)
    for picture, boxes in expected.items():
        if writer in POINT_WRITERS:
            points = listing.boxes[listing.boxes["field"] == picture][["name", "x", "y"]].itertuples(index=False)
            assert sorted(map(tuple, points)) == sorted(
                (n, (x0 + x1) / 2, (y0 + y1) / 2) for n, x0, y0, x1, y1 in boxes
            )
        else:
            assert sorted(boxes_of(listing, picture)) == sorted(boxes)


def test_pixels_that_show_no_frame_are_refused_unless_another_picture_proves_it(tmp_path):
    central = [("ring", 20, 20, 40, 40)]
    draw(tmp_path / "a.jpg", [], orientation=6)
    table(tmp_path, {"a.jpg": (SIZE, central)})
    with pytest.raises(UserError, match=r"before or after that turn: a\.jpg"):
        read(tmp_path)
    draw(tmp_path / "b.jpg", [], orientation=6)
    table(tmp_path, {"a.jpg": (SIZE, central), "b.jpg": (SIZE, BOXES)})
    assert boxes_of(read(tmp_path)) == central + BOXES


def test_a_source_that_mixes_frames_is_settled_picture_by_picture(tmp_path):
    for picture in ("a.jpg", "b.jpg"):
        draw(tmp_path / picture, orientation=3)
    yolo(tmp_path, {"a.jpg": (SIZE, BOXES), "b.jpg": (SIZE, stored_boxes(BOXES, SIZE, 3))})
    assert boxes_of(read(tmp_path)) == BOXES * 2


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("x1,y1,x2,y2", "10,20,30,44"),
        ("x0,y0,x1,y1", "10,20,30,44"),
        ("left,top,w,h", "10,20,20,24"),
        ("X Center (px),Y Center (px),width,height", "20,32,20,24"),
        ("width,height,xmin,ymin,xmax,ymax", "200,140,10,20,30,44"),
        ("width,height,xmin,ymin,xmax,ymax", "20,24,10,20,30,44"),
    ],
)
def test_a_table_is_read_by_its_headers(tmp_path, header, row):
    draw(tmp_path / "a.jpg")
    put(tmp_path / "boxes.csv", f"filename,label,{header}\ra.jpg,rbc,{row}")
    assert boxes_of(read(tmp_path)) == BOXES[:1]


def test_points_circles_and_empty_fields(tmp_path):
    for picture in ("a.jpg", "b.jpg", "c.jpg"):
        draw(tmp_path / picture)
    workbook = openpyxl.Workbook()
    for row in [("image", "x", "y", "class"), ("a", 20.5, 30, "ring"), ("b", 0, 0, "NEG")]:
        workbook.active.append(row)
    workbook.save(tmp_path / "points.xlsx")
    put(tmp_path / "c.txt", "2,200,140\n1,Parasite,,Circle,2,50,60,53,64\n2,White_Blood_Cell,a, b,Point,1,7,8\n")
    listing = read(tmp_path)
    np.testing.assert_array_equal(
        listing.boxes[["x", "y", "width", "height"]],
        [[20.5, 30, np.nan, np.nan], [50, 60, 10, 10], [7, 8, *[np.nan] * 2]],
    )
    assert len(listing.fields) == 3


def test_overhang_is_clipped_and_slips_are_left_out(tmp_path):
    boxes = [("rbc", -4, 120, 20, 146), ("rbc", 50, 50, 50, 50), ("rbc", -4, 120, 20, 146)]
    listing = read(export(tmp_path, coco, boxes))
    assert boxes_of(listing) == [("rbc", 0, 120, 20, 140)]
    assert "2 boxes are left out" in listing.notes[0]


@pytest.mark.parametrize(
    ("writer", "file", "old", "new"),
    [
        (voc, "Annotations/a.xml", "<name>rbc</name>", "<name>blur</name><difficult>1</difficult>"),
        (coco, "annotations.json", '"category_id": 0', '"category_id": 0, "iscrowd": 1'),
    ],
)
def test_flagged_boxes_are_ignored(tmp_path, writer, file, old, new):
    export(tmp_path, writer)
    put(tmp_path / file, (tmp_path / file).read_text().replace(old, new))
    assert read(tmp_path).boxes["kind"].tolist() == ["ignored", "infected", "white_cell"]


def test_versions_do_not_double_the_boxes_and_two_that_differ_are_asked_about(tmp_path):
    export(export(export(tmp_path, yolo), voc), coco)
    coco(tmp_path, {"a.jpg": (SIZE, BOXES[::-1])}, "copy.json")
    listing = read(tmp_path)
    assert boxes_of(listing) == BOXES
    assert "copy.json" in listing.notes[0]
    coco(tmp_path, {"a.jpg": (SIZE, BOXES[:2])}, "later.json")
    with pytest.raises(UserError, match=r"annotations\.json and later\.json give images/a\.jpg different boxes"):
        read(tmp_path)
    assert boxes_of(read(tmp_path / "later.json")) == BOXES[:2]


def test_a_detectors_labels_do_not_beat_peoples(tmp_path):
    put(export(tmp_path, yolo, BOXES[:1]) / "runs/predict/labels/a.txt", "1 .5 .5 .1 .1 .9\n1 .2 .2 .1 .1 .3\n")
    assert boxes_of(read(tmp_path)) == BOXES[:1]


@pytest.mark.parametrize(
    ("file", "header"), [("patients.csv", "path,Patient No"), ("metadata.csv", "file_name,subject"), ("boxes.csv", "")]
)
def test_patients_may_come_under_other_names(tmp_path, file, header):
    export(tmp_path, coco)
    put(tmp_path / file, f"{header}\na.jpg,P7" if header else "image,x,y,class,participant_id\na.jpg,9,9,ring,P7")
    assert read(tmp_path).fields["patient"].tolist() == ["P7"]


def test_a_heic_beside_its_annotated_jpeg_is_that_same_photograph(tmp_path):
    Image.new("RGB", SIZE).save(export(tmp_path, yolo) / "images/a.HEIC")
    assert read(tmp_path).fields["id"].tolist() == ["images/a.jpg"]


def test_a_table_of_two_annotators_gives_one_version(tmp_path):
    draw(tmp_path / "a.jpg")
    put(tmp_path / "b.csv", "image,class,x,y,annotator,patient\na.jpg,ring,9,9,A,P1\na.jpg,ring,10,9,B,P1")
    listing = read(tmp_path)
    assert (listing.boxes["x"].tolist(), listing.fields["patient"].tolist()) == ([9], ["P1"])


@pytest.mark.parametrize("layout", ["roboflow coco", "roboflow yolo", "named files"])
def test_equal_names_in_two_splits_keep_their_own_boxes(tmp_path, layout):
    for split, boxes in (("train", BOXES[:1]), ("valid", BOXES[1:])):
        draw(tmp_path / split / ("images/a.jpg" if "yolo" in layout else "a.jpg"))
        if "yolo" in layout:
            yolo(tmp_path / split, {"a.jpg": (SIZE, boxes)})
        else:
            file = f"{split}/_annotations.coco.json" if "coco" in layout else f"annotations/instances_{split}.json"
            coco(tmp_path, {"a.jpg": (SIZE, boxes)}, file)
    listing = read(tmp_path)
    assert [boxes_of(listing, field) for field in listing.fields["id"]] == [BOXES[:1], BOXES[1:]]
    assert listing.fields[["patient", "split"]].to_numpy().tolist() == [["", "train"], ["", "val"]]


def test_splits_come_from_lists_and_an_annotation_file_may_be_given_alone(tmp_path):
    for split, picture in (("train", "a.jpg"), ("test", "b.jpg")):
        draw(tmp_path / "images" / picture)
        coco(tmp_path, {picture: (SIZE, BOXES)}, f"annotations/{split}.json")
    assert column(read(tmp_path), "split") == {"images/a.jpg": "train", "images/b.jpg": "test"}
    alone = read(tmp_path / "annotations/train.json")
    assert column(alone, "split") == {"images/a.jpg": ""}
    assert alone.notes == ["1 pictures are left out, because train.json does not list them: images/b.jpg."]
    put(tmp_path / "ImageSets/Main/val.txt", "a\n")
    with pytest.raises(UserError, match=r"more than one split: images/a.jpg \(train and val\)"):
        read(tmp_path)


def test_darknets_layout_with_an_empty_label_file(tmp_path):
    for stem, text in (("a", "1 0.5 0.5 0.1 0.1"), ("b", "")):
        draw(tmp_path / f"obj_train_data/{stem}.jpg")
        put(tmp_path / f"obj_train_data/{stem}.txt", text)
    put(tmp_path / "train.txt", "data/obj_train_data/a.jpg\ndata/obj_train_data/b.jpg\n")
    with pytest.raises(UserError, match=r"'1' \(1\).*--data.class_names"):
        read(tmp_path)
    assert read(tmp_path, **{"1": "vivax ring"}).boxes["species"].tolist() == ["vivax"]
    put(tmp_path / "obj.names", "rbc\nschizont\n")
    listing = read(tmp_path / "obj.names")
    assert listing.boxes["stage"].tolist() == ["schizont"]
    assert listing.fields[["patient", "split", "healthy"]].to_numpy().tolist() == [["", "", False]] * 2


def test_patients_come_from_folders_a_pattern_or_the_sheet(tmp_path):
    root = tmp_path / "set"
    for picture in ("P1/Img/x1.jpg", "P2/Img/y1.jpg", "uninfected/P3/z1.jpg"):
        draw(root / picture)
    coco(root, dict.fromkeys(("x1.jpg", "y1.jpg"), (SIZE, BOXES)))
    assert read(root).fields[["patient", "healthy"]].to_numpy().tolist() == [["P1", False], ["P2", False], ["P3", True]]
    assert read(root, "^(.)1").fields["patient"].tolist() == ["x", "y", "z"]
    put(root / "fields.csv", "path,patient,split\nx1.jpg,A,train\nP2\\Img\\y1.jpg,B,Validation\n")
    listing = read(Path(shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "set")))
    assert listing.fields[["patient", "split"]].to_numpy().tolist() == [["A", "train"], ["B", "val"], ["", ""]]


@pytest.mark.parametrize("folder", ["Olympus CX23", "iPhone12", "CX23", "falciparum", "obj_train_data", "VOC2007"])
def test_a_camera_a_species_or_a_tool_is_no_patient(tmp_path, folder):
    draw(tmp_path / folder / "a.jpg")
    draw(tmp_path / "P1/a.jpg")
    assert column(list_plain_fields(tmp_path, None), "patient") == {f"{folder}/a.jpg": "", "P1/a.jpg": "P1"}


def test_sources_without_annotations(tmp_path):
    root = tmp_path / "uninfected"
    draw(root / "a.jpg")
    draw(root / "b.jpg")
    put(root / "cells.csv", "path,label,patient,x,y\na.jpg,uninfected,P1,3,4\nb.jpg,uninfected,P1,5,6")
    put(root / "_classes.csv", "filename,x,y\na.jpg,1,0")
    put(root / "notes.json", "{not json")
    put(root / "a.txt", "Stained on 3 March.")
    put(root / "empty.txt", "")
    assert read(root) is None
    assert read(root / "cells.csv") is None
    assert list_plain_fields(root, None).fields["healthy"].all()
    assert not list_plain_fields(root.rename(tmp_path / "photos"), None).fields["healthy"].any()


BOMB = '<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><annotation><filename>&c;</filename></annotation>'
REFUSALS = {
    "outside": (lambda root: export(root, coco, [("rbc", 195, 9, 215, 29)]), "do not fit.*195, 9 to 215, 29 in 200 x"),
    "overhang": (lambda root: export(root, table, [("rbc", 100, 9, 260, 29)]), "do not fit"),
    "inside out": (lambda root: export(root, table, [("rbc", 50, 50, 20, 20)]), "do not fit"),
    "resized": (lambda root: export(root, voc, size=(400, 280)), "200 x 140, declared as 400 x 280"),
    "turned": (lambda root: export(root, nlm, size=SIZE[::-1]), "declared as 140 x 200"),
    "fractions": (lambda root: export(root, table, [("rbc", 0.1, 0.1, 0.2, 0.2)]), "where pixels are expected"),
    "pixels": (lambda root: export(root, yolo, size=(1, 1)), "seem to hold pixels: labels/a.txt"),
    "no label": (lambda root: draw(export(root, yolo) / "images/b.jpg"), "no label file or entry: images/b.jpg"),
    "no row": (lambda root: draw(export(root, table) / "b.jpg"), "no label file or entry: b.jpg"),
    "no picture": (lambda root: yolo(export(root, yolo), {"b.jpg": (SIZE, BOXES)}), "missing: labels/b.txt"),
    "namesake": (
        lambda root: coco(export(root, coco), dict.fromkeys(("P1/a.jpg", "P2/a.jpg"), (SIZE, BOXES))),
        "missing: 'P2/a.jpg'",
    ),
    "two pictures": (lambda root: draw(export(root, coco) / "more/a.jpg"), "images/a.jpg or more/a.jpg"),
    "damaged picture": (lambda root: put(export(root, coco) / "images/a.jpg", "x"), "cannot be read: images/a.jpg"),
    "two name files": (lambda root: put(export(root, yolo) / "classes.txt", "ring\nrbc"), "classes differently"),
    "slip in the sheet": (lambda root: put(export(root, coco) / "fields.csv", "path,patient\nq.jpg,1"), "no row for"),
}
BAD_FILES = {
    "corner or centre": ("b.csv", "path,class,x,y,width,height\na.jpg,rbc,9,9,5,5", "x_center, y_center"),
    "gap": ("b.csv", "path,class,x,y\na.jpg,rbc,9,9\na.jpg,rbc,9,", "missing in row 3"),
    "no header": ("b.csv", "a.jpg,1,2,30,40,rbc\na.jpg,5,6,30,40,rbc", "has no header"),
    "one column": ("b.csv", 'path,class,bbox\na.jpg,rbc,"[1, 2, 3, 4]"', "a column for each coordinate"),
    "cut short": ("b.json", '{"images": [{"file_name": "a.j', "Cannot read b.json"),
    "no key": ("b.json", '{"images": [{"file_name": "a.jpg"}], "annotations": []}', "has no 'id'"),
    "bad line": ("a.txt", "0 .5 .5 .1 .1\n0 .5 .5", "a.txt: line 2"),
    "entities": ("a.xml", BOMB, "XML entities"),
}


@pytest.mark.parametrize("fault", REFUSALS)
def test_faults_are_named(tmp_path, fault):
    plant, message = REFUSALS[fault]
    plant(tmp_path)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("fault", BAD_FILES)
def test_bad_files_are_named(tmp_path, fault):
    file, text, message = BAD_FILES[fault]
    draw(tmp_path / "a.jpg")
    put(tmp_path / file, text)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(discovery, "MAX_BOXES"), (discovery, "MAX_BOXES_IN_A_FIELD"), (sources, "MAX_ANNOTATION_BYTES")],
)
def test_limits(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(UserError, match=r"annotations\.json .* limit"):
        read(export(tmp_path, coco))


@pytest.mark.parametrize(
    ("meaning", "names"),
    [
        (Meaning("uninfected"), "RBCs|red blood cell|non-parasitized|Not Infected|NonInfected|malaria_negative|-ve"),
        (
            Meaning("infected"),
            "Parasitized|parasite|Plasmodium spp.|infected RBC|pRBC|P-RBCs|iRBC|P. spp|schizont/gametocyte",
        ),
        (Meaning("infected", "ring", "falciparum"), "Pf_ring|P. f. ring|falciparum ring trophozoite"),
        (Meaning("infected", "trophozoite", "vivax"), "vivax trophozoite|PvTroph"),
        (Meaning("infected", "", "malariae"), "p.malariae|Plasmodium malariae"),
        (Meaning("white_cell"), "White_Blood_Cell|leukocyte|white_cell"),
        (Meaning("other"), "Platelets|artefact|non-parasite|other"),
        (Meaning("ignored"), "difficult|unsure ring|ignored"),
        (None, "0|1|cell|non-falciparum|Pf-|malaria (-)|ring?|uninfected ring|not wbc|parasite free|RBC_P|RBC (P)|"),
    ],
)
def test_usual_names(meaning, names):
    assert {name: meaning_of(name, {}) for name in names.split("|")} == dict.fromkeys(names.split("|"), meaning)


def test_the_user_explains_other_names(tmp_path):
    export(tmp_path, table, [(name, 10 * i, 5, 10 * i + 9, 15) for i, name in enumerate(["S", "TJ", "TJ", "rbc"])])
    with pytest.raises(UserError, match=r"""'TJ' \(2\), 'S' \(1\).*class_names '{"TJ": "MEANING", "S": "MEANING"}'"""):
        read(tmp_path)
    boxes = read(tmp_path, tj="ring", S="other", rbc="ignored").boxes
    assert (boxes["kind"] + boxes["stage"]).tolist() == ["other", "infectedring", "infectedring", "ignored"]
    with pytest.raises(UserError, match="the meaning 'rign'"):
        meaning_of("TJ", {"TJ": "rign"})


@pytest.mark.parametrize(
    ("folder", "pattern", "n_fields", "n_patients", "kinds"),
    [
        ("thin/lahore", None, 120, 12, {"uninfected": 13033, "infected": 190, "ignored": 9}),
        ("thin/txl_pbc", None, 126, 0, {"uninfected": 2161, "white_cell": 131, "other": 85}),
        ("thin/bccd", None, 12, 0, {"uninfected": 195, "white_cell": 13, "other": 10}),
        ("thin/chula", None, 80, 0, {}),
        ("thick/fiocruz", r"^L_?(\d+)", 139, 24, {"infected": 1006}),
        ("thick/lacuna", None, 40, 0, {"infected": 381, "white_cell": 104}),
    ],
)
def test_public_sets(real_data, folder, pattern, n_fields, n_patients, kinds):
    listing = read(real_data / folder, pattern) or list_plain_fields(real_data / folder, pattern)
    assert (len(listing.fields), len(set(listing.fields["patient"]) - {""})) == (n_fields, n_patients)
    assert listing.boxes["kind"].value_counts().to_dict() == kinds
    assert listing.fields["healthy"].eq(not kinds).all()


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("folder", ["thin/txl_pbc", "thick/fiocruz", "thick/lacuna"])
def test_real_stain_shows_the_frame(real_data, tmp_path, folder, is_stored):
    original, fields, expected = read(real_data / folder), {}, []
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    for number, field in enumerate(original.boxes["field"].unique()[:3]):
        image = decode(original.source.read(field))
        as_stored(image, 3).save(tmp_path / f"{number}.jpg", exif=exif)
        boxes = [("ring", *map(round, corners)) for _, *corners in boxes_of(original, field)]
        fields[f"{number}.jpg"] = (image.size, stored_boxes(boxes, image.size, 3 if is_stored else 1))
        expected += boxes
    coco(tmp_path, fields)
    assert boxes_of(read(tmp_path)) == expected
