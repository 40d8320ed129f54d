"""Whether a field can be counted, and if not, why."""

from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from scipy import ndimage

from giemsa.fields.detection import Tile, Window, read_windows, without_repeats
from giemsa.fields.magnification import sure_cells
from giemsa.fields.network import FinderNetwork
from giemsa.fields.objects import BOX, RED_CELL, centres, nearest_objects, numbers_in
from giemsa.fields.view import find_view

BLANK = "blank: it shows no cells"
BLURRED = "blurred: it is too far out of focus to show parasites"
CROWDED = "too crowded to count: its red cells lie on top of each other"
NOT_THIN = "not a thin smear: it may be a thick one, since it shows no layer of separate red cells"

_FEWEST_CELLS = 4
# A field with fewer cells than this is too small for its coverage to mean anything.
_FEWEST_CROWDED = 20
_LEAST_SHARPNESS = 1.8
_SHAPELESS = 1.35
_MOST_COVERAGE = 1.15
_LEAST_EXPLAINED = 0.4
_LEAST_SURE = 0.55
_LEAST_DETAIL = 0.02
# Where the cells hold this much of the stain, the glass between them is plain, and the negative need not be read.
_PLAINLY_EXPLAINED = 0.95
# The side of the part that is read as a negative, in cell widths.
_NEGATIVE_SIDE = 20
# A smear's negative may show so many cells for each real one, and a few strays besides.
_MOST_IN_NEGATIVE, _STRAYS = 0.35, 2
# Edges are measured after smoothing by these many working pixels.
_FINE, _COARSE = 0.7, 2.0
# Quantiles are taken of every seventh pixel, which still leaves dozens in each cell.
_SAMPLE_STEP = 7


@dataclass(frozen=True)
class Evidence:
    """Sums over a tile, so that those of several tiles add up."""

    stain: float = 0.0
    stain_in_cells: float = 0.0
    fine_edges: float = 0.0
    coarse_edges: float = 0.0

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(*np.add(astuple(self), astuple(other)))

    @property
    def explained(self) -> float:
        """The share of the stain that lies in the cells found."""
        return self.stain_in_cells / max(self.stain, 1e-9)

    @property
    def sharpness(self) -> float:
        """How much steeper edges are before smoothing than after it: 1 where there is nothing left to blur."""
        return self.fine_edges / max(self.coarse_edges, 1e-9)


def gather_evidence(tile: Tile) -> Evidence:
    inner = _away_from_rim(tile, _COARSE)
    if not inner.any():
        return Evidence()
    in_cells = np.zeros(tile.lit.shape, bool)
    boxes = (numbers_in(tile.objects, BOX) - [*tile.origin, 0, 0]) / np.tile(tile.reduction, 2)
    corners = np.rint(np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])).clip(min=0)
    for left, top, right, bottom in corners.astype(int).tolist():
        in_cells[top:bottom, left:right] = True
    densities, of_cells = tile.density[inner][::_SAMPLE_STEP], in_cells[inner][::_SAMPLE_STEP]
    glass, dark = np.quantile(densities, [0.05, 0.95]).astype(np.float32)
    if of_cells.any():
        # Where cells are few, the darkest twentieth of the picture is mostly glass.
        dark = max(dark, np.median(densities[of_cells]))
    contrast = dark - glass
    # Faint shading is not stain, and a nucleus should weigh no more than a red cell.
    stain = np.clip(tile.density - glass - 0.25 * contrast, 0, 0.35 * contrast) * inner
    edges = [_edge_energy(tile.density, spread, inner) for spread in (_FINE, _COARSE)]
    return Evidence(float(stain.sum()), float(stain[in_cells].sum()), *edges)


