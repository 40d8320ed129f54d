"""The VGG Image Annotator: the exports and projects of versions 1 and 2, and the projects of version 3."""

from collections.abc import Iterable, Mapping
from typing import Any

from giemsa.datamodules.fields.annotations.attributes import split_off_class, telling
from giemsa.datamodules.fields.annotations.entries import Entry, Shape, centred, cornered, outline
from giemsa.datamodules.fields.annotations.meanings import meaning_of
from giemsa.datamodules.fields.annotations.sheet_columns import patient_column

_VIA = "VIA"
_RECTANGLE, _CIRCLE, _ELLIPSE, _EXTREME_CIRCLE = 2, 3, 4, 9


def read_via(file: str, images: Iterable[dict[str, Any]], declared: Mapping[str, Any]) -> list[Entry]:
    """`declared` has a project's attributes, with the text of each option."""
    entries = []
    for image in images:
        regions = image["regions"].values() if isinstance(image["regions"], dict) else image["regions"]
        shapes = [
            _described(_shape(region["shape_attributes"]), region.get("region_attributes") or {}, declared)
            for region in regions
            if region and region["shape_attributes"]
        ]
        about = image.get("file_attributes") or {}
        patient = str(about[key]).strip() if (key := patient_column(about)) else ""
        entries.append(Entry(_VIA, file, str(image["filename"]), shapes, patient=patient))
    return entries


def read_via_3(file: str, project: dict[str, Any]) -> list[Entry]:
    names = {key: attribute["aname"] for key, attribute in project["attribute"].items()}
    declared = {names[key]: attribute for key, attribute in project["attribute"].items()}
    entries = {
        view: Entry(_VIA, file, str(project["file"][str(shown["fid_list"][0])]["fname"]), [])
        for view, shown in project["view"].items()
    }
    for item in project["metadata"].values():
        entry, given = entries[str(item["vid"])], {names[key]: value for key, value in item["av"].items()}
        if item["xy"]:
            entry.shapes.append(_described(_shape_3(*map(float, item["xy"])), given, declared))
        elif key := patient_column(given):
            entry.patient = str(given[key]).strip()
    return list(entries.values())


def _shape(geometry: dict[str, Any]) -> Shape:
    match {key: value if key == "name" or isinstance(value, list) else float(value) for key, value in geometry.items()}:
        case {"name": "rect", "x": left, "y": top, "width": width, "height": height}:
            return cornered("", left, top, width, height)
        case {"name": "circle", "cx": x, "cy": y, "r": radius}:
            return centred("", x, y, 2 * radius, 2 * radius)
        case {"name": "ellipse", "cx": x, "cy": y, "rx": across, "ry": down}:
            return centred("", x, y, 2 * across, 2 * down, float(geometry.get("theta", 0)))
        case {"name": "point", "cx": x, "cy": y}:
            return outline("", [x, y])
    points = zip(geometry["all_points_x"], geometry["all_points_y"], strict=True)
    return outline("", [number for point in points for number in point])


def _shape_3(kind: float, *numbers: float) -> Shape:
    if kind == _RECTANGLE:
        return cornered("", *numbers)
    if kind in (_CIRCLE, _ELLIPSE):
        return centred("", numbers[0], numbers[1], 2 * numbers[2], 2 * numbers[-1])
    if kind == _EXTREME_CIRCLE:
        raise ValueError("it has a circle through three points, and only the other shapes are read")
    return outline("", numbers)


def _described(shape: Shape, given: Mapping[str, Any], declared: Mapping[str, Any]) -> Shape:
    """VIA has no classes, only attributes. A choice is stored by its option's id, which may be a mere number."""

    def text_of(key: str, option: Any) -> Any:
        text = declared.get(key, {}).get("options", {}).get(str(option))
        return text if text and not meaning_of(str(option), {}) else option

    chosen = {
        key: [text_of(key, option) for option in value if value[option]]
        if isinstance(value, dict)
        else text_of(key, value)
        for key, value in given.items()
    }
    name, attributes = split_off_class(telling("", chosen))
    return shape._replace(name=name, attributes=attributes)
