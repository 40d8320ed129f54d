"""What a data module does with its extra columns: hold out a site, name the subgroups, and pass them on."""

import pandas as pd

from giemsa.datamodules.conditions import Condition
from giemsa.datamodules.confounding import find_confounders
from giemsa.datamodules.extras import extras_in
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.sites import HeldOut, hold_out, parse_hold_out, site_fold
from giemsa.datamodules.subgroups import subgroups_of
from giemsa.datamodules.values import table_decimal_mark
from giemsa.errors import UserError


class Grouping:
    def __init__(self, held_out: str | None, folds_by: str | None, subgroups: list[str] | str | None) -> None:
        if held_out is not None and folds_by is not None:
            raise UserError("Give --data.hold_out or --data.folds_by, not both: each says who is tested.")
        self._condition, self._folds_by = None if held_out is None else parse_hold_out(held_out), folds_by
        self._asked = [subgroups] if isinstance(subgroups, str) else subgroups or []
        # The column that says who is tested. A model must not learn from it.
        self.dividing_column = self._condition.column if self._condition else folds_by
        # A data module may set these as it reads: columns that the predictions need not repeat, and the decimal mark.
        self.hidden: set[str | None] = set()
        self.decimal_mark: str | None = None
        # Columns whose tie to the label the training already undoes.
        self.harmless: list[str] = []
        self.held_out: HeldOut | None = None
        self.is_confounded = False
        self._columns, self.subgroups = pd.DataFrame(), pd.DataFrame()

    @property
    def extras(self) -> pd.DataFrame:
        """For the predictions, by row of the samples table. A subgroup's names replace the column's own spellings."""
        shown = [name for name in self._columns if name not in self.hidden and name not in self.subgroups]
        return self._columns[shown].join(self.subgroups)

    def columns_in(self, sheet: pd.DataFrame) -> list[str | None]:
        """Those that divide the samples, into splits or into subgroups."""
        conditions = filter(None, map(Condition.parse, self._asked))
        names = [self.dividing_column or "", *self._asked, *(condition.column for condition in conditions)]
        return [find_column(sheet, name) for name in names]

    def read(self, samples: pd.DataFrame) -> None:
        self._columns = extras_in(samples)
        if self._asked or self.dividing_column:
            self.decimal_mark = self.decimal_mark or table_decimal_mark(self._columns.fillna(""))
        self.subgroups = subgroups_of(self._columns, self._asked, self.decimal_mark)

    def choose_test(self, labels: pd.Series, folds: int | None, fold: int, seed: int) -> None:
        if self._condition is not None:
            self.held_out = hold_out(self._columns, self._condition, self.decimal_mark)
        elif self._folds_by is not None:
            self.held_out = site_fold(self._columns, self._folds_by, labels, folds, fold, seed)

    def check_confounding(self, samples: pd.DataFrame) -> list[str]:
        dividing = find_column(self._columns, self.dividing_column or "")
        caveats = find_confounders(samples, self._columns.drop(columns=self.harmless), [dividing])
        self.is_confounded = bool(caveats)
        return caveats
