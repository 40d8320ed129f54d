"""What is particular to each annotation tool: its shapes, its attributes, and how it names things."""

import base64
import json

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image, ImageFilter
from pycocotools import mask as run_lengths

from giemsa.datamodules.fields.annotations import list_healthy_fields
from giemsa.datamodules.fields.annotations.attributes import Label, meaning_of_label, telling
from giemsa.datamodules.fields.annotations.meanings import Meaning
from giemsa.datamodules.image_files import decode
from giemsa.errors import UserError
from tests.annotation_writers import (
    BOXES,
    SIZE,
    boxes_of,
    coco,
    column,
    draw,
    export,
    label_studio_region,
    put,
    qupath_feature,
    read,
    table,
    voc,
    yolo,
)

HEALTHY, INFECTED, IGNORED = Meaning("uninfected"), Meaning("infected"), Meaning("ignored")
SIZED = {"original_width": 200, "original_height": 140}
# What Label Studio's SDK makes of two strokes, from 20, 10 to 26, 12 and from 150, 100 to 154, 103.
BRUSHED = "0001b580391bff1f8f00c2fffc0c1c030bfffffff00e301e017fff8187805fffe061e017fffba2b800"


@pytest.fixture
def root(tmp_path):
    draw(tmp_path / "set/a.jpg")
    return tmp_path / "set"


def kinds(listing):
    return (listing.boxes["kind"] + " " + listing.boxes["stage"]).str.strip().tolist()


def painted(*boxes, values=None):
    mask = np.zeros(SIZE[::-1], np.uint8)
    for value, (left, top, right, bottom) in zip(values or [1] * len(boxes), boxes, strict=True):
        mask[top:bottom, left:right] = value
    return mask


@pytest.mark.parametrize(
    ("name", "attributes", "meaning"),
    [
        ("rbc", {"infected": "true", "occluded": "1"}, INFECTED),
        ("rbc", {"Infected": "No", "stage": "ring", "species": "vivax"}, HEALTHY),
        ("cell", {"parasitized": True, "stage": "ring", "species": "Pf"}, Meaning("infected", "ring", "falciparum")),
        ("rbc", {"stage": "schizont"}, Meaning("infected", "schizont")),
        ("rbc", {"stage": "__undefined__", "note": "by the edge", "area": 31.5, "torn": False}, HEALTHY),
        ("rbc", {"parasite": "none"}, HEALTHY),
        ("ring", {"difficult": "true"}, IGNORED),
        ("ring", {"difficult": "false", "quality": "normal"}, Meaning("infected", "ring")),
        ("wbc", {"stage": "ring"}, Meaning("white_cell")),
        ("uninfected", {"species": "falciparum"}, HEALTHY),
        ("", {"type": "rbc", "infected": "yes"}, INFECTED),
        ("", {"type": "rbc", "checked": False}, HEALTHY),
        ("", {"type": "rbc", "stage": "ring"}, Meaning("infected", "ring")),
        ("", {"type": "rbc", "species": "vivax"}, None),
        ("", {"type": {"gametocyte": True, "ring": False}}, Meaning("infected", "gametocyte")),
        ("rbc", {"species": "vivax"}, None),
        ("rbc", {"estado": "infectado"}, None),
        ("rbc", {"healthy": "false"}, None),
        ("ring", {"infected": "false"}, None),
        ("uninfected", {"infected": "true"}, None),
        ("uninfected", {"stage": "ring"}, HEALTHY),
        ("parasite", {"type": "artefact"}, None),
        ("", {}, None),
    ],
)
def test_attributes_are_read_as_meant_or_asked_about(name, attributes, meaning):
    assert meaning_of_label(Label(name, telling(name, attributes)), {}) == meaning


