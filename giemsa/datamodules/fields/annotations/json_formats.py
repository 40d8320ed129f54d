"""Telling the formats in JSON apart, and the two small ones: LabelMe and BBBC041."""

import json
import re
from itertools import chain
from typing import Any

from giemsa.datamodules.fields.annotations.attributes import telling
from giemsa.datamodules.fields.annotations.coco import read_coco
from giemsa.datamodules.fields.annotations.entries import Entry, Shape, circle, declared_size, outline
from giemsa.datamodules.fields.annotations.geojson import read_geojson
from giemsa.datamodules.fields.annotations.label_studio import read_label_studio, read_label_studio_rows
from giemsa.datamodules.fields.annotations.via import read_via, read_via_3

_TELLING_KEY = re.compile(
    r'"(file_name|bbox|pathname|bounding_box|shapes|Feature(Collection)?|original_width|regions|fid_list)"'
)


def read_json(file: str, text: str) -> list[Entry]:
    is_geojson = file.lower().endswith(".geojson")
    # Any other JSON file may be damaged without harm.
    if not (is_geojson or _TELLING_KEY.search(text)):
        return []
    match content := json.loads(text):
        case {"images": list(), "annotations": list()}:
            return read_coco(file, content)
        case {"shapes": list(), "imagePath": str()}:
            return [_labelme(file, content)]
        case [{"image": {"pathname": str()}}, *_]:
            return [_bbbc041(file, item) for item in content]
        case {"type": "FeatureCollection", "features": list(features)} | ([{"type": "Feature"}, *_] as features):
            return [read_geojson(file, features)]
        case {"type": "Feature"}:
            return [read_geojson(file, [content])]
        case [] if is_geojson:
            return [read_geojson(file, [])]
        case [{"data": dict()}, *_]:
            return read_label_studio(file, content)
        case {"data": dict()}:
            return read_label_studio(file, [content])
        case {"task": {"data": dict()} as task, "result": list()}:
            return read_label_studio(file, [{**task, "annotations": [content]}])
        case [dict(), *_] if '"original_width"' in text:
            return read_label_studio_rows(file, content)
        case {"_via_img_metadata": dict(images)}:
            return read_via(file, images.values(), content.get("_via_attributes", {}).get("region", {}))
        case {"file": dict(), "view": dict(), "metadata": dict()}:
            return read_via_3(file, content)
        case dict() if all(isinstance(image, dict) and "regions" in image for image in content.values()):
            return read_via(file, content.values(), {})
    return []


def _labelme(file: str, content: dict[str, Any]) -> Entry:
    shapes = []
    for shape in content["shapes"]:
        name, read = str(shape["label"]), circle if shape.get("shape_type") == "circle" else outline
        given = {**(shape.get("flags") or {}), **(shape.get("attributes") or {}), "note": shape.get("description")}
        shapes.append(
            read(name, list(chain.from_iterable(shape["points"])))._replace(
                is_ignored=shape.get("difficult") is True,
                attributes=telling(name, given),
                group=shape.get("group_id"),
            )
        )
    size, embeds = declared_size(content.get("imageWidth"), content.get("imageHeight")), bool(content.get("imageData"))
    return Entry(
        "LabelMe", file, content["imagePath"], shapes, size, is_sidecar=True, is_checked=True, embeds_picture=embeds
    )


def _bbbc041(file: str, item: dict[str, Any]) -> Entry:
    shapes = []
    for cell in item["objects"]:
        low, high = cell["bounding_box"]["minimum"], cell["bounding_box"]["maximum"]
        shapes.append(
            Shape(str(cell["category"]), float(low["c"]), float(low["r"]), float(high["c"]), float(high["r"]))
        )
    size = item["image"].get("shape", {})
    return Entry("BBBC041", file, str(item["image"]["pathname"]), shapes, declared_size(size.get("c"), size.get("r")))
