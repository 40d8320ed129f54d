"""Blood pressures such as 115/72, which are read as two columns of numbers."""

import re
from collections.abc import Sequence

import pandas as pd

from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.tables.missing import MissingCodes, blank_missing
from giemsa.datamodules.values import folded
from giemsa.schema import Column
from giemsa.spelling import normalise_name

_PRESSURE = re.compile(r"^(\d{1,3}) ?/ ?(\d{1,3})(?: ?mm ?hg)?$", re.IGNORECASE)


def parts_of(name: str) -> list[str]:
    return [f"{name} systolic", f"{name} diastolic"]


def pressure_columns(sheet: pd.DataFrame, names: list[str], learned: Sequence[Column] | None = None) -> list[str]:
    """The columns to part: those that a model has `learned` in parts, or else those that hold pressures."""
    names = [name for name in names if find_column(sheet, *parts_of(name)) is None]
    if learned is None:
        return [name for name in names if _holds_pressures(sheet[name])]
    wanted = {normalise_name(column.name) for column in learned}
    return [name for name in names if not wanted.isdisjoint(map(normalise_name, parts_of(name)))]


def with_pressures_parted(sheet: pd.DataFrame, names: list[str], missing: MissingCodes) -> pd.DataFrame:
    """A cell that is no pressure goes into both parts, where it is read or refused like any other."""
    parts = {
        part: sheet[name].str.replace(_PRESSURE, rf"\{group}", regex=True)
        for name in names
        for group, part in enumerate(parts_of(name), start=1)
    }
    return sheet.join(blank_missing(pd.DataFrame(parts), missing, spared=set())) if parts else sheet


def _holds_pressures(cells: pd.Series) -> bool:
    matches = [_PRESSURE.match(cell) for cell in folded(cells.head(2000))]
    pairs = [(int(match[1]), int(match[2])) for match in matches if match]
    # A register's 115/19 is a number and a year.
    plausible = [low for high, low in pairs if 25 <= low <= 150 and low + 10 <= high <= low + 120]
    return len(plausible) > 0.85 * len(matches) and len(set(plausible)) > 2