ATTRIBUTED = {
    "annotations.xml": '<annotations><image name="a.jpg"><box label="rbc" xtl="9" ytl="9" xbr="30" ybr="30">'
    '<attribute name="{key}">{value}</attribute></box></image></annotations>',
    "a.xml": "<annotation><object><name>rbc</name><bndbox><xmin>9</xmin><ymin>9</ymin><xmax>30</xmax><ymax>30</ymax>"
    "</bndbox><attributes><attribute><name>{key}</name><value>{value}</value></attribute></attributes></object>"
    "</annotation>",
    "a.XML": "<annotation><object><name>rbc</name><polygon><pt><x>9</x><y>9</y></pt><pt><x>30</x><y>30</y></pt>"
    "</polygon><attributes>is_crowd=False, {key}={value}</attributes></object></annotation>",
    "coco.json": '{"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": "rbc"}], '
    '"annotations": [{"image_id": 1, "category_id": 1, "bbox": [9, 9, 9, 9], "attributes": {"{key}": "{value}"}}]}',
    "a.json": '{"imagePath": "a.jpg", "shapes": [{"label": "rbc", "points": [[9, 9]], "flags": {"{key}": "{value}"}}]}',
    "a.geojson": '[{"type": "Feature", "geometry": {"type": "Point", "coordinates": [9, 9]}, '
    '"properties": {"classification": {"name": "rbc"}, "{key}": "{value}"}}]',
    "boxes.csv": "image,class,x,y,{key}\na.jpg,rbc,9,9,{value}",
    "a.csv": "index,axis-0,axis-1,label,{key}\n0,9,9,rbc,{value}",
    "studio.json": json.dumps(
        [
            {
                "data": {"image": "a.jpg"},
                "annotations": [
                    {
                        "result": [
                            {"id": "x", "from_name": "box", "value": {"x": 9, "y": 9, "width": 9, "height": 9}} | SIZED,
                            {"id": "x", "from_name": "label", "value": {"labels": ["rbc"]}},
                            {"id": "x", "from_name": "{key}", "value": {"choices": ["{value}"]}},
                        ]
                    }
                ],
            }
        ]
    ),
}


@pytest.mark.parametrize("file", ATTRIBUTED)
def test_each_format_gives_its_attributes(root, file):
    def write(key, value):
        put(root / file, ATTRIBUTED[file].replace("{key}", key).replace("{value}", value))
        return root

    assert kinds(read(write("infected", "true"))) == ["infected"]
    assert kinds(read(write("infected", "false"))) == ["uninfected"]
    assert kinds(read(write("difficult", "true"))) == ["ignored"]
    assert "1 boxes are neither learned nor scored" in read(root).notes[0]
    with pytest.raises(UserError, match=r"not known: 'rbc \(stage=TJ\)' \(1\)"):
        read(write("stage", "TJ"))
    assert kinds(read(root, TJ="ring")) == kinds(read(root, **{"rbc (stage=TJ)": "ring"})) == ["infected ring"]


def test_a_table_may_give_the_slides_species_on_every_row(root):
    put(root / "b.csv", "image,parasite_type,species,x,y\na.jpg,rbc,vivax,9,9\na.jpg,ring,vivax,40,40")
    assert read(root).boxes[["kind", "species"]].to_numpy().tolist() == [["uninfected", ""], ["infected", "vivax"]]


@pytest.mark.parametrize("compressed", [False, True])
def test_a_mask_of_one_object_is_no_crowd_and_a_crowd_is_counted_aloud(root, compressed):
    coco(root, {"a.jpg": (SIZE, [("rbc", 10 + 20 * i, 5, 22 + 20 * i, 17) for i in range(3)])})
    content = json.loads((root / "annotations.json").read_text())
    two_rings, clump = painted((10, 50, 20, 60), (100, 80, 112, 90)), painted((130, 60, 190, 130))
    for category, mask in ((1, two_rings), (0, clump), (0, painted((50, 100, 64, 112)))):
        changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=2))
        counts = np.diff(changes, prepend=0).tolist()
        counts = run_lengths.encode(np.asfortranarray(mask))["counts"].decode() if compressed else counts
        segmentation = {"size": SIZE[::-1], "counts": counts}
        content["annotations"].append(
            {"image_id": 0, "category_id": category, "iscrowd": 1, "segmentation": segmentation}
        )
    put(root / "annotations.json", content)
    listing = read(root)
    assert boxes_of(listing)[3:] == [
        ("ring", 10, 50, 20, 60),
        ("ring", 100, 80, 112, 90),
        ("rbc", 130, 60, 190, 130),
        ("rbc", 50, 100, 64, 112),
    ]
    assert kinds(listing)[3:] == ["infected ring", "infected ring", "ignored", "uninfected"]
    assert listing.notes == ["1 boxes are neither learned nor scored, being doubtful or crowds: 'rbc' (1)."]


