"""Cutting cells out of a photograph: for a classifier, and for a person."""

import numpy as np
import pandas as pd
from PIL import Image

from giemsa.fields.objects import BOX

# A box around a cell, as annotators draw it, is this much wider than the cell.
_BOX_MARGIN = 1.15
# Of the crop's half-width. A cut-out's outline lies just inside the cell's, so that no lit slide shows.
_MASK_RADIUS = 0.97
_CLOSE_UP_MARGIN = 1.7


def crop_cells(photograph: Image.Image, cells: pd.DataFrame, size: int, on_black: bool) -> np.ndarray:
    """N x size x size x 3. `on_black` hides all around each cell, for a model that was trained on cut-outs."""
    margin = 1.0 if on_black else _BOX_MARGIN
    crops = np.empty((len(cells), size, size, 3), dtype=np.uint8)
    for crop, (x, y, width, height) in zip(crops, cells[BOX].to_numpy(), strict=True):
        crop[:] = np.asarray(_resized_part(photograph, x, y, margin * width, margin * height, size))
    if on_black:
        axis = (2 * np.arange(size) + 1) / size - 1
        crops[:, np.hypot(axis[:, None], axis) > _MASK_RADIUS] = 0
    return crops


def close_up(photograph: Image.Image, x: float, y: float, diameter: float, size: int) -> Image.Image:
    """A cell with its surroundings, which show whether a speck lies on it or belongs to a neighbour."""
    side = _CLOSE_UP_MARGIN * diameter
    return _resized_part(photograph, x, y, side, side, size, Image.Resampling.BICUBIC)


def _resized_part(
    photograph: Image.Image,
    x: float,
    y: float,
    width: float,
    height: float,
    size: int,
    resampling: Image.Resampling = Image.Resampling.BILINEAR,
) -> Image.Image:
    left, top = round(x - width / 2), round(y - height / 2)
    box = (left, top, left + max(round(width), 1), top + max(round(height), 1))
    return photograph.crop(box).resize((size, size), resampling)
