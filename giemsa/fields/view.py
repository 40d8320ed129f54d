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


def find_view(photograph: np.ndarray) -> View:
    height, width = photograph.shape[:2]
    step = -(-max(height, width) // _OVERVIEW_SIDE)
    sample = photograph[::step, ::step]
    brightness = np.maximum(np.maximum(sample[..., 0], sample[..., 1]), sample[..., 2])
    lit = brightness >= _DARK_SHARE * np.quantile(brightness.astype(np.float32), 0.98)
    # With no surround, there is no outline to trace.
    if lit[[0, 0, -1, -1], [0, -1, 0, -1]].all() and lit.mean() >= _ALL_LIT:
        return View.around(np.ones((1, 1), bool), (width, height))
    # A phone's date stamp on the black surround is lit too, but it is small and stands apart.
    regions, _ = ndimage.label(ndimage.maximum_filter(lit, 5))
    areas = np.bincount(regions[lit])
    return View.around(lit & (areas >= 0.05 * areas.max()).take(regions), (width, height))
