"""Values that a model has not learned to judge, and for which their rows are referred."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.stats import binom

from giemsa.datamodules.tables.readings import Features
from giemsa.datamodules.values import names_unit
from giemsa.errors import format_list
from giemsa.schema import Column

# Fewer rows do not show where a column's values lie.
_ENOUGH_ROWS = 20


@dataclass
class Referrals:
    """What one check finds."""

    # By the spreadsheet's row number, the columns and values at fault; empty for a row that passes.
    details: pd.Series
    # A sentence on each column at fault.
    remarks: list[str] = field(default_factory=list)

    def add(self, rows: pd.Index, details: pd.Series | str, remark: str) -> None:
        self.details.loc[rows] = (self.details.loc[rows] + "; " + details).str.removeprefix("; ")
        self.remarks.append(remark)


def find_unseen_categories(features: Features) -> Referrals:
    found = _none_of(features)
    for name, strays in features.strays.items():
        if len(strays):
            remark = (
                f"Column '{name}' holds categories that the model never saw ({format_list(strays.unique())}; "
                f"row {format_list(strays.index)}). They count as missing, and those rows are marked for referral."
            )
            found.add(strays.index, f"{name}: " + strays, remark)
    return found


def find_out_of_range(features: Features) -> Referrals:
    found = _none_of(features)
    for column, values in features.by_column():
        low, high = column.bounds or (-np.inf, np.inf)
        numbers = pd.Series(values, features.rows)
        if (outside := numbers[(numbers < low) | (numbers > high)]).empty:
            continue
        remark = f"Column '{column.name}' holds {format_list(map(column.reads, outside.unique()))}"
        if _is_recoded(column, values):
            outside = numbers.dropna()
            remark += (
                f", and the model learned the codes {low:g} to {high:g}. The column seems to be coded differently, "
                "so every row is marked for referral."
            )
        else:
            remark += (
                f" (row {format_list(outside.index)}), far outside the training range: the model takes {low:g} to "
                f"{high:g}. Those rows are marked for referral. Check the unit, or name a code in --data.missing."
            )
        found.add(outside.index, f"{column.name}: " + outside.map(column.reads), remark)
    return found


def find_incomplete(features: Features) -> Referrals:
    """The rows that lack a value although the training rows had it."""
    found = _none_of(features)
    for column, values in features.by_column():
        blank = np.isnan(values) & ~features.rows.isin(features.strays[column.name].index)
        if blank.any() and _has_unusual_gaps(column.missing_share, blank):
            where = "every row" if blank.all() else f"row {format_list(features.rows[blank])}"
            remark = (
                f"Column '{column.name}' is empty in {where}, unlike in the training rows. The model fills in a "
                "typical value, and those rows are marked for referral."
            )
            found.add(features.rows[blank], column.name, remark)
    return found


def find_unseen_units(features: Features, training: np.ndarray | None) -> Referrals:
    """A column whose numbers have shifted, and name no new unit, gets only a remark."""
    found = _none_of(features)
    for index, (column, values) in enumerate(features.by_column()):
        filled = ~np.isnan(values)
        if column.kind != "number" or not filled.any():
            continue
        median, unit = float(np.median(values[filled])), features.units[column.name]
        known = np.empty(0) if training is None else training[~np.isnan(training[:, index]), index]
        can_compare = min(filled.sum(), len(known)) >= _ENOUGH_ROWS
        if unit and not column.unit and not names_unit(column.name, unit):
            if not (can_compare and _lies_in_middle(median, known, share=0.5)):
                remark = (
                    f"Column '{column.name}' is in '{unit}', and the model learned it from numbers without a unit. "
                    "Its rows are marked for referral. Write it in the training table's unit, without naming that."
                )
                found.add(features.rows[filled], f"{column.name}: {unit}", remark)
        elif can_compare and not _lies_in_middle(median, known, share=0.9):
            found.remarks.append(
                f"The median of column '{column.name}' is {median:g}, which few training rows came near. "
                "Check that it is in the training table's unit."
            )
    return found


def _none_of(features: Features) -> Referrals:
    return Referrals(pd.Series("", features.rows, dtype=object))


def _is_recoded(column: Column, values: np.ndarray) -> bool:
    """Whether the codes have shifted, as from 1/2 to 0/1. Those that the model knows then mean something else."""
    if not column.holds_codes:
        return False
    low, high = column.bounds
    enough = max(2, 0.1 * len(values))
    down = (values == low - 1).sum() >= enough and high not in values
    up = (values == high + 1).sum() >= enough and low not in values
    return bool(down or up)


def _has_unusual_gaps(usual: float | None, blank: np.ndarray) -> bool:
    if usual is None:
        return bool(blank.all())
    return bool(usual == 0 or (blank.mean() > usual + 0.2 and binom.sf(blank.sum() - 1, len(blank), usual) < 1e-4))


def _lies_in_middle(value: float, known: np.ndarray, share: float) -> bool:
    low, high = np.quantile(known, [0.5 - share / 2, 0.5 + share / 2])
    return bool(low <= value <= high)
