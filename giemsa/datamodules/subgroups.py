"""The subgroup of each sample, for `--data.subgroups`."""

import numpy as np
import pandas as pd

from giemsa.datamodules.conditions import Condition
from giemsa.datamodules.confounding import names_site_or_period
from giemsa.datamodules.extras import categories_of, filled, holds_days, measurements_in, require_column
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.values import holds_numbers
from giemsa.errors import UserError, format_list

MAX_COLUMNS, MAX_SUBGROUPS = 20, 100
MISSING = "(missing)"
_MOST_CODES = 12


def subgroups_of(extras: pd.DataFrame, asked: list[str], decimal_mark: str | None) -> pd.DataFrame:
    """A column of group names for each entry. They come from all the data, so every fold has the same groups."""
    if len(asked) > MAX_COLUMNS:
        raise UserError(f"--data.subgroups takes at most {MAX_COLUMNS} columns.")
    groups = {}
    for entry in asked:
        condition = None if find_column(extras, entry) else Condition.parse(entry)
        cells = extras[require_column(extras, condition.column if condition else entry, "subgroups")]
        if condition:
            groups[condition.describe(cells)] = condition.holds(cells, decimal_mark).map({True: "yes", False: "no"})
        elif holds_days(known := filled(cells)):
            groups[f"year of {cells.name}"] = categories_of(known)
        elif _is_measurement(known):
            groups[f"quarter of {cells.name}"] = _quarters(measurements_in(known, decimal_mark))
        else:
            groups[str(cells.name)] = categories_of(known)
    for name, values in groups.items():
        if values.nunique() > MAX_SUBGROUPS:
            raise UserError(
                f"Column '{name}' has {values.nunique():,} values ({format_list(values.unique(), 3)}), and "
                f"--data.subgroups takes {MAX_SUBGROUPS}. Group them in a column of their own."
            )
    return pd.DataFrame(groups, index=extras.index, dtype=object).fillna(MISSING)


def _is_measurement(cells: pd.Series) -> bool:
    """Years, and the codes of sites, are groups as they are."""
    is_code = cells.head(2000).str.fullmatch(r"(19|20)\d\d(\.0)?").all() or names_site_or_period(str(cells.name))
    return bool(cells.nunique() > _MOST_CODES and holds_numbers(cells) and not is_code)


def _quarters(numbers: pd.Series) -> pd.Series:
    """Named by their lowest and highest values."""
    quarter = np.searchsorted(numbers.quantile([0.25, 0.5, 0.75], interpolation="lower"), numbers)
    ends = numbers.groupby(quarter).agg(["min", "max"])
    names = {index: f"{low:g} to {high:g}" if low < high else f"{low:g}" for index, low, high in ends.itertuples()}
    return pd.Series(quarter, numbers.index).map(names)