def test_cvats_masks_and_groups(root):
    shapes = (
        '<mask label="ring" rle="0, 4, 52, 8, 52, 4" left="10" top="20" width="60" height="2"/>'
        '<box label="wbc" xtl="100" ytl="90" xbr="110" ybr="120" group_id="1"/>'
        '<box label="wbc" xtl="112" ytl="90" xbr="125" ybr="120" group_id="1"/>'
    )
    put(root / "annotations.xml", f'<annotations><image name="a.jpg">{shapes}</image></annotations>')
    assert boxes_of(read(root)) == [("ring", 10, 20, 14, 22), ("ring", 66, 20, 70, 22), ("wbc", 100, 90, 125, 120)]


def labelme(root, *shapes, **others):
    drawn = [{"label": name, "points": [box[:2], box[2:]], "group_id": group} for name, group, *box in shapes]
    put(root / "a.json", {"imagePath": "..\\elsewhere\\a.jpg", "shapes": drawn, **others})
    return root


def test_the_parts_of_one_object_count_once_and_a_group_of_objects_does_not(root):
    parts = [("ring", 1, 10, 10, 18, 30), ("ring", 1, 22, 10, 30, 30), ("rbc", 1, 5, 5, 35, 35)]
    apart = [("ring", 2, 50, 50, 60, 60), ("ring", 2, 150, 100, 160, 110)]
    expected = [("ring", 10, 10, 30, 30), *((name, *box) for name, _, *box in [parts[2], *apart])]
    assert boxes_of(read(labelme(root, *parts, *apart))) == expected


def test_numbers_that_count_objects_are_no_classes(root):
    def named(*names):
        return labelme(root, *((name, None, 20 * i, 9, 20 * i + 15, 30) for i, name in enumerate(names)))

    assert kinds(read(named("rbc-1", "ring-2", "rbc_3"))) == ["uninfected", "infected ring", "uninfected"]
    for classes in (["parasite_0", "parasite_1"], ["rbc1", "rbc1", "rbc2", "rbc3"]):
        with pytest.raises(UserError, match=f"not known: '{classes[0]}'"):
            read(named(*classes))


def test_a_picture_may_lie_within_labelmes_file(root):
    content = (root / "a.jpg").read_bytes()
    labelme(root, ("ring", None, 10, 10, 30, 30), imageData=base64.b64encode(content).decode())
    assert read(root).fields["id"].tolist() == ["a.jpg"]
    (root / "a.jpg").unlink()
    listing = read(root)
    assert decode(listing.source.read(listing.boxes["field"][0])).tobytes() == decode(content).tobytes()


def studio(root, *annotations, picture="a.jpg", others=(), **task):
    put(
        root / "project.json", [{"data": {"photo": picture, "Patient": 7}, "annotations": annotations, **task}, *others]
    )
    return root


def test_label_studios_shapes(root):
    values = [
        {"x": 50, "y": 50, "width": 10, "height": 50, "rotation": 90, "rectanglelabels": ["rbc"]},
        {"x": 50, "y": 50, "radiusX": 5, "radiusY": 10, "ellipselabels": ["wbc"]},
        {"points": [[10, 10], [20, 10], [20, 20]], "polygonlabels": ["ring"]},
        {"format": "rle", "rle": list(bytes.fromhex(BRUSHED)), "brushlabels": ["ring"]},
        {"x": 75, "y": 25, "width": 0.3, "keypointlabels": ["ring"]},
    ]
    results = [{"value": value, **SIZED} for value in values] + [{"from_name": "q", "value": {"choices": ["sharp"]}}]
    listing = read(studio(root, {"result": results}, picture="https://host/x/a.jpg?signature=b.png"))
    assert boxes_of(listing)[:5] == [
        ("rbc", 30, 70, 100, 90),
        ("wbc", 90, 56, 110, 84),
        ("ring", 20, 14, 40, 28),
        ("ring", 20, 10, 26, 12),
        ("ring", 150, 100, 154, 103),
    ]
    assert listing.boxes[["x", "y"]].iloc[5].tolist() == [150, 35]
    assert listing.fields["patient"].tolist() == ["7"]


