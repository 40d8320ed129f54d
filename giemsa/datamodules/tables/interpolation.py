"""Rows that SMOTE or its like made from two others, and that would carry their labels across the split."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import binom

from giemsa.datamodules.tables.readings import Reading
from giemsa.datamodules.values import decimals_of, flag
from giemsa.errors import UserError

_MOST_COLUMNS, _QUERIES, _NEIGHBOURS = 8, 300, 12
# In the steps to which a column is rounded: how far rounding moves a row, and how far is too far for rounding.
_ROUNDINGS, _CLEARLY_OFF = (0.55, 1.0), 3.0


def refuse_interpolated_rows(
    reading: Reading, labels: np.ndarray, may_be_tested: np.ndarray, kept: set[str | None]
) -> None:
    """Stop if one class has far more rows on a line between two others than the other rows, or than chance gives."""
    counts = {
        index: len(np.unique(values))
        for index, (column, values) in enumerate(reading.by_column())
        if column.kind == "number" and column.name not in kept and not np.isnan(values).any()
    }
    used = sorted((index for index in counts if counts[index] >= 10), key=counts.__getitem__)[-_MOST_COLUMNS:]
    classes = sorted(set(labels[may_be_tested]))
    if len(used) < 2 or len(classes) < 2:
        return
    for label in classes:
        if min((labels == label).sum(), (labels != label).sum()) <= 2 * _NEIGHBOURS:
            continue
        if share := _share_on_lines(reading.values[:, used], labels == label, may_be_tested):
            names = [reading.columns[index].name for index in sorted(counts)]
            raise UserError(
                f"At least {share:.0%} of the rows of class '{label}' lie on a line between two others, as rows that "
                "SMOTE has added do. The score would be too high. Give the table as it was before balancing; "
                "--model.balancing smote balances the training rows alone. If all rows are real, give "
                f"{flag('keep', names)}."
            )


def _share_on_lines(numbers: np.ndarray, own: np.ndarray, may_be_tested: np.ndarray) -> float:
    """The share of one class's rows that lie between two of their neighbours; 0 unless it is beyond chance."""
    random, steps = np.random.default_rng(0), [_step_of(column) for column in numbers[own].T]
    offsets = _offsets_to_neighbours(numbers[own], may_be_tested[own]) / steps
    found = _count_between(offsets, _CLEARLY_OFF)

    def is_beyond(counts: np.ndarray, tried: int) -> np.ndarray:
        chance = np.maximum(counts / tried, 0.02)
        return (found > 1.5 * chance * len(offsets)) & (binom.sf(found - 1, len(offsets), chance) < 1e-8)

    if not is_beyond(np.zeros(1), 1).any():
        return 0.0
    # Equal values stay equal, since real rows often share one, such as a count of zero.
    moves = random.uniform(-_CLEARLY_OFF, _CLEARLY_OFF, offsets.shape) * (offsets != 0)
    beyond = is_beyond(_count_between(offsets + moves, _CLEARLY_OFF), len(offsets))
    if beyond.any():
        # Columns that follow from each other put the rows of both classes on lines.
        others = random.permutation(numbers[~own])[: own.sum()]
        of_others = _offsets_to_neighbours(others, np.ones(len(others), dtype=bool)) / steps
        beyond &= is_beyond(_count_between(of_others, 0), len(of_others))
    return float(found[beyond].max(initial=0) / len(offsets))


def _offsets_to_neighbours(numbers: np.ndarray, may_be_tested: np.ndarray) -> np.ndarray:
    """From some of the rows to each of their nearest ones."""
    tried = np.random.default_rng(0).permutation(np.flatnonzero(may_be_tested))[:_QUERIES]
    nearest = []
    # The table may have been scaled before it was balanced, or not.
    for scaled in (numbers, numbers / (numbers.std(axis=0) + 1e-12)):
        for rows in np.array_split(tried, 1 + len(tried) * len(numbers) // 10**7):
            distances = cdist(scaled[rows], scaled, "sqeuclidean")
            distances[distances == 0] = np.inf
            nearest.append(np.argpartition(distances, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS].copy())
    neighbours = np.hstack(np.split(np.concatenate(nearest), 2))
    return numbers[neighbours] - numbers[tried, None]


def _step_of(column: np.ndarray) -> float:
    """What the values are rounded to, which may be fives or halves."""
    return max(10.0 ** -decimals_of(column), float(np.diff(np.unique(column)).min(initial=np.ptp(column))))


def _count_between(offsets: np.ndarray, least_distance: float) -> np.ndarray:
    """For each rounding, how many rows lie between two of their neighbours, and at some distance from both."""
    first, second = (offsets[:, places] for places in np.triu_indices(offsets.shape[1], 1))
    line = second - first
    along = np.clip(-(first * line).sum(axis=2) / ((line**2).sum(axis=2) + 1e-12), 0, 1)
    misses = np.abs(first + along[..., None] * line).max(axis=2)
    is_apart = np.minimum(np.abs(first).max(axis=2), np.abs(second).max(axis=2)) > least_distance
    return (np.where(is_apart, misses, np.inf).min(axis=1)[:, None] <= _ROUNDINGS).sum(axis=0)
