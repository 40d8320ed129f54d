"""Works out how wide a photograph's cells are, by trying the finder on small parts at a few magnifications."""

from collections.abc import Sequence
from itertools import chain, product, zip_longest

import numpy as np
import pandas as pd

from giemsa.fields.detection import Tile, Window, read_windows
from giemsa.fields.network import FinderNetwork
from giemsa.fields.objects import diameters
from giemsa.fields.view import View

# The finder reads cells from two thirds to one and a half times the width that it expects. The commonest go first.
_TRIED_WIDTHS = (50, 100, 25, 200)
_PROBE_SIDE = 128
_SURE = 0.6
_ENOUGH_EVIDENCE = 4
# Where to probe, as shares of the view's width and height. The middle is enough unless it is nearly empty.
_PLACES = ((0.5, 0.5), (0.25, 0.3), (0.75, 0.7), (0.75, 0.3), (0.25, 0.7))


def sure_cells(objects: pd.DataFrame, kind: str) -> np.ndarray:
    return (objects["kind"].to_numpy() == kind) & (objects["score"].to_numpy() >= _SURE)


def typical_width(objects: pd.DataFrame, kind: str) -> float | None:
    widths = diameters(objects)[sure_cells(objects, kind)]
    return float(np.median(widths)) if len(widths) else None


class Probes:
    """What small parts of one photograph have shown so far, by the width of cell that each was read for."""

    def __init__(self, photograph: np.ndarray, view: View, finder: FinderNetwork) -> None:
        self._photograph, self._view, self._finder = photograph, view, finder
        self._tiles: dict[int, list[Tile]] = {width: [] for width in sorted(_TRIED_WIDTHS)}
        self._evidence = dict.fromkeys(self._tiles, 0.0)

    def window(self, place: tuple[float, float], width: int) -> Window | None:
        """None where there is nothing more to learn."""
        start, end, reduction = self._view.bounds[:2], self._view.bounds[2:], width / self._finder.working_width
        side = np.minimum(_PROBE_SIDE * reduction, end - start)
        # A magnification that is far off shows next to nothing, so once one shows cells the others need not be tried.
        if max(self._evidence.values()) >= _ENOUGH_EVIDENCE or (self._tiles[width] and (side == end - start).all()):
            return None
        corner = np.clip(start + place * (end - start) - side / 2, start, end - side)
        return Window(self._photograph, self._view, np.concatenate([corner, corner + side]), reduction)

    def add(self, width: int, tile: Tile) -> None:
        self._tiles[width].append(tile)
        sure = sure_cells(tile.objects, self._finder.kinds[0])
        self._evidence[width] += float((tile.objects["score"].to_numpy()[sure] ** 4).sum())

    def cell_width(self) -> float | None:
        """None where no magnification showed a cell."""
        best = self._tiles[max(self._evidence, key=self._evidence.__getitem__)]
        return typical_width(pd.concat(tile.objects for tile in best), self._finder.kinds[0])

    def tiles(self) -> list[Tile]:
        """The closest views come first."""
        return [tile for tile in chain(*zip_longest(*self._tiles.values())) if tile]


def probe_magnifications(
    photographs: Sequence[np.ndarray], views: Sequence[View], finder: FinderNetwork
) -> list[Probes]:
    """The photographs are probed in step, so that their parts share batches."""
    each = [Probes(photograph, view, finder) for photograph, view in zip(photographs, views, strict=True)]
    for place, width in product(_PLACES, _TRIED_WIDTHS):
        windows = {probes: window for probes in each if (window := probes.window(place, width))}
        for probes, tile in zip(windows, read_windows([*windows.values()], finder), strict=True):
            probes.add(width, tile)
    return each
