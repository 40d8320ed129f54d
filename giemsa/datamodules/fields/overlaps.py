"""Recognises photographs that show partly the same place of a slide, by how their objects lie.

Each object and its nearest neighbours make a shape that no shift, turn or zoom changes. One search among all such
shapes proposes a few pairs of photographs, and only those are laid on each other. Points are complex numbers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import ConvexHull, KDTree
from scipy.special import bdtrc

from giemsa.datamodules.images.near_copies import group_linked
from giemsa.fields.objects import centres, diameters

# A doubtful object is often missing from a second photograph, so only those with this score are landmarks.
_LANDMARK_SCORE = 0.1
_FEWEST_LANDMARKS = 10
# So many neighbours make a shape, and the wider ring of them checks a likeness before it is followed up.
_SHAPE, _RING, _FEWEST_IN_RING = 4, 10, 6
# In distances to a shape's farthest neighbour.
_SHAPE_TOLERANCE, _RING_TOLERANCE = 0.15, 0.12
_SIZE_WEIGHT = 0.5
# These bound the work, however often one place was photographed.
_LOOK_ALIKES, _PARTNERS, _TRIES = 2, 12, 2
# In widths of a typical object.
_TOLERANCE = 0.2
# The most that the median error may be, as a share of that tolerance.
_TYPICAL_ERROR = 0.45
# Of the landmarks where two photographs are taken to overlap, this share must agree, and hardly by chance.
_LEAST_AGREEMENT, _MOST_CHANCE = 0.7, 1e-14
# Steps along a row of cells miss more often than two such rows differ, and a few steps hit by luck.
_REGULARITY_WEIGHT, _LUCKY_STEPS = 4, 4
# A fit that is still spreading is given up below this share.
_PROMISING = 0.6
# Holds a lens's distortion near none until many landmarks ask for it.
_STIFFNESS = 0.01
_LEAST_NEW = 0.1


class Overlaps(NamedTuple):
    """What the photographs of one slide share. Photographs and objects are named by their position.

    Attributes:
        repeats: For each photograph that shows hardly anything new, the earlier one that shows most of it; or else -1.
        counted_as: For each object, the sighting of it that counts, which may be itself.
    """

    repeats: np.ndarray
    counted_as: np.ndarray


@dataclass(frozen=True)
class _Landmarks:
    """Those of one photograph."""

    points: np.ndarray
    widths: np.ndarray
    tree: KDTree


@dataclass(frozen=True)
class _Warp:
    """From one photograph to another. It is quadratic, since a lens bends the edge of its view."""

    middle: complex
    reach: float
    weights: np.ndarray

    def terms(self, points: np.ndarray) -> np.ndarray:
        own = (points - self.middle) / self.reach
        return np.column_stack([np.ones_like(own), own, own.conj(), own**2, own * own.conj(), own.conj() ** 2])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.terms(points) @ self.weights

    def fitted(self, points: np.ndarray, targets: np.ndarray) -> "_Warp":
        terms, stiffness = self.terms(points), _STIFFNESS * np.diag([0, 0, 1, 1, 1, 1])
        weights = np.linalg.solve(terms.conj().T @ terms + stiffness, terms.conj().T @ targets)
        return _Warp(self.middle, self.reach, weights)


def find_overlaps(objects: pd.DataFrame, photographs: np.ndarray, count: int) -> Overlaps:
    """`photographs` says in which of the `count` each of the `objects` lies, and never falls."""
    points, widths = centres(objects) @ (1, 1j), diameters(objects)
    is_landmark, is_scored = objects["score"].to_numpy() >= _LANDMARK_SCORE, objects["log_odds"].notna().to_numpy()
    members = np.split(np.arange(len(objects)), np.searchsorted(photographs, np.arange(1, count)))
    landmarks = {
        photograph: _Landmarks(points[sure], widths[sure], KDTree(_as_xy(points[sure])))
        for photograph, own in enumerate(members)
        if len(sure := own[is_landmark[own]]) > _FEWEST_LANDMARKS
    }
    twins = []
    for earlier, later, warp in _overlapping_pairs(landmarks):
        # A parasite on a white cell is not that cell, and a verdict needs a scored object to apply to.
        for part in (is_scored, ~is_scored):
            first, second = (own[part[own]] for own in (members[earlier], members[later]))
            twins.append(_twins(first, second, points[first], warp(points[second]), widths[first]))
    if not twins:
        return Overlaps(np.full(count, -1), np.arange(len(objects)))
    identities = group_linked(len(objects), np.concatenate(twins))
    return Overlaps(*_count_once(identities, photographs, members, is_landmark))


def _count_once(
    identities: np.ndarray, photographs: np.ndarray, members: list[np.ndarray], is_landmark: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """In order, since the little that is new in a photograph that is set aside is still new in the next."""
    repeats, counted = np.full(len(members), -1), np.full(len(identities), -1)
    for photograph, own in enumerate(members):
        known = counted[identities[own]]
        is_new, is_sure = known < 0, is_landmark[own]
        if (is_new & is_sure).sum() < _LEAST_NEW * is_sure.sum():
            repeats[photograph] = np.bincount(photographs[known[~is_new]]).argmax()
        else:
            counted[identities[own[is_new]]] = own[is_new]
    counted_as = np.where(counted[identities] < 0, identities, counted[identities])
    # A chain of sightings can join two cells of a clump, but one photograph never shows a cell twice.
    return repeats, np.where(photographs[counted_as] == photographs, np.arange(len(identities)), counted_as)


def _twins(
    first: np.ndarray, second: np.ndarray, points: np.ndarray, warped: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """The pairs of objects that are each other's nearest, where the first holds the second's centre."""
    if not (len(first) and len(second)):
        return np.empty((0, 2), int)
    distances, nearest = KDTree(_as_xy(points)).query(_as_xy(warped))
    back = KDTree(_as_xy(warped)).query(_as_xy(points))[1]
    is_twin = (back[nearest] == np.arange(len(second))) & (distances < widths[nearest] / 2)
    return np.column_stack([first[nearest], second])[is_twin]


def _overlapping_pairs(landmarks: dict[int, _Landmarks]) -> Iterator[tuple[int, int, _Warp]]:
    """An earlier photograph, a later one, and the warp that lays the later on the earlier."""
    if len(landmarks) < 2:
        return
    found = set()
    for earlier, later, anchor, target, turn in _proposals(landmarks):
        if (earlier, later) not in found:
            warp = _aligned(landmarks[earlier], landmarks[later], anchor, target, turn)
            if warp is not None and _agree(landmarks[earlier], warp(landmarks[later].points)):
                found.add((earlier, later))
                yield earlier, later, warp


def _shapes(landmarks: _Landmarks) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each landmark: its shape, the step to the shape's farthest point, and its ring in units of that step."""
    nearby = landmarks.tree.query(landmarks.tree.data, _RING + 1)[1]
    steps = landmarks.points[nearby[:, 1:]] - landmarks.points[:, None]
    # Touching cells are all about equally near, so the farthest is the surest to be the same one again.
    unit = steps[:, _SHAPE - 1]
    unit = np.where(unit == 0, 1, unit)
    ring = steps / unit[:, None]
    inner = ring[:, : _SHAPE - 1]
    inner = np.take_along_axis(inner, np.angle(-inner).argsort(axis=1), axis=1)
    size = _SIZE_WEIGHT * np.log(landmarks.widths[nearby[:, : _SHAPE + 1]].mean(axis=1) / np.abs(unit))
    return np.column_stack([inner.real, inner.imag, size]), unit, ring.astype(np.complex64)


