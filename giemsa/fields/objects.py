"""The table of objects in a field, whether they were drawn, annotated or found, and how two such tables match."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

RED_CELL = "red_cell"
WHITE_CELL = "white_cell"
PARASITE = "parasite"
# The centre and the size, in pixels. The picture's top left corner is (0, 0), so its first pixel's centre is 0.5.
BOX = ["x", "y", "width", "height"]
# A found centre matches a true object within this share of the object's radius.
MATCH_RADIUS = 0.7
# Objects differ in size, so the one that holds a place need not have the nearest centre.
_CANDIDATES = 6
# For a field in which nothing was found.
_USUAL_WIDTH = 56.0


def numbers_in(objects: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Column by column, since pandas takes several times as long to select a list of them."""
    return np.column_stack([objects[name].to_numpy(dtype=float) for name in columns])


def centres(objects: pd.DataFrame) -> np.ndarray:
    return numbers_in(objects, BOX[:2])


def diameters(objects: pd.DataFrame) -> np.ndarray:
    return (objects["width"].to_numpy(dtype=float) + objects["height"].to_numpy(dtype=float)) / 2


def typical_width(objects: pd.DataFrame) -> float:
    return float(np.median(diameters(objects))) if len(objects) else _USUAL_WIDTH


def nearest_objects(objects: pd.DataFrame, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each place, the position of the object that it lies deepest in, and its distance in that object's radii."""
    distances, nearby = KDTree(centres(objects)).query(places, [*range(1, min(_CANDIDATES, len(objects)) + 1)])
    depths, rows = 2 * distances / diameters(objects)[nearby], np.arange(len(places))
    deepest = depths.argmin(axis=1)
    return nearby[rows, deepest], depths[rows, deepest]


def match_objects(truth: pd.DataFrame, found: pd.DataFrame) -> np.ndarray:
    """For each true object, the position of its match in `found`, or -1. Nearest pairs go first; none is used twice."""
    true_centres, found_centres = centres(truth), centres(found)
    nearby = KDTree(found_centres).query_ball_point(true_centres, MATCH_RADIUS * diameters(truth) / 2)
    pairs = [
        (np.linalg.norm(true_centres[true] - found_centres[candidate]), true, candidate)
        for true, candidates in enumerate(nearby)
        for candidate in candidates
    ]
    matches, taken = np.full(len(truth), -1), set()
    for _, true, candidate in sorted(pairs):
        if matches[true] < 0 and candidate not in taken:
            matches[true] = candidate
            taken.add(candidate)
    return matches


def inside_boxes(boxes: pd.DataFrame, places: np.ndarray, margin: float = 1.0) -> np.ndarray:
    """For each box and place, whether the place lies in the box."""
    reach = margin * numbers_in(boxes, BOX[2:])[:, None] / 2
    return (np.abs(centres(boxes)[:, None] - places) <= reach).all(axis=2)


def match_in_boxes(boxes: pd.DataFrame, found: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
    """For each box, the position of a found object whose centre it holds, or -1. The surest choose first."""
    distances = np.linalg.norm(centres(boxes)[:, None] - centres(found), axis=2)
    distances[~inside_boxes(boxes, centres(found))] = np.inf
    matches = np.full(len(boxes), -1)
    for index in np.argsort(-scores, kind="stable"):
        if np.isfinite(distances[:, index].min(initial=np.inf)):
            nearest = distances[:, index].argmin()
            matches[nearest], distances[nearest] = index, np.inf
    return matches
