"""YOLO's and NLM's text files, one for each picture."""

import re
from collections.abc import Callable

from giemsa.datamodules.fields.annotations.entries import Entry, Shape, centred, circle, declared_size, outline

YOLO = "YOLO"
_NLM_START = re.compile(r"\s*\d+ *, *(\d+) *, *(\d+)[ ,]*(?:[\r\n]+(?=.*,\s*(?:Point|Polygon|Circle)\s*,)|\s*\Z)", re.I)
_NLM_LINE = re.compile(r"[^,]*,([^,]*),.*,\s*(point|polygon|circle)\s*,\s*(\d+)\s*,(.*)", re.I)
_YOLO_START = re.compile(r"\s*\w+([ \t]+[-+]?[\d.][\d.,eE+-]*){4}")


def read_text(file: str, text: str) -> list[Entry]:
    """YOLO's classes are left as numbers."""
    if start := _NLM_START.match(text):
        shapes = _shapes(text, _nlm_shape, skipped=1)
        return [Entry("NLM text", file, "", shapes, declared_size(*start.groups()), is_sidecar=True)]
    if _YOLO_START.match(text):
        return [Entry(YOLO, file, "", _shapes(text, _yolo_shape), is_sidecar=True, is_relative=True)]
    return []


def _shapes(text: str, parse: Callable[[str], Shape], skipped: int = 0) -> list[Shape]:
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), start=1) if line.strip()]
    shapes = []
    for number, line in lines[skipped:]:
        try:
            shapes.append(parse(line))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from error
    return shapes


def _nlm_shape(line: str) -> Shape:
    if (match := _NLM_LINE.fullmatch(line)) is None:
        raise ValueError("expected id,label,comment,shape,points,x1,y1 and so on")
    name, coordinates = match[1].strip(), match[4].rstrip(", ").split(",")
    if len(coordinates) != 2 * int(match[3]):
        raise ValueError(f"it announces {match[3]} points and has {len(coordinates)} coordinates")
    return (circle if match[2].lower() == "circle" else outline)(name, coordinates)


def _yolo_shape(line: str) -> Shape:
    name, *values = line.split()
    name = re.sub(r"^(\d+)\.0*$", r"\1", name)
    # A fifth number is a detector's confidence.
    if len(values) in (4, 5):
        return centred(name, *map(float, values[:4]))
    if len(values) < 4:
        raise ValueError("expected a class, and then x, y, width and height or the corners of a polygon")
    return outline(name, values)
