"""Reading a CSV, TSV or xlsx file as people save it, into cells of text."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import charset_normalizer
import openpyxl
import pandas as pd

from giemsa.datamodules.excel_cells import cell_text
from giemsa.datamodules.repeated_cells import MergedCell, fill_repeated, merged_cells
from giemsa.errors import UserError, format_list
from giemsa.spelling import normalise_name

SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
MAX_BYTES = 500 * 2**20
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
MAX_CELLS = 30_000_000
HEAD_ROWS = 60
UNNAMED = "unnamed column "
_NUMERIC = re.compile(r"[-+<>]?[\d.,/: -]*\d ?%?")

Row = tuple[int, list[str]]


def read_sheet(path: Path) -> pd.DataFrame:
    """The cells under the header, trimmed. The index is the row number that a spreadsheet shows.

    `attrs["decimal"]` is the decimal mark that the file's format implies, if any.
    """
    if path.suffix.lower() not in SHEET_SUFFIXES or path.is_dir():
        raise UserError(f"{path} is not a table. Give a .csv, .tsv or .xlsx file.")
    _refuse_if_large(path, path.stat().st_size)
    merged: list[MergedCell] = []
    if path.suffix.lower().startswith(".xls"):
        rows, separator = _workbook_rows(path, merged), ","
    else:
        text = _text_of(path)
        separator = _separator_of(text)
        rows = _text_rows(path, text, separator)
    filled = _filled_rows(path, rows)
    if len(filled) < 2:
        raise UserError(f"{path} has no rows under a header.")
    start, header = _find_header(filled[:HEAD_ROWS])
    # Exports that were pasted together repeat their header.
    header_rows = [cells for _, cells in filled[max(start - 1, 0) : start + 1]]
    body = [(number, cells) for number, cells in filled[start + 1 :] if cells not in header_rows]
    # A rule under the header, or the row of units of a table that has none.
    if body and all(re.fullmatch(r"[-–=:]*", cell) for cell in body[0][1]):
        del body[0]
    if not body:
        raise UserError(f"{path} has no rows under its header.")
    for number, cells in body:
        if len(cells) > len(header):
            raise UserError(
                f"{path.name}, row {number}: {len(cells)} values under a header of {len(header)}. "
                "Name every column, and put quotes around a value that holds the separator."
            )
    sheet = pd.DataFrame(
        [cells + [""] * (len(header) - len(cells)) for _, cells in body],
        index=[number for number, _ in body],
        columns=[" ".join(name.split()) or f"{UNNAMED}{place + 1}" for place, name in enumerate(header)],
        dtype=object,
    )
    repeated = [name for name, count in Counter(map(normalise_name, sheet.columns)).items() if count > 1]
    if repeated:
        raise UserError(f"{path.name} has more than one column named {format_list(repeated)}. Rename or remove one.")
    fill_repeated(sheet, merged, path.name)
    sheet = sheet[[name for name in sheet if not name.startswith(UNNAMED) or sheet[name].ne("").any()]]
    sheet.attrs["decimal"] = "." if separator == "," else None
    return sheet


def find_column(sheet: Iterable[str], *names: str) -> str | None:
    """The spelling that a sheet, or a list of its headers, has for the first of these columns that is in it."""
    spelling = {normalise_name(column): column for column in sheet}
    return next((spelling[normalise_name(name)] for name in names if normalise_name(name) in spelling), None)


def _refuse_if_large(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{path} holds {size / 2**20:,.0f} MB; the limit for a table is {MAX_BYTES >> 20} MB.")


def _text_of(path: Path) -> str:
    decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if decoded is None:
        raise UserError(f"{path} is not text. Save it as 'CSV UTF-8' or as .xlsx.")
    return str(decoded)


def _separator_of(text: str) -> str:
    """The one that cuts the most of the first rows into equally many cells."""

    def regularity(separator: str) -> tuple[int, int]:
        head = islice(csv.reader(io.StringIO(text[:100_000], newline=None), delimiter=separator), HEAD_ROWS)
        widths = Counter(len(cells) for cells in head if len(cells) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max("\t;|,", key=regularity)


def _text_rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    number = lines_read = 0
    has_quotes = '"' in text
    try:
        for number, cells in enumerate(reader, start=1):
            # A note may run over several lines, but not over lines that look like rows.
            spans_lines, lines_read = reader.line_num > lines_read + 1, reader.line_num
            if has_quotes and any(_is_opened_by_ditto(cell, separator, spans_lines) for cell in cells):
                raise UserError(
                    f"{path.name}, row {number}: a quotation mark is opened and not closed. "
                    "If it is a ditto mark, write the value in its place."
                )
            if spans_lines and any(cell.count(separator) >= 2 * cell.strip().count("\n") > 0 for cell in cells):
                raise UserError(f"{path.name}, row {number}: a quotation mark is opened and not closed.")
            yield number, cells
    except csv.Error as error:
        raise UserError(f"{path.name}, row {number + 1}: {error}. Is a quotation mark not closed?") from error


def _is_opened_by_ditto(cell: str, separator: str, spans_lines: bool) -> bool:
    """A lone quotation mark swallows all from the end of its cell to the next such mark, or to the file's end."""
    edges = (separator, "\n")
    return "\n" in cell and cell.startswith(edges) and cell.endswith(edges) and (separator in cell or not spans_lines)


