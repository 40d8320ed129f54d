"""COCO, BBBC041 and LabelMe."""

import json
from itertools import chain
from typing import Any

from giemsa.datamodules.fields.annotations.entries import Entry, Shape, circle, declared_size, outline

_TELLING_KEYS = ('"file_name"', '"bbox"', '"pathname"', '"bounding_box"', '"shapes"')


def read_json(file: str, text: str) -> list[Entry]:
    # Any other JSON file may be damaged without harm.
    if not any(key in text for key in _TELLING_KEYS):
        return []
    match content := json.loads(text):
        case {"images": list(), "annotations": list()}:
            return _coco(file, content)
        case {"shapes": list(), "imagePath": str()}:
            return [_labelme(file, content)]
        case [{"image": {"pathname": str()}}, *_]:
            return [_bbbc041(file, item) for item in content]
    return []


def _coco(file: str, content: dict[str, Any]) -> list[Entry]:
    names = {str(category["id"]): str(category["name"]) for category in content.get("categories", [])}
    entries: dict[str, Entry] = {}
    for image in content["images"]:
        if str(image["id"]) in entries:
            raise ValueError(f"two images have the id {image['id']}")
        size = declared_size(image.get("width"), image.get("height"))
        entries[str(image["id"])] = Entry("COCO", file, str(image["file_name"]), [], size)
    for annotation in content["annotations"]:
        image_id, category = str(annotation["image_id"]), str(annotation["category_id"])
        if image_id not in entries:
            raise ValueError(f"an annotation belongs to image {image_id}, which is not among its images")
        name = names.get(category, category)
        if annotation.get("bbox") or not annotation.get("segmentation"):
            left, top, width, height = map(float, annotation["bbox"])
            shape = Shape(name, left, top, left + width, top + height)
        else:
            shape = outline(name, list(chain.from_iterable(annotation["segmentation"])))
        entries[image_id].shapes.append(shape._replace(is_ignored=annotation.get("iscrowd") in (1, "1")))
    return list(entries.values())


def _labelme(file: str, content: dict[str, Any]) -> Entry:
    shapes = [
        (circle if shape.get("shape_type") == "circle" else outline)(
            str(shape["label"]), list(chain.from_iterable(shape["points"]))
        )._replace(is_ignored=shape.get("difficult") is True)
        for shape in content["shapes"]
    ]
    size = declared_size(content.get("imageWidth"), content.get("imageHeight"))
    return Entry("LabelMe", file, content["imagePath"], shapes, size, is_sidecar=True)


def _bbbc041(file: str, item: dict[str, Any]) -> Entry:
    shapes = []
    for cell in item["objects"]:
        low, high = cell["bounding_box"]["minimum"], cell["bounding_box"]["maximum"]
        shapes.append(
            Shape(str(cell["category"]), float(low["c"]), float(low["r"]), float(high["c"]), float(high["r"]))
        )
    size = item["image"].get("shape", {})
    return Entry("BBBC041", file, str(item["image"]["pathname"]), shapes, declared_size(size.get("c"), size.get("r")))