def _proposals(landmarks: dict[int, _Landmarks]) -> Iterator[tuple[int, int, complex, complex, complex]]:
    """An earlier and a later photograph, a point of the later, where it lies in the earlier, and the turn and zoom."""
    shapes, units, rings = map(np.concatenate, zip(*map(_shapes, landmarks.values()), strict=True))
    points = np.concatenate([own.points for own in landmarks.values()])
    photographs = np.repeat([*landmarks], [len(own.points) for own in landmarks.values()])
    tree = KDTree(shapes, balanced_tree=False)
    # In the tree's own order the search stays in the processor's cache. The nearest of all is the shape itself.
    alike = tree.query(shapes[tree.indices], _LOOK_ALIKES + 1, eps=1, distance_upper_bound=_SHAPE_TOLERANCE)[1]
    pairs = np.column_stack([tree.indices.repeat(_LOOK_ALIKES + 1), alike.ravel()])[alike.ravel() < len(shapes)]
    first, second = np.divmod(np.unique(np.sort(pairs, axis=1) @ (len(shapes), 1)), len(shapes))
    first, second = (side[photographs[first] != photographs[second]] for side in (first, second))
    support = np.full(len(first), _SHAPE)
    outer = rings[first, _SHAPE:]
    for neighbour in rings[second, _SHAPE:].T:
        support += (np.abs(outer - neighbour[:, None]) < _RING_TOLERANCE * np.abs(neighbour[:, None])).any(axis=1)
    best = np.argsort(-support, kind="stable")[: (support >= _FEWEST_IN_RING).sum()]
    first, second = first[best], second[best]
    chosen = _worth_trying(photographs[first], photographs[second], support[best])
    first, second = first[chosen], second[chosen]
    turns = units[first] / units[second]
    return zip(photographs[first], photographs[second], points[second], points[first], turns, strict=True)


