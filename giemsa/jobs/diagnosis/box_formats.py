"""The files that each annotation tool takes, for pictures that lie in the folder images."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import yaml

from giemsa.datamodules.fields.annotations import found_objects

IMAGES = "images"
_COLOURS = {found_objects.RED: "#00c000", found_objects.WHITE: "#00c8ff", found_objects.ARTEFACT: "#606060"}
_COLOURS |= {found_objects.UNSURE: "#ffff00"}
_OF_PARASITES = "#ff8c00"

# A file's name and its text.
Files = Iterator[tuple[str, str]]


class Box(NamedTuple):
    name: str
    left: float
    top: float
    right: float
    bottom: float
    # Whether a microscopist gave its class.
    reviewed: bool


class BoxedPicture(NamedTuple):
    name: str
    patient: str
    width: int
    height: int
    boxes: list[Box]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    def fractions(self, box: Box) -> tuple[float, float, float, float]:
        """Its left, top, width and height."""
        width, height = box.right - box.left, box.bottom - box.top
        return box.left / self.width, box.top / self.height, width / self.width, height / self.height


def _coco(pictures: Sequence[BoxedPicture], classes: list[str]) -> Files:
    images, annotations = [], list[dict[str, Any]]()
    for number, picture in enumerate(pictures, 1):
        images.append({"id": number, "file_name": picture.name, "width": picture.width, "height": picture.height})
        for box in picture.boxes:
            width, height = round(box.right - box.left, 2), round(box.bottom - box.top, 2)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": classes.index(box.name) + 1,
                    "bbox": [box.left, box.top, width, height],
                    "area": round(width * height),
                    "segmentation": [],
                    "iscrowd": 0,
                    "attributes": {"reviewed": box.reviewed},
                }
            )
    categories = [{"id": number, "name": name, "supercategory": ""} for number, name in enumerate(classes, 1)]
    content = {"info": {}, "licenses": [], "categories": categories, "images": images, "annotations": annotations}
    yield "annotations/instances_default.json", json.dumps(content)
    yield _cvat_labels(classes)


def _yolo(pictures: Sequence[BoxedPicture], classes: list[str]) -> Files:
    for picture in pictures:
        lines = []
        for box in picture.boxes:
            left, top, width, height = picture.fractions(box)
            numbers = (f"{number:.6f}" for number in (left + width / 2, top + height / 2, width, height))
            lines.append(f"{classes.index(box.name)} {' '.join(numbers)}\n")
        yield f"labels/{picture.stem}.txt", "".join(lines)
    yield "classes.txt", "".join(f"{name}\n" for name in classes)
    settings = yaml.safe_dump({"train": IMAGES, "val": IMAGES, "names": dict(enumerate(classes))}, sort_keys=False)
    yield "data.yaml", f"# Not split. Divide the pictures by patient before another program learns them.\n{settings}"


def _cvat(pictures: Sequence[BoxedPicture], classes: list[str]) -> Files:
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    SubElement(task, "size").text, SubElement(task, "mode").text = str(len(pictures)), "annotation"
    labels = SubElement(task, "labels")
    for name in classes:
        SubElement(SubElement(labels, "label"), "name").text = name
    for number, picture in enumerate(pictures):
        size = {"width": str(picture.width), "height": str(picture.height)}
        image = SubElement(root, "image", {"id": str(number), "name": picture.name, **size})
        for box in picture.boxes:
            corners = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, box[1:5]), strict=True))
            drawn = SubElement(image, "box", {"label": box.name, "occluded": "0", **corners, "z_order": "0"})
            SubElement(drawn, "attribute", name="reviewed").text = str(box.reviewed).lower()
    indent(root)
    yield "annotations.xml", f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
    yield _cvat_labels(classes)


def _cvat_labels(classes: list[str]) -> tuple[str, str]:
    """CVAT takes annotations only for the labels that its task has."""
    reviewed = {"name": "reviewed", "input_type": "checkbox", "mutable": False, "values": ["false"]}
    labels = [{"name": name, "color": _colour_of(name), "type": "any", "attributes": [reviewed]} for name in classes]
    return found_objects.CVAT_LABELS, json.dumps(labels, indent=2)


def _label_studio(pictures: Sequence[BoxedPicture], classes: list[str]) -> Files:
    tasks = []
    for picture in pictures:
        shared = {"from_name": "label", "to_name": "image", "type": "rectanglelabels", "image_rotation": 0}
        shared |= {"original_width": picture.width, "original_height": picture.height}
        regions = []
        for number, box in enumerate(picture.boxes):
            percents = (round(100 * fraction, 5) for fraction in picture.fractions(box))
            value = dict(zip(("x", "y", "width", "height"), percents, strict=True))
            region = {"id": f"box{number}", **shared, "value": {**value, "rotation": 0, "rectanglelabels": [box.name]}}
            regions.append(region | ({"meta": {"text": ["reviewed"]}} if box.reviewed else {}))
        data = {"image": f"/data/local-files/?d={IMAGES}/{quote(picture.name)}", "patient": picture.patient}
        tasks.append({"data": data, "predictions": [{"model_version": "giemsa", "result": regions}]})
    yield "tasks.json", json.dumps(tasks)
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image", canRotate="false")
    for name in classes:
        SubElement(labels, "Label", value=name, background=_colour_of(name))
    indent(view)
    yield found_objects.LABELING_CONFIG, tostring(view, encoding="unicode") + "\n"


def _geojson(pictures: Sequence[BoxedPicture], classes: list[str]) -> Files:
    for picture in pictures:
        features = []
        for name, left, top, right, bottom, reviewed in picture.boxes:
            ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
            classification = {"name": name, "color": list(bytes.fromhex(_colour_of(name)[1:]))}
            properties = {"objectType": "annotation", "classification": classification}
            properties |= {"measurements": {"reviewed": 1}} if reviewed else {}
            geometry = {"type": "Polygon", "coordinates": [ring]}
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
        yield f"geojson/{picture.stem}.geojson", json.dumps({"type": "FeatureCollection", "features": features})


def _colour_of(name: str) -> str:
    return _COLOURS.get(name, _OF_PARASITES)


WRITERS: dict[str, Callable[[Sequence[BoxedPicture], list[str]], Files]] = {
    "coco": _coco,
    "yolo": _yolo,
    "cvat": _cvat,
    "label_studio": _label_studio,
    "geojson": _geojson,
}
