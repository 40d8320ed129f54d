"""Columns that a later table fills otherwise than the training table did: with gaps, or in another unit."""

from dataclasses import replace

import numpy as np
from scipy.stats import binom

from giemsa.datamodules.tables.features import Features
from giemsa.datamodules.values import names_unit
from giemsa.errors import format_list
from giemsa.schema import Column

# Fewer rows do not show where a column's values lie.
_ENOUGH_ROWS = 20


def with_missing_share(column: Column, training: np.ndarray) -> Column:
    if column.missing_share is not None:
        return column
    return replace(column, missing_share=float(np.ceil(100 * np.isnan(training).mean()) / 100))


def find_incomplete(columns: list[Column], features: Features) -> tuple[list[str], list[str]]:
    """For each row, the columns that it lacks although the training rows had them; and a sentence on each column."""
    details, remarks = np.full(len(features.rows), "", dtype=object), []
    for column, blank in zip(columns, features.blank.T, strict=True):
        if blank.any() and _has_unusual_gaps(column.missing_share, blank):
            details[blank] += f"{column.name}; "
            where = "every row" if blank.all() else f"row {format_list(features.rows[blank])}"
            remarks.append(
                f"Column '{column.name}' is empty in {where}, unlike in the training rows. The model fills in a "
                "typical value, and those rows are marked for referral."
            )
    return [detail.removesuffix("; ") for detail in details], remarks


def find_unseen_units(
    columns: list[Column], features: Features, training: np.ndarray | None
) -> tuple[list[str], list[str]]:
    """For each row, its units that the model may not have learned; and a sentence on each column that has shifted."""
    details, remarks = np.full(len(features.rows), "", dtype=object), []
    for index, (column, unit) in enumerate(zip(columns, features.units, strict=True)):
        filled = ~features.blank[:, index]
        if column.kind != "number" or not filled.any():
            continue
        median = float(np.median(features.values[filled, index]))
        known = np.empty(0) if training is None else training[~np.isnan(training[:, index]), index]
        can_compare = min(filled.sum(), len(known)) >= _ENOUGH_ROWS
        if unit and not column.unit and not names_unit(column.name, unit):
            if not (can_compare and _lies_in_middle(median, known, share=0.5)):
                details[filled] += f"{column.name}: {unit}; "
                remarks.append(
                    f"Column '{column.name}' is in '{unit}', and the model learned it from numbers without a unit. "
                    "Its rows are marked for referral. Write it in the training table's unit, without naming that."
                )
        elif can_compare and not _lies_in_middle(median, known, share=0.9):
            remarks.append(
                f"The median of column '{column.name}' is {median:g}, which few training rows came near. "
                "Check that it is in the training table's unit."
            )
    return [detail.removesuffix("; ") for detail in details], remarks


def _has_unusual_gaps(usual: float | None, blank: np.ndarray) -> bool:
    if usual is None:
        return bool(blank.all())
    return bool(usual == 0 or (blank.mean() > usual + 0.2 and binom.sf(blank.sum() - 1, len(blank), usual) < 1e-4))


def _lies_in_middle(value: float, known: np.ndarray, share: float) -> bool:
    low, high = np.quantile(known, [0.5 - share / 2, 0.5 + share / 2])
    return bool(low <= value <= high)
