"""What the columns of a table of boxes or points hold."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.photograph_listing import PATIENT_HEADERS
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.values import numbers_in, table_decimal_mark
from giemsa.errors import UserError, format_list
from giemsa.spelling import header_words, normalise_name

# Matched against a header's letters and digits.
_ROLES = {
    "left": "xmin|minx|left|x[01]|xtl|b(b?ox)?x|topleftx",
    "top": "ymin|miny|top|y[01]|ytl|b(b?ox)?y|toplefty",
    "right": "xmax|maxx|right|x2|xbr|bottomrightx",
    "bottom": "ymax|maxy|bottom|y2|ybr|bottomrighty",
    "centre_x": "cx|xc|xcent(er|re)|cent(er|re|roid)x",
    "centre_y": "cy|yc|ycent(er|re)|cent(er|re|roid)y",
    "x": "x",
    "y": "y",
    "width": "(b?box)?(w|width)",
    "height": "(b?box)?(h|height)",
    "radius": "r|radius",
    "diameter": "diameter",
    "picture_width": "(image|img)(w|width)",
    "picture_height": "(image|img)(h|height)",
}
CORNERS = ["left", "top", "right", "bottom"]
HEADERS_THAT_SETTLE = (
    "Name the columns xmin, ymin, xmax, ymax for two corners; xmin, ymin, width, height for the top left corner "
    "and the size; x_center, y_center, width, height for the centre and the size; or only x, y for points."
)
# A file that was saved in another encoding has a stray letter in place of the micro sign, or before it.
_LENGTH_UNIT = re.compile(r"[_(\[]+(â?[μu?\ufffd]m|micron?s?|micromet(er|re)s?|mm|nm)[)\]]?$")
_NOT_OF_THE_ROLE = re.compile(r"[(\[].*|_(px|pixels?)$|[\W_]")
_PATIENT = re.compile(r"(patient|subject|participant|person|donor|case(?=.))_?(id|no|nr|number|name|code)?")
_PIXEL_SIZE = re.compile(r"pixel_?(size|width)\b.*|pixel_?(size|width)_.*")


def columns_by_role(sheet: pd.DataFrame) -> dict[str, str]:
    """A column in pixels goes before one in micrometres."""
    plain = {
        _NOT_OF_THE_ROLE.sub("", _LENGTH_UNIT.sub("", normalise_name(header))): header
        for header in sorted(sheet.columns, key=lambda header: not _is_length(header))
    }
    columns = {role: plain[name] for role in _ROLES for name in plain if re.fullmatch(_ROLES[role], name)}
    if plain.keys() >= {"x0", "y0", "x1", "y1"}:
        columns |= {role: plain[name] for role, name in zip(CORNERS, ("x0", "y0", "x1", "y1"), strict=True)}
    return columns


def numbers_of(file: str, sheet: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """In pixels, by role."""
    lengths = [role for role, header in columns.items() if _is_length(header)]
    if lengths:
        pixel_size = next((header for header in sheet if _PIXEL_SIZE.fullmatch(normalise_name(header))), None)
        if pixel_size is None:
            raise UserError(
                f"{file}: the columns {format_list(columns[role] for role in lengths)} are not in pixels. Add a column "
                "pixel_size with the width of one pixel in their unit, or export the objects in pixels, as QuPath's "
                "GeoJSON does."
            )
        columns = {**columns, "pixel_size": pixel_size}
    mark = table_decimal_mark(sheet[list(columns.values())]) or sheet.attrs["decimal"]
    try:
        numbers = pd.DataFrame({role: numbers_in(sheet[header], mark) for role, header in columns.items()}, dtype=float)
    except UserError as error:
        raise UserError(f"{file}: {error}") from error
    return numbers.assign(**{role: numbers[role] / numbers["pixel_size"] for role in lengths})


def corners_of(file: str, numbers: pd.DataFrame, columns: Mapping[str, str]) -> tuple[pd.DataFrame, bool]:
    """Left, top, right and bottom, and whether the rows are points."""

    def pair(across: str, down: str) -> np.ndarray | None:
        return numbers[[across, down]].to_numpy() if across in numbers and down in numbers else None

    def table(low: np.ndarray, high: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(np.hstack([low, high]), numbers.index, CORNERS)

    low, high, size = pair("left", "top"), pair("right", "bottom"), pair("width", "height")
    centre = pair("centre_x", "centre_y")
    if low is not None and high is not None:
        return table(low, high), False
    if low is not None and size is not None:
        return table(low, low + size), False
    if centre is not None and size is not None:
        return table(centre - size / 2, centre + size / 2), False
    centre = pair("x", "y") if centre is None else centre
    if centre is None or columns.keys() & {*CORNERS, "width", "height"}:
        raise UserError(
            f"{file}: the columns {format_list(columns.values(), 8)} do not say where a box's corner or centre is. "
            f"{HEADERS_THAT_SETTLE}"
        )
    for role, share in (("radius", 1), ("diameter", 0.5)):
        if (extent := pair(role, role)) is not None:
            return table(centre - share * extent, centre + share * extent), False
    return table(centre, centre), True


def patient_column(headers: Iterable[str]) -> str | None:
    return find_column(headers, *PATIENT_HEADERS) or next(
        (header for header in headers if _PATIENT.fullmatch(header_words(header))), None
    )


def cells_of(sheet: pd.DataFrame, *headers: str) -> pd.Series:
    """Those of the first of these columns that the sheet has, or else empty ones."""
    return sheet[column] if (column := find_column(sheet, *headers)) else pd.Series("", sheet.index)


def _is_length(header: str) -> bool:
    return bool(_LENGTH_UNIT.search(normalise_name(header)))
