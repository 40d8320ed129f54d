"""The data module for a clinic's table."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from scipy.stats import poisson

from giemsa.batches import Batch
from giemsa.datamodules.base import Purpose, SampleDataModule
from giemsa.datamodules.labels import means_infected, one_spelling
from giemsa.datamodules.sheets import find_column, read_sheet
from giemsa.datamodules.splits import deal, linked_groups, split_name
from giemsa.datamodules.table_checks import chance_of_equal_rows, gives_away, why_not_a_feature
from giemsa.datamodules.table_values import folded, infer_column, table_decimal_mark, truth_of, values_of
from giemsa.errors import UserError, some
from giemsa.schema import Column
from giemsa.spelling import plain

MAX_FEATURES = 300
_USUAL_TARGETS = ("severe_maleria", "severe_malaria")
_USUAL_PATIENT_COLUMNS = ("patient", "patient_id", "patientid", "patient_no", "patient_number", "subject_id", "mrn")
# Symptoms go together, so people agree more often than independent columns would.
_DEPENDENCE_MARGIN = 10


class ClinicalTable(SampleDataModule):
    """A CSV, TSV or xlsx table with one row for each patient or visit, and a two-class target.

    Args:
        target: The column to predict. `severe_malaria` is found by itself.
        patient_column: The column that keeps a patient's rows together. `patient` and `patient_id` are found
            by themselves. It is never a feature.
        drop: Columns not to learn from.
        keep: Columns to learn from although they look like an id or give the target away.
        categorical: Columns to read as categories although they hold numbers.
        decimal: The decimal mark, for a table whose numbers leave it open, such as 1,250.
    """

    unit = "row"
    # Not the digest: two models may use other columns of one table.
    identifying = ("id", "label", "patient")

    def __init__(
        self,
        path: str | None = None,
        target: str | None = None,
        patient_column: str | None = None,
        drop: list[str] | str | None = None,
        keep: list[str] | str | None = None,
        categorical: list[str] | str | None = None,
        decimal: Literal["point", "comma"] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(path=path, **kwargs)
        # No validation split: the winner's out-of-fold predictions on the training rows serve as one.
        self.shares = {"train": 0.7, "test": 0.3}
        self.target, self.patient_column, self.decimal = target, patient_column, decimal
        self.named = {
            option: [names] if isinstance(names, str) else names or []
            for option, names in (("drop", drop), ("keep", keep), ("categorical", categorical))
        }
        self.columns: list[Column] = []
        self.values = np.empty((0, 0))
        self.unseen: list[str] = []
        self.rows_are_distinctive = True

    def locate(self) -> Path:
        if self.path is None:
            raise UserError(
                "Give --data.path: a .csv, .tsv or .xlsx table. To try without one, use --config clinical_demo."
            )
        return self.path

    def read(self, model: Any, purpose: Purpose) -> pd.DataFrame:
        if not hasattr(model, "columns"):
            raise UserError(f"{type(model).__name__} does not take a table. Use one preset, such as clinical.")
        sheet = read_sheet(self.locate())
        mark = {"point": ".", "comma": ",", None: table_decimal_mark(sheet) or sheet.attrs["decimal"]}[self.decimal]
        target = self._target_column(sheet, required=purpose != "predict")
        patient = self._patient_column(sheet, required=purpose == "fit")
        split = find_column(sheet, "split") if purpose == "fit" else None
        samples = pd.DataFrame(
            {
                "id": [str(number) for number in range(1, len(sheet) + 1)],
                "patient": one_spelling(sheet[patient]).to_numpy() if patient else "",
                "label": _labels(sheet, target, purpose) if target else "",
                "split": _ready_made_splits(sheet[split]) if split else "",
            }
        )
        if purpose == "fit":
            self.target = target
            self.columns = self._feature_columns(sheet, {target, patient, split})
        else:
            self.columns = model.columns
        self.values = self._read_values(sheet, mark)
        if purpose == "fit":
            self._refuse_giveaways(samples["label"].to_numpy())
        return samples.assign(digest=self._digests(samples, model, purpose))

    def chance_matches(self, n_seen: int) -> int:
        expected = len(self.values) * n_seen * chance_of_equal_rows(self.values) * _DEPENDENCE_MARGIN
        return int(min(poisson.ppf(0.999, expected), 0.1 * len(self.values)))

    def loader(self, rows: np.ndarray) -> "_OneBatch":
        batch = {
            "row": rows,
            "label": self.class_indices()[rows],
            "weight": np.ones(len(rows), dtype=np.float32),
            "values": self.values[rows],
        }
        return _OneBatch({name: torch.from_numpy(array) for name, array in batch.items()})

    def train_dataloader(self) -> "_OneBatch":
        return self.loader(self.rows("train"))

    def training_folds(self, n_folds: int) -> np.ndarray:
        """A fold for each training row, with patients and copies kept together."""
        rows = self.rows("train")
        labels = self.class_indices()[rows]
        fold_of = deal(linked_groups(self.samples)[rows], labels, [1.0] * n_folds, self.seed)
        if len(set(zip(fold_of, labels, strict=True))) < 2 * n_folds:
            raise UserError(
                f"Too few patients: each class needs {n_folds} among the training rows, one for each fold. "
                "Add patients, or lower --model.cv_folds."
            )
        return fold_of

    def _target_column(self, sheet: pd.DataFrame, required: bool) -> str | None:
        target = find_column(sheet, *([self.target] if self.target else _USUAL_TARGETS))
        if target is None and required:
            cause = f"The table has no column '{self.target}'." if self.target else "Which column is the target?"
            raise UserError(f"{cause} Name it with --data.target. The columns are: {some(sheet.columns, 100)}.")
        return target

    def _patient_column(self, sheet: pd.DataFrame, required: bool) -> str | None:
        column = find_column(sheet, *([self.patient_column] if self.patient_column else _USUAL_PATIENT_COLUMNS))
        if column is None and self.patient_column and required:
            raise UserError(f"The table has no column '{self.patient_column}'. It has: {some(sheet.columns, 100)}.")
        if column and required and len(blank := sheet.index.difference(folded(sheet[column]).index)):
            raise UserError(f"Column '{column}' names no patient in row {some(blank)}. Fill it in.")
        return column

    def _feature_columns(self, sheet: pd.DataFrame, reserved: set[str | None]) -> list[Column]:
        named: dict[str, set[str | None]] = {}
        for option, names in self.named.items():
            if unknown := [name for name in names if find_column(sheet, name) is None]:
                raise UserError(
                    f"--data.{option} names {some(unknown)}, but the columns are: {some(sheet.columns, 100)}."
                )
            named[option] = {find_column(sheet, name) for name in names}
        columns = []
        for name in sheet.columns:
            if name in reserved | named["drop"]:
                continue
            reason = None if name in named["keep"] else why_not_a_feature(name, sheet[name])
            if reason is None:
                columns.append(infer_column(name, sheet[name], name in named["categorical"]))
                continue
            self.notes.append(f"Column '{name}' is not learned from: {reason}.")
            repeats = folded(sheet[name]).duplicated().any()
            if reason == "it is an id" and repeats and not self._patient_column(sheet, required=False):
                raise UserError(
                    f"Column '{name}' looks like an id and repeats. If it is the patient, give --data.patient_column "
                    f"'{name}'; if not, give --data.drop '{name}' or --data.keep '{name}'."
                )
        if not 0 < len(columns) <= MAX_FEATURES:
            raise UserError(f"The table has {len(columns)} columns to learn from; it needs 1 to {MAX_FEATURES}.")
        return columns

    def _read_values(self, sheet: pd.DataFrame, mark: str | None) -> np.ndarray:
        if missing := [column.name for column in self.columns if find_column(sheet, column.name) is None]:
            raise UserError(f"The table lacks columns that the model needs: {some(missing, 20)}.")
        values, unseen = [], pd.Series("", index=sheet.index, dtype=object)
        for column in self.columns:
            column_values, strays = values_of(column, sheet[find_column(sheet, column.name)], mark)
            values.append(column_values)
            if len(strays):
                unseen[strays.index] += f"{column.name}: " + strays + "; "
                self.caveats.append(
                    f"Column '{column.name}' holds categories that the model never saw ({some(strays.unique())}; "
                    f"row {some(strays.index)}). They count as missing, and those rows are marked for referral."
                )
        self.unseen = unseen.str.removesuffix("; ").tolist()
        return np.column_stack(values)

    def _refuse_giveaways(self, labels: np.ndarray) -> None:
        kept = set(map(plain, self.named["keep"]))
        telling = [
            column.name
            for column, values in zip(self.columns, self.values.T, strict=True)
            if plain(column.name) not in kept and gives_away(column, values, labels == labels[0])
        ]
        if telling:
            listed = ", ".join(telling)
            raise UserError(
                f"By itself, {' and '.join(map(repr, telling))} gives the target '{self.target}' away. "
                "If it is recorded after the diagnosis,"
                f" leave it out with --data.drop '[{listed}]'. If it is known beforehand, "
                f"learn from it with --data.keep '[{listed}]'."
            )

    def _digests(self, samples: pd.DataFrame, model: Any, purpose: Purpose) -> list[str]:
        """Equal rows are copies, unless the columns are so few that different people often agree."""
        if purpose == "fit":
            chance_twins = len(samples) * chance_of_equal_rows(self.values) * _DEPENDENCE_MARGIN
            self.rows_are_distinctive = bool(chance_twins < 0.1)
        else:
            self.rows_are_distinctive = model.rows_are_distinctive
        # Adding 0 makes -0.0 equal 0.0.
        contents = [row.tobytes() for row in np.nan_to_num(self.values, nan=np.inf) + 0.0]
        if not self.rows_are_distinctive:
            contents = [content + number.encode() for content, number in zip(contents, samples["id"], strict=True)]
        elif purpose == "fit" and (copies := len(contents) - len(set(contents))):
            self.notes.append(f"{copies:,} rows repeat another row, and stay on its side of every split.")
        return [hashlib.sha256(content).hexdigest()[:32] for content in contents]


class _OneBatch:
    """Lightning would take a list for several loaders."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __iter__(self) -> Iterator[Batch]:
        yield self.batch

    def __len__(self) -> int:
        return 1


def _labels(sheet: pd.DataFrame, target: str, purpose: Purpose) -> np.ndarray:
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


def _ready_made_splits(cells: pd.Series) -> np.ndarray:
    names = cells.map(split_name)
    if names.isna().any():
        row = names.index[names.isna()][0]
        raise UserError(f"Row {row}, column '{cells.name}': '{cells[row]}' is not train, val or test.")
    return names.to_numpy()
