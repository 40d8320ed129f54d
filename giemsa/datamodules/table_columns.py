"""Which of a table's columns is the target, which names the patient, and which are learned from."""

import numpy as np
import pandas as pd

from giemsa.datamodules.base import Purpose
from giemsa.datamodules.labels import means_infected, one_spelling
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.table_checks import AN_ID, why_not_a_feature
from giemsa.datamodules.table_values import folded, infer_column, truth_of
from giemsa.errors import UserError, some
from giemsa.schema import Column

MAX_FEATURES = 300
_USUAL_TARGETS = ("severe_maleria", "severe_malaria")
_USUAL_PATIENT_COLUMNS = ("patient", "patient_id", "patientid", "patient_no", "patient_number", "subject_id", "mrn")


def target_column(sheet: pd.DataFrame, name: str | None, required: bool) -> str | None:
    target = find_column(sheet, *([name] if name else _USUAL_TARGETS))
    if target is None and required:
        cause = f"The table has no column '{name}'." if name else "Which column is the target?"
        raise UserError(f"{cause} Name it with --data.target. The columns are: {some(sheet.columns, 100)}.")
    return target


def patient_column(sheet: pd.DataFrame, name: str | None, required: bool) -> str | None:
    column = find_column(sheet, *([name] if name else _USUAL_PATIENT_COLUMNS))
    if column is None and name and required:
        raise UserError(f"The table has no column '{name}'. It has: {some(sheet.columns, 100)}.")
    if column and required and len(blank := sheet.index.difference(folded(sheet[column]).index)):
        raise UserError(f"Column '{column}' names no patient in row {some(blank)}. Fill it in.")
    return column


def feature_columns(
    sheet: pd.DataFrame, options: dict[str, list[str]], reserved: set[str | None], knows_patients: bool
) -> tuple[list[Column], list[str]]:
    """The features, and a note on each column that is left out. `options` holds `drop`, `keep` and `categorical`."""
    named: dict[str, set[str | None]] = {}
    for option, names in options.items():
        if unknown := [name for name in names if find_column(sheet, name) is None]:
            raise UserError(f"--data.{option} names {some(unknown)}, but the columns are: {some(sheet.columns, 100)}.")
        named[option] = {find_column(sheet, name) for name in names}
    columns, notes = [], []
    for name in sheet.columns:
        if name in reserved | named["drop"]:
            continue
        reason = None if name in named["keep"] else why_not_a_feature(name, sheet[name])
        if reason is None:
            columns.append(infer_column(name, sheet[name], name in named["categorical"]))
            continue
        notes.append(f"Column '{name}' is not learned from: {reason}.")
        if reason == AN_ID and not knows_patients and folded(sheet[name]).duplicated().any():
            raise UserError(
                f"Column '{name}' looks like an id and repeats. If it is the patient, give --data.patient_column "
                f"'{name}'; if not, give --data.drop '{name}' or --data.keep '{name}'."
            )
    if not 0 < len(columns) <= MAX_FEATURES:
        raise UserError(f"The table has {len(columns)} columns to learn from; it needs 1 to {MAX_FEATURES}.")
    return columns, notes


def labels_in(sheet: pd.DataFrame, target: str, purpose: Purpose) -> np.ndarray:
    text = folded(sheet[target])
    if purpose != "predict" and len(blank := sheet.index.difference(text.index)):
        raise UserError(f"Row {some(blank)}, column '{target}': the target is missing. Fill it in, or remove the row.")
    labels = one_spelling(sheet[target][text.index])
    truth = text.map({cell: truth_of(cell) for cell in set(text)})
    # Every spelling of yes and no gives the same classes, and so the same result.
    labels = labels.mask(truth.notna(), truth.map({1.0: "1", 0.0: "0"}))
    counts = labels.value_counts()
    if purpose == "fit" and len(counts) == 1:
        raise UserError(f"Column '{target}' is '{counts.index[0]}' in every row; training needs two classes.")
    if purpose != "predict" and len(counts) > 2:
        usual = sorted(counts.index, key=lambda name: means_infected(name) is None)[:2]
        strays = sheet[target][labels.index[~labels.isin(usual)]]
        raise UserError(
            f"Row {strays.index[0]}, column '{target}' holds '{strays.iloc[0]}', but the target must have two "
            f"classes ({' and '.join(usual)}); {len(strays):,} rows hold something else."
        )
    return labels.reindex(sheet.index, fill_value="").to_numpy()
