"""COCO."""

from collections import defaultdict
from statistics import median
from typing import Any

from pycocotools import mask as run_lengths

from giemsa.datamodules.fields.annotations.attributes import telling
from giemsa.datamodules.fields.annotations.entries import Entry, Shape, cornered, declared_size, outline
from giemsa.datamodules.fields.annotations.parts import length_of, parts_of_mask
from giemsa.datamodules.images.formats import MAX_PIXELS

# A mask that covers less of its box may hold several objects. Only such a one is decoded, which is slow.
_SPARSE = 0.3
# A crowd is at least so many times as long as the usual object of its class.
_CROWD_LENGTH = 2


def read_coco(file: str, content: dict[str, Any]) -> list[Entry]:
    names = {str(category["id"]): str(category["name"]) for category in content.get("categories", [])}
    entries: dict[str, Entry] = {}
    for image in content["images"]:
        if str(image["id"]) in entries:
            raise ValueError(f"two images have the id {image['id']}")
        size = declared_size(image.get("width"), image.get("height"))
        entries[str(image["id"])] = Entry("COCO", file, str(image["file_name"]), [], size)
    found, lengths = [], defaultdict(list)
    for number, annotation in enumerate(content["annotations"]):
        image_id, category = str(annotation["image_id"]), str(annotation["category_id"])
        if image_id not in entries:
            raise ValueError(f"an annotation belongs to image {image_id}, which is not among its images")
        name, parts = names.get(category, category), _parts_of(annotation)
        attributes, group = telling(name, annotation.get("attributes")), number if len(parts) > 1 else None
        for part in parts:
            found.append((entries[image_id], annotation, part._replace(name=name, attributes=attributes, group=group)))
            lengths[name].append(length_of(part))
    usual = {name: median(own) for name, own in lengths.items()}
    for entry, annotation, shape in found:
        # CVAT and others call every mask a crowd.
        is_one = _has_mask(annotation) and length_of(shape) <= _CROWD_LENGTH * usual[shape.name]
        is_crowd = annotation.get("iscrowd") in (1, "1") and not is_one
        entry.shapes.append(shape._replace(is_ignored=True) if is_crowd else shape)
    return list(entries.values())


def _has_mask(annotation: dict[str, Any]) -> bool:
    return isinstance(annotation.get("segmentation"), dict) and bool(annotation["segmentation"].get("counts"))


def _parts_of(annotation: dict[str, Any]) -> list[Shape]:
    box, segmentation = annotation.get("bbox"), annotation.get("segmentation") or []
    if _has_mask(annotation):
        return _parts_of_encoded(annotation["segmentation"])
    if isinstance(segmentation, list) and segmentation and isinstance(segmentation[0], list):
        if len(segmentation) > 1 or not box:
            return [outline("", polygon) for polygon in segmentation]
    elif annotation.get("keypoints") and not box:
        return [outline("", annotation["keypoints"][:2])]
    return [cornered("", *map(float, annotation["bbox"]))]


def _parts_of_encoded(mask: dict[str, Any]) -> list[Shape]:
    height, width = map(int, mask["size"])
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"a mask has the size {width} x {height}")
    if isinstance(mask["counts"], list):
        mask = run_lengths.frPyObjects(mask, height, width)
    box = run_lengths.toBbox(mask).tolist()
    if run_lengths.area(mask) >= _SPARSE * box[2] * box[3]:
        return [cornered("", *box)]
    return parts_of_mask(run_lengths.decode(mask))
