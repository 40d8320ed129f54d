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


def numbers_in(objects: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Column by column, since pandas takes several times as long to select a list of them."""
    return np.column_stack([objects[name].to_numpy(dtype=float) for name in columns])


def centres(objects: pd.DataFrame) -> np.ndarray:
    return numbers_in(objects, BOX[:2])


def diameters(objects: pd.DataFrame) -> np.ndarray:
    return (objects["width"].to_numpy(dtype=float) + objects["height"].to_numpy(dtype=float)) / 2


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
