"""The names that people give their ready-made splits."""

import pandas as pd

from giemsa.errors import UserError
from giemsa.spelling import plain

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_name(text: str) -> str | None:
    return _SPLIT_NAMES.get(plain(text))


def named_splits(cells: pd.Series) -> pd.Series:
    """A sheet's column of ready-made splits, in our spelling."""
    names = cells.map(split_name)
    if len(unknown := cells[names.isna()]):
        raise UserError(
            f"Row {unknown.index[0]}, column '{cells.name}': '{unknown.iloc[0]}' is not train, val or test."
        )
    return names
