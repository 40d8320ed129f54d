"""A table with a row for each box or point."""

from pathlib import Path

import pandas as pd

from giemsa.class_names import diagnosis_of
from giemsa.datamodules.fields.annotations.attributes import telling
from giemsa.datamodules.fields.annotations.entries import Entry, Shape, declared_size
from giemsa.datamodules.fields.annotations.found_objects import as_box_sheet
from giemsa.datamodules.fields.annotations.meanings import meaning_of, names_any_cell
from giemsa.datamodules.fields.annotations.sheet_columns import (
    CORNERS,
    HEADERS_THAT_SETTLE,
    cells_of,
    columns_by_role,
    corners_of,
    numbers_of,
    patient_column,
)
from giemsa.datamodules.fields.photograph_listing import manifest_patients
from giemsa.datamodules.images.formats import kind_by_name
from giemsa.datamodules.images.listing import PATH_HEADERS
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.split_names import splits_in
from giemsa.errors import UserError, format_list

TABLE = "table"
_PICTURE_HEADERS = (
    *PATH_HEADERS,
    "image_name",
    "image_file",
    "img",
    "img_name",
    "field",
    "picture",
    "image_id",
    "imageid",
)
_CLASS_HEADERS = (
    *("class_name", "label_name", "category_name", "class", "classification", "label", "category"),
    *("cell_type", "parasite_type", "type", "stage", "species", "name", "class_id", "category_id"),
)
_ATTRIBUTE_HEADERS = ("stage", "life_stage", "parasite_stage", "species", "parasite_species")


def read_box_sheet(file: str, sheet: pd.DataFrame, is_named_after_picture: bool) -> list[Entry]:
    """Nothing for a table of anything else."""
    sheet = as_box_sheet(sheet)
    columns, picture = columns_by_role(sheet), find_column(sheet, *_PICTURE_HEADERS)
    has_boxes = bool(columns.keys() & {*CORNERS, "centre_x"}) and len(columns) > 3
    has_places = has_boxes or any(columns.keys() >= pair for pair in ({"x", "y"}, {"centre_x", "centre_y"}))
    if picture is None and has_places and is_named_after_picture:
        shapes = list(_shapes_by_row(file, sheet, columns, None)[0].values())
        return [Entry(TABLE, file, "", shapes, is_sidecar=True, is_layer=True, is_checked=True)]
    if picture is None and has_boxes:
        raise UserError(f"{file} has boxes, but no column that names their picture. Call that column path.")
    if picture is None or _is_cell_manifest(sheet, picture):
        return []
    if not has_places:
        if find_column(sheet, "bbox", "box", "bounding_box") or columns.keys() & {"left", "right"}:
            raise UserError(f"{file} does not have a column for each coordinate. {HEADERS_THAT_SETTLE}")
        return []
    return _entries(file, sheet, picture, columns)


def described_rows(sheet: pd.DataFrame, picture: str | None = None) -> tuple[pd.Series, pd.Series]:
    """Each row's class, which is empty if it has none, and its attributes."""
    own = _class_column(sheet)
    names = sheet[own] if own else pd.Series("", sheet.index)
    further = {find_column(sheet, header) for header in _ATTRIBUTE_HEADERS}
    further |= {column for column in sheet if meaning_of(column, {}) or _holds_known_classes(sheet, column)}
    given = sheet[[column for column in sheet if column in further - {own}]]
    if species := find_column(given, "species"):
        # One that every row of a picture has is the slide's.
        is_the_slides = given[species].groupby(cells_of(sheet, picture or "")).transform("nunique") == 1
        given = given.assign(**{species: given[species].mask(is_the_slides & names.map(names_any_cell), "")})
    if given.empty:
        return names, pd.Series([()] * len(sheet), sheet.index)
    return names, pd.Series([*map(telling, names, given.to_dict("records"))], sheet.index)


def _class_column(sheet: pd.DataFrame) -> str | None:
    """Under a known header, or else known by what it holds. Fiji calls a picture's name a label."""
    filled = [column for column in sheet if any(sheet[column]) and not kind_by_name(max(sheet[column]))]
    by_content = (column for column in filled if all(meaning_of(name, {}) for name in set(sheet[column]) - {""}))
    return find_column(filled, *_CLASS_HEADERS) or next(by_content, None)


