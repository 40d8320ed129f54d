"""Shapes that have several parts, which may be one object or several."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np
from scipy.ndimage import find_objects
from skimage.measure import label

from giemsa.datamodules.fields.annotations.entries import Shape

# Parts are one object if together they are at most so many times as long as the longest.
_MOST_SPREAD = 2.5
# In pixels. A brush and a resized mask leave such specks.
_SPECK = 3


def parts_of_mask(mask: np.ndarray, left: float = 0, top: float = 0) -> list[Shape]:
    """The box of each connected region of one value other than 0. That value is its group."""
    regions, parts = label(mask), []
    for number, (rows, columns) in enumerate(find_objects(regions), start=1):
        if len(values := mask[rows, columns][regions[rows, columns] == number]) > _SPECK:
            corners = left + columns.start, top + rows.start, left + columns.stop, top + rows.stop
            parts.append(Shape("", *corners, group=values[0].item()))
    return parts


def join_parts(shapes: list[Shape]) -> list[Shape]:
    """People also put all rings of a picture into one group, or paint them as one mask, and those stay apart."""
    if all(shape.group is None for shape in shapes):
        return shapes
    groups: dict[Hashable, list[Shape]] = defaultdict(list)
    for place, shape in enumerate(shapes):
        is_alone = shape.group is None or shape.is_point
        groups[place if is_alone else (shape.group, shape.name, shape.attributes)].append(shape)
    return [shape for parts in groups.values() for shape in _joined(parts)]


def _joined(parts: list[Shape]) -> list[Shape]:
    _, lefts, tops, rights, bottoms, *_ = zip(*parts, strict=True)
    whole = parts[0]._replace(left=min(lefts), top=min(tops), right=max(rights), bottom=max(bottoms))
    return [whole] if length_of(whole) <= _MOST_SPREAD * max(map(length_of, parts)) else parts


def length_of(shape: Shape) -> float:
    return max(shape.right - shape.left, shape.bottom - shape.top)
