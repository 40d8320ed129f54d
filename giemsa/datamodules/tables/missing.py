"""The user's own codes for a missing value, from `--data.missing`."""

import re

import pandas as pd

from giemsa.datamodules.sheets import find_column
from giemsa.spelling import normalise_value

Code = int | float | str
# Codes for every column, or for each column by name.
MissingCodes = dict[str, list[Code] | Code] | list[Code] | Code | None


def codes_by_column(headers: list[str], missing: MissingCodes) -> dict[str, list[Code]]:
    """The codes that were given for single columns, under the sheet's spelling of those that it has."""
    given = missing if isinstance(missing, dict) else {}
    return {find_column(headers, str(name)) or name: _as_list(codes) for name, codes in given.items()}


def blank_missing(sheet: pd.DataFrame, missing: MissingCodes, spared: set[str | None]) -> pd.DataFrame:
    """The sheet with the codes emptied. A patient or a class may well be numbered 99, so those are `spared`."""
    if missing is None:
        return sheet
    by_column = codes_by_column(list(sheet), missing)
    everywhere = [] if isinstance(missing, dict) else _as_list(missing)
    sheet = sheet.copy()
    for name in sheet:
        codes = {_code_key(str(code)) for code in by_column.get(name, [] if name in spared else everywhere)}
        if codes:
            sheet[name] = sheet[name].mask(
                sheet[name].isin([cell for cell in set(sheet[name]) if _code_key(cell) in codes]), ""
            )
    return sheet


def _as_list(codes: list[Code] | Code) -> list[Code]:
    return codes if isinstance(codes, list) else [codes]


def _code_key(text: str) -> float | str:
    """999, 999.0 and 999% are one code."""
    number = re.fullmatch(r"([+-]?\d+(?:[.,]\d+)?) ?([%°]|[%°/]?[^\W\d_].*)?", normalise_value(text))
    return float(number[1].replace(",", ".")) if number else normalise_value(text)
