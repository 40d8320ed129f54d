"""The columns of a manifest or table that describe the samples, such as a site, a date or a sex."""

import re
from collections.abc import Collection
from functools import partial

import pandas as pd

from giemsa.class_names import class_key
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.values import SEXES, folded, holds_dates, numbers_in, truth_of
from giemsa.errors import UserError, format_list
from giemsa.spelling import means_unknown, without_accents

# In a samples table, it keeps the user's headers apart from our own.
PREFIX = "extra:"
_TIME_OF_DAY = re.compile(r"[ t,]+\d\d?:\d\d.*")
_DAY_AND_MONTH = re.compile(r"^(\d\d?)[-/.](\d\d?)[-/.]\d+$")
_SHORT_DATE = re.compile(r"^(\d\d)[-/.](\d\d)[-/.]([0-2]\d|3[01])$")
_SPREADSHEETS_DAY_ZERO = pd.Timestamp("1899-12-30")


def as_extras(sheet: pd.DataFrame, used: Collection[str | None]) -> pd.DataFrame:
    """The sheet's other columns, ready to join a samples table."""
    return sheet[[name for name in sheet if name not in used]].add_prefix(PREFIX)


def extra_names(table: pd.DataFrame) -> list[str]:
    return [name for name in table if name.startswith(PREFIX)]


def extras_in(samples: pd.DataFrame) -> pd.DataFrame:
    """Under the user's headers. A cell is NaN where its sample's source has no such column."""
    columns: dict[str, pd.Series] = {}
    for name in extra_names(samples):
        header = name.removeprefix(PREFIX)
        # Two sources may spell one header differently.
        header = find_column(pd.DataFrame(columns=list(columns)), header) or header
        columns[header] = columns[header].combine_first(samples[name]) if header in columns else samples[name]
    return pd.DataFrame(columns, index=samples.index, dtype=object)


def require_column(extras: pd.DataFrame, name: str, option: str) -> str:
    if (column := find_column(extras, name)) is None:
        offer = f"The data has {format_list(extras.columns, 60)}"
        advice = offer if len(extras.columns) else "Add it to a manifest, or for whole fields to fields.csv"
        raise UserError(f"--data.{option} names the column '{name}', which is not there. {advice}.")
    return column


def filled(cells: pd.Series) -> pd.Series:
    """The cells that hold a value."""
    text = folded(cells.fillna(""))
    return cells[text.index[~text.isin([cell for cell in set(text) if cell != "-" and means_unknown(cell)])]]


def category_keys(cells: pd.Series) -> pd.Series:
    """Equal for the spellings of one category."""
    words = {cell: without_accents(class_key(cell)) or cell for cell in set(cells)}
    for answer_of in (SEXES.get, truth_of):
        if all(answer_of(word) is not None for word in words.values()):
            return cells.map({cell: answer_of(word) for cell, word in words.items()})
    return cells.map(words)


def measurements_in(cells: pd.Series, decimal_mark: str | None) -> pd.Series:
    try:
        return numbers_in(cells, decimal_mark)
    except UserError as error:
        # Here the index counts samples, and is no row of the user's file.
        message = re.sub(r"^Row \d+, column", "Column", re.sub(r" So do rows [^.]*\.", "", str(error)))
        raise UserError(re.sub(r"row \d+", "one row", message)) from None


def holds_days(cells: pd.Series) -> bool:
    """Of filled cells. Some programs write 31 December 2021 as 20211231, and a spreadsheet may write it as 44561."""
    is_named = re.search("date", str(cells.name), re.IGNORECASE)
    is_coded = is_named and cells.head(500).str.fullmatch(r"(19|20)\d{6}|[34]\d{4}([.,]\d+)?").all()
    return bool(len(cells) and (is_coded or holds_dates(cells.head(500))))


def categories_of(cells: pd.Series) -> pd.Series:
    """The filled cells, each category in its most common spelling. Dates are given by their year."""
    cells = filled(cells)
    if holds_days(cells):
        return readings_as_dates(cells)[0].dt.year.astype(str)
    keys = category_keys(cells)
    counts = pd.DataFrame({"key": keys, "cell": cells}).value_counts().sort_index().sort_values(kind="stable")
    return keys.map(dict(counts.index.tolist()))


def readings_as_dates(cells: pd.Series) -> list[pd.Series]:
    """The days in filled cells: one reading, or several if they do not show the order of day, month and year."""
    texts = folded(cells).str.replace(_TIME_OF_DAY, "", regex=True)
    distinct = texts.drop_duplicates()
    numbers = distinct.str.extract(_DAY_AND_MONTH).dropna().astype(int)
    orders = [day_first for day_first in (True, False) if (numbers[int(day_first)] <= 12).all()]
    spellings = [(distinct, day_first) for day_first in orders[: 2 if len(numbers) else 1]]
    short = distinct.str.extract(_SHORT_DATE).dropna()
    # In 19-05-21 the year may be first, and it is where the first number varies far less than the last.
    if len(short) == len(distinct) and short[0].nunique() <= short[2].nunique() and (numbers[1] <= 12).all():
        is_sure = short[2].nunique() > max(15, 2 * short[0].nunique())
        year_first = ("20" + distinct, False)
        spellings = [year_first] if is_sure else [*spellings, year_first]
    if not spellings:
        examples = (repr(cells[numbers[place].idxmax()]) for place in (0, 1))
        raise UserError(
            f"Column '{cells.name}' has the day first in some dates and the month in others, as in "
            f"{' and '.join(examples)}. Write them all as 2021-12-31."
        )
    readings = []
    for spelled, day_first in spellings:
        days = texts.map(_days_in(spelled, day_first).set_axis(distinct))
        if len(unread := cells[days.isna()]):
            raise UserError(f"Column '{cells.name}' holds '{unread.iloc[0]}', where a date is expected. Correct it.")
        readings.append(days)
    return readings


def _days_in(texts: pd.Series, day_first: bool) -> pd.Series:
    parse = partial(pd.to_datetime, format="mixed", errors="coerce")
    # A year alone does not say on which side of a day it lies.
    days = parse(texts.mask(texts.str.fullmatch(r"\d{1,7}")))
    days = days.mask(texts.str.match(_DAY_AND_MONTH), parse(texts, dayfirst=day_first))
    # As Excel shows a month.
    days = days.mask(texts.str.fullmatch(r"[a-z]{3}-\d\d"), parse(texts, format="%b-%y"))
    counted = texts.str.extract(r"^([2-5]\d{4})(?:[.,]\d+)?$")[0].astype(float)
    days = days.fillna(_SPREADSHEETS_DAY_ZERO + pd.to_timedelta(counted, unit="D"))
    return days.where(days.dt.year >= 1900).dt.normalize()
