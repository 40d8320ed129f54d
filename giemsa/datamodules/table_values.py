"""From a column's text to its values: numbers, yes/no, or categories."""

import re
from collections.abc import Callable
from typing import Literal, NoReturn

import numpy as np
import pandas as pd

from giemsa.datamodules.labels import one_spelling
from giemsa.errors import UserError, some
from giemsa.schema import Column
from giemsa.spelling import word

MAX_CATEGORIES = 100
# A rare other word among yes and no is a slip; a common one, such as "unknown", is a third answer.
_MOSTLY = 0.97
_MISSING = {"", "na", "n/a", "nan", "null", "?", "-", "--", "#n/a"}
_TRUTH = {
    **dict.fromkeys(("yes", "y", "true", "t", "positive", "pos", "present"), 1.0),
    **dict.fromkeys(("no", "n", "false", "f", "negative", "neg", "absent"), 0.0),
}
_SEX = {"female": 1.0, "f": 1.0, "male": 0.0, "m": 0.0}
_SEXES, _SEX_CODES = ["male", "female"], ["0", "1"]
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(\d+({re.escape(mark)}\d*)?|{re.escape(mark)}\d+"
        rf"|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+({re.escape(mark)}\d*)?)(e[+-]?\d+)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
    r"|(\d\d?[-. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]+(\d\d?,? )?\d{2,4})([ t,]+\d.*)?"
)


def folded(cells: pd.Series) -> pd.Series:
    """The filled cells, in lower case and with single spaces."""
    text = cells.map({cell: word(cell) for cell in set(cells)})
    return text[~text.isin(_MISSING)]


def holds_dates(cells: pd.Series) -> bool:
    return bool(folded(cells).head(500).map(lambda cell: bool(_DATE.fullmatch(cell))).mean() > 0.8)


def holds_numbers(cells: pd.Series) -> bool:
    return bool(_which(folded(cells), _is_number).mean() >= 0.5)


def truth_of(text: str) -> float | None:
    """1.0 or 0.0 for any spelling of yes or no."""
    if re.fullmatch(r"[01]([.,]0+)?", text):
        return float(text[0])
    return _TRUTH.get(text)


def infer_column(name: str, cells: pd.Series, categorical: bool = False) -> Column:
    """Decide what a column holds. `values_of` then refuses the cells that do not fit."""
    text = folded(cells)
    distinct = set(text)
    if not categorical:
        # F by itself may be false.
        if distinct & (_SEX.keys() - {"f"}) and _which(text, lambda cell: cell in _SEX).mean() >= _MOSTLY:
            return Column(name, "binary", _SEXES)
        truthful = _which(text, lambda cell: truth_of(cell) is not None)
        numeric = _which(text, _is_number)
        other_numbers = (numeric & ~truthful).any()
        if not other_numbers and (truthful.mean() >= _MOSTLY or (truthful & numeric).mean() >= 0.5):
            return Column(name, "binary", _binary_levels(name, distinct))
        if numeric.mean() >= 0.5:
            return Column(name, "number")
    categories = sorted(set(one_spelling(cells[text.index])), key=word)
    if len(categories) > MAX_CATEGORIES:
        raise UserError(
            f"Column '{name}' has {len(categories):,} different texts, and the limit for categories is "
            f"{MAX_CATEGORIES}. Group them, or leave it out with --data.drop '[{name}]'."
        )
    return Column(name, "category", categories)


def _binary_levels(name: str, distinct: set[str]) -> list[str]:
    if distinct & {"male", "female"}:
        return _SEXES
    return _SEX_CODES if re.search(r"\b(sex|gender)\b", name.replace("_", " "), re.IGNORECASE) else ["no", "yes"]


def values_of(column: Column, cells: pd.Series, decimal_mark: str | None) -> tuple[np.ndarray, pd.Series]:
    """Numbers, 0/1 or category indices, NaN where missing; and the cells that hold an unseen category."""
    text = folded(cells)
    distinct = set(text)
    if column.kind == "number":
        values = text.map(_numbers(column.name, text, decimal_mark))
    elif column.kind == "binary":
        # F is female in a column of sexes, and false in any other.
        sex = column.levels in (_SEXES, _SEX_CODES)
        values = text.map({cell: _SEX[cell] if sex and cell in _SEX else truth_of(cell) for cell in distinct})
    else:
        index: dict[object, int] = {}
        for position, level in enumerate(column.levels):
            index.setdefault(truth_of(word(level)), position)
            index[word(level)] = position
        index.pop(None, None)
        values = text.map({cell: index.get(cell, index.get(truth_of(cell))) for cell in distinct})
    strays = cells[values.index[values.isna()]]
    if len(strays) and column.kind != "category":
        _refuse(column, strays)
    return values.astype(float).reindex(cells.index).to_numpy(), strays


def table_decimal_mark(sheet: pd.DataFrame) -> Literal[".", ","] | None:
    """The decimal mark that the table's unambiguous numbers agree on."""
    marks = {mark for name in sheet for mark in _marks_shown(set(folded(sheet[name].head(2000))))}
    return ("." if "." in marks else ",") if len(marks) == 1 else None


def _which(text: pd.Series, test: Callable[[str], bool]) -> pd.Series:
    return text.map({cell: test(cell) for cell in set(text)}).astype(bool)


def _is_number(text: str) -> bool:
    return any(spelling.fullmatch(text.removesuffix("%").strip()) for spelling in _SPELLINGS.values())


def _marks_shown(cells: set[str]) -> set[str]:
    marks = set()
    for cell in cells:
        fitting = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell.removesuffix("%").strip())]
        if len(fitting) == 1:
            marks.add(fitting[0])
    return marks


def _numbers(name: str, text: pd.Series, table_mark: str | None) -> dict[str, float]:
    distinct = set(text)
    marks = _marks_shown(distinct)
    mark = next(iter(marks)) if len(marks) == 1 else table_mark
    numbers = {}
    for cell in distinct:
        digits = cell.removesuffix("%").strip()
        readings = {
            candidate: float(re.sub(rf"[^\de+\-{candidate}]", "", digits).replace(",", "."))
            for candidate, spelling in _SPELLINGS.items()
            if spelling.fullmatch(digits)
        }
        if len(set(readings.values())) > 1 and mark is None:
            raise UserError(
                f"Row {text.index[text == cell][0]}, column '{name}': '{cell}' could be {readings['.']:g} or "
                f"{readings[',']:g}. Say which with --data.decimal point or --data.decimal comma."
            )
        number = readings.get(mark or "", next(iter(readings.values()), np.nan))
        # The tree libraries compute in float32.
        numbers[cell] = number if abs(number) < 1e30 else np.nan
    return numbers


def _refuse(column: Column, strays: pd.Series) -> NoReturn:
    expected = "a number" if column.kind == "number" else " or ".join(reversed(column.levels)) + " (1 or 0)"
    others = f" So do rows {some(strays.index[1:])}." if len(strays) > 1 else ""
    raise UserError(
        f"Row {strays.index[0]}, column '{column.name}' holds '{strays.iloc[0]}', where {expected} is expected."
        f"{others} Correct it, or empty the cell if the value is missing. For a column of categories, "
        f"train with --data.categorical '[{column.name}]'."
    )
