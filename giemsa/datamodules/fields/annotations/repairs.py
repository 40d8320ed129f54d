"""Where boxes would belong after each of the usual slips. They are rows of left, top, right and bottom."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from giemsa.datamodules.fields.annotations.frames import STORED, Frames

_ZOOMS = [zoom for zoom in 2 ** np.arange(-1, 3.33, 1 / 70) if abs(zoom - 1) > 0.015]
# Exports for detectors stretch every picture to such a side.
_SQUARES = (224, 256, 320, 416, 512, 640, 800, 1024, 1280)
# By EXIF orientation.
_TURNS = {
    **dict.fromkeys((2, 4, 7), "The pictures were probably mirrored after they were annotated."),
    **dict.fromkeys((3, 6, 8), "The pictures were probably turned after they were annotated."),
    5: "Probably x and y are swapped.",
}


class Repair(NamedTuple):
    cause: str
    # It tells the repairs of one cause apart.
    variant: float = 0


def turns(corners: np.ndarray, size: np.ndarray) -> Iterator[tuple[Repair, np.ndarray]]:
    width, height = size
    for orientation, cause in _TURNS.items():
        frames = Frames((height, width) if orientation >= 5 else (width, height), orientation)
        yield Repair(cause, orientation), frames.to_upright(corners, STORED)
        if orientation >= 5 and width != height:
            # Fractions were multiplied by the wrong sides.
            stretched = corners * np.tile(size[::-1] / size, 2)
            yield Repair(cause, -orientation), frames.to_upright(stretched, STORED)
    if (half := np.tile(corners[:, 2:] - corners[:, :2], 2) / 2).any():
        yield Repair("Probably each box's centre is given where its corner is expected."), corners - half
        yield Repair("Probably each box's corner is given where its centre is expected."), corners + half


def zooms(corners: np.ndarray, size: np.ndarray) -> Iterator[tuple[Repair, np.ndarray]]:
    for zoom in _ZOOMS:
        cause = f"They were probably drawn on copies of {1 / zoom:.2f} times this size, or are not in pixels."
        yield Repair(cause, zoom), zoom * corners
    for side in _SQUARES:
        stretched = corners * np.tile(size, 2) / side
        yield Repair(f"They were probably drawn on copies of {side} x {side} pixels."), stretched
