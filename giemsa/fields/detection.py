"""Runs the finder over parts of photographs, each at one magnification, and lists each object once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from giemsa.fields.batching import pictures_at_once, run_by_shape
from giemsa.fields.density import network_input, optical_density
from giemsa.fields.network import SIDE_MULTIPLE, STRIDE, FinderNetwork, Maps
from giemsa.fields.objects import BOX, WHITE_CELL, centres, diameters
from giemsa.fields.resizing import resize_pixels
from giemsa.fields.view import View

MIN_SCORE = 0.35
# Lengths are in working pixels, which are those of the reduced picture that the network is given.
_TILE_SIDE = 640
_TILE_MARGIN = 48
# Neighbouring tiles may place one centre on different sides of their seam, so each also reports this far beyond it.
_SEAM_SLACK = 4
_MAX_SOURCE_SIDE = 3600
_OUTWARD = np.array([-1, -1, 1, 1])
# Two centres are one object when they are closer than this share of its width.
_SAME_OBJECT = 0.36
_INSIDE_WHITE_CELL = 0.42


@dataclass(frozen=True)
class Tile:
    """A part of a photograph, reduced. `objects` are in the photograph's pixels, and may still hold repeats."""

    origin: np.ndarray
    reduction: np.ndarray  # across and down
    density: np.ndarray  # the mean of the three colours
    lit: np.ndarray
    objects: pd.DataFrame
    colours: np.ndarray  # the first three layers of the finder's input


@dataclass(frozen=True)
class Window:
    """What lies within `bounds` (left, top, right, bottom) and the view, to be read at one reduction."""

    photograph: np.ndarray
    view: View
    bounds: np.ndarray
    reduction: float

    def own(self, objects: pd.DataFrame) -> pd.DataFrame:
        """For one of `covering_windows`: the objects that do not lie in its margin."""
        own, places = self.bounds - (_TILE_MARGIN - _SEAM_SLACK) * self.reduction * _OUTWARD, centres(objects)
        return objects[((places >= own[:2]) & (places <= own[2:])).all(axis=1)]


def covering_windows(photograph: np.ndarray, view: View, reduction: float) -> list[Window]:
    side = max(min(_TILE_SIDE * reduction, _MAX_SOURCE_SIDE), 4 * _TILE_MARGIN * reduction)
    spans = zip(view.bounds[:2], view.bounds[2:], strict=True)
    seams = [np.linspace(start, end, int(np.ceil((end - start) / side)) + 1) for start, end in spans]
    return [
        Window(
            photograph, view, np.array([left, top, right, bottom]) + _TILE_MARGIN * (reduction * _OUTWARD), reduction
        )
        for (top, bottom), (left, right) in product(pairwise(seams[1]), pairwise(seams[0]))
    ]


def read_windows(windows: Sequence[Window], finder: FinderNetwork) -> Iterator[Tile]:
    """A batch at a time, so that a large photograph's tiles are not all held at once."""

    def read(layers: Tensor) -> list[Tensor]:
        lit = layers[:, 3:] > 0
        density = optical_density(layers[:, :3], lit)
        maps = finder(inputs := network_input(density, lit))
        return [density.mean(dim=1), maps.logits, maps.log_sizes, inputs[:, :3]]

    at_once = pictures_at_once(finder.device)
    for batch in (windows[start : start + at_once] for start in range(0, len(windows), at_once)):
        parts = [_reduced(window) for window in batch]
        outputs = run_by_shape(read, [part.layers for part in parts], finder.device)
        for window, part, (density, logits, log_sizes, inputs) in zip(batch, parts, outputs, strict=True):
            ((boxes, kinds, scores),) = _find_peaks(
                Maps(logits[None], log_sizes[None]), finder.kinds, finder.working_width
            )
            boxes = boxes * np.tile(part.reduction, 2) + [*part.origin, 0, 0]
            in_view, (height, width) = window.view.depth(boxes[:, :2]) > 0, part.lit.shape
            objects = _to_table(boxes[in_view], kinds[in_view], scores[in_view])
            grey, colours = (layers[..., :height, :width].numpy() for layers in (density, inputs))
            yield Tile(part.origin, part.reduction, grey, part.lit, objects, colours)


