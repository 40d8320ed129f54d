"""Keeping an earlier run's split, so that corrected labels or added samples move nobody across it."""

from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.sheets import find_column, read_sheet
from giemsa.datamodules.split_names import named_splits
from giemsa.datamodules.splits import linked_groups
from giemsa.errors import UserError, format_list
from giemsa.files import unescape_formulas
from giemsa.spelling import normalise_value, patient_key


def read_splits(path: Path) -> pd.DataFrame:
    """A run's splits.csv, which a spreadsheet may have saved since. A column that it lacks is empty."""
    path = path / "splits.csv" if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"--data.splits takes a run's splits.csv, and there is no {path}.")
    sheet = read_sheet(path)
    columns = {name: find_column(sheet, name) for name in ("id", "patient", "label", "digest", "split")}
    if not (columns["id"] and columns["split"]):
        raise UserError(
            f"--data.splits needs the columns id and split, and {path.name} has {format_list(sheet.columns, 8)}."
        )
    table = pd.DataFrame({name: unescape_formulas(sheet[column]) if column else "" for name, column in columns.items()})
    return table.assign(split=named_splits(sheet[columns["split"]])).reset_index(drop=True)


def match_earlier(samples: pd.DataFrame, earlier: pd.DataFrame, ids_are_positions: bool) -> pd.DataFrame:
    """The earlier label and split of each sample, found by content or else by id; empty for a new sample."""

    def numbered_contents(table: pd.DataFrame) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([table["digest"], table.groupby("digest").cumcount()])

    if earlier["id"].duplicated().any():
        raise UserError(f"--data.splits lists {format_list(earlier['id'][earlier['id'].duplicated()])} more than once.")
    by_content = numbered_contents(earlier).get_indexer(numbered_contents(samples))
    by_id = pd.Index(earlier["id"]).get_indexer(samples["id"])
    # Once a table's rows have moved, a row's number names someone else.
    patients = samples["patient"].map(patient_key).to_numpy(), earlier["patient"].map(patient_key).to_numpy()[by_id]
    moved = ((by_content >= 0) & (by_content != by_id)).any() or ((by_id >= 0) & (patients[0] != patients[1])).any()
    unverifiable = (by_content < 0).all() and len(samples) != len(earlier)
    if ids_are_positions and (moved or unverifiable):
        by_id[:] = -1
    position = np.where(by_content >= 0, by_content, by_id)
    return earlier[["label", "split"]].reindex(position, fill_value="").set_axis(samples.index)


def kept_splits(samples: pd.DataFrame, matched: pd.Series, earlier: pd.DataFrame, by_patient: bool) -> pd.Series:
    """The matched splits. A new sample joins its patient or its copies, and a new patient is trained on."""
    split = matched.replace("", None)
    if by_patient:
        known = earlier[earlier["patient"] != ""]
        of_patient = known.groupby(known["patient"].map(patient_key))["split"].first()
        split = split.fillna(samples["patient"].map(patient_key).map(of_patient))
    split = split.fillna(split.groupby(linked_groups(samples, by_patient)).transform("first"))
    if not split.eq("test").any():
        raise UserError("None of the test samples in --data.splits is in this data. Give the data of that run.")
    return split.fillna("train")


def changed_labels(labels: pd.Series, earlier_labels: pd.Series) -> pd.Series:
    return (earlier_labels != "") & (labels.map(normalise_value) != earlier_labels.map(normalise_value))
