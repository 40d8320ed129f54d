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

_FEWEST_CHANGES = 6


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
    if ids_are_positions and (by_content >= 0).mean() < 0.5 and not samples["patient"].ne("").all():
        unverifiable |= not _labels_show_same_order(samples["label"], earlier["label"].reindex(by_id, fill_value=""))
    if ids_are_positions and (moved or unverifiable):
        if samples["patient"].eq("").all():
            _refuse_if_most_are_lost(earlier, by_content)
        by_id[:] = -1
    position = np.where(by_content >= 0, by_content, by_id)
    return earlier[["label", "split"]].reindex(position, fill_value="").set_axis(samples.index)


def _labels_show_same_order(labels: pd.Series, earlier_labels: pd.Series) -> bool:
    """Whether far fewer labels differ than would if each row had moved by one. A list without labels is trusted."""
    if earlier_labels.eq("").all():
        return True
    changed = changed_labels(labels, earlier_labels.set_axis(labels.index)).sum()
    if_moved = (labels != labels.shift(fill_value=labels.iloc[0])).sum()
    # Labels that are sorted stay in place when the rows of each class are sorted anew.
    return bool(if_moved >= _FEWEST_CHANGES and changed <= if_moved / 3)


def _refuse_if_most_are_lost(earlier: pd.DataFrame, by_content: np.ndarray) -> None:
    if (found := int((by_content >= 0).sum())) < len(earlier) / 2:
        raise UserError(
            f"{f'Only {found:,} of the' if found else 'None of the test'} samples in --data.splits can be found in "
            "this table: the values differ, and the labels do not show that the rows are in the same order. Give the "
            "table with that run's columns and values, or in that run's order, or leave out --data.splits."
        )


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


def describe_kept_split(
    split: pd.Series, matched: pd.Series, earlier: pd.Series, unit: str
) -> tuple[list[str], list[str]]:
    """Notes and caveats."""
    notes, caveats = ["The split is that of an earlier run."], []
    if new := int(matched.eq("").sum()):
        notes.append(f"{new:,} new {unit}s stay with their patient, or are trained on.")
    was, now = int(earlier.eq("test").sum()), int(split.eq("test").sum())
    if not was == now == matched.eq("test").sum():
        caveats.append(f"The test set has changed: it had {was:,} {unit}s, and now has {now:,}.")
    return notes, caveats


def changed_labels(labels: pd.Series, earlier_labels: pd.Series) -> pd.Series:
    return (earlier_labels != "") & (labels.map(normalise_value) != earlier_labels.map(normalise_value))
