"""The data module for a clinic's table."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
import torch

from giemsa.batches import TableBatch
from giemsa.datamodules.extras import as_extras
from giemsa.datamodules.samples import SampleDataModule
from giemsa.datamodules.sheets import find_column, read_sheet
from giemsa.datamodules.split_names import named_splits
from giemsa.datamodules.splits import linked_groups, stratified_group_split
from giemsa.datamodules.tables import columns as table_columns
from giemsa.datamodules.tables import copies as table_copies
from giemsa.datamodules.tables import referrals
from giemsa.datamodules.tables.description import describe_columns
from giemsa.datamodules.tables.features import TrainingTable
from giemsa.datamodules.tables.missing import MissingCodes, blank_missing
from giemsa.datamodules.tables.overlap import refuse_known_ids
from giemsa.datamodules.tables.people import People, later_people
from giemsa.datamodules.tables.pressures import pressure_columns, with_pressures_parted
from giemsa.datamodules.tables.ranges import with_ranges
from giemsa.datamodules.tables.readings import Features, Reading, read_beside, read_features
from giemsa.datamodules.tables.seen_rows import SeenRows
from giemsa.datamodules.tables.target import (
    ClassChoice,
    chosen_classes,
    labels_in,
    refuse_unknown_classes,
    renamed_classes,
)
from giemsa.datamodules.values import table_decimal_mark
from giemsa.errors import UserError, format_list
from giemsa.evaluation.predictions import Reason
from giemsa.inputs import Inputs, Purpose, TableInputs, TableTrainingData
from giemsa.runs.provenance import Provenance
from giemsa.schema import Column

# Among the settings that a model remembers of its data.
_WHOLE_ROW_COLUMNS = "whole_row_columns"


class ClinicalTable(SampleDataModule[TableInputs]):
    """A CSV, TSV or xlsx table with one row for each patient or visit, and a target of two or more classes.

    Args:
        target: The column to predict. `severe_malaria` is found by itself.
        patient_column: The column that keeps a patient's rows together. By default it is found by its name or by
            how its values repeat. It is never a feature.
        classes: The target's classes to keep, as in `[mild, severe]`, or to merge, as in
            `{positive: [mild, severe], negative: [none]}`. The rows of any other class are left out.
        features: The columns to learn from; by default, all that can be. `first..last` names a run of columns.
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
        classes: ClassChoice = None,
        features: list[str | int] | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(path=path, **kwargs)
        # No validation split: the winner's out-of-fold predictions on the training rows serve as one.
        self.shares = {"train": 0.7, "test": 0.3}
        self.target, self.patient_column, self.decimal, self.missing = target, patient_column, decimal, missing
        self.class_choice = classes
        self.feature_choice = [features] if isinstance(features, str) else [*map(str, features)] if features else None
        self.named = {
            option: [names] if isinstance(names, str) else names or []
            for option, names in (("drop", drop), ("keep", keep), ("categorical", categorical))
        }
        self.features: Features
        # For each reason and row, the columns and values for which the row is referred.
        self.referrals: dict[Reason, np.ndarray] = {}
        self.rows_are_distinctive = True
        # The targets of the rows that --data.classes leaves out.
        self.excluded = pd.Series(dtype=object)
        self._people: People
        self._whole: Reading | None = None
        self._aliases: np.ndarray | str = ""
        # Training rows of a trained model, which show how often people agree by chance.
        self._background: np.ndarray | None = None

    @property
    def columns(self) -> list[Column]:
        return self.features.columns

    @property
    def values(self) -> np.ndarray:
        return self.features.values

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
        # The ranges come from training rows alone, so they wait for the split.
        features, training = self.features, self.values[self.rows("train")] if purpose.learns else self._background
        if training is not None:
            features.columns = with_ranges(features.columns, training)
        unseen = referrals.find_unseen_categories(features)
        found = {
            Reason.UNSEEN_CATEGORY: unseen,
            Reason.OUT_OF_RANGE: referrals.find_out_of_range(features),
            Reason.UNSEEN_UNIT: referrals.find_unseen_units(features, training),
            Reason.INCOMPLETE: referrals.find_incomplete(features),
        }
        self.referrals = {reason: check.details.to_numpy() for reason, check in found.items()}
        if purpose.learns or self.own_split:
            # In the training table, those categories are the rare texts that could name someone.
            self.notes += [remark for check in found.values() if check is not unseen for remark in check.remarks]
        else:
            self.caveats += [remark for check in found.values() for remark in check.remarks]

    def read(self, inputs: TableInputs, purpose: Purpose) -> pd.DataFrame:
        sheet, fitting = read_sheet(self.locate()), purpose.learns
        mark = {"point": ".", "comma": ",", None: table_decimal_mark(sheet) or sheet.attrs["decimal"]}[self.decimal]
        target = table_columns.target_column(sheet, self.target, required=purpose.needs_labels)
        ids = pd.Series([str(number) for number in range(1, len(sheet) + 1)], index=sheet.index)
        if target and self.class_choice is not None:
            sheet = self._with_chosen_classes(sheet, target, purpose)
        patient = table_columns.patient_column(sheet, self.patient_column, required=fitting)
        split = find_column(sheet, "split")
        sheet = blank_missing(sheet, self.missing, spared={target, patient})
        self._background = inputs.background
        samples = pd.DataFrame(
            {
                "id": ids[sheet.index].to_numpy(),
                "patient": "",
                "label": self._labels_in(sheet[target], inputs, purpose) if target else "",
                "split": named_splits(sheet[split]).to_numpy() if split and fitting else "",
            }
        )
        others = [name for name in sheet if name not in (target, patient, split)]
        extras = as_extras(sheet, (target, split)).set_axis(samples.index)
        if fitting:
            assert target is not None
            self.target = target
            dividing = find_column(sheet, self.grouping.dividing_column or "")
            chosen = self._chosen_features(sheet, others, dividing)
            table = TrainingTable(sheet, others, mark, self.named, self.missing, chosen)
            samples = table.learn(samples, target, patient, self.patient_column is not None, dividing)
            self.features, self._whole, self._people = table.features, table.whole, table.people
            if self.feature_choice is not None:
                table.refuse_unlearned(self.feature_choice)
            table.refuse_codes_in(self.grouping.columns_in(sheet))
            self._aliases = table.aliases
            self.notes += table.notes
            self.caveats += table.caveats
            self.rows_are_distinctive = table_copies.are_distinctive(table.features.values)
        else:
            parted = pressure_columns(sheet, others, inputs.columns)
            sheet = with_pressures_parted(sheet, parted, self.missing)
            self.features = read_features(sheet, list(inputs.columns), mark)
            if purpose.needs_labels and inputs.provenance is not None:
                self._whole = self._whole_rows_again(sheet, inputs.provenance, mark)
            self.rows_are_distinctive = inputs.rows_are_distinctive
            used = {*parted, *(find_column(sheet, column.name) for column in inputs.columns)}
            unused, is_chosen = [name for name in others if name not in used], self.patient_column is not None
            self._people = later_people(sheet, unused, target, patient, is_chosen, inputs.provenance)
        people = self._people
        if purpose.needs_labels and people.column and (unnamed := int(people.patients.eq("").sum())):
            self.caveats.append(
                f"Column '{people.column}' names no patient in {unnamed:,} rows. Each counts as its own patient, so "
                "the scores may be too high and their intervals too narrow."
            )
        self.grouping.hidden = {patient, *(find_column(sheet, column.name) for column in self.columns)}
        self.grouping.decimal_mark = mark
        digests = table_copies.digests_of(self.values, None if self.rows_are_distinctive else samples["id"])
        return samples.assign(patient=people.patients.to_numpy(), digest=digests).join(extras)

    def _whole_rows_again(self, sheet: pd.DataFrame, provenance: Provenance, mark: str | None) -> Reading | None:
        """If this table has all the columns of the training table's."""
        columns = [Column(**column) for column in provenance.data_settings.get(_WHOLE_ROW_COLUMNS, ())]
        sheet = with_pressures_parted(sheet, pressure_columns(sheet, list(sheet), columns), self.missing)
        whole = read_beside(self.features, sheet, columns, mark)
        return whole if columns and whole.columns == columns else None

    def _with_chosen_classes(self, sheet: pd.DataFrame, target: str, purpose: Purpose) -> pd.DataFrame:
        """A row that is only to be called stays, whatever its class."""
        if not purpose.needs_labels:
            return sheet.assign(**{target: renamed_classes(sheet[target], self.class_choice).fillna("")})
        labels = chosen_classes(sheet[target], self.class_choice, purpose.learns)
        self.excluded = sheet[target].drop(labels.index)
        if len(others := self.excluded):
            (self.notes if purpose.learns or self.own_split else self.caveats).append(
                f"{len(others):,} rows are left out, since --data.classes does not name their class: "
                f"{format_list(others.unique(), 10)}."
            )
        return sheet.loc[labels.index].assign(**{target: labels})

    def _chosen_features(self, sheet: pd.DataFrame, others: list[str], dividing: str | None) -> list[str]:
        chosen = (
            others if self.feature_choice is None else table_columns.chosen_features(sheet, others, self.feature_choice)
        )
        if dividing == self.target:
            raise UserError(f"Column '{dividing}' is the target, so it cannot also say who is tested.")
        if dividing in chosen:
            self.notes.append(f"Column '{dividing}' says who is tested, so it is not learned from.")
        return [name for name in chosen if name != dividing]

    def _labels_in(self, cells: pd.Series, inputs: TableInputs, purpose: Purpose) -> np.ndarray:
        labels = labels_in(cells, purpose, purpose.learns or self.own_split, is_chosen=self.class_choice is not None)
        if purpose is Purpose.TEST:
            refuse_unknown_classes(labels, cells, inputs.classes)
        return labels

    def signatures(self, rows: np.ndarray) -> torch.Tensor:
        """Those of the features, and after them those of the whole rows."""
        readings = filter(None, (self.features, self._whole))
        return torch.from_numpy(np.hstack([reading.signatures(rows) for reading in readings]))

    def copies_of_seen(self, samples: pd.DataFrame, provenance: Provenance) -> np.ndarray:
        seen = SeenRows(provenance, self.features, self._whole, self._background, self.rows_are_distinctive)
        self.caveats += seen.caveats(samples)
        return seen.among(samples)

    def refuse_seen(self, samples: pd.DataFrame, provenance: Provenance | None) -> None:
        super().refuse_seen(samples, provenance)
        if provenance is not None:
            self.caveats += refuse_known_ids(self._people.cells.iloc[samples.index], self._people.naming, provenance)

    def describe(self) -> list[str]:
        features = format_list((column.name for column in self.columns), 25)
        headline = f"Predicting '{self.target}' from {len(self.columns)} columns: {features}."
        return [*super().describe(), headline, *describe_columns(self.features)]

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
        samples = self.samples.assign(aliases=self._aliases)
        settings = {_WHOLE_ROW_COLUMNS: list(map(asdict, self._whole.columns))} if self._whole else {}
        return TableTrainingData(
            **vars(replace(super().training_data(), samples=samples, settings=settings)),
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
        if len(set(zip(fold_of, labels, strict=True))) < len(self.classes) * n_folds:
            raise UserError(
                f"Too few patients: each class needs {n_folds} among the training rows, one for each fold. "
                "Add patients, or lower --model.cv_folds."
            )
        return fold_of


class _OneBatch:
    """Lightning would take a list for several loaders."""

    def __init__(self, batch: TableBatch) -> None:
        self.batch = batch

    def __iter__(self) -> Iterator[TableBatch]:
        yield self.batch

    def __len__(self) -> int:
        return 1
