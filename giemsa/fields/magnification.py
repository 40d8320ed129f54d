"""Works out how wide a photograph's cells are, by trying the finder on small parts at a few magnifications."""

from dataclasses import dataclass
from itertools import chain, product, zip_longest

import numpy as np
import pandas as pd

from giemsa.fields.detection import Tile, read_tile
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


@dataclass(frozen=True)
class Probes:
    """`cell_width` is None where no magnification showed a cell. The first `tiles` are the closest views."""

    cell_width: float | None
    tiles: list[Tile]


def sure_cells(objects: pd.DataFrame, kind: str) -> np.ndarray:
    return (objects["kind"].to_numpy() == kind) & (objects["score"].to_numpy() >= _SURE)


def typical_width(objects: pd.DataFrame, kind: str) -> float | None:
    widths = diameters(objects)[sure_cells(objects, kind)]
    return float(np.median(widths)) if len(widths) else None


def probe_magnification(photograph: np.ndarray, view: View, finder: FinderNetwork) -> Probes:
    kind = finder.kinds[0]
    tiles: dict[int, list[Tile]] = {width: [] for width in sorted(_TRIED_WIDTHS)}
    evidence = dict.fromkeys(tiles, 0.0)
    start, end = view.bounds[:2], view.bounds[2:]
    for place, width in product(_PLACES, _TRIED_WIDTHS):
        reduction = width / finder.working_width
        side = np.minimum(_PROBE_SIDE * reduction, end - start)
        if tiles[width] and (side == end - start).all():
            continue
        corner = np.clip(start + place * (end - start) - side / 2, start, end - side)
        tiles[width].append(read_tile(photograph, view, np.concatenate([corner, corner + side]), reduction, finder))
        objects = tiles[width][-1].objects
        evidence[width] += float((objects["score"].to_numpy()[sure_cells(objects, kind)] ** 4).sum())
        # A magnification that is far off shows next to nothing, so the others need not be tried.
        if evidence[width] >= _ENOUGH_EVIDENCE:
            break
    best = pd.concat(tile.objects for tile in tiles[max(evidence, key=evidence.__getitem__)])
    return Probes(typical_width(best, kind), [tile for tile in chain(*zip_longest(*tiles.values())) if tile])
