"""How each column was read, for the console."""

import numpy as np

from giemsa.errors import format_list
from giemsa.schema import Column


def describe_columns(columns: list[Column], values: np.ndarray) -> list[str]:
    """A heading, and a line for each column with its kind, share of missing values and range."""
    width = max(len("column"), *(len(column.name) for column in columns))
    lines = [f"  {'column':{width}}  {'kind':8}  missing  range"]
    for column, column_values in zip(columns, values.T, strict=True):
        missing = np.isnan(column_values)
        share = "<1%" if 0 < missing.mean() < 0.01 else f"{missing.mean():.0%}"
        lines.append(f"  {column.name:{width}}  {column.kind:8}  {share:>7}  {_range(column, column_values[~missing])}")
    return lines


def _range(column: Column, known: np.ndarray) -> str:
    if column.kind != "number" or not len(known):
        return format_list(column.reads(value) for value in np.unique(known))
    return f"{known.min():.8g} to {known.max():.8g} {column.unit}".rstrip()
