"""Scored objects, counted by how strongly each suggests a parasite."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

# An object's strength is its calibrated log-odds above the faintest that count. Each level is one unit wide, and the
# last has no upper end.
LEVELS = 10
LEVEL_COLUMNS = [f"level_{level}" for level in range(LEVELS)]


@dataclass
class Tally:
    """The objects at each level, in so many `chances`, of slides on which they were not marked as parasites.

    A count is None where it is unknown. The same slides had so many marked `parasites`, and so may have unmarked ones.
    """

    counts: Sequence[float | None]
    chances: int
    parasites: int = 0


def levels_of(strengths: ArrayLike) -> np.ndarray:
    """-1 for an object that is too faint to count, or was not scored."""
    return np.floor(np.nan_to_num(np.asarray(strengths, float), nan=-1).clip(-1, LEVELS - 1)).astype(int)


def count_levels(levels: ArrayLike) -> np.ndarray:
    return np.bincount(np.asarray(levels, int) + 1, minlength=LEVELS + 1)[1:]
