"""The lit part of a photograph: all of it, or the round view of an eyepiece."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial import ConvexHull

from giemsa.fields.objects import BOX, centres, numbers_in

_OVERVIEW_SIDE = 320
_DARK_SHARE = 0.25
_ALL_LIT = 0.98
_SAME_COLOUR = 2
# An eyepiece's rim cuts more than this share of the view's length off a corner, and a frame's rough edge less.
_CUT_CORNER = 0.03


@dataclass(frozen=True)
class View:
    """A convex outline, so that a nearly black cell inside it is not taken for the surround."""

    corners: np.ndarray
    # A row for each side: its outward normal, and an offset that makes `normal @ point + offset` zero on it.
    sides: np.ndarray
    area: float

    @classmethod
    def around(cls, lit: np.ndarray, size: tuple[int, int] | None = None) -> "View":
        """The outline of a mask, which may be a smaller copy of a photograph of the given width and height."""
        height, width = lit.shape
        rows = np.flatnonzero(lit.any(axis=1))
        starts, ends = lit[rows].argmax(axis=1), width - lit[rows, ::-1].argmax(axis=1)
        points = np.concatenate([np.column_stack([x, y]) for x in (starts, ends) for y in (rows, rows + 1)])
        hull = ConvexHull(points * np.divide(size or (width, height), (width, height)))
        return cls(hull.points[hull.vertices], hull.equations, hull.volume)

    @property
    def bounds(self) -> np.ndarray:
        """Left, top, right and bottom."""
        return np.concatenate([self.corners.min(axis=0), self.corners.max(axis=0)])

    @property
    def is_rectangle(self) -> bool:
        corners = self.bounds[[[0, 1], [2, 1], [0, 3], [2, 3]]]
        return bool(-self.depth(corners).min() <= _CUT_CORNER * np.ptp(corners, axis=0).max())

    def depth(self, points: np.ndarray) -> np.ndarray:
        """How far inside the view each point lies."""
        return -(points @ self.sides[:, :2].T + self.sides[:, 2]).max(axis=1)

    def inset(self, at_border: float, at_rim: float) -> "View":
        """Drawn in by so many pixels at the picture's straight borders, and at an eyepiece's blurred rim."""
        is_border = np.abs(self.sides[:, :2]).max(axis=1) > 0.9999
        return replace(self, sides=self.sides + np.outer(np.where(is_border, at_border, at_rim), [0, 0, 1]))

    def cuts(self, objects: pd.DataFrame) -> np.ndarray:
        """Which objects, taken as ellipses, reach beyond the view."""
        reach = np.sqrt(numbers_in(objects, BOX[2:]) ** 2 @ self.sides[:, :2].T ** 2) / 2
        return (centres(objects) @ self.sides[:, :2].T + self.sides[:, 2] + reach > 0).any(axis=1)

    def mask(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Which points of the grid of these columns and rows are in view."""
        across, room = self.sides[:, 0], -(y[:, None] * self.sides[:, 1] + self.sides[:, 2])
        limits = room / np.where(np.abs(across) < 1e-9, 1e-9, across)
        to_left = across <= -1e-9
        return (x >= limits[:, to_left].max(axis=1)[:, None]) & (x <= limits[:, ~to_left].min(axis=1)[:, None])


def find_view(photograph: np.ndarray, may_be_framed: bool = False) -> View:
    """If it `may_be_framed`, a surround of one flat colour is left out as a dark one is."""
    height, width = photograph.shape[:2]
    sample = _overview(photograph)
    brightness = np.maximum(np.maximum(sample[..., 0], sample[..., 1]), sample[..., 2])
    lit = brightness >= _DARK_SHARE * np.quantile(brightness.astype(np.float32), 0.98)
    if may_be_framed and np.ptp(sample[[0, 0, -1, -1], [0, -1, 0, -1]], axis=0).max() <= _SAME_COLOUR:
        inside = lit & (np.abs(sample - sample[0, 0].astype(np.int16)).max(axis=2) > _SAME_COLOUR)
        lit = inside if inside.any() else lit
    # With no surround, there is no outline to trace.
    if lit[[0, 0, -1, -1], [0, -1, 0, -1]].all() and lit.mean() >= _ALL_LIT:
        return View.around(np.ones((1, 1), bool), (width, height))
    # A phone's date stamp on the black surround is lit too, but it is small and stands apart.
    regions, _ = ndimage.label(ndimage.maximum_filter(lit, 5))
    areas = np.bincount(regions[lit])
    return View.around(lit & (areas >= 0.05 * areas.max()).take(regions), (width, height))


def is_flat(photograph: np.ndarray, view: View) -> bool:
    """Whether most of the view has exactly one colour, as a chart has and a camera's noise rules out."""
    sample, (height, width) = _overview(photograph), photograph.shape[:2]
    colours = sample[view.mask(np.linspace(0, width, sample.shape[1]), np.linspace(0, height, len(sample)))]
    return not len(colours) or bool((colours == np.median(colours, axis=0)).all(axis=1).mean() > 0.5)


def _overview(photograph: np.ndarray) -> np.ndarray:
    step = -(-max(photograph.shape[:2]) // _OVERVIEW_SIDE)
    return photograph[::step, ::step]
