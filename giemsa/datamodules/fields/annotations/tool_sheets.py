"""Tables in a tool's own layout: napari's layers, and the CSV of VIA and of Label Studio."""

import json
import re

import pandas as pd

from giemsa.datamodules.fields.annotations.box_sheets import described_rows
from giemsa.datamodules.fields.annotations.entries import Entry, Shape, outline
from giemsa.datamodules.fields.annotations.label_studio import read_label_studio_rows
from giemsa.datamodules.fields.annotations.sheet_columns import numbers_of
from giemsa.datamodules.fields.annotations.via import read_via
from giemsa.datamodules.sheets import find_column

_NAPARI = "napari"
_EMPTY_LAYER = re.compile(r"\W*index\W.*axis-1[^\r\n]*\s*")


def read_empty_layer(file: str, head: str) -> list[Entry]:
    """napari writes only a header, which is no table."""
    return [_layer(file, [])] if _EMPTY_LAYER.fullmatch(head) else []


def read_tool_sheet(file: str, sheet: pd.DataFrame) -> list[Entry]:
    """Nothing for any other table."""
    if find_column(sheet, "axis-0") and find_column(sheet, "axis-1"):
        return [_napari(file, sheet)]
    if find_column(sheet, "region_shape_attributes"):
        return _via(file, sheet)
    if find_column(sheet, "annotation_id") and sheet.map(lambda cell: '"original_width"' in cell).any(axis=None):
        rows = sheet.map(lambda cell: json.loads(cell) if cell.startswith(('[{"', '["')) else cell)
        return read_label_studio_rows(file, rows.rename(columns=str.lower).to_dict("records"))
    return []


def _layer(file: str, shapes: list[Shape]) -> Entry:
    return Entry(_NAPARI, file, "", shapes, is_sidecar=True, is_layer=True, is_checked=True)


def _napari(file: str, sheet: pd.DataFrame) -> Entry:
    """The last two axes are the row and the column, and a pixel's centre has whole numbers."""
    axes = [column for number in range(8) if (column := find_column(sheet, f"axis-{number}"))]
    # The index is read too, so that a row of totals is refused.
    numbered = {"index": index} if (index := find_column(sheet, "index")) else {}
    places = numbers_of(file, sheet, {"x": axes[-1], "y": axes[-2], **numbered})[["x", "y"]] + 0.5
    if len(gaps := places.index[places.isna().any(axis=1)]):
        raise ValueError(f"a coordinate is missing in row {gaps[0]}")
    # A layer of shapes has a row for each corner.
    owners = sheet[index] if index and find_column(sheet, "vertex-index") else sheet.index
    names, attributes = described_rows(sheet)
    shapes = [
        outline(names[own.index[0]], own.to_numpy().ravel().tolist())._replace(attributes=attributes[own.index[0]])
        for _, own in places.groupby(owners, sort=False)
    ]
    return _layer(file, shapes)


def _via(file: str, sheet: pd.DataFrame) -> list[Entry]:
    def parsed(header: str) -> pd.Series:
        return sheet[find_column(sheet, header) or header].map(lambda cell: json.loads(cell or "{}"))

    about, shapes = parsed("file_attributes"), parsed("region_shape_attributes")
    regions = pd.DataFrame({"shape_attributes": shapes, "region_attributes": parsed("region_attributes")})
    images = [
        {"filename": name, "file_attributes": about[own.index[0]], "regions": own.to_dict("records")}
        for name, own in regions.groupby(sheet[find_column(sheet, "filename", "#filename") or "filename"], sort=False)
    ]
    return read_via(file, images, {})
