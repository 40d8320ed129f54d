"""From a column's text to its values: numbers, yes/no, or categories."""

import re
import shlex
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import yaml

from giemsa.datamodules.labels import one_spelling
from giemsa.errors import UserError, format_list
from giemsa.schema import Column
from giemsa.spelling import MISSING_MARKS, normalise_value

# A rare other word among yes and no is a slip; a common one, such as "unknown", is a third answer.
_MOSTLY = 0.97
USUAL_CODE = re.compile(r"-?(9+(\.9+)?|9+[78]|8{2,}|7{2,})|-1")
_TRUTH = {
    **dict.fromkeys(("yes", "y", "true", "t", "positive", "pos", "present", "+", "+ve"), 1.0),
    **dict.fromkeys(("no", "n", "false", "f", "negative", "neg", "absent", "-", "-ve"), 0.0),
}
SEXES = {"female": 1.0, "f": 1.0, "male": 0.0, "m": 0.0}
_SEX_LEVELS, _SEX_CODES = ["male", "female"], ["0", "1"]
_SIGNS = ["-", "+"]
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(\d+({re.escape(mark)}\d*)?|{re.escape(mark)}\d+"
        rf"|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+({re.escape(mark)}\d*)?)(e[+-]?\d+)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
# As in "<5", "38.5 °C" and "4.1 x10^9/L". The "nd" of "2nd" is no unit.
_QUANTITY = re.compile(
    r"(?P<limit>[<>]=?|[≤≥])? ?(?P<digits>[+-]?[\d.,][\d.,'’ ]*?(e[+-]?\d+)?) ?"
    r"(?P<unit>(?!(st|nd|rd|th)$)([x×*] ?10[\^*e]?\d+ ?)?(%|°|[°/]? ?[^\W\d_]+(/[^\W\d_]+[23]?)*))?"
)
_UNIT_SPELLINGS = {"oc": "c", "celsius": "c", "of": "f", "yr": "year", "y": "year", "mm3": "ul", "×": "x", "μ": "u"}
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
    r"|(\d\d?[-. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]+(\d\d?,? )?\d{2,4})([ t,]+\d.*)?"
)


class Quantity(NamedTuple):
    digits: str
    unit: str
    is_limit: bool


def folded(cells: pd.Series, levels: Sequence[str] = ()) -> pd.Series:
    """The filled cells, in lower case and with single spaces. Beside "+", "-" is an answer, not a missing one."""
    codes, distinct = pd.factorize(cells.to_numpy(dtype=object))
    words = np.array([_fold(cell) for cell in distinct], dtype=object)
    signs = "-" in levels if levels else any(set(cell) == {"+"} for cell in words)
    filled = np.array([cell not in MISSING_MARKS or (signs and cell == "-") for cell in words], dtype=bool)[codes]
    return pd.Series(words[codes[filled]], index=cells.index[filled], dtype=object)


def flag(option: str, value: object) -> str:
    """An option with a list or a mapping, as it must be typed in a shell."""
    text = yaml.safe_dump(value, default_flow_style=True, allow_unicode=True, width=10**6, sort_keys=False)
    return f"--data.{option} {shlex.quote(text.strip())}"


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
        # A 9 among yes and no is no third answer: `values_of` asks about it.
        words = {cell for cell in distinct if not USUAL_CODE.fullmatch(cell)}
        if words != distinct and any(_are_both_answers(words, answers) for answers in (_TRUTH, SEXES)):
            text, distinct = text[text.isin(words)], words
        # F by itself may be false.
        if distinct & (SEXES.keys() - {"f"}) and _which(text, lambda cell: cell in SEXES).mean() >= _MOSTLY:
            return Column(name, "binary", _SEX_LEVELS)
        truthful = _which(text, lambda cell: truth_of(cell) is not None)
        numeric = _which(text, _is_number)
        other_numbers = (numeric & ~truthful).any()
        graded = "++" in distinct
        if not (other_numbers or graded) and (truthful.mean() >= _MOSTLY or (truthful & numeric).mean() >= 0.5):
            return Column(name, "binary", _binary_levels(name, distinct))
        quantities = [quantity for cell in distinct if (quantity := _quantity(cell))]
        # Limits alone, such as <5 and >15, are bands.
        if numeric.mean() >= 0.5 and not all(quantity.is_limit for quantity in quantities):
            return Column(name, "number", unit=usual_unit(text))
    return Column(name, "category", sorted(set(one_spelling(cells[text.index])), key=normalise_value))


def _are_both_answers(words: set[str], answers: dict[str, float]) -> bool:
    return {answers.get(word) for word in words} == {0.0, 1.0}


def _binary_levels(name: str, distinct: set[str]) -> list[str]:
    if distinct & {"male", "female"}:
        return _SEX_LEVELS
    if "+" in distinct:
        return _SIGNS
    return _SEX_CODES if re.search(r"\b(sex|gender)\b", name.replace("_", " "), re.IGNORECASE) else ["no", "yes"]


def values_of(column: Column, cells: pd.Series, decimal_mark: str | None) -> tuple[np.ndarray, pd.Series]:
    """Numbers, 0/1 or category indices, NaN where missing; and the cells that hold an unseen category."""
    text = folded(cells, column.levels if column.kind == "category" or column.levels == _SIGNS else ())
    distinct = set(text)
    if column.kind == "number":
        values = text.map(_numbers(column.name, text, decimal_mark))
        _refuse_mixed_units(column, cells, text, values)
    elif column.kind == "binary":
        # F is female in a column of sexes, and false in any other.
        sex = column.levels in (_SEX_LEVELS, _SEX_CODES)
        values = text.map({cell: SEXES[cell] if sex and cell in SEXES else truth_of(cell) for cell in distinct})
    else:
        index: dict[object, int] = {}
        for position, level in enumerate(column.levels):
            index.setdefault(truth_of(normalise_value(level)), position)
            index[normalise_value(level)] = position
        index.pop(None, None)
        values = text.map({cell: index.get(cell, index.get(truth_of(cell))) for cell in distinct})
    strays = cells[values.index[values.isna()]]
    if len(strays) and column.kind != "category":
        _refuse(column, strays)
    return values.astype(float).reindex(cells.index).to_numpy(), strays