class _Reduced(NamedTuple):
    """`layers` are the three colours and `lit`, padded for the network."""

    origin: np.ndarray
    reduction: np.ndarray
    lit: np.ndarray
    layers: np.ndarray


def _reduced(window: Window) -> _Reduced:
    view = window.view
    origin = np.floor(np.maximum(window.bounds[:2], view.bounds[:2])).astype(int)
    end = np.ceil(np.minimum(window.bounds[2:], view.bounds[2:]) - 1e-6).astype(int)
    part = window.photograph[origin[1] : end[1], origin[0] : end[0]]
    size = part.shape[1::-1]
    width, height = (max(round(side / window.reduction), 1) for side in size)
    exact = np.divide(size, (width, height))
    lit = view.mask(origin[0] + (np.arange(width) + 0.5) * exact[0], origin[1] + (np.arange(height) + 0.5) * exact[1])
    layers = np.zeros((4, height + -height % SIDE_MULTIPLE, width + -width % SIDE_MULTIPLE), np.uint8)
    layers[:3, :height, :width], layers[3, :height, :width] = resize_pixels(part, width, height).transpose(2, 0, 1), lit
    return _Reduced(origin, exact, lit, layers)


def read_maps(
    maps: Maps, kinds: Sequence[str], working_width: float, min_score: float = MIN_SCORE
) -> list[pd.DataFrame]:
    """Each picture's peaks, with their box, `kind` and `score`."""
    return [_to_table(*peaks) for peaks in _find_peaks(maps, kinds, working_width, min_score)]


def _find_peaks(
    maps: Maps, kinds: Sequence[str], working_width: float, min_score: float = MIN_SCORE
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each picture's boxes, kinds and scores, as arrays, which are much cheaper to change than a table."""
    heat = maps.logits.detach().sigmoid()
    # A cell of doubtful kind is still surely a cell, so peaks are sought in the sum.
    total = functional.pad(heat.sum(dim=1), (1, 1, 1, 1)).cpu().numpy()
    steps = np.array(list(product((-1, 0, 1), repeat=2)))
    for padded, by_kind, log_sizes in zip(
        total, heat.cpu().numpy(), maps.log_sizes.detach().cpu().numpy(), strict=True
    ):
        rows, columns = np.nonzero(padded[1:-1, 1:-1] >= min_score)
        around = padded[rows[:, None] + 1 + steps[:, 0], columns[:, None] + 1 + steps[:, 1]]
        peak = around.argmax(axis=1) == len(steps) // 2
        rows, columns, around = rows[peak], columns[peak], around[peak]
        weights = around - around.min(axis=1, keepdims=True)
        down, across = (weights @ steps / weights.sum(axis=1, keepdims=True)).T
        width, height = working_width * np.exp(log_sizes[:, rows, columns].astype(float))
        boxes = np.column_stack([(columns + across + 0.5) * STRIDE, (rows + down + 0.5) * STRIDE, width, height])
        kind = np.array(kinds)[by_kind[:, rows, columns].argmax(axis=0)]
        yield boxes, kind, around.max(axis=1).clip(max=1).astype(float)


def _to_table(boxes: np.ndarray, kinds: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({**dict(zip(BOX, boxes.T, strict=True)), "kind": kinds, "score": scores})


def without_repeats(objects: pd.DataFrame, same_object: float = _SAME_OBJECT) -> pd.DataFrame:
    """Keep the surest of the centres that lie in one object. The result runs from top to bottom."""
    places, widths, scores = centres(objects), diameters(objects), objects["score"].to_numpy()
    white = objects["kind"].to_numpy() == WHITE_CELL
    reach = widths * np.where(white, max(_INSIDE_WHITE_CELL, same_object), same_object)
    nearby = KDTree(places).query_ball_point(places, reach)
    kept = np.ones(len(objects), bool)
    for index in np.argsort(-scores, kind="stable"):
        if kept[index]:
            kept[[other for other in nearby[index] if other != index and scores[other] <= scores[index]]] = False
    order = np.lexsort(places.T)
    return objects.iloc[order[kept[order]]].reset_index(drop=True)
