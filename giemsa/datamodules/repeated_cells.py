"""Cells that stand for the one above them: a ditto mark, or the lower part of a merged cell."""

import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd
from openpyxl.utils import range_boundaries

from giemsa.errors import UserError

_DITTO_MARKS = [
    *('"', '""', "''", "’’", "〃", "″", "”", "“", "„", '-"-', '- " -', "-do-", "-//-"),
    *("ditto", "Ditto", "DITTO", "idem", "Idem", "as above", "As above", "same as above", "Same as above"),
]
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")

# Its column from 0, and its first and last row as a spreadsheet numbers them.
MergedCell = tuple[int, int, int]


def merged_cells(workbook: Path, sheet: Any) -> list[MergedCell]:
    # A sheet that openpyxl streams does not know them, and one that it loads whole takes fifty times its size.
    with zipfile.ZipFile(workbook) as archive:
        ranges = [range_boundaries(found.decode()) for found in _MERGED.findall(archive.read(sheet._worksheet_path))]
    return [(left - 1, top, bottom) for left, top, _, bottom in ranges if top < bottom]


def fill_repeated(sheet: pd.DataFrame, merged: list[MergedCell], file: str) -> None:
    """The index is the row's number. A cell that is merged from the header down stays as it is."""
    for column, top, bottom in merged:
        if top in sheet.index and column < sheet.shape[1]:
            rows = sheet.index.slice_indexer(top, bottom)
            sheet.iloc[rows, column] = sheet.iat[rows.start, column]
    for column, (header, cells) in enumerate(sheet.items()):
        is_ditto = cells.isin(_DITTO_MARKS)
        if is_ditto.iloc[0]:
            raise UserError(
                f"{file}, row {sheet.index[0]}: column '{header}' has a ditto mark, with no value above it. "
                "Write the value."
            )
        if is_ditto.any():
            sheet.iloc[:, column] = cells.mask(is_ditto).ffill()