def numbers_in(cells: pd.Series, decimal_mark: str | None) -> pd.Series:
    """For a column that is no feature."""
    try:
        return pd.Series(values_of(Column(str(cells.name), "number"), cells, decimal_mark)[0], index=cells.index)
    except UserError as error:
        # Its advice names settings that only a feature has.
        raise UserError(" ".join(part for part in re.split(r"(?<=\.) ", str(error)) if "--data." not in part)) from None


def decimals_of(numbers: np.ndarray) -> int:
    """How many decimals nearly all of the numbers are written with, up to 6."""
    known = numbers[~np.isnan(numbers)]
    rounded = ((np.abs(known.round(decimals) - known) > 1e-9).sum() <= 0.05 * len(known) for decimals in range(6))
    return next((decimals for decimals, fits in enumerate(rounded) if fits), 6)


def table_decimal_mark(sheet: pd.DataFrame) -> Literal[".", ","] | None:
    """The decimal mark that the table's unambiguous numbers agree on."""
    marks = {mark for name in sheet for mark in _marks_shown(set(folded(sheet[name].head(2000))))}
    return ("." if "." in marks else ",") if len(marks) == 1 else None


def _which(text: pd.Series, test: Callable[[str], bool]) -> pd.Series:
    return text.map({cell: test(cell) for cell in set(text)}).astype(bool)


@lru_cache(maxsize=2**16)
def _fold(cell: str) -> str:
    return normalise_value(cell).replace("–", "-")


@lru_cache(maxsize=2**16)
def _quantity(text: str) -> Quantity | None:
    match = _QUANTITY.fullmatch(text)
    if match is None or not any(spelling.fullmatch(match["digits"]) for spelling in _SPELLINGS.values()):
        return None
    unit = re.sub(r"[ °^*]|deg(rees?)?|(?<=\w\w)s$(?<!celsius)", "", match["unit"] or "")
    unit = re.sub(r"[a-z]+3?|.", lambda part: _UNIT_SPELLINGS.get(part[0], part[0]), unit)
    return Quantity(match["digits"], unit, match["limit"] is not None)


def _is_number(text: str) -> bool:
    return _quantity(text) is not None


def _units(text: pd.Series) -> pd.Series:
    """Each number's unit; NaN for a cell that is no number."""
    return text.map({cell: quantity.unit for cell in set(text) if (quantity := _quantity(cell))})


def usual_unit(text: pd.Series) -> str:
    counts = _units(text).value_counts()
    return str(counts.drop("", errors="ignore").idxmax()) if set(counts.index) - {""} else ""


def names_unit(header: str, unit: str) -> bool:
    return unit in re.split(r"[\s_()\[\],]", normalise_value(header))


def _refuse_mixed_units(column: Column, cells: pd.Series, text: pd.Series, values: pd.Series) -> None:
    usual = usual_unit(text)
    if not usual:
        return
    units = _units(text).dropna()
    marked, bare = units.index[units == usual], units.index[units == ""]
    if column.unit not in ("", usual):
        raise UserError(
            f"Row {marked[0]}, column '{column.name}' holds '{cells[marked[0]]}', but the model learned this column "
            f"in '{column.unit}'. Convert it."
        )
    others = units.index[~units.isin([usual, ""])]
    if others.empty and len(bare):
        # People write out the exception, such as "6 months" among ages in years.
        exception = len(marked) < len(bare) and usual not in ("%", "c") and not names_unit(column.name, usual)
        low, high = values[marked].min(), values[marked].max()
        if exception or not low - abs(low) / 2 <= values[bare].median() <= high + abs(high) / 2:
            others = bare
    if len(others):
        raise UserError(
            f"Column '{column.name}' mixes units: row {marked[0]} holds '{cells[marked[0]]}', and row {others[0]} "
            f"holds '{cells[others[0]]}'. Write every number in one unit. For a column of categories, train with "
            f"{flag('categorical', [column.name])}."
        )


def _marks_shown(cells: set[str]) -> set[str]:
    marks = set()
    for quantity in filter(None, map(_quantity, cells)):
        fitting = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(quantity.digits)]
        if len(fitting) == 1:
            marks.add(fitting[0])
    return marks


def _numbers(name: str, text: pd.Series, table_mark: str | None) -> dict[str, float]:
    distinct = set(text)
    marks = _marks_shown(distinct)
    mark = next(iter(marks)) if len(marks) == 1 else table_mark
    numbers = {}
    for cell in distinct:
        # A value beyond a limit of detection, such as <5, counts as that limit.
        digits = quantity.digits if (quantity := _quantity(cell)) else ""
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
    others = f" So do rows {format_list(strays.index[1:])}." if len(strays) > 1 else ""
    # In another column, the same number may be real.
    codes = {column.name: [int(strays.iloc[0])]} if strays.iloc[0].isdecimal() else [strays.iloc[0]]
    raise UserError(
        f"Row {strays.index[0]}, column '{column.name}' holds '{strays.iloc[0]}', where {expected} is expected."
        f"{others} Correct it, or if it means that the value is missing, give {flag('missing', codes)}. "
        f"For a column of categories, train with {flag('categorical', [column.name])}."
    )
