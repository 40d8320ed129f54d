"""The names that people give their ready-made splits."""

import re
from collections.abc import Iterable

import pandas as pd

from giemsa.class_names import means_infected
from giemsa.datamodules.sheets import find_column
from giemsa.errors import UserError
from giemsa.spelling import normalise_value

_HELD_OUT = "held out"
_WORDS = {
    "train": "train|training|trainval|trn|learning|entrenamiento|treino|treinamento|entra[iî]nement",
    "val": "val|valid|validate|validation|validating|dev|development|tuning|validaci[oó]n|valida[cç][aã]o|validierung",
    "test": "test|tests|testing|tst|teste|prueba",
    _HELD_OUT: "holdout|heldout|eval|evaluation",
}
# What may be written onto such a word without a gap, as in "trainset".
_ATTACHED = "(?:set|data|dataset|image|img|cell|sample|split|file|folder|dir)s?"


def splits_mentioned(text: str) -> set[str]:
    """The splits that the words of a name speak of."""
    return {
        split
        for split, spellings in _WORDS.items()
        for part in _words_of(text)
        if re.fullmatch(f"(?:{_ATTACHED})?(?:{spellings})(?:{_ATTACHED})*", part)
    }


def split_names(texts: Iterable[str]) -> dict[str, str]:
    """The split of each name that stands for one. A holdout is the test set, unless it is the only one besides."""
    found = {text: split for text in set(texts) if (split := _split_of(text))}
    held_out = "val" if "test" in found.values() and "val" not in found.values() else "test"
    return {text: held_out if split == _HELD_OUT else split for text, split in found.items()}


def named_splits(cells: pd.Series) -> pd.Series:
    """A sheet's column of ready-made splits, in our spelling."""
    names = cells.map(split_names(cells))
    if len(unknown := cells[names.isna()]):
        raise UserError(
            f"Row {unknown.index[0]}, column '{cells.name}': '{unknown.iloc[0]}' is not train, val or test."
        )
    return names


def splits_in(sheet: pd.DataFrame) -> pd.Series | str:
    """The same for a sheet that need not give splits. Then they are empty."""
    column = find_column(sheet, "split")
    return named_splits(sheet[column]) if column and sheet[column].ne("").any() else ""


def _words_of(text: str) -> list[str]:
    spaced = normalise_value(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
    return re.findall(r"[^\W\d_]+", re.sub(r"(h[oe]ld)[\W_]+out", r"\1out", spaced))


def _split_of(text: str) -> str | None:
    # "test_positive" is a class, and "not test" is not the test set.
    if any(part in ("not", "non") or means_infected(part) is not None for part in set(_words_of(text)) - {"malaria"}):
        return None
    splits = splits_mentioned(text)
    if splits == {"train", "val"}:
        return "train"
    splits = splits - {_HELD_OUT} or splits
    return splits.pop() if len(splits) == 1 else None