def _holds_known_classes(sheet: pd.DataFrame, column: str) -> bool:
    is_about_class = find_column([column], *_CLASS_HEADERS, "status")
    return bool(is_about_class) and all(meaning_of(name, {}) for name in set(sheet[column]) - {""})


def _is_cell_manifest(sheet: pd.DataFrame, picture: str) -> bool:
    """A manifest of cut-out cells may say where each was cut from."""
    return all(find_column(sheet, header) for header in ("path", "label", "patient")) and sheet[picture].is_unique


def _shapes_by_row(
    file: str, sheet: pd.DataFrame, columns: dict[str, str], picture: str | None
) -> tuple[dict[int, Shape], pd.DataFrame]:
    """Without the rows that only say that nothing is there; and the size that each row gives its picture."""
    numbers = numbers_of(file, sheet, columns)
    corners, is_point = corners_of(file, numbers, columns)
    names, attributes = described_rows(sheet, picture)
    says_nothing_is_there = names.map({name: not name or diagnosis_of(name) is False for name in set(names)})
    is_empty = corners.fillna(0).eq(0).all(axis=1) & says_nothing_is_there
    lacks_class = names.eq("") & any(names) & ~attributes.astype(bool)
    if len(partial := sheet.index[~is_empty & (corners.isna().any(axis=1) | lacks_class)]):
        raise UserError(f"{file}: a coordinate or the class is missing in row {format_list(partial)}.")
    if len(pooled := sheet.index[~cells_of(sheet, "num_points").str.fullmatch(r"([01]([.,]0+)?|NaN)?")]):
        raise UserError(
            f"{file}: row {format_list(pooled)} gives only the centroid of several points. Export the objects from "
            "QuPath as GeoJSON."
        )
    is_ignored = cells_of(sheet, "difficult", "iscrowd").str.lower().isin(["1", "true", "yes"])
    shapes = pd.concat([names, corners, pd.Series(is_point, sheet.index), is_ignored, attributes], axis=1)[~is_empty]
    return {row: Shape(*values) for row, *values in shapes.itertuples(name=None)}, _picture_sizes(numbers, corners)


def _entries(file: str, sheet: pd.DataFrame, picture: str, columns: dict[str, str]) -> list[Entry]:
    shape_in, sizes = _shapes_by_row(file, sheet, columns, picture)
    try:
        splits = splits_in(sheet)
    except UserError as error:
        raise UserError(f"{file}: {error}") from error
    named = pd.DataFrame({"path": sheet[picture], "patient": cells_of(sheet, patient_column(sheet) or "")})
    annotators = cells_of(sheet, "annotator", "annotator_id", "reader", "rater", "labeler")
    rows = manifest_patients(named, Path(file), None).assign(split=splits, annotator=annotators)
    entries = []
    for (name, annotator), group in rows.groupby(["id", "annotator"], sort=False):
        patients, parts = set(group["patient"]) - {""}, set(group["split"])
        if len(patients) > 1 or len(parts) > 1:
            raise UserError(f"{file} gives '{name}' more than one patient or split, from row {group.index[0]} on.")
        entry = Entry(TABLE, file, name, [shape_in[row] for row in group.index if row in shape_in], is_checked=True)
        entry.declared_size = declared_size(*sizes.loc[group.index[0]])
        entry.annotator, entry.patient, entry.split = annotator, max(patients, default=""), parts.pop()
        entry.is_predicted = sheet.attrs.get("is_predicted", False)
        entries.append(entry)
    return entries


def _picture_sizes(numbers: pd.DataFrame, corners: pd.DataFrame) -> pd.DataFrame:
    """Beside two corners, width and height are the picture's, as in Roboflow's export, unless they are the box's."""
    sizes = numbers.reindex(columns=["picture_width", "picture_height"])
    if "picture_width" not in numbers and {"right", "width", "height"} <= set(numbers):
        are_of_boxes = (corners["right"] - corners["left"] - numbers["width"]).abs().median() <= 1
        sizes = sizes if are_of_boxes else numbers[["width", "height"]]
    return sizes.fillna(0)
