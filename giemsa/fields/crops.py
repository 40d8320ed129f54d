"""Cutting cells out of a photograph: for a classifier, and for a person."""

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

from giemsa.evaluation.appearance import measure_traits, unusual_traits
from giemsa.evaluation.image_domain import ImageDomain
from giemsa.fields.laboratories import LOOK
from giemsa.fields.objects import BOX

# A box around a cell, as annotators draw it, is this much wider than the cell.
_BOX_MARGIN = 1.15
# A cut-out's outline lies between these shares of its crop's half-width, and is traced along this many rays.
_CUT_OUT_MARGIN = 1.03
_NEAREST_OUTLINE, _FARTHEST_OUTLINE = 0.55, 0.99
_RAYS = 32
# The outline is drawn in by this much, since a cell's edge is blurred into the lit slide.
_INSET = 0.03
CLOSE_UP_MARGIN = 1.7
_CELLS_FOR_THE_LOOK = 24


class PlainCrops:
    """Cuts `cells` out as they were photographed, for a model of single cells that knows this `domain` and `size`."""

    def __init__(self, pixels: np.ndarray, cells: pd.DataFrame, domain: ImageDomain, size: int) -> None:
        self._photograph, self._on_black = Image.fromarray(pixels), domain.knows_only_cut_outs
        some, quarter = self.cut_out(cells[:: max(1, len(cells) // _CELLS_FOR_THE_LOOK)], size), size // 4
        colour = np.median(some[:, quarter:-quarter:2, quarter:-quarter:2].mean(axis=(1, 2)), axis=0)
        self.look = np.pad(colour, (0, len(LOOK) - len(colour)), constant_values=np.nan)
        # Not by their surround, which is ours and not the laboratory's.
        known = [{**ranges, "background": [0.0, 1.0]} for ranges in domain.laboratories]
        self.unlike = float(np.mean([traits != "" for traits in unusual_traits(measure_traits(some), known)]))

    def cut_out(self, cells: pd.DataFrame, size: int) -> np.ndarray:
        """A model that was trained on cut-outs gets all around each cell hidden."""
        margin = _CUT_OUT_MARGIN if self._on_black else _BOX_MARGIN
        crops = np.empty((len(cells), size, size, 3), dtype=np.uint8)
        for crop, (x, y, width, height) in zip(crops, cells[BOX].to_numpy(), strict=True):
            crop[:] = np.asarray(_resized_part(self._photograph, x, y, margin * width, margin * height, size))
        return crops * _inside_outlines(crops)[..., None] if self._on_black else crops


def close_up(photograph: Image.Image, x: float, y: float, diameter: float, size: int) -> Image.Image:
    """A cell with its surroundings, which show whether a speck lies on it or belongs to a neighbour."""
    side = CLOSE_UP_MARGIN * diameter
    return _resized_part(photograph, x, y, side, side, size, Image.Resampling.BICUBIC)


def cut_square(pixels: np.ndarray, x: float, y: float, side: int, beyond: np.ndarray | int = 0) -> np.ndarray:
    """Around a place, with the colour `beyond` where the picture ends."""
    left, top, square = round(x - side / 2), round(y - side / 2), np.full((side, side, 3), beyond, np.uint8)
    part = pixels[max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)]
    square[max(-top, 0) :, max(-left, 0) :][: part.shape[0], : part.shape[1]] = part
    return square


def _inside_outlines(crops: np.ndarray) -> np.ndarray:
    """Each cell's ellipse, less the lit slide that shows along its rim where the cell is not round."""
    size = crops.shape[1]
    angles, radii = np.arange(_RAYS) * 2 * np.pi / _RAYS, np.linspace(_NEAREST_OUTLINE, _FARTHEST_OUTLINE, 24)
    down, across = (((1 + np.outer(wave(angles), radii)) * size / 2).astype(int) for wave in (np.sin, np.cos))
    # Green is what the stain absorbs most. Axes: cell, ray, radius.
    rays = crops[:, down, across, 1].astype(np.float32)
    cell = np.median(np.where(rays > 0, rays, rays.max(axis=(1, 2), keepdims=True))[..., :10], axis=(1, 2))
    slide = np.quantile(crops[:, ::4, ::4, 1], 0.97, axis=(1, 2))
    stained = rays < ((cell + slide) / 2)[:, None, None]
    outlines = np.where(stained, radii, _NEAREST_OUTLINE).max(axis=2)
    outlines = ndimage.median_filter(outlines, size=(1, 3), mode="wrap") - _INSET
    axis = (2 * np.arange(size) + 1) / size - 1
    ray, between = np.divmod(np.arctan2(axis[:, None], axis) / (2 * np.pi) * _RAYS, 1)
    before, after = (outlines[:, (ray.astype(int) + step) % _RAYS] for step in (0, 1))
    return np.hypot(axis[:, None], axis) <= before + between * (after - before)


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
