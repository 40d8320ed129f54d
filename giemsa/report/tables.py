"""Tables of numbers. Each is saved as a CSV file, and the page shows it from the same rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from giemsa.report.wording import SPLIT_TITLES, format_number, metric_title


class Cell(NamedTuple):
    heading: str
    text: str
    interval: str
    is_text: bool
    is_flagged: bool


@dataclass
class Table:
    """A table of the report and the loggers, which is saved as tables/NAME.csv.

    The columns `x`, `x_low` and `x_high` are shown as one estimate with its interval; `rows_of` makes them. A number
    is written as the metric that its column names, or that its row names in a column called `metric`.

    Args:
        name: Of its file, and unique within a run.
        rows: The first column names the row.
        private: Unless False, it leaves the machine only when the user asks.
        section: A template shows the tables of a section with the macro `tables`, or one alone with `table`.
        titles: Headings by column, where the column's name will not do.
        formats: Formats such as `.1%` by column, where the metric's will not do.
        hidden: Columns that only the file has.
        highlight: A column that is true in the rows to emphasise.
        flagged: Columns in which a "no" is a warning.
        most_rows: The page shows no more than these; the file has all.
        is_saved: False for a table that only the loggers get. The page cannot show it.
        caption: Shown above it, and names it while a long one is folded.
    """

    name: str
    rows: pd.DataFrame
    private: bool = True
    section: str = ""
    titles: Mapping[str, str] = field(default_factory=dict)
    formats: Mapping[str, str] = field(default_factory=dict)
    hidden: tuple[str, ...] = ()
    highlight: str = ""
    flagged: tuple[str, ...] = ()
    most_rows: int = 500
    is_saved: bool = True
    caption: str = ""

    def shown_rows(self) -> list[tuple[list[Cell], bool]]:
        """Each row's cells, and whether it is emphasised."""
        ends = {f"{name}_{end}" for name in self.rows if self._has_interval(name) for end in ("low", "high")}
        columns = [name for name in self.rows if name not in {*ends, *self.hidden}]
        texts = {name for name in columns if self.rows[name].map(lambda value: isinstance(value, str | bool)).any()}
        return [
            ([self._cell(row, name, name in texts) for name in columns], bool(row.get(self.highlight)))
            for row in self.rows.head(self.most_rows).to_dict("records")
        ]

    def _has_interval(self, column: str) -> bool:
        return f"{column}_low" in self.rows and f"{column}_high" in self.rows

    def _cell(self, row: Mapping[str, Any], column: str, is_text: bool) -> Cell:
        ends = [row[f"{column}_low"], row[f"{column}_high"]] if self._has_interval(column) else [None]
        interval = "" if pd.isna(ends[0]) else " to ".join(self._format(end, row, column) for end in ends)
        text, heading = self._format(row[column], row, column), self.titles.get(column, metric_title(column))
        return Cell(heading, text, interval, is_text, column in self.flagged and text == "no")

    def _format(self, value: Any, row: Mapping[str, Any], column: str) -> str:
        if pd.isna(value) or value == "":
            return "–"
        if isinstance(value, str):
            return {"metric": metric_title(value), "split": SPLIT_TITLES.get(value, value)}.get(column, value)
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if column in self.formats or isinstance(value, Integral):
            return format(value, self.formats.get(column, ","))
        return format_number(value, row.get("metric", column))


def rows_of(records: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """A row for each record, in which an estimate named `x` becomes the columns `x`, `x_low` and `x_high`."""
    rows = []
    for record in records:
        row: dict[str, Any] = {}
        for name, value in record.items():
            if isinstance(value, Mapping):
                ends = {name: value["value"], f"{name}_low": value["low"], f"{name}_high": value["high"]}
                row |= {column: np.nan if number is None else float(number) for column, number in ends.items()}
            else:
                row[name] = value
        rows.append(row)
    return pd.DataFrame(rows)
