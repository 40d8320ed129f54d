"""Which of a table's columns is the target, which names the patient, and which are learned from."""

import re

import pandas as pd

from giemsa.datamodules.labels import one_spelling
from giemsa.datamodules.placeholders import without_placeholders
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.values import flag, folded
from giemsa.errors import UserError, format_list
from giemsa.schema import Column

MAX_FEATURES = 300
MAX_CATEGORIES = 100
_USUAL_TARGETS = ("severe_maleria", "severe_malaria")
_USUAL_PATIENT_COLUMNS = ("patient", "patient_id", "patientid", "patient_no", "patient_number", "subject_id", "mrn")


def target_column(sheet: pd.DataFrame, name: str | None, required: bool) -> str | None:
    target = find_column(sheet, *([name] if name else _USUAL_TARGETS))
    if target is None and required:
        cause = f"The table has no column '{name}'." if name else "Which column is the target?"
        raise UserError(f"{cause} Name it with --data.target. The columns are: {format_list(sheet.columns, 100)}.")
    return target


def patient_column(sheet: pd.DataFrame, name: str | None, required: bool) -> str | None:
    column = find_column(sheet, *([name] if name else _USUAL_PATIENT_COLUMNS))
    if column is None and not name:
        without_notes = {re.sub(r"\s*[(\[].*", "", header): header for header in sheet}
        column = without_notes.get(find_column(without_notes, *_USUAL_PATIENT_COLUMNS) or "")
    if column is None and name and required:
        raise UserError(f"The table has no column '{name}'. It has: {format_list(sheet.columns, 100)}.")
    if column and required and len(blank := sheet[column][patients_in(sheet[column]) == ""]):
        written = f", where it holds {format_list(map(repr, texts))}" if (texts := sorted(set(blank) - {""})) else ""
        raise UserError(
            f"Column '{column}' names no patient in row {format_list(blank.index)}{written}. "
            "Fill it in, or remove those rows."
        )
    return column


def patients_in(cells: pd.Series) -> pd.Series:
    """Each row's patient; empty where the cell names none."""
    return without_placeholders(one_spelling(cells[folded(cells).index])).reindex(cells.index, fill_value="")


def named_columns(headers: list[str], options: dict[str, list[str]]) -> dict[str, set[str | None]]:
    """The sheet's spelling of the columns that each option names."""
    for option, names in options.items():
        if unknown := [name for name in names if find_column(headers, name) is None]:
            raise UserError(
                f"--data.{option} names {format_list(unknown)}, but the columns are: {format_list(headers, 100)}."
            )
    return {option: {find_column(headers, name) for name in names} for option, names in options.items()}


def refuse_feature_count(count: int) -> None:
    if not 0 < count <= MAX_FEATURES:
        raise UserError(f"The table has {count} columns to learn from; it needs 1 to {MAX_FEATURES}.")


def refuse_many_levels(columns: list[Column]) -> None:
    for column in columns:
        if len(column.levels) > MAX_CATEGORIES:
            raise UserError(
                f"Column '{column.name}' has {len(column.levels):,} different texts, and the limit for categories is "
                f"{MAX_CATEGORIES}. Group them, or leave it out with {flag('drop', [column.name])}."
            )


def chosen_features(sheet: pd.DataFrame, names: list[str], chosen: list[str]) -> list[str]:
    """Those of `names` that --data.features picks, in the table's order. `first..last` also takes those between."""
    picked = set[str]()
    for entry in chosen:
        is_single = find_column(sheet, entry) is not None
        ends = [find_column(sheet, end) for end in ([entry] if is_single else entry.split("..", 1))]
        if None in ends or (is_single and ends[0] not in names):
            raise UserError(
                f"--data.features names {entry}, but the columns to choose from are: {format_list(names, 100)}."
            )
        places = sheet.columns.get_indexer(pd.Index(ends))
        picked.update(sheet.columns[places.min() : places.max() + 1])
    return [name for name in names if name in picked]
