"""GeoJSON, as QuPath writes it: a file for each picture, in pixels."""

from collections.abc import Iterator
from typing import Any

import shapely
from shapely.geometry import shape as geometry_of

from giemsa.datamodules.fields.annotations.attributes import telling
from giemsa.datamodules.fields.annotations.entries import Entry, Shape

_CLASS_KEYS = ("classification", "class", "label", "category", "name")
_QUPATHS_OWN = {"objectType", "object_type", "isLocked", "measurements", "metadata", "childObjects", "children"}
# QuPath's class for a place to work in.
_REGION = "Region"


def read_geojson(file: str, features: list[dict[str, Any]]) -> Entry:
    shapes = [shape for number, feature in enumerate(_with_children(features)) for shape in _shapes(feature, number)]
    classified = [shape for shape in shapes if shape.name not in ("", _REGION)]
    objects = [shape for shape in shapes if shape.name != _REGION and (shape.name or not _holds(shape, classified))]
    left_out = ["regions around other objects"] * (len(shapes) - len(objects))
    return Entry("GeoJSON", file, "", objects, is_sidecar=True, is_layer=True, is_checked=True, left_out=left_out)


def _with_children(features: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for feature in features:
        if feature.get("geometry"):
            yield feature
        properties = feature.get("properties") or {}
        yield from _with_children(properties.get("childObjects") or properties.get("children") or [])


def _shapes(feature: dict[str, Any], number: int) -> list[Shape]:
    properties = feature.get("properties") or {}
    own = next((key for key in _CLASS_KEYS if properties.get(key)), "")
    match properties.get(own, ""):
        case {"names": list(names)}:
            name = ": ".join(names)
        case {"name": given} | given:
            name = str(given)
    # A star tells QuPath to leave a class out of its sums.
    name = name.removesuffix("*")
    others = {key: properties[key] for key in properties if key not in _QUPATHS_OWN and key != own}
    parts = [part for part in shapely.get_parts(geometry_of(feature["geometry"])) if not part.is_empty]
    attributes, group = telling(name, others), number if len(parts) > 1 else None
    return [
        Shape(name, *part.bounds)._replace(is_point=part.geom_type == "Point", attributes=attributes, group=group)
        for part in parts
    ]


def _holds(region: Shape, others: list[Shape]) -> bool:
    """Whether it lies around several, where a cell would lie around one parasite."""
    within = (
        region.left <= one.left and one.right <= region.right and region.top <= one.top and one.bottom <= region.bottom
        for one in others
    )
    return sum(within) > 1