def _worth_trying(earlier: np.ndarray, later: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Of proposals that come best first: the first few for each of a photograph's likeliest partners."""
    pairs, pair_of = np.unique(later * (later.max(initial=0) + 1) + earlier, return_index=True, return_inverse=True)[1:]
    likeliest = np.argsort(-np.bincount(pair_of, 4.0**support), kind="stable")
    partners = likeliest[_rank_among_equals(later[pairs][likeliest]) < _PARTNERS]
    return np.isin(pair_of, partners) & (_rank_among_equals(pair_of) < _TRIES)


def _rank_among_equals(values: np.ndarray) -> np.ndarray:
    order, ranks = np.argsort(values, kind="stable"), np.empty(len(values), int)
    ranks[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return ranks


def _aligned(earlier: _Landmarks, later: _Landmarks, anchor: complex, target: complex, turn: complex) -> _Warp | None:
    """The fit spreads outward from the anchor, since a small error in the turn is a large one far away."""
    distances = np.abs(later.points - anchor)
    reach, radius = distances.max(), np.partition(distances, _RING)[_RING]
    warp, tolerance = _Warp(anchor, reach, np.array([target, turn * reach, 0, 0, 0, 0])), _tolerance(earlier)
    agreed = _SHAPE
    while radius < 4 * reach:
        near = later.points[distances <= radius]
        errors, nearest = earlier.tree.query(_as_xy(warp(near)), distance_upper_bound=4 * tolerance)
        agrees = errors < 1.5 * tolerance
        # Those with no landmark near them may lie beyond the earlier view, and say nothing.
        if agrees.sum() < _PROMISING * np.isfinite(errors).sum():
            return None
        if agrees.sum() <= agreed:
            return warp if agreed >= _FEWEST_LANDMARKS else None
        warp, agreed, radius = warp.fitted(near[agrees], earlier.points[nearest[agrees]]), agrees.sum(), 2 * radius
    return warp


def _agree(earlier: _Landmarks, warped: np.ndarray) -> bool:
    """Whether most landmarks coincide wherever both photographs have some, and too many for it to be chance."""
    errors, nearest = earlier.tree.query(_as_xy(warped), distance_upper_bound=_tolerance(earlier))
    matched, first = np.unique(nearest[np.isfinite(errors)], return_index=True)
    errors = np.sort(errors[np.isfinite(errors)][first])
    # Packed cells lie roughly like those of any other packed place, but only the same cells lie exactly so.
    if len(matched) < _FEWEST_LANDMARKS or np.median(errors) > _TYPICAL_ERROR * _tolerance(earlier):
        return False
    shared = max(len(matched), _count_within(earlier.points, warped), _count_within(warped, earlier.points))
    if len(matched) < _LEAST_AGREEMENT * shared:
        return False
    # The shape that was proposed agrees in any case. Of the rest, a few close hits say as much as many loose ones.
    hit = _chance_of_hit(earlier, matched, np.maximum(errors[_SHAPE + 1 :], _tolerance(earlier) / 3))
    return bool(bdtrc(np.arange(len(hit)), shared - _SHAPE - 1, hit).min() < _MOST_CHANCE)


def _chance_of_hit(landmarks: _Landmarks, among: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """That a cell of another place would lie within each of these errors of one of those landmarks."""
    points = landmarks.points[among]
    distances, nearby = landmarks.tree.query(_as_xy(points), _SHAPE + 1)
    # Cells lie in clumps, so this goes by how near their neighbours are, and not by the whole view.
    if_random = _SHAPE * (errors / np.median(distances[:, -1])) ** 2
    # Cells in regular rows do better than that: a step from one cell to the next, taken again, ends on a third.
    onward = (2 * landmarks.points[nearby[:, 1:]] - points[:, None]).ravel()
    misses, ends = landmarks.tree.query(_as_xy(onward))
    misses = np.sort(np.where(ends == nearby[:, 1:].ravel(), np.inf, misses))
    if_regular = _REGULARITY_WEIGHT * (np.searchsorted(misses, errors) - _LUCKY_STEPS) / len(misses)
    return np.maximum(if_random, if_regular).clip(max=1)


def _count_within(outlined: np.ndarray, points: np.ndarray) -> int:
    """How many of the points lie within the convex outline of the others, which may all be in one line."""
    sides = ConvexHull(_as_xy(outlined), qhull_options="QJ").equations
    return int((_as_xy(points) @ sides[:, :2].T + sides[:, 2] <= 0).all(axis=1).sum())


def _tolerance(landmarks: _Landmarks) -> float:
    return _TOLERANCE * float(landmarks.widths.mean())


def _as_xy(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points.real, points.imag])
