"""YOLO's, KITTI's and NLM's text files, one for each picture."""

import re
from collections.abc import Callable
from functools import partial

from giemsa.datamodules.fields.annotations.entries import Entry, Shape, centred, circle, declared_size, outline

YOLO = "YOLO"
_NLM_START = re.compile(r"\s*\d+ *, *(\d+) *, *(\d+)[ ,]*(?:[\r\n]+(?=.*,\s*(?:Point|Polygon|Circle)\s*,)|\s*\Z)", re.I)
_NLM_LINE = re.compile(r"[^,]*,([^,]*),.*,\s*(point|polygon|circle)\s*,\s*(\d+)\s*,(.*)", re.I)
_NUMBER = r"[ \t]+[-+]?[\d.][\d.,eE+-]*"
_KITTI_LINE = re.compile(rf"([^\W\d].*?)(?:{_NUMBER}){{3}}((?:{_NUMBER}){{4}})(?:{_NUMBER}){{7,8}}")
_YOLO_START = re.compile(rf"\s*[\w.+]+({_NUMBER}){{4}}")
_BARE_POINTS = re.compile(rf"\s*[\d.]+({_NUMBER}){{1,2}}[ \t]*([\r\n]|\Z)")


def read_text(file: str, text: str, keypoint_numbers: int = 0) -> list[Entry]:
    """YOLO's classes are left as numbers. In a set of poses, `keypoint_numbers` follow each box."""
    if start := _NLM_START.match(text):
        shapes, size = _shapes(text, _nlm_shape, skipped=1), declared_size(*start.groups())
        return [Entry("NLM text", file, "", shapes, size, is_sidecar=True, is_checked=True)]
    if (row := _KITTI_LINE.fullmatch(text.strip()[:500].splitlines()[0].strip())) and _are_pixels(row[2]):
        return [Entry("KITTI", file, "", _shapes(text, _kitti_shape), is_sidecar=True)]
    if _YOLO_START.match(text):
        shapes = _shapes(text, partial(_yolo_shape, keypoint_numbers=keypoint_numbers))
        is_predicted = all(len(line.split()) in (0, 6) for line in text.splitlines()) and keypoint_numbers == 0
        return [Entry(YOLO, file, "", shapes, is_sidecar=True, is_relative=True, is_predicted=is_predicted)]
    return []


def holds_bare_points(text: str) -> bool:
    return bool(_BARE_POINTS.match(text))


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


def _are_pixels(numbers: str) -> bool:
    return max(map(float, numbers.split())) > 2


def _kitti_shape(line: str) -> Shape:
    if (match := _KITTI_LINE.fullmatch(line)) is None:
        raise ValueError("expected a class and 14 numbers")
    return outline(match[1], match[2].split())._replace(is_ignored=match[1] == "DontCare")


def _yolo_shape(line: str, keypoint_numbers: int) -> Shape:
    name, *values = line.split()
    # NumPy writes the class as it does any number.
    name = str(int(float(name))) if re.fullmatch(r"\d+\.\d*([eE]\+\d+)?", name) and float(name) % 1 == 0 else name
    if len(values) < 4:
        raise ValueError("expected a class, and then x, y, width and height or the corners of a polygon")
    # One number more is a detector's confidence.
    if len(values) in (4, 5, 4 + keypoint_numbers, 5 + keypoint_numbers):
        return centred(name, *map(float, values[:4]))
    return outline(name, values[: len(values) // 2 * 2])
