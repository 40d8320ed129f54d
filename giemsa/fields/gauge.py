"""The magnification of a thick smear, which has no red cell to measure, from the size of its white cells."""

from functools import cache
from typing import NamedTuple

import numpy as np

from giemsa.fields.detection import Window, read_windows, without_repeats
from giemsa.fields.network import SHIPPED_WEIGHTS, FinderNetwork, fold_batch_norm, load_finder
from giemsa.fields.objects import WHITE_CELL, diameters
from giemsa.fields.view import View

GAUGE_WEIGHTS = SHIPPED_WEIGHTS.with_name("gauge.pt")
# The view is read at these lengths. The first suits a 100x objective, the second a small part of its view, and the
# third a weaker objective.
_USUAL_SIDE, _CLOSE_SIDE, _WIDE_SIDE = 384, 128, 768
# At the second, a cell counts from this share of the view's length on, which is too large for the first.
_LARGE = 1 / 11
# Specks pass for white cells that are this much smaller than in a whole view. A weaker objective shows so many.
_SMALL, _MANY = 1.8, 6
# Grown parasites pass for small white cells, so the width is this quantile of theirs.
_QUANTILE = 0.7
_SURE = 0.5
# The logarithm of the width that one white cell tells is off by about this much.
_ERROR = 0.12
# How many red cells would span the view of a 100x objective: through an eyepiece, and on a microscope's own camera.
_CELLS_IN_AN_EYEPIECE, _CELLS_ON_A_CAMERA = 30, 20
# Whole views differ from those by less than this factor.
_WHOLE_VIEWS = 1.35


class Scale(NamedTuple):
    """`cell_width` is how wide a red cell would be, in the photograph's pixels.

    It `is_measured` if a white cell showed. Otherwise it is that of the whole view of a 100x objective, or NaN
    where the objective may be a weaker one. `red_cells` is how many whole ones showed, as in a thin smear.
    """

    cell_width: float
    is_measured: bool
    red_cells: int


def measure_scale(photograph: np.ndarray, view: View) -> Scale:
    """On the CPU, so that it does not depend on the device."""
    length = float((view.bounds[2:] - view.bounds[:2]).max())
    usual = length / (_CELLS_ON_A_CAMERA if view.is_rectangle else _CELLS_IN_AN_EYEPIECE)

    def read(side: int) -> tuple[np.ndarray, int]:
        """The widths that the white cells tell, and the number of red cells."""
        (tile,) = read_windows([Window(photograph, view, view.bounds, length / side)], _gauge())
        objects = without_repeats(tile.objects)
        is_sure, is_white = objects["score"].to_numpy() >= _SURE, objects["kind"].to_numpy() == WHITE_CELL
        return diameters(objects)[is_sure & is_white], int((is_sure & ~is_white).sum())

    (widths, red_cells), (close, large_red_cells) = read(_USUAL_SIDE), read(_CLOSE_SIDE)
    if len(widths) < _MANY:
        widths = widths[widths > usual / _SMALL]
    # A smudged nucleus passes for a white cell from close by, but so close a view hardly reaches an eyepiece's rim.
    if (close > _LARGE * length).any() and (view.is_rectangle or not len(widths)):
        widths = close
    if not len(widths):
        # So small, white cells and parasites look alike.
        is_doubtful = len(read(_WIDE_SIDE)[0]) >= _MANY
        return Scale(np.nan if is_doubtful else usual, False, red_cells + large_red_cells)
    # White cells are few and differ in size, so where they allow a whole view, the width moves towards that one's.
    measured = np.quantile(widths, _QUANTILE)
    slack = np.exp(_ERROR / np.sqrt(len(widths))) if 1 / _WHOLE_VIEWS < measured / usual < _WHOLE_VIEWS else 1
    return Scale(float(np.clip(usual, measured / slack, measured * slack)), True, red_cells + large_red_cells)


@cache
def _gauge() -> FinderNetwork:
    return fold_batch_norm(load_finder(GAUGE_WEIGHTS))
