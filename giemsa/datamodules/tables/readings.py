"""The values of a table's columns: its features, and its whole rows.

Whole rows also hold the columns that are not learned from, since those too show copies and repeat visits.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.tables.columns import MAX_CATEGORIES
from giemsa.datamodules.tables.copies import copies_among, hash_rows
from giemsa.datamodules.values import folded, usual_unit, values_of
from giemsa.errors import UserError, format_list
from giemsa.schema import Column


@dataclass
class Reading:
    """The values of some columns, and what recognises those rows again."""

    columns: list[Column]
    values: np.ndarray

    def by_column(self) -> Iterator[tuple[Column, np.ndarray]]:
        return zip(self.columns, self.values.T, strict=True)

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        """A hash of each row's values, and one of those that mark its patient."""
        return np.column_stack([hash_rows(self.values[rows][:, used]) for used in (slice(None), self._marks)])

    def copies_among(self, rows: pd.Index, signatures: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Which of the rows are copies of those with these `signatures`, or visits of their patients."""
        values = self.values[rows]
        copies = copies_among(values, signatures[:, 0], reference)
        if marks := self._marks:
            copies |= copies_among(values[:, marks], np.unique(signatures[:, 1]), reference[:, marks])
        return copies

    @property
    def _marks(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.marks_patient]


@dataclass
class Features(Reading):
    # The row numbers that a spreadsheet shows.
    rows: pd.Index
    # By column: the cells that hold an unseen category, and the unit that this table writes.
    strays: dict[str, pd.Series]
    units: dict[str, str]


def read_features(sheet: pd.DataFrame, columns: list[Column], decimal_mark: str | None) -> Features:
    headers = [find_column(sheet, column.name) for column in columns]
    if missing := [column.name for column, header in zip(columns, headers, strict=True) if header is None]:
        raise UserError(f"The table lacks columns that the model needs: {format_list(missing, 20)}.")
    features = Features(columns, np.empty((len(sheet), len(columns))), sheet.index, {}, {})
    for index, (column, header) in enumerate(zip(columns, headers, strict=True)):
        features.values[:, index], features.strays[column.name] = values_of(column, sheet[header], decimal_mark)
        if column.kind == "number":
            features.units[column.name] = usual_unit(folded(sheet[header].drop_duplicates()))
    return features


def read_beside(features: Features, sheet: pd.DataFrame, columns: list[Column], decimal_mark: str | None) -> Reading:
    """Nobody asked for some of these columns, so one that is absent or cannot be read is passed over."""
    # A feature is not parsed again, unless it has lost its rare categories.
    known = {(feature.name, *feature.levels): values for feature, values in features.by_column()}
    read, values = [], [np.empty((len(sheet), 0))]
    for column in columns:
        header, key = find_column(sheet, column.name), (column.name, *column.levels)
        if header is not None and len(column.levels) <= MAX_CATEGORIES:
            with suppress(UserError):
                values.append(known[key] if key in known else values_of(column, sheet[header], decimal_mark)[0])
                read.append(column)
    return Reading(read, np.column_stack(values))
