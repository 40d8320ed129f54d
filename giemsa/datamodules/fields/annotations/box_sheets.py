"""A table with a row for each box or point."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.class_names import diagnosis_of
from giemsa.datamodules.fields.annotations.entries import Entry, Shape, declared_size
from giemsa.datamodules.fields.photograph_listing import PATIENT_HEADERS, manifest_patients
from giemsa.datamodules.images.listing import PATH_HEADERS
from giemsa.datamodules.images.sources import Source, sheet_in
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.split_names import splits_in
from giemsa.datamodules.values import numbers_in, table_decimal_mark
from giemsa.errors import UserError, format_list
from giemsa.spelling import normalise_name

TABLE = "table"
_PICTURE_HEADERS = (*PATH_HEADERS, "image_name", "image_file", "img", "img_name", "field", "picture", "image_id")
_CLASS_HEADERS = ("class_name", "label_name", "category_name", "class", "label", "category", "cell_type", "type")
_LESSER_CLASS_HEADERS = ("stage", "species", "name", "class_id", "category_id")
# Matched against a header's letters and digits.
_ROLES = {
    "left": "xmin|minx|left|x[01]|xtl|b?boxx|topleftx",
    "top": "ymin|miny|top|y[01]|ytl|b?boxy|toplefty",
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
_CORNERS = ["left", "top", "right", "bottom"]
_HEADERS_THAT_SETTLE = (
    "Name the columns xmin, ymin, xmax, ymax for two corners; xmin, ymin, width, height for the top left corner "
    "and the size; x_center, y_center, width, height for the centre and the size; or only x, y for points."
)
_COORDINATE_HEADER = re.compile(r"\b([xy][\W_]?(min|max|cent(er|re)|[12])|x\W+y)\b", re.IGNORECASE)
_ROW_OF_A_BOX = re.compile(r"[^\r\n]*\.(jpe?g|png|tiff?|bmp)\b[^\r\n]*?([,;\t] ?\d+(\.\d+)?){4}", re.IGNORECASE)


def read_box_sheet(source: Source, file: str) -> list[Entry]:
    """Nothing for a table of anything else."""
    head = source.head(file).replace(b"\0", b"").decode(errors="ignore")
    if _ROW_OF_A_BOX.match(head):
        raise UserError(f"{file} has no header. Add one, with the columns path and class. {_HEADERS_THAT_SETTLE}")
    try:
        sheet = sheet_in(source, file)
    except UserError:
        if _COORDINATE_HEADER.search(head):
            raise
        return []
    columns = _columns_by_role(sheet)
    picture = find_column(sheet, *_PICTURE_HEADERS)
    has_boxes = bool(columns.keys() & {*_CORNERS, "centre_x"}) and len(columns) > 3
    has_places = has_boxes or any(columns.keys() >= pair for pair in ({"x", "y"}, {"centre_x", "centre_y"}))
    if picture is None and has_boxes:
        raise UserError(f"{file} has boxes, but no column that names their picture. Call that column path.")
    if picture is None or _is_cell_manifest(sheet, picture):
        return []
    if not has_places:
        if find_column(sheet, "bbox", "box", "bounding_box") or columns.keys() & {"left", "right"}:
            raise UserError(f"{file} does not have a column for each coordinate. {_HEADERS_THAT_SETTLE}")
        return []
    return _entries(file, sheet, picture, columns)


def _columns_by_role(sheet: pd.DataFrame) -> dict[str, str]:
    plain = {re.sub(r"[(\[].*|_(px|pixels?)$|[\W_]", "", normalise_name(header)): header for header in sheet.columns}
    columns = {role: plain[name] for role in _ROLES for name in plain if re.fullmatch(_ROLES[role], name)}
    if plain.keys() >= {"x0", "y0", "x1", "y1"}:
        columns |= {role: plain[name] for role, name in zip(_CORNERS, ("x0", "y0", "x1", "y1"), strict=True)}
    return columns


def _is_cell_manifest(sheet: pd.DataFrame, picture: str) -> bool:
    """A manifest of cut-out cells may say where each was cut from."""
    return all(find_column(sheet, header) for header in ("path", "label", "patient")) and sheet[picture].is_unique


def _entries(file: str, sheet: pd.DataFrame, picture: str, columns: dict[str, str]) -> list[Entry]:
    def cells(*headers: str) -> pd.Series:
        return sheet[column] if (column := find_column(sheet, *headers)) else pd.Series("", sheet.index)

    mark = table_decimal_mark(sheet[list(columns.values())]) or sheet.attrs["decimal"]
    try:
        numbers = pd.DataFrame({role: numbers_in(sheet[header], mark) for role, header in columns.items()})
        splits = splits_in(sheet)
    except UserError as error:
        raise UserError(f"{file}: {error}") from error
    corners, is_point = _corners(file, numbers.astype(float), columns)
    has_classes = find_column(sheet, *_CLASS_HEADERS, *_LESSER_CLASS_HEADERS) is not None
    names = cells(*_CLASS_HEADERS, *_LESSER_CLASS_HEADERS) if has_classes else pd.Series("object", sheet.index)
    says_nothing_is_there = names.map({name: not name or diagnosis_of(name) is False for name in set(names)})
    is_empty = corners.fillna(0).eq(0).all(axis=1) & (says_nothing_is_there | (not has_classes))
    if len(partial := sheet.index[~is_empty & (corners.isna().any(axis=1) | names.eq(""))]):
        raise UserError(f"{file}: a coordinate or the class is missing in row {format_list(partial)}.")
    is_ignored = cells("difficult", "iscrowd").str.lower().isin(["1", "true", "yes"])
    shapes = pd.concat([names, corners, pd.Series(is_point, sheet.index), is_ignored], axis=1)[~is_empty]
    shape_in = {row: Shape(*values) for row, *values in shapes.itertuples(name=None)}
    rows = manifest_patients(
        pd.DataFrame({"path": sheet[picture], "patient": cells(*PATIENT_HEADERS)}), Path(file), None
    )
    rows = rows.assign(split=splits, annotator=cells("annotator", "annotator_id", "reader", "rater", "labeler"))
    sizes = _picture_sizes(numbers, corners)
    entries = []
    for (name, annotator), group in rows.groupby(["id", "annotator"], sort=False):
        patients, parts = set(group["patient"]) - {""}, set(group["split"])
        if len(patients) > 1 or len(parts) > 1:
            raise UserError(f"{file} gives '{name}' more than one patient or split, from row {group.index[0]} on.")
        entry = Entry(TABLE, file, name, [shape_in[row] for row in group.index if row in shape_in])
        entry.declared_size = declared_size(*sizes.loc[group.index[0]])
        entry.annotator, entry.patient, entry.split = annotator, max(patients, default=""), parts.pop()
        entries.append(entry)
    return entries


def _corners(file: str, numbers: pd.DataFrame, columns: dict[str, str]) -> tuple[pd.DataFrame, bool]:
    """Left, top, right and bottom, and whether the rows are points."""

    def pair(across: str, down: str) -> np.ndarray | None:
        return numbers[[across, down]].to_numpy() if across in numbers and down in numbers else None

    def table(low: np.ndarray, high: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(np.hstack([low, high]), numbers.index, _CORNERS)

    low, high, size = pair("left", "top"), pair("right", "bottom"), pair("width", "height")
    centre = pair("centre_x", "centre_y")
    if low is not None and high is not None:
        return table(low, high), False
    if low is not None and size is not None:
        return table(low, low + size), False
    if centre is not None and size is not None:
        return table(centre - size / 2, centre + size / 2), False
    centre = pair("x", "y") if centre is None else centre
    if centre is None or columns.keys() & {*_CORNERS, "width", "height"}:
        raise UserError(
            f"{file}: the columns {format_list(columns.values(), 8)} do not say where a box's corner or centre is. "
            f"{_HEADERS_THAT_SETTLE}"
        )
    for role, share in (("radius", 1), ("diameter", 0.5)):
        if (extent := pair(role, role)) is not None:
            return table(centre - share * extent, centre + share * extent), False
    return table(centre, centre), True


def _picture_sizes(numbers: pd.DataFrame, corners: pd.DataFrame) -> pd.DataFrame:
    """Beside two corners, width and height are the picture's, as in Roboflow's export, unless they are the box's."""
    sizes = numbers.reindex(columns=["picture_width", "picture_height"])
    if "picture_width" not in numbers and {"right", "width", "height"} <= set(numbers):
        are_of_boxes = (corners["right"] - corners["left"] - numbers["width"]).abs().median() <= 1
        sizes = sizes if are_of_boxes else numbers[["width", "height"]]
    return sizes.fillna(0)
