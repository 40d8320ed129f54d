"""A condition on one column, as in `site=Accra`, `age<5` or `date>=2021-06`."""

import operator
import re
from dataclasses import dataclass
from typing import Self

import pandas as pd

from giemsa.datamodules.extras import category_keys, filled, holds_days, measurements_in, readings_as_dates
from giemsa.errors import UserError, format_list

_CONDITION = re.compile(r"\s*(.+?)\s*(>=|<=|==?|>|<)\s*(.+?)\s*")
_PERIOD = re.compile(r"(19|2\d)\d\d(-\d\d){0,2}")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_WORDS = {"=": "{}", "<": "below {}", "<=": "at most {}", ">": "above {}", ">=": "at least {}"}
_WORDS_FOR_DATES = {"=": "in {}", "<": "before {}", "<=": "{} or earlier", ">": "after {}", ">=": "{} or later"}


@dataclass(frozen=True)
class Condition:
    column: str
    sign: str
    value: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _CONDITION.fullmatch(text)
        return cls(match[1], match[2].replace("==", "="), match[3]) if match else None

    def holds(self, cells: pd.Series, decimal_mark: str | None) -> pd.Series:
        """For each cell that has a value."""
        cells = filled(cells)
        if self._is_about_dates(cells):
            first, *others = (self._holds_on_days(days) for days in readings_as_dates(cells))
            if other := [reading for reading in others if not first.equals(reading)]:
                raise UserError(
                    f"Column '{cells.name}' does not show whether the day, the month or the year comes first, "
                    f"which decides on which side '{cells[first != other[0]].iloc[0]}' lies. "
                    "Write the dates as 2021-12-31."
                )
            return first
        if self.sign == "=":
            return self._equals(cells)
        if not re.fullmatch(r"[+-]?\d+(\.\d+)?", self.value):
            raise UserError(f"'{self.value}' is neither a number, such as 4.5, nor a date, such as 2021-12-31.")
        return _COMPARISONS[self.sign](measurements_in(cells, decimal_mark), float(self.value))

    def describe(self, cells: pd.Series) -> str:
        words = _WORDS_FOR_DATES if self._is_about_dates(filled(cells)) else _WORDS
        return f"{cells.name} is {words[self.sign].format(self.value)}"

    def _is_about_dates(self, cells: pd.Series) -> bool:
        names_a_day = self.sign != "=" and "-" in self.value and _PERIOD.fullmatch(self.value)
        return bool(len(cells) and names_a_day) or holds_days(cells)

    def _holds_on_days(self, days: pd.Series) -> pd.Series:
        """A year or a month stands for all of its days."""
        periods = [_period_of(value) for value in (self.value.split(",") if self.sign == "=" else [self.value])]
        if self.sign == "=":
            return pd.concat([days.between(part.start_time, part.end_time) for part in periods], axis=1).any(axis=1)
        edge = periods[0].start_time if self.sign in ("<", ">=") else periods[0].end_time
        return _COMPARISONS[self.sign](days, edge)

    def _equals(self, cells: pd.Series) -> pd.Series:
        """Commas part several values, unless the whole text is one."""
        for values in ([self.value], [value.strip() for value in self.value.split(",")]):
            keys = category_keys(pd.concat([pd.Series(values, dtype=object), cells], ignore_index=True))
            wanted, found = keys[: len(values)], keys[len(values) :].set_axis(cells.index)
            if wanted.isin(found).all():
                return found.isin(wanted)
        absent = [value for value, is_there in zip(values, wanted.isin(found), strict=True) if not is_there]
        raise UserError(
            f"Column '{cells.name}' never holds {format_list(map(repr, absent))}. "
            f"It holds {format_list(sorted(set(cells)), 20) or 'nothing'}."
        )


def _period_of(text: str) -> pd.Period:
    try:
        if _PERIOD.fullmatch(text.strip()):
            return pd.Period(text.strip())
    except ValueError:
        pass
    raise UserError(f"Write '{text}' as a year, a month or a day: 2021, 2021-12 or 2021-12-31.")
