import json
import shutil
from pathlib import Path

import globox
import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageDraw

from giemsa.datamodules.fields.annotations import discovery, list_annotated_fields, list_plain_fields
from giemsa.datamodules.fields.annotations.meanings import Meaning, meaning_of, require_meanings
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images import sources
from giemsa.errors import UserError

SIZE = (200, 140)
NAMES = ["rbc", "ring", "wbc"]
BOXES = [("rbc", 10, 20, 30, 44), ("ring", 150, 60, 170, 76), ("wbc", 60, 100, 90, 130)]
# What turns an upright picture into the pixels that are stored under each orientation.
TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def as_stored(image, orientation):
    return image.transpose(TO_STORED[orientation]) if orientation in TO_STORED else image


def draw(path, boxes=BOXES, size=SIZE, orientation=1):
    image = Image.new("RGB", size, (225, 215, 220))
    for _, *corners in boxes:
        ImageDraw.Draw(image).ellipse(corners, (130, 70, 150))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    as_stored(image, orientation).save(path, exif=exif)


def stored_boxes(boxes, size, orientation):
    """Found by turning each box's mask, so that the reader's arithmetic is not repeated."""
    turned = []
    for name, *corners in boxes:
        mask = Image.new("L", size)
        mask.paste(255, corners)
        turned.append((name, *as_stored(mask, orientation).getbbox()))
    return turned


# Each writer takes {picture: (size, boxes)}.
def coco(root, fields, file="annotations.json"):
    content = {"images": [], "annotations": [], "categories": [{"id": i, "name": n} for i, n in enumerate(NAMES)]}
    for number, (picture, ((width, height), boxes)) in enumerate(fields.items()):
        content["images"].append({"id": number, "file_name": picture, "width": width, "height": height})
        for name, x0, y0, x1, y1 in boxes:
            box = {"image_id": number, "category_id": NAMES.index(name), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            content["annotations"].append(box)
    put(root / file, content)


def globox_set(fields):
    return globox.AnnotationSet(
        globox.Annotation(picture, size, [globox.BoundingBox.create(label=name, coords=box) for name, *box in boxes])
        for picture, (size, boxes) in fields.items()
    )


def voc(root, fields):
    globox_set(fields).save_xml(root / "Annotations")


def cvat(root, fields):
    globox_set(fields).save_cvat(root / "annotations.xml")


def labelme(root, fields):
    globox_set(fields).save_labelme(root / "json")


def yolo(root, fields, polygons=False):
    put(root / "data.yaml", f"names: {NAMES}")
    for picture, (size, boxes) in fields.items():
        lines = []
        for name, *corners in boxes:
            x0, y0, x1, y1 = np.divide(corners, size * 2)
            values = [x0, y0, x1, y0, x0, y1] if polygons else [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]
            lines.append(" ".join(map(str, [NAMES.index(name), *values])))
        put(root / "labels" / f"{Path(picture).stem}.txt", "\n".join(lines))


def yolo_polygons(root, fields):
    yolo(root, fields, polygons=True)


def table(root, fields):
    rows = [f"{y0},{x0},{y1},{x1},{n},{p}" for p, (_, boxes) in fields.items() for n, x0, y0, x1, y1 in boxes]
    put(root / "labels.csv", "\n".join(["ymin,xmin,ymax,xmax,class,Image_ID", *rows]))


def nlm(root, fields):
    for picture, ((width, height), boxes) in fields.items():
        rows = [f"1-1,{n},No_Comment,Polygon,3,{x0},{y0},{x1},{y0},{x0},{y1}" for n, x0, y0, x1, y1 in boxes]
        put(root / "GT" / f"{Path(picture).stem}.txt", "\r\n".join([f"{len(boxes)},{width},{height}", *rows]))


def bbbc041(root, fields):
    def cell(name, x0, y0, x1, y1):
        return {"category": name, "bounding_box": {"minimum": {"r": y0, "c": x0}, "maximum": {"r": y1, "c": x1}}}

    items = [{"image": {"pathname": f"/images/{p}"}, "objects": [cell(*b) for b in f[1]]} for p, f in fields.items()]
    put(root / "cells.json", items)


WRITERS = [coco, voc, cvat, labelme, yolo, yolo_polygons, table, nlm, bbbc041]


def export(root, writer, boxes=BOXES, size=SIZE):
    draw(root / "images/a.jpg")
    writer(root, {"a.jpg": (size, boxes)})
    return root


def read(path, pattern=None, **class_names):
    return list_annotated_fields(path, pattern, class_names)


def boxes_of(listing, field=None):
    return [
        (b.name, *np.round([b.x - b.width / 2, b.y - b.height / 2, b.x + b.width / 2, b.y + b.height / 2], 3).tolist())
        for b in listing.boxes.itertuples()
        if field in (None, b.field)
    ]


def column(listing, name):
    return dict(zip(listing.fields["id"], listing.fields[name], strict=True))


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


def test_versions_do_not_double_the_boxes(tmp_path):
    export(export(export(tmp_path, yolo), voc), coco)
    coco(tmp_path, {"a.jpg": (SIZE, [("rbc", 11, 21, 31, 45)])}, "a_second_reader.json")
    listing = read(tmp_path)
    assert boxes_of(listing) == BOXES
    assert "a_second_reader.json" in listing.notes[0]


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
    assert (column(alone, "split"), alone.left_out) == ({"images/a.jpg": ""}, ["images/b.jpg"])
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
        (Meaning("infected"), "Parasitized|parasite|Plasmodium spp.|infected RBC|schizont/gametocyte"),
        (Meaning("infected", "ring", "falciparum"), "Pf_ring|P. f. ring|falciparum ring trophozoite"),
        (Meaning("infected", "trophozoite", "vivax"), "vivax trophozoite|PvTroph"),
        (Meaning("infected", "", "malariae"), "p.malariae|Plasmodium malariae"),
        (Meaning("white_cell"), "White_Blood_Cell|leukocyte|white_cell"),
        (Meaning("other"), "Platelets|artefact|non-parasite|other"),
        (Meaning("ignored"), "difficult|unsure ring|ignored"),
        (None, "0|1|cell|non-falciparum|Pf-|malaria (-)|ring?|uninfected ring|not wbc|parasite free|"),
    ],
)
def test_usual_names(meaning, names):
    assert {name: meaning_of(name, {}) for name in names.split("|")} == dict.fromkeys(names.split("|"), meaning)


def test_the_user_explains_other_names():
    names = pd.Series(["TJ", "TJ", "S", "rbc"])
    with pytest.raises(UserError, match=r"""'TJ' \(2\), 'S' \(1\).*class_names '{"TJ": "MEANING", "S": "MEANING"}'"""):
        require_meanings(names, {}, "here")
    meanings = require_meanings(names, {"tj": "ring", "S": "other", "rbc": "ignored"}, "here")
    assert meanings == {"TJ": Meaning("infected", "ring"), "S": Meaning("other"), "rbc": Meaning("ignored")}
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