def test_label_studio_gives_only_what_somebody_submitted(root):
    ring, rbc = ({"result": [label_studio_region(name, (10, 10, 30, 30), SIZE)]} for name in ("ring", "rbc"))
    assert "as a model wrote them" in read(studio(root, predictions=[ring])).doubts[0]
    early, late = ring | {"updated_at": "2026-01-01"}, rbc | {"updated_at": "2026-02-01"}
    listing = read(studio(root, early, late, predictions=[ring]))
    assert (kinds(listing), listing.doubts) == (["uninfected"], [])
    agreed, fuller = ring | {"ground_truth": True, "completed_by": 1}, {"result": 2 * rbc["result"], "completed_by": 2}
    assert kinds(read(studio(root, fuller, agreed))) == ["infected ring"]
    draw(root / "b.jpg")
    skipped = {"data": {"image": "b.jpg"}, "annotations": [{"result": [], "was_cancelled": True}], "predictions": [rbc]}
    with pytest.raises(UserError, match=r"no label file or entry: b\.jpg"):
        read(studio(root, ring, others=[skipped]))
    assert read(root / "project.json").fields["id"].tolist() == ["a.jpg"]
    searched = read(studio(root, ring, others=[skipped | {"annotations": [{"result": []}]}]))
    assert (len(searched.fields), searched.unchecked) == (2, [])


def test_label_studios_flat_formats_cannot_hold_a_regions_choices(root):
    region = label_studio_region("rbc", (10, 10, 30, 30), SIZE)["value"] | SIZED
    put(root / "project.json", [{"image": "a.jpg", "label": [region, region], "infected": "yes", "annotation_id": 1}])
    with pytest.raises(UserError, match="which regions its infected is about"):
        read(root)


def test_qupaths_objects(root):
    cells = [qupath_feature(name, shapely.box(*corners)) for name, *corners in BOXES]
    cells[0]["properties"]["classification"] = {"names": ["RBC", "Positive"]}
    cells += [qupath_feature("RBC", shapely.Point(9, 9 + i)) for i in range(2)]
    cells[3]["properties"]["name"], cells[4]["properties"]["name"] = "schizont", "cell 12"
    features = [
        qupath_feature("", shapely.box(0, 0, *SIZE), childObjects=cells),
        qupath_feature("Ignore*", shapely.MultiPoint([(5, 5), (6, 8)])),
    ]
    put(root / "a.json", features)
    listing = read(root)
    assert kinds(listing) == [
        "infected",
        "infected ring",
        "white_cell",
        "infected schizont",
        "uninfected",
        *["ignored"] * 2,
    ]
    assert listing.notes[0] == "1 regions around other objects are left out."
    put(root / "a.json", qupath_feature("", shapely.Point(9, 9)))
    with pytest.raises(UserError, match="not known: 'object'"):
        read(root)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a-points.tsv", "x\ty\tclass\tname\t\n20.5\t30.5\tring\t"),
        ("a.jpg Detections.txt", "Image\tName\tClass\tCentroid X px\tCentroid Y px\na.jpg\tPathCell\tring\t20.5\t30.5"),
        ("Results_a.csv", " ,Label,Type,X,Y,X(µm),Y(µm)\n1,a.jpg,ring,20.5,30.5,2.05,3.05"),
        ("all.csv", "image;what;x (um);y (um);Pixel size (um)\na.jpg;ring;2,05;3,05;0,1"),
        ("rings.csv", "index,axis-0,axis-1\n0,30,20"),
        ("a/ring points.csv", "index,axis-0,axis-1,axis-2\n0,0,30,20"),
    ],
)
def test_a_table_of_points_finds_its_picture_class_and_unit(root, file, text):
    put(root / file, text)
    assert read(root).boxes[["stage", "x", "y"]].round(6).to_numpy().tolist() == [["ring", 20.5, 30.5]]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("b.csv", "image,class,x (µm),y (µm)\na.jpg,ring,2,3", r"x \(µm\), y \(µm\) are not in pixels"),
        ("b.tsv", "Image\tClass\tCentroid X px\tCentroid Y px\tNum points\na.jpg\tring\t9\t9\t4", "several points"),
        ("a.txt", "20 30 1\n50 60 0", "a.txt has rows of two or three numbers"),
        ("a_2.geojson", json.dumps([qupath_feature("ring", shapely.Point(9, 9))]), "missing: a_2.geojson"),
        ("a.csv", "index,axis-0,axis-1\n0,30,20", "not known: 'object'"),
        ("a.geojson", '{"type": "Feature", "geometry": {"type": "Blob"}}', "Cannot read a.geojson"),
    ],
)
def test_what_cannot_be_known_is_asked(root, file, text, message):
    put(root / file, text)
    with pytest.raises(UserError, match=message):
        read(root)


