"""A table's rows with the columns that are not learned from too, since those also show copies and repeat visits."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.tables.columns import MAX_CATEGORIES, MAX_FEATURES
from giemsa.datamodules.tables.copies import copies_by_signature, hash_rows
from giemsa.datamodules.tables.missing import MissingCodes
from giemsa.datamodules.tables.pressures import pressure_columns, with_pressures_parted
from giemsa.datamodules.values import infer_column, values_of
from giemsa.errors import UserError
from giemsa.schema import Column

_SETTING = "whole_row_columns"


@dataclass
class Rows:
    """The values of some columns, and what recognises those rows again."""

    columns: list[Column]
    values: np.ndarray

    @classmethod
    def read(cls, sheet: pd.DataFrame, names: list[str], categorical: set[str | None], mark: str | None) -> Self:
        """Nobody asked for some of these columns, so one that cannot be read is passed over."""
        columns, values = [], [np.empty((len(sheet), 0))]
        for name in names[: 2 * MAX_FEATURES]:
            with suppress(UserError):
                if len((column := infer_column(name, sheet[name], name in categorical)).levels) <= MAX_CATEGORIES:
                    values.append(values_of(column, sheet[name], mark)[0][:, None])
                    columns.append(column)
        return cls(columns, np.hstack(values))

    @classmethod
    def read_again(
        cls, sheet: pd.DataFrame, stored: dict[str, Any], missing: MissingCodes, mark: str | None
    ) -> Self | None:
        """From another table, if that has all the columns of a model's `settings`."""
        columns = [Column(**column) for column in stored.get(_SETTING, ())]
        sheet = with_pressures_parted(sheet, pressure_columns(sheet, list(sheet), columns), missing)
        headers = [find_column(sheet, column.name) for column in columns]
        with suppress(UserError):
            if columns and all(headers):
                values = [
                    values_of(column, sheet[name], mark)[0] for column, name in zip(columns, headers, strict=True)
                ]
                return cls(columns, np.column_stack(values))
        return None

    @property
    def settings(self) -> dict[str, Any]:
        return {_SETTING: [asdict(column) for column in self.columns]}

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        """A hash of each row's values, and one of those that mark its patient."""
        return np.column_stack([hash_rows(self.values[rows][:, used]) for used in (slice(None), self._marks)])

    def copies_among(self, rows: pd.Index, signatures: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return copies_by_signature(self.values[rows], signatures, reference, self._marks)

    @property
    def _marks(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.marks_patient]
