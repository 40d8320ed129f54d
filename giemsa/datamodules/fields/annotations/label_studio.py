"""Label Studio's exports: JSON, and the flat JSON-MIN and CSV. Its coordinates are in percent."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qs, urlsplit

import numpy as np

from giemsa.datamodules.fields.annotations.attributes import telling
from giemsa.datamodules.fields.annotations.entries import Entry, Shape, centred, declared_size, outline
from giemsa.datamodules.fields.annotations.parts import parts_of_mask
from giemsa.datamodules.fields.annotations.sheet_columns import patient_column
from giemsa.datamodules.fields.photograph_listing import PATIENT_HEADERS
from giemsa.datamodules.images.formats import MAX_PIXELS, kind_by_name
from giemsa.errors import format_list

_LABEL_STUDIO = "Label Studio"
_GEOMETRY = {"x", "points", "rle", "imageDataURL", "vertices"}
_OF_EVERY_ROW = {"annotation_id", "created_at", "updated_at", "lead_time", "image", *PATIENT_HEADERS}


def read_label_studio(file: str, tasks: list[dict[str, Any]]) -> list[Entry]:
    """A task that nobody submitted gives nothing. A model's predictions are read only if no task was submitted."""
    submitted = [[one for one in task.get("annotations") or [] if not one.get("was_cancelled")] for task in tasks]
    entries = []
    for task, annotations in zip(tasks, submitted, strict=True):
        versions = annotations if any(submitted) else [one for one in task.get("predictions") or [] if _is_whole(one)]
        # Of one person's versions, the first is used.
        for version in sorted(versions, key=lambda one: str(one.get("updated_at")), reverse=True):
            entry = _entry(file, task["data"], _regions(version["result"]), version.get("completed_by"))
            entry.is_predicted, entry.is_final = not any(submitted), bool(version.get("ground_truth"))
            entries.append(entry)
    return _if_any_is_drawn(entries)


def read_label_studio_rows(file: str, rows: Iterable[Mapping[str, Any]]) -> list[Entry]:
    """Each row is one annotation, with its regions in a column for each tool."""
    entries = []
    for row in rows:
        tools = {key: cell for key, cell in row.items() if _holds_regions(cell)}
        regions = [region for cell in tools.values() for region in cell]
        others = {key: row[key] for key in row.keys() - tools.keys() - _OF_EVERY_ROW if not kind_by_name(str(row[key]))}
        if choices := {key for name in set(map(_name_of, regions)) for key, _ in telling(name, others)}:
            raise ValueError(
                f"it does not say which regions its {format_list(sorted(choices))} is about, which the format JSON does"
            )
        if row.get("annotation_id") or regions:
            entries.append(_entry(file, row, regions, row.get("annotator")))
    return _if_any_is_drawn(entries)


def _holds_regions(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(one, dict) and _GEOMETRY & one.keys() for one in cell)


def _is_whole(prediction: Any) -> bool:
    """An export may give only a prediction's id."""
    return isinstance(prediction, dict)


def _if_any_is_drawn(entries: list[Entry]) -> list[Entry]:
    """A project that only classifies whole pictures has no boxes, which does not make its pictures empty."""
    return entries if any(entry.shapes for entry in entries) else []


def _regions(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A region's outline, its label and its choices are separate results with one id."""
    regions: dict[Any, dict[str, Any]] = defaultdict(lambda: {"attributes": {}})
    for number, result in enumerate(results):
        value = result.get("value", {})
        region = regions[result.get("id", number)]
        region |= value | {key: result[key] for key in ("original_width", "original_height") if key in result}
        chosen = value.get("choices") or [path[-1] for path in value.get("taxonomy", [])] or value.get("text")
        if chosen or "number" in value:
            region["attributes"][result["from_name"]] = chosen or f"{value['number']:g}"
    return list(regions.values())


def _entry(file: str, data: Mapping[str, Any], regions: list[dict[str, Any]], annotator: Any) -> Entry:
    regions = [region for region in regions if _GEOMETRY & region.keys()]
    shapes = [shape for number, region in enumerate(regions) for shape in _shapes(region, number)]
    size = declared_size(regions[0]["original_width"], regions[0]["original_height"]) if regions else None
    entry = Entry(_LABEL_STUDIO, file, _picture_in(data), shapes, size, is_checked=True)
    entry.annotator = str((annotator.get("id") if isinstance(annotator, dict) else annotator) or "")
    entry.patient = str(data[column] or "").strip() if (column := patient_column(data)) else ""
    return entry


def _picture_in(data: Mapping[str, Any]) -> str:
    """A task names it by an address, in a column that the project chose."""
    for address in (data.get("image"), *data.values()):
        if isinstance(address, str):
            parts = urlsplit(address)
            paths = [*parse_qs(parts.query).get("d", []), parts.path if parts.netloc else address]
            if path := next(filter(kind_by_name, paths), None):
                return path
    raise ValueError("a task names no picture")


def _name_of(region: dict[str, Any]) -> str:
    return ", ".join(label for key in region if key.endswith("labels") for label in region[key])


def _shapes(region: dict[str, Any], number: int) -> list[Shape]:
    name, width, height = _name_of(region), region["original_width"], region["original_height"]
    parts = parts_of_mask(_brushed(region["rle"], width, height)) if "rle" in region else [_drawn(region)]
    attributes, group = telling(name, region.get("attributes")), number if len(parts) > 1 else None
    return [part._replace(name=name, attributes=attributes, group=group) for part in parts]


def _drawn(region: dict[str, Any]) -> Shape:
    across, down = region["original_width"] / 100, region["original_height"] / 100
    angle = math.radians(region.get("rotation") or 0)
    match region:
        case {"points": points}:
            return outline("", [number for x, y in points for number in (across * x, down * y)])
        case {"x": x, "y": y, "radiusX": x_radius, "radiusY": y_radius}:
            return centred("", across * x, down * y, 2 * across * x_radius, 2 * down * y_radius, angle)
        case {"x": x, "y": y, "width": width, "height": height}:
            # A rectangle turns around its first corner.
            centre = complex(across * x, down * y) + complex(across * width, down * height) * cmath.rect(0.5, angle)
            return centred("", centre.real, centre.imag, across * abs(width), down * abs(height), angle)
        case {"x": x, "y": y}:
            return outline("", [across * x, down * y])
    raise ValueError("it has a region that is no rectangle, ellipse, polygon, key point or brush stroke")


def _brushed(packed: list[int], width: int, height: int) -> np.ndarray:
    """A brush stroke is an RGBA picture, packed bit by bit into runs of one value and runs of any values."""
    bits, position = "".join(f"{byte:08b}" for byte in bytes(packed)), 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int(bits[position - count : position], 2)

    if (total := take(32)) != 4 * width * height or width * height > MAX_PIXELS:
        raise ValueError("a brush stroke does not have the size of its picture")
    value_bits, length_bits = take(5) + 1, [take(4) + 1 for _ in range(4)]
    is_painted, filled = np.zeros(total, bool), 0
    while filled < total:
        is_uniform, length = take(1), take(length_bits[take(2)]) + 1
        is_painted[filled : filled + length] = [take(value_bits) > 0 for _ in range(1 if is_uniform else length)]
        filled += length
    return is_painted[3::4].reshape(height, width)