@pytest.mark.parametrize("file", ["a.roi", "RoiSet.zip", "export.json", "a.txt"])
def test_a_format_that_is_not_read_is_named(root, file):
    put(root / file, '{"labels": []}')
    assert read(root) is None
    with pytest.raises(UserError, match=rf"{file} may be meant for them") as refusal:
        list_healthy_fields(root, None)
    assert "uninfected" not in str(refusal.value)


def test_vias_projects_and_shapes(root):
    shapes = [
        {"name": "circle", "cx": 50, "cy": 60, "r": 10},
        {"name": "ellipse", "cx": 50, "cy": 60, "rx": 20, "ry": 10, "theta": np.pi / 2},
        {"name": "polygon", "all_points_x": [10, 30, 20], "all_points_y": [5, 5, 25]},
    ]
    regions = {n: {"shape_attributes": shape, "region_attributes": {"kind": "2"}} for n, shape in enumerate(shapes)}
    image = {"filename": "a.jpg", "regions": regions, "file_attributes": {"patient": "P4"}}
    declared = {"region": {"kind": {"options": {"1": "rbc", "2": "ring"}}}}
    put(root / "project.json", {"_via_img_metadata": {"a.jpg9": image}, "_via_attributes": declared})
    listing = read(root)
    assert boxes_of(listing) == [("ring", 40, 50, 60, 70), ("ring", 40, 40, 60, 80), ("ring", 10, 5, 30, 25)]
    assert listing.fields["patient"].tolist() == ["P4"]