def _workbook_rows(path: Path, merged: list[MergedCell]) -> Iterator[Row]:
    """It also adds the table's merged cells to `merged`."""
    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_if_large(path, sum(entry.file_size for entry in archive.infolist()))
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise UserError(f"{path} is not an Excel workbook. Save it again as .xlsx or .csv.") from error
    try:
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # Other programs write wrong ones, which would cut the table short.
        tables = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible" and _holds_table(sheet)]
        if len(tables) > 1:
            raise UserError(
                f"{path.name} has tables on several sheets ({format_list(sheet.title for sheet in tables)}). "
                "Save the one to use as a file of its own, or hide the others."
            )
        sheet = tables[0] if tables else workbook.worksheets[0]
        merged += merged_cells(path, sheet)
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            yield number, [cell_text(cell) for cell in cells]
    finally:
        workbook.close()


def _holds_table(sheet: Any) -> bool:
    head = islice(sheet.iter_rows(values_only=True), HEAD_ROWS)
    wide_rows = [row for row in head if sum(value is not None for value in row) > 1]
    return len(wide_rows) > 1


def _filled_rows(path: Path, rows: Iterable[Row]) -> list[Row]:
    filled: list[Row] = []
    width = 0
    for number, raw in rows:
        cells = [cell.rstrip("\0").strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            filled.append((number, cells))
            width = max(width, len(cells))
        if len(filled) > MAX_ROWS + 1 or width > MAX_COLUMNS or len(filled) * width > MAX_CELLS:
            raise UserError(
                f"{path} is too large: the limits are {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns "
                f"and {MAX_CELLS:,} cells."
            )
    return filled


def _find_header(head: list[Row]) -> tuple[int, list[str]]:
    """The position of the header's last row, and the columns' names. A row above them may name groups of columns."""
    rows = [cells for _, cells in head]
    position = _header_position(rows)
    if _names_groups(rows[position], rows[position + 1 :]):
        position += 1
    elif position == 0 or head[position - 1][0] + 1 != head[position][0] or sum(map(bool, rows[position - 1])) < 2:
        return position, rows[position]
    groups, names = rows[position - 1 : position + 1]
    counts = Counter(map(normalise_name, names))
    header, group = [], ""
    for above, name in zip_longest(groups, names, fillvalue=""):
        group = above or group
        # A name that is merged over both rows is stored in the upper one.
        header.append(f"{group} {name}".strip() if name and counts[normalise_name(name)] > 1 else name or above)
    return position, header


def _names_groups(upper: list[str], below: list[list[str]]) -> bool:
    """Whether a row has the gaps or repeats of merged cells, and the next holds names rather than values."""
    if len(below) < 3 or len(set(upper) - {""}) >= max(len(upper), len(below[0])):
        return False
    columns = [cells for cells in zip_longest(*below, fillvalue="") if cells[0]]
    if any(_NUMERIC.fullmatch(name) or values.count(name) > 1 for name, *values in columns):
        return False
    # A first row of values could be all words, but not above a column of numbers or of a few repeated words.
    unlike = [
        all(_NUMERIC.fullmatch(value) for value in values[:3]) or 0 < len(set(values) - {""}) <= len(values) / 4
        for _, *values in columns
    ]
    return len(columns) > 1 and any(unlike)


def _header_position(head: list[list[str]]) -> int:
    """Titles and notes above a header stop short of the table's last columns, or fill few of them."""
    usual = Counter(len(cells) for cells in head if len(cells) > 1 or len(head) < 3).most_common(1)
    width = usual[0][0] if usual else 1
    for position, cells in enumerate(head):
        names = [cell for cell in cells if cell]
        # A header that lacks its last names is still the header, and is refused further on.
        wide_enough = len(cells) >= width or len(names) >= max(3, 0.75 * width)
        if wide_enough and len(names) >= width / 2:
            return position
    return 0
