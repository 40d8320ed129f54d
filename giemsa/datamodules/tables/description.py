"""How each column was read, for the console."""

import numpy as np

from giemsa.datamodules.tables.readings import Reading
from giemsa.errors import format_list
from giemsa.schema import Column


def describe_columns(features: Reading) -> list[str]:
    """A heading, and a line for each column with its kind, share of missing values and range."""
    width = max(len("column"), *(len(column.name) for column in features.columns))
    lines = [f"  {'column':{width}}  {'kind':8}  missing  range"]
    for column, values in features.by_column():
        missing = np.isnan(values)
        share = "<1%" if 0 < missing.mean() < 0.01 else f"{missing.mean():.0%}"
        lines.append(f"  {column.name:{width}}  {column.kind:8}  {share:>7}  {_range(column, values[~missing])}")
    return lines


def _range(column: Column, known: np.ndarray) -> str:
    if column.kind != "number" or not len(known):
        return format_list(column.reads(value) for value in np.unique(known))
    return f"{known.min():.8g} to {known.max():.8g} {column.unit}".rstrip()