CORNERS = [tuple(corners) for _, *corners in BOXES]
MASKS = {
    "binary": lambda path: Image.fromarray(painted(*CORNERS) > 0).save(path / "a.png"),
    "inverted": lambda path: Image.fromarray(255 - 255 * painted(*CORNERS)).save(path / "a_mask.png"),
    "jpeg": lambda path: Image.fromarray(255 * painted(*CORNERS)).convert("RGB").save(path / "a.jpg"),
    "soft": lambda path: (
        Image.fromarray(255 * painted(*CORNERS)).filter(ImageFilter.GaussianBlur(1.5)).save(path / "a.png")
    ),
    "red": lambda path: Image.fromarray(painted(*CORNERS)[..., None] * np.uint8([200, 0, 0])).save(path / "a.png"),
    "beside": lambda path: tifffile.imwrite(path.parent / "a_cp_masks.tif", painted(*CORNERS).astype(np.int64)),
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_of_one_class(root, kind):
    (root / "gt").mkdir()
    MASKS[kind](root / "gt")
    with pytest.raises(UserError, match=r"not known: 'mask' \(3\)"):
        read(root)
    listing = read(root, mask="parasite")
    assert sorted(box[1:] for box in boxes_of(listing)) == sorted(CORNERS)
    assert (listing.fields["id"].tolist(), listing.left_out) == (["a.jpg"], [])


def test_a_masks_values_are_classes_or_count_its_objects(root):
    (folder := root.with_name("set-masks")).mkdir()
    Image.fromarray(painted(*CORNERS, values=[1, 2, 1])).save(folder / "a.png")
    with pytest.raises(UserError, match=r"not known: 'mask 1' \(2\), 'mask 2' \(1\)"):
        read(folder)
    touching = [(10 * i, 10, 10 * i + 10, 20) for i in range(15)]
    Image.fromarray(painted(*touching, values=range(1, 16)).astype(np.uint16) * 300).save(folder / "a.png")
    assert boxes_of(read(folder, mask="rbc")) == [("mask", *corners) for corners in touching]


def test_cvats_masks_have_their_names_in_a_labelmap(root):
    colours = np.uint8([[0, 0, 0], [255, 0, 0], [0, 128, 0], [7, 7, 7]])
    for folder in ("SegmentationClass", "SegmentationObject"):
        (root / folder).mkdir()
        Image.fromarray(colours[painted(*CORNERS, values=[1, 2, 3])]).save(root / folder / "a.png")
        colours[1:] += 1
    put(root / "labelmap.txt", "# label:color_rgb\nbackground:0,0,0::\nrbc:255,0,0::\nring:0,128,0::\nwbc:7,7,7::\n")
    assert boxes_of(read(root)) == BOXES


def test_an_overlay_is_no_mask_and_boxes_go_before_masks(root):
    (root / "masks").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (140, 200, 3), np.uint8)).save(root / "masks/a.png")
    with pytest.raises(UserError, match=r"masks/a\.png lies among masks, and its shades blend"):
        read(root)
    table(root, {"a.jpg": (SIZE, BOXES)})
    assert boxes_of(read(root)) == BOXES


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("1.0 .5 .5 .1 .2", ""),
        ("1.000000000000000000e+00 5.0e-01 .5 .1 .2", ""),
        ("1 .45 .4 .55 .4 .55 .6 .45 .6 0.91", ""),
        ("1 .5 .5 .1 .2 .52 .51", "kpt_shape: [1, 2]"),
        ("1 .5 .5 .1 .2 .52 .51 2 .48 .5 2 0.9", "kpt_shape: [2, 3]"),
    ],
)
def test_yolos_other_rows(root, line, settings):
    put(root / "a.txt", line)
    put(root / "data.yaml", f"names: [rbc, ring]\n{settings}")
    assert boxes_of(read(root)) == [("ring", 90, 56, 110, 84)]


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        ({"data.yaml": "train: [images/one, /home/x/set/images/two]\nval: ../images/three"}, "train train val"),
        ({"data.yaml": "train: images\nval: images"}, ""),
        ({"data.yaml": "train: images\ntest: images\\two"}, "train test train"),
        (
            {"data.yaml": "train: x.txt\nval: y.txt", "x.txt": "./images/two/b.jpg\nc.jpg", "y.txt": "a.jpg"},
            "val train train",
        ),
        (
            {"autosplit_train.txt": "./images/one/a.jpg\n./images/three/c.jpg", "autosplit_val.txt": "b.jpg"},
            "train val train",
        ),
    ],
)
def test_yolos_splits(tmp_path, files, splits):
    pictures = ["images/one/a.jpg", "images/two/b.jpg", "images/three/c.jpg"]
    for picture in pictures:
        draw(tmp_path / picture)
    yolo(tmp_path, dict.fromkeys(pictures, (SIZE, BOXES)))
    for name, text in files.items():
        put(tmp_path / name, f"{text}\nnames: [rbc, ring, wbc]" if name == "data.yaml" else text)
    assert " ".join(map(column(read(tmp_path), "split").get, pictures)).strip() == splits


def test_a_field_among_the_uninfected_is_healthy_unless_it_has_a_parasite(tmp_path):
    for picture in ("uninfected/a.jpg", "uninfected/b.jpg"):
        draw(tmp_path / picture)
    table(tmp_path, {"a.jpg": (SIZE, BOXES[2:]), "b.jpg": (SIZE, BOXES)})
    assert read(tmp_path).fields["healthy"].tolist() == [True, False]


def test_makereres_files_call_the_class_a_label(tmp_path):
    file = export(tmp_path, voc) / "Annotations/a.xml"
    put(file, file.read_text().replace("<name>", "<label>").replace("</name>", "</label>"))
    assert boxes_of(read(tmp_path)) == BOXES
