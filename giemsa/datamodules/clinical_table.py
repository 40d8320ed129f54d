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
from giemsa.datamodules.labels import one_spelling
from giemsa.datamodules.sheets import find_column, read_sheet
from giemsa.datamodules.split_names import named_splits
from giemsa.datamodules.splits import deal, linked_groups
from giemsa.datamodules.table_checks import chance_of_equal_rows, refuse_giveaways
from giemsa.datamodules.table_columns import feature_columns, labels_in, patient_column, target_column
from giemsa.datamodules.table_values import table_decimal_mark, values_of
from giemsa.errors import UserError, some
from giemsa.provenance import Provenance
from giemsa.schema import Column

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
        target = target_column(sheet, self.target, required=purpose != "predict")
        patient = patient_column(sheet, self.patient_column, required=purpose == "fit")
        split = find_column(sheet, "split") if purpose == "fit" else None
        samples = pd.DataFrame(
            {
                "id": [str(number) for number in range(1, len(sheet) + 1)],
                "patient": one_spelling(sheet[patient]).to_numpy() if patient else "",
                "label": labels_in(sheet, target, purpose) if target else "",
                "split": named_splits(sheet[split]).to_numpy() if split else "",
            }
        )
        if purpose == "fit":
            self.target = target
            self.columns, notes = feature_columns(sheet, self.named, {target, patient, split}, patient is not None)
            self.notes += notes
        else:
            self.columns = model.columns
        self.values = self._read_values(sheet, mark)
        if purpose == "fit":
            refuse_giveaways(self.columns, self.values, samples["label"].to_numpy(), str(target), self.named["keep"])
        return samples.assign(digest=self._digests(samples, model, purpose))

    def copies_of_seen(self, samples: pd.DataFrame, provenance: Provenance) -> np.ndarray:
        equal, n_seen = super().copies_of_seen(samples, provenance), len(provenance.seen_contents)
        expected = len(self.values) * n_seen * chance_of_equal_rows(self.values) * _DEPENDENCE_MARGIN
        return equal & (equal.sum() > min(poisson.ppf(0.999, expected), 0.1 * len(self.values)))

    def describe(self) -> list[str]:
        features = some((column.name for column in self.columns), 25)
        return [f"Predicting '{self.target}' from {len(self.columns)} columns: {features}."]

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
