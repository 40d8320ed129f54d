"""Columns that name a person only together: a given name and a surname, or the one-hot columns of a name."""

import re

import numpy as np
import pandas as pd

from giemsa.datamodules.tables.identifiers import NAME_JOINT
from giemsa.datamodules.values import truth_of
from giemsa.spelling import header_words

_GIVEN_NAME = re.compile(r"(patients?_)?((first|given|other)_?names?|forename|prenoms?|vorname|nombres?)")
_SURNAME = re.compile(r"(patients?_)?((last|family|sur)_?name|nom(_de_famille)?|nachname|apellidos?)")
_FEWEST_ONE_HOT = 8
_LARGEST_SHARE = 0.25
ONE_HOT_SUFFIX = "_*"


def with_columns_joined(sheet: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """The sheet with one column in place of each such set among `names`, and the members of each set."""
    joined, members = {}, {}
    given, surname = (
        next((name for name in names if pattern.fullmatch(header_words(name))), None)
        for pattern in (_GIVEN_NAME, _SURNAME)
    )
    if given and surname:
        header = given + NAME_JOINT + surname
        joined[header], members[header] = (sheet[given] + " " + sheet[surname]).str.strip(), [given, surname]
    for prefix, flags in _sparse_flags_by_prefix(sheet, names).items():
        is_set = np.column_stack(list(flags.values()))
        if len(flags) >= _FEWEST_ONE_HOT and is_set.sum(axis=1).max() == 1:
            levels = np.array([name.removeprefix(prefix).lstrip("_") for name in flags], dtype=object)
            cells = np.where(is_set.any(axis=1), levels[is_set.argmax(axis=1)], "")
            header = prefix + ONE_HOT_SUFFIX
            joined[header], members[header] = pd.Series(cells, index=sheet.index, dtype=object), list(flags)
    replaced = [name for columns in members.values() for name in columns]
    return (sheet.drop(columns=replaced).join(pd.DataFrame(joined)) if joined else sheet), members


def _sparse_flags_by_prefix(sheet: pd.DataFrame, names: list[str]) -> dict[str, dict[str, np.ndarray]]:
    flags: dict[str, dict[str, np.ndarray]] = {}
    for name in names:
        if sheet[name].head(100).nunique() > 2:
            continue
        truths = {cell: truth_of(cell.casefold()) for cell in sheet[name].unique()}
        if set(truths.values()) <= {0.0, 1.0}:
            is_set = sheet[name].isin([cell for cell, truth in truths.items() if truth]).to_numpy()
            if is_set.mean() <= _LARGEST_SHARE:
                flags.setdefault(name.rpartition("_")[0], {})[name] = is_set
    return flags
