"""A thick smear as its model sees it: brought to one magnification, with its uneven background made level."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from giemsa.fields import quality
from giemsa.fields.crops import cut_square
from giemsa.fields.laboratories import LOOK
from giemsa.fields.objects import BOX, centres, numbers_in
from giemsa.fields.resizing import resize_pixels
from giemsa.fields.stain import STANDARD_CELL, STANDARD_GLASS, faded, log_light, to_density, to_pixels
from giemsa.fields.view import View

# About the width of a parasite's box, in the pixels of a levelled field.
WORKING_WIDTH = 36.0
# The background is given the standard red cell's colour, so that a parasite looks much as it does in a thin smear.
BACKGROUND = np.round(255 * STANDARD_GLASS * np.exp(-np.array(STANDARD_CELL))).astype(np.uint8)
# The finder learns from squares of this side.
TILE_SIDE = 128
_BLOCK, _BLOCKS_OF_BACKGROUND = 12, 7
_RIM = 6
_DENSEST_PLACES = 32
_FAINTEST_OBJECT = 0.04
# A young parasite is so faint that it would be lost in the noise of the augmentation.
_GAIN, _SOFTENING = 2, 1.0


@dataclass(frozen=True)
class LevelledField:
    """A place in `pixels` lies at `origin + place / zoom` in the photograph."""

    pixels: np.ndarray
    origin: np.ndarray
    zoom: float
    # As `giemsa.fields.laboratories.LOOK` names it, with the background for the cell.
    look: np.ndarray
    problem: str = ""
    # It shows whether the smear is a thick one at all. A field that was checked and stored has none.
    photograph: np.ndarray | None = None
    # It showed white cells and no red ones, so it is a thick smear without a closer look.
    is_plainly_thick: bool = False

    @classmethod
    def set_aside(cls, problem: str) -> Self:
        return cls(np.full((1, 1, 3), BACKGROUND), np.zeros(2), 1.0, np.full(len(LOOK), np.nan), problem)

    def to_working(self, objects: pd.DataFrame) -> pd.DataFrame:
        return _with_boxes(objects, (numbers_in(objects, BOX) - [*self.origin, 0, 0]) * self.zoom)

    def to_photograph(self, objects: pd.DataFrame) -> pd.DataFrame:
        return _with_boxes(objects, numbers_in(objects, BOX) / self.zoom + [*self.origin, 0, 0])

    def densest_places(self) -> np.ndarray:
        """In the photograph."""
        blocks = functional.avg_pool2d(torch.tensor(self.pixels[None, ..., 1]).float(), _BLOCK)[0].numpy()
        rows, columns = np.nonzero(blocks == ndimage.minimum_filter(blocks, 5))
        densest = np.argsort(blocks[rows, columns], kind="stable")[:_DENSEST_PLACES]
        return (np.column_stack([columns, rows])[densest] + 0.5) * _BLOCK / self.zoom + self.origin


def level_field(
    photograph: np.ndarray, view: View, zoom: float, width_for_the_look: float, softens: bool = True
) -> LevelledField:
    """If it `softens`, dense objects get less of the gain, so that their pigment and chromatin still show."""
    left, top, right, bottom = np.rint(view.bounds).astype(int)
    width, height = (max(round(zoom * length), 1) for length in (right - left, bottom - top))
    light = log_light(resize_pixels(photograph[top:bottom, left:right], width, height)[None])
    # A frame's edge is traced no more exactly than an eyepiece's.
    is_framed = view.is_rectangle and (bottom - top, right - left) != photograph.shape[:2]
    inner = view.inset(is_framed * _RIM / zoom, _RIM / zoom)
    lit = torch.from_numpy(inner.mask(left + (np.arange(width) + 0.5) / zoom, top + (np.arange(height) + 0.5) / zoom))
    shares, sums = (
        functional.avg_pool2d(part, _BLOCK, ceil_mode=True)[0] for part in (lit[None, None].float(), light * lit)
    )
    in_view = shares[0].numpy() > 0.5
    if not in_view.any():
        return LevelledField.set_aside(quality.BLANK)
    nearest = ndimage.distance_transform_edt(~in_view, return_distances=False, return_indices=True)
    # The median passes over white cells and clumps of stain.
    blocks = _medians_around((sums / shares).numpy()[:, nearest[0], nearest[1]])
    # torch enlarges three pictures several times as fast as one of three colours.
    background = functional.interpolate(torch.from_numpy(blocks)[:, None], scale_factor=_BLOCK, mode="bilinear")
    density = (background[:, 0, :height, :width] - light).mul_(lit)
    colours = np.exp(np.quantile(blocks[:, in_view], [0.5, 0.95], axis=1)).ravel()
    stain = [100 * colours[0] / colours[1], 100 * colours[2] / colours[1], colours[1]]
    look = np.array([*colours, width_for_the_look, *sorted(photograph.shape[:2], reverse=True), *stain])
    is_blank = float(functional.avg_pool2d(density.mean(dim=1), 4).abs().max()) < _FAINTEST_OBJECT
    if softens:
        density /= 1 + _SOFTENING * density.mean(dim=1, keepdim=True).clamp_(min=0)
    pixels = to_pixels(_GAIN * density + torch.tensor(STANDARD_CELL).view(3, 1, 1))[0]
    return LevelledField(pixels, np.array([left, top]), zoom, look, quality.BLANK if is_blank else "", photograph)


class LevelledCrops:
    """Cuts the `parasites` that were proposed in one field out of its levelled picture."""

    unlike = np.nan

    def __init__(self, field: LevelledField, parasites: pd.DataFrame) -> None:
        self._field, self.look = field, field.look

    def cut_out(self, objects: pd.DataFrame, size: int) -> np.ndarray:
        return thick_crops(self._field.pixels, centres(self._field.to_working(objects)), size)


def thick_crops(pixels: np.ndarray, places: np.ndarray, size: int) -> np.ndarray:
    """What the classifier is given for each place."""
    squares = [cut_square(pixels, x, y, size, BACKGROUND) for x, y in places]
    return faded(np.array(squares, dtype=np.uint8).reshape(-1, size, size, 3))


def finder_input(images: Tensor) -> Tensor:
    """From levelled pictures on 0..1 to how much denser than the background each pixel is, and its hue."""
    density = to_density(images)
    red, green, blue = (density[:, part : part + 1] - level for part, level in enumerate(STANDARD_CELL))
    grey = (red + green + blue) / 3
    # A nucleus is ten times as dense as a young parasite.
    damping = (grey.abs() + 0.2).rsqrt()
    return torch.cat([3 * grey * damping, 6 * (red - green) * damping, 6 * (blue - green) * damping, 2 * grey], dim=1)


def _medians_around(blocks: np.ndarray) -> np.ndarray:
    """As scipy's median filter gives them for each colour, in a fifth of its time."""
    reach = _BLOCKS_OF_BACKGROUND // 2
    padded = np.pad(blocks, ((0, 0), (reach, reach), (reach, reach)), mode="edge")
    around = sliding_window_view(padded, (_BLOCKS_OF_BACKGROUND,) * 2, axis=(1, 2)).reshape(*blocks.shape, -1)
    return np.sort(around)[..., around.shape[-1] // 2]


def _with_boxes(objects: pd.DataFrame, boxes: np.ndarray) -> pd.DataFrame:
    return objects.assign(**dict(zip(BOX, boxes.T, strict=True)))