def judge_field(objects: pd.DataFrame, evidence: Evidence, view_area: float) -> str:
    """The reason to set aside a field in which cells were found, or ""."""
    red = objects[objects["kind"] == RED_CELL]
    sure = int(sure_cells(red, RED_CELL).sum())
    if sure < max(_FEWEST_CELLS, len(objects) - len(red)) or evidence.explained < _LEAST_EXPLAINED:
        return NOT_THIN
    if evidence.sharpness < _LEAST_SHARPNESS:
        return BLURRED
    if len(red) >= _FEWEST_CROWDED and np.pi / 4 * (red["width"] @ red["height"]) > _MOST_COVERAGE * view_area:
        return CROWDED
    return NOT_THIN if sure < _LEAST_SURE * len(red) else ""


def is_mere_texture(
    photograph: np.ndarray, objects: pd.DataFrame, evidence: Evidence, cell_width: float, finder: FinderNetwork
) -> bool:
    """Whether the cells that were found are only the darker patches of an empty picture.

    Noise is as often light as dark, so the finder sees as many cells in its negative, however faint or strong it is.
    A smear's negative shows hardly any.
    """
    if evidence.explained >= _PLAINLY_EXPLAINED:
        return False
    cells = centres(objects)[sure_cells(objects, RED_CELL)]
    middle = cells[np.abs(cells - cells.mean(axis=0)).max(axis=1).argmin()]
    start, end = (np.rint(middle + side * _NEGATIVE_SIDE * cell_width).clip(min=0).astype(int) for side in (-0.5, 0.5))
    part = photograph[start[1] : end[1], start[0] : end[0]]
    seen = _cells_in_negative(part, cell_width, finder) + start
    # The pale middle of a real cell is dark in the negative.
    between_cells = (nearest_objects(objects, seen)[1] > 1).sum()
    in_part = ((cells >= start) & (cells <= end)).all(axis=1).sum()
    return bool(between_cells > _MOST_IN_NEGATIVE * in_part + _STRAYS)


def _cells_in_negative(part: np.ndarray, cell_width: float, finder: FinderNetwork) -> np.ndarray:
    """Their centres. Light and dark change places within the picture's own range, which keeps its contrast."""
    view, sample = find_view(part), part[::_SAMPLE_STEP, ::_SAMPLE_STEP]
    lit = view.mask(*(_SAMPLE_STEP * np.arange(length) + 0.5 for length in sample.shape[1::-1]))
    if not lit.any():
        return np.empty((0, 2))
    mirror = np.quantile(sample[lit], [0.02, 0.98], axis=0).sum(axis=0).astype(np.int16)
    negative = (mirror - part).clip(0, 255).astype(np.uint8)
    (tile,) = read_windows([Window(negative, view, view.bounds, cell_width / finder.working_width)], finder)
    found = without_repeats(tile.objects)
    return centres(found)[sure_cells(found, RED_CELL)]


def judge_field_without_cells(probes: list[Tile]) -> str:
    """The likeliest reason why the probes showed no layer of red cells at any magnification."""
    if max(map(_detail, probes)) < _LEAST_DETAIL:
        return BLANK
    # Any picture looks sharp once it is reduced enough, so only the two closest views are asked.
    sharpest = max(gather_evidence(tile).sharpness for tile in probes[:2])
    return BLURRED if sharpest < _SHAPELESS else NOT_THIN


def _away_from_rim(tile: Tile, smoothing: float) -> np.ndarray:
    """Where the dark rim of the view does not reach, once the picture is smoothed."""
    return tile.lit if tile.lit.all() else ndimage.minimum_filter(tile.lit, round(8 * smoothing) + 1)


def _edge_energy(density: np.ndarray, spread: float, where: np.ndarray) -> float:
    smooth = ndimage.gaussian_filter(density, spread, truncate=3)
    slopes = np.diff(smooth, axis=0)[:, 1:] ** 2 + np.diff(smooth, axis=1)[1:] ** 2
    return float((slopes * where[1:, 1:]).sum())


def _detail(tile: Tile) -> float:
    """The density of the plainest thing that is larger than noise and smaller than uneven light."""
    band = ndimage.gaussian_filter(tile.density, _COARSE) - ndimage.gaussian_filter(tile.density, 2 * _COARSE)
    return float(np.abs(band[_away_from_rim(tile, 2 * _COARSE)]).max(initial=0))
