"""Which of a table's columns is the target, which names the patient, and which are learned from."""

import re

import numpy as np
import pandas as pd

from giemsa.class_names import means_infected
from giemsa.datamodules.labels import one_spelling
from giemsa.datamodules.placeholders import without_placeholders
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.tables.values import flag, folded, infer_column, truth_of
from giemsa.errors import UserError, format_list
from giemsa.inputs import Purpose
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
        column = without_notes.get(
            find_column(pd.DataFrame(columns=list(without_notes)), *_USUAL_PATIENT_COLUMNS) or ""
        )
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


def named_columns(sheet: pd.DataFrame, options: dict[str, list[str]]) -> dict[str, set[str | None]]:
    """The sheet's spelling of the columns that each option names."""
    for option, names in options.items():
        if unknown := [name for name in names if find_column(sheet, name) is None]:
            raise UserError(
                f"--data.{option} names {format_list(unknown)}, but the columns are: {format_list(sheet.columns, 100)}."
            )
    return {option: {find_column(sheet, name) for name in names} for option, names in options.items()}


def feature_columns(sheet: pd.DataFrame, names: list[str], categorical: set[str | None]) -> list[Column]:
    refuse_feature_count(len(names))
    return [infer_column(name, sheet[name], name in categorical) for name in names]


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


def labels_in(sheet: pd.DataFrame, target: str, purpose: Purpose, as_trained: bool) -> np.ndarray:
    """The target's classes. Unless they are read `as_trained`, words stay words: a model's 1 need not be a yes."""
    text = folded(sheet[target])
    if purpose.needs_labels and len(blank := sheet.index.difference(text.index)):
        raise UserError(
            f"Row {format_list(blank)}, column '{target}': the target is missing. Fill it in, or remove the row."
        )
    labels = one_spelling(sheet[target][text.index])
    truth = text.map({cell: truth_of(cell) for cell in set(text)})
    # Every spelling of yes and no gives the same classes, and so the same result.
    names = ("1", "0")
    if not as_trained and truth.notna().all() and not text.str[0].str.isdigit().any():
        names = ("positive", "negative") if text.str.match(r"pos|neg|[+-]").all() else ("yes", "no")
    labels = labels.mask(truth.notna(), truth.map({1.0: names[0], 0.0: names[1]}))
    counts = labels.value_counts()
    if purpose.learns and len(counts) == 1:
        raise UserError(f"Column '{target}' is '{counts.index[0]}' in every row; training needs two classes.")
    if purpose.needs_labels and len(counts) > 2:
        usual = sorted(counts.index, key=lambda name: means_infected(name) is None)[:2]
        strays = sheet[target][labels.index[~labels.isin(usual)]]
        raise UserError(
            f"Row {strays.index[0]}, column '{target}' holds '{strays.iloc[0]}', but the target must have two "
            f"classes ({' and '.join(usual)}); {len(strays):,} rows hold something else."
        )
    return labels.reindex(sheet.index, fill_value="").to_numpy()
