"""The data module for a clinic's table."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
import torch

from giemsa.batches import TableBatch
from giemsa.datamodules.base import SampleDataModule
from giemsa.datamodules.labels import one_spelling
from giemsa.datamodules.sheets import find_column, read_sheet
from giemsa.datamodules.split_names import named_splits
from giemsa.datamodules.splits import linked_groups, stratified_group_split
from giemsa.datamodules.tables import columns as table_columns
from giemsa.datamodules.tables import copies as table_copies
from giemsa.datamodules.tables import ranges as table_ranges
from giemsa.datamodules.tables.checks import refuse_giveaways
from giemsa.datamodules.tables.description import describe_columns
from giemsa.datamodules.tables.missing import MissingCodes, blank_missing, codes_by_column
from giemsa.datamodules.tables.values import flag, folded, table_decimal_mark, values_of
from giemsa.datamodules.tables.visits import find_patient_marks
from giemsa.errors import UserError, format_list
from giemsa.inputs import Inputs, Purpose, TableInputs, TableTrainingData
from giemsa.runs.provenance import Provenance
from giemsa.schema import Column
from giemsa.spelling import patient_key


class ClinicalTable(SampleDataModule[TableInputs]):
    """A CSV, TSV or xlsx table with one row for each patient or visit, and a two-class target.

    Args:
        target: The column to predict. `severe_malaria` is found by itself.
        patient_column: The column that keeps a patient's rows together. By default it is found by its name or by
            how its values repeat. It is never a feature.
        drop: Columns not to learn from.
        keep: Columns to learn from although they look like an id or give the target away.
        categorical: Columns to read as categories although they hold numbers.
        decimal: The decimal mark, for a table whose numbers leave it open, such as 1,250.
        missing: The table's own codes for a missing value: a list for all columns, or a list for each by name.
            An empty list says that a column has none.
    """

    takes = TableInputs
    unit = "row"
    ids_are_positions = True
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
        missing: MissingCodes = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(path=path, **kwargs)
        # No validation split: the winner's out-of-fold predictions on the training rows serve as one.
        self.shares = {"train": 0.7, "test": 0.3}
        self.target, self.patient_column, self.decimal, self.missing = target, patient_column, decimal, missing
        self.named = {
            option: [names] if isinstance(names, str) else names or []
            for option, names in (("drop", drop), ("keep", keep), ("categorical", categorical))
        }
        self.columns: list[Column] = []
        self.values = np.empty((0, 0))
        # For each row, its unseen categories and its values outside the training range, as "column: value".
        self.unseen: list[str] = []
        self.out_of_range: list[str] = []
        self.rows_are_distinctive = True
        self._sheet_rows = pd.Index([])
        # Training rows of a trained model, which show how often people agree by chance.
        self._background: np.ndarray | None = None

    def locate(self) -> Path:
        if self.path is None:
            raise UserError(
                "Give --data.path: a .csv, .tsv or .xlsx table. To try without one, use --config clinical_demo."
            )
        return self.path

    def load(self, inputs: Inputs, purpose: Purpose) -> None:
        if not self.samples.empty:
            return
        super().load(inputs, purpose)
        # The ranges come from training rows alone, so they wait for the split. Format 1 stored none.
        training = self.values[self.rows("train")] if purpose.learns else self._background
        if training is not None and not any(column.bounds for column in self.columns):
            self.columns = [table_ranges.with_bounds(*pair) for pair in zip(self.columns, training.T, strict=True)]
        self.out_of_range, remarks = table_ranges.find_out_of_range(self.columns, self.values, self._sheet_rows)
        (self.notes if purpose.learns or self.own_split else self.caveats).extend(remarks)

    def read(self, inputs: TableInputs, purpose: Purpose) -> pd.DataFrame:
        sheet, fitting = read_sheet(self.locate()), purpose.learns
        mark = {"point": ".", "comma": ",", None: table_decimal_mark(sheet) or sheet.attrs["decimal"]}[self.decimal]
        target = table_columns.target_column(sheet, self.target, required=purpose.needs_labels)
        patient = table_columns.patient_column(sheet, self.patient_column, required=fitting)
        split = find_column(sheet, "split")
        sheet, self._sheet_rows = blank_missing(sheet, self.missing, spared={target, patient}), sheet.index
        self._background = inputs.background
        samples = pd.DataFrame(
            {
                "id": [str(number) for number in range(1, len(sheet) + 1)],
                "patient": "",
                "label": table_columns.labels_in(sheet, target, purpose, fitting or self.own_split) if target else "",
                "split": named_splits(sheet[split]).to_numpy() if split and fitting else "",
            }
        )
        others = [name for name in sheet if name not in (target, patient, split)]
        if fitting:
            self.target = target
            patient, groups, people = self._learn_columns(sheet, others, patient, samples, mark)
            samples["copies"] = self._link_copies(groups, people, samples)
        else:
            self.columns, self.rows_are_distinctive = list(inputs.columns), inputs.rows_are_distinctive
            self._read_values(sheet, mark, report=not self.own_split)
            used = {find_column(sheet, column.name) for column in self.columns}
            unused = [name for name in others if name not in used]
            patient = patient or table_columns.later_patient_column(sheet, unused, target, inputs.provenance)
        if patient:
            samples["patient"] = _patients_in(sheet[patient])
        return samples.assign(digest=self._digests(samples["id"]))

    def signatures(self, rows: np.ndarray) -> torch.Tensor:
        """A hash of each row's values, and one of those that mark its patient."""
        hashes = [table_copies.hash_rows(self.values[rows][:, used]) for used in (slice(None), self._patient_marks())]
        return torch.from_numpy(np.column_stack(hashes))

    def copies_of_seen(self, samples: pd.DataFrame, provenance: Provenance) -> np.ndarray:
        values = self.values[samples.index]
        reference = self._background
        if reference is None or reference.shape[1] != values.shape[1]:
            reference = self.values
        if provenance.signatures is None:
            return self._copies_in_format_1(samples, provenance, reference)
        seen, marks = provenance.signatures.numpy(), self._patient_marks()
        copies = table_copies.copies_among(values, seen[:, 0], reference)
        if marks:
            copies |= table_copies.copies_among(values[:, marks], np.unique(seen[:, 1]), reference[:, marks])
        return copies

    def describe(self) -> list[str]:
        features = format_list((column.name for column in self.columns), 25)
        headline = f"Predicting '{self.target}' from {len(self.columns)} columns: {features}."
        return [*super().describe(), headline, *describe_columns(self.columns, self.values)]

    def loader(self, rows: np.ndarray) -> "_OneBatch":
        batch = {
            "row": rows,
            "label": self.class_indices()[rows],
            "weight": np.ones(len(rows), dtype=np.float32),
            "values": self.values[rows],
        }
        return _OneBatch(cast(TableBatch, {name: torch.from_numpy(array) for name, array in batch.items()}))

    def train_dataloader(self) -> "_OneBatch":
        return self.loader(self.rows("train"))

    def training_data(self) -> TableTrainingData:
        return TableTrainingData(
            **vars(super().training_data()),
            columns=tuple(self.columns),
            rows_are_distinctive=self.rows_are_distinctive,
            values=self.values,
            assign_folds=self.training_folds,
        )

    def training_folds(self, n_folds: int) -> np.ndarray:
        """A fold for each training row, with patients and copies kept together."""
        rows = self.rows("train")
        labels = self.class_indices()[rows]
        fold_of = stratified_group_split(linked_groups(self.samples)[rows], labels, [1.0] * n_folds, self.seed)
        if len(set(zip(fold_of, labels, strict=True))) < 2 * n_folds:
            raise UserError(
                f"Too few patients: each class needs {n_folds} among the training rows, one for each fold. "
                "Add patients, or lower --model.cv_folds."
            )
        return fold_of

    def _learn_columns(
        self, sheet: pd.DataFrame, names: list[str], given_patient: str | None, samples: pd.DataFrame, mark: str | None
    ) -> tuple[str | None, np.ndarray, np.ndarray]:
        """Choose, read and vet the features.

        Returns the patient column, and the sets of rows that are one person's: without that column, and with it.
        """
        codes = codes_by_column(sheet, self.missing)
        named = table_columns.named_columns(sheet, {**self.named, "missing": list(codes)})
        candidates = [name for name in names if name not in named["keep"]]
        patient, found = table_columns.training_identifiers(
            sheet, candidates, named["drop"], self.target, given_patient
        )
        if patient != given_patient:
            self.notes.append(
                f"Column '{patient}' behaves like a patient's id, so it keeps rows together and is not learned from. "
                f"If it is none, give {flag('keep', [patient])}."
            )
        self.notes += [
            f"Column '{name}' is not learned from: {reason}."
            + " Rows that share it stay on one side of every split." * (name in found.grouping)
            for name, reason in found.reasons.items()
            if name not in named["drop"] or name in found.grouping
        ]
        features = [name for name in names if name not in {patient, *found.reasons, *named["drop"]}]
        self.columns = table_columns.feature_columns(sheet, features, named["categorical"])
        self._read_values(sheet, mark, report=False)
        table_ranges.refuse_missing_codes(self.columns, self.values, codes)
        for column, values in zip(self.columns, self.values.T, strict=True):
            if column.name not in named["keep"]:
                table_ranges.refuse_two_scales(column, values, sheet.index)

        links = [pd.Series(_patients_in(sheet[name])) for name in filter(None, (patient, *found.grouping))]
        keys = [link.map({cell: patient_key(cell) for cell in set(link)}).to_numpy() for link in links]
        if not keys or pd.Series(keys[0]).is_unique or (keys[0] == "").any():
            keys += self._patients_without_ids(samples)
        people = table_copies.link_rows(len(sheet), keys)
        self._hide_rare_levels(sheet, mark, people, spared=named["keep"] | named["categorical"])
        refuse_giveaways(self.columns, self.values, samples["label"].to_numpy(), str(self.target), self.named["keep"])
        return patient, table_copies.link_rows(len(sheet), keys[1:] if patient else keys), people

    def _patients_without_ids(self, samples: pd.DataFrame) -> list[np.ndarray]:
        is_number = [column.kind == "number" for column in self.columns]
        marks = find_patient_marks(self.values, is_number, samples["label"].to_numpy())
        if not marks:
            return []
        self.columns = [replace(column, marks_patient=index in marks) for index, column in enumerate(self.columns)]
        names = format_list((self.columns[index].name for index in marks), 10)
        self.caveats.append(
            f"Patients seem to have several rows, but no column names them. Rows that agree in {names} stay on one "
            "side of every split, and the intervals may be too narrow. If you can, add a patient column."
        )
        return [table_copies.hash_rows(self.values[:, marks]).astype(str)]

    def _patient_marks(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.marks_patient]

    def _hide_rare_levels(
        self, sheet: pd.DataFrame, mark: str | None, people: np.ndarray, spared: set[str | None]
    ) -> None:
        common = [
            column if column.name in spared else table_columns.without_rare_levels(column, values, people)
            for column, values in zip(self.columns, self.values.T, strict=True)
        ]
        if changed := [before.name for before, after in zip(self.columns, common, strict=True) if before != after]:
            self.notes.append(
                f"In {format_list(changed)}, "
                f"texts that fewer than {table_columns.FEWEST_IN_A_CATEGORY} patients have count "
                "as missing, since they could identify someone. Their rows are marked for referral."
            )
            self.columns = [column for column in common if column.levels or column.kind != "category"]
            table_columns.refuse_feature_count(len(self.columns))
            self._read_values(sheet, mark, report=False)
        table_columns.refuse_many_levels(self.columns)

    def _link_copies(self, groups: np.ndarray, people: np.ndarray, samples: pd.DataFrame) -> np.ndarray:
        """Join the groups that share a row's values."""
        self.rows_are_distinctive = table_copies.are_distinctive(self.values)
        hashes = table_copies.hash_rows(self.values)
        together = table_copies.rows_to_keep_together(self.values, hashes, samples["label"].to_numpy())
        if not self.rows_are_distinctive and table_copies.would_chain_patients(people, hashes, together):
            together[:] = False
        tested = (samples["split"] == "test").to_numpy()
        if tested.any() and not tested.all() and not self.rows_are_distinctive:
            # Twins by chance are no reason to refuse a ready-made split.
            training = self.values[~tested]
            if not table_copies.copies_among(self.values[tested], hashes[~tested], training).any():
                together &= ~np.isin(hashes, hashes[tested])
        if repeats := int(together.sum()) - len(set(hashes[together])):
            self.notes.append(f"{repeats:,} rows repeat another row, and stay on its side of every split.")
        return table_copies.link_rows(len(groups), [groups, np.where(together, hashes.astype(str), "")]).astype(str)

    def _copies_in_format_1(self, samples: pd.DataFrame, provenance: Provenance, reference: np.ndarray) -> np.ndarray:
        """A narrow table's digests match only in the same order, so the stored training rows stand in for them."""
        values = self.values[samples.index]
        tries = len(provenance.seen_contents) if self.rows_are_distinctive else 1
        expected = tries * table_copies.chance_of_agreeing(values, reference)
        copies = table_copies.beyond_chance(provenance.saw_content(samples), expected)
        if reference is self._background:
            copies |= table_copies.copies_among(values, table_copies.hash_rows(reference), reference)
        return copies

    def _read_values(self, sheet: pd.DataFrame, mark: str | None, report: bool) -> None:
        if missing := [column.name for column in self.columns if find_column(sheet, column.name) is None]:
            raise UserError(f"The table lacks columns that the model needs: {format_list(missing, 20)}.")
        values, unseen = [], pd.Series("", index=sheet.index, dtype=object)
        for column in self.columns:
            column_values, strays = values_of(column, sheet[find_column(sheet, column.name)], mark)
            values.append(column_values)
            if len(strays):
                unseen[strays.index] += f"{column.name}: " + strays + "; "
            if len(strays) and report:
                self.caveats.append(
                    f"Column '{column.name}' holds categories that the model never saw "
                    f"({format_list(strays.unique())}; "
                    f"row {format_list(strays.index)}). They count as missing, and those rows are marked for referral."
                )
        self.values, self.unseen = np.column_stack(values), unseen.str.removesuffix("; ").tolist()

    def _digests(self, ids: pd.Series) -> list[str]:
        """What finds a row of the run's own split again. Where different people often agree, that takes its place."""
        contents = table_copies.row_bytes(self.values)
        if not self.rows_are_distinctive:
            contents = [content + number.encode() for content, number in zip(contents, ids, strict=True)]
        return [hashlib.sha256(content).hexdigest()[:32] for content in contents]


def _patients_in(cells: pd.Series) -> np.ndarray:
    return one_spelling(cells[folded(cells).index]).reindex(cells.index, fill_value="").to_numpy()


class _OneBatch:
    """Lightning would take a list for several loaders."""

    def __init__(self, batch: TableBatch) -> None:
        self.batch = batch

    def __iter__(self) -> Iterator[TableBatch]:
        yield self.batch

    def __len__(self) -> int:
        return 1
