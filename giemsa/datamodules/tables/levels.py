"""Which categories may be stored in the shareable model, where a text that few people have could name one."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from giemsa.schema import Column

FEWEST_IN_A_CATEGORY = 3
_MOST_VISITS = 20
_TWO_WORDS = re.compile(r"(?=\b([^\W\d_]{2,})\.?,? ([^\W\d_]{2,}))")


def without_personal_levels(
    column: Column, values: np.ndarray, persons: np.ndarray, measurements: np.ndarray | None
) -> Column:
    """`measurements` is given where no id tells whose the rows are, so that one patient may count as several."""
    if column.kind != "category":
        return column
    patients = pd.Series(persons).groupby(values).nunique()
    levels = []
    for index, count in patients[patients >= FEWEST_IN_A_CATEGORY].items():
        level = column.levels[int(index)]
        if measurements is None or count > _MOST_VISITS or not _are_one_persons(values == index, measurements):
            levels.append(level)
    return replace(column, levels=levels)


def may_hold_names(text: str) -> bool:
    return any(first[0].isupper() and second[0].isupper() for first, second in _TWO_WORDS.findall(text))


def _are_one_persons(rows: np.ndarray, measurements: np.ndarray) -> bool:
    """Whether nearly all of the rows share a measurement, such as an age, that few other rows have."""
    for column in measurements.T:
        distinct, counts = np.unique(column[rows & ~np.isnan(column)], return_counts=True)
        if counts.max(initial=0) >= max(FEWEST_IN_A_CATEGORY, 0.7 * rows.sum()):
            # A category that follows from the value, as "newborn" does from an age of 0, is at an end of its range.
            value = distinct[counts.argmax()]
            chance = ((column[~rows] == value).sum() + 1) / len(column)
            is_band = value in (np.nanmin(column), np.nanmax(column)) and not (column[~rows] == value).any()
            if not is_band and chance ** (counts.max() - 1) * measurements.shape[1] < 0.02:
                return True
    return False
