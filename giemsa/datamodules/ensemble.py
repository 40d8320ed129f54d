"""One data set as each member of an ensemble reads it."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from giemsa.batches import Batch
from giemsa.datamodules.loader import Loader
from giemsa.datamodules.samples import SampleDataModule
from giemsa.errors import UserError, format_list
from giemsa.inputs import EnsembleInputs, Inputs, Purpose
from giemsa.runs.members import naming
from giemsa.runtime.cache import key_of

_OTHER_DATA = "Give --data.path: labelled data that no member learned from."


class EnsembleData(SampleDataModule[EnsembleInputs]):
    """Holds a data module for each member, so that each has its own image size or columns, and its own checks.

    Args:
        members: Data modules of the same data that are not loaded yet, in the order of the ensemble's members.
    """

    takes = EnsembleInputs

    def __init__(self, members: Sequence[SampleDataModule]) -> None:
        super().__init__()
        if any(member.local_patients for member in members):
            raise UserError(
                "--data.local_patients recalibrates one model. Run it for each member, with the same patients, "
                "and give the ensemble the recalibrated checkpoints."
            )
        if len({id(member) for member in members if member.samples.empty}) < len(members):
            raise UserError("Each member needs a new data module of its own, which no model has used.")
        self.members, self.path = list(members), members[0].path
        # The members step through the samples together.
        self.batch_size = min((member.batch_size for member in members if member.batch_size), default=None)
        for member in members:
            member.batch_size = member.batch_size and self.batch_size

    def load(self, inputs: Inputs, purpose: Purpose) -> None:
        if not self.samples.empty:
            return
        if not isinstance(inputs, EnsembleInputs) or len(inputs.members) != len(self.members):
            raise UserError("EnsembleData needs an Ensemble that has a member for each of its data modules.")
        for (name, own), data in zip(inputs.members.items(), self.members, strict=True):
            with naming(name):
                data.load(own, purpose)
                _require_same_samples(self.members[0], data, purpose)
        self.samples = self.read(inputs, purpose)
        self.classes, self.own_split, self.unit = list(inputs.classes), self.members[0].own_split, self.members[0].unit

    def read(self, inputs: EnsembleInputs, purpose: Purpose) -> pd.DataFrame:
        return self.members[0].samples

    def fingerprint(self, *columns: str) -> str:
        return key_of([member.fingerprint(*columns) for member in self.members])

    def loader(self, rows: np.ndarray) -> "_Abreast":
        for member in self.members:
            member.trainer = self.trainer
        return _Abreast([member.scoring_loader(rows) for member in self.members])


class _Abreast:
    """The first loader's rows and labels, with every loader's batch under `members`."""

    def __init__(self, loaders: list[Loader]) -> None:
        self.loaders = loaders

    def __iter__(self) -> Iterator[Batch]:
        for batches in zip(*self.loaders, strict=True):
            first: Any = batches[0]
            yield cast(Batch, {name: first[name] for name in ("row", "label", "weight")} | {"members": list(batches)})

    def __len__(self) -> int:
        return len(self.loaders[0])


def _require_same_samples(first: SampleDataModule, other: SampleDataModule, purpose: Purpose) -> None:
    ours, theirs = first.samples, other.samples
    # A table's ids are row numbers, so equal ids do not show that two files hold the same rows.
    if first.path != other.path or first.own_split != other.own_split:
        raise UserError(
            f"Its data is {other.path or 'built in'}, and that of member 1 is {first.path or 'built in'}. "
            f"{_OTHER_DATA} If the two are copies, give one as --data.path, with --data.own_split true."
        )
    if ours["id"].tolist() != theirs["id"].tolist():
        advice = _OTHER_DATA if first.own_split else ""
        raise UserError(f"It finds other {first.unit}s in the data than member 1. {advice}")
    in_ours, in_theirs = (samples["split"].to_numpy() == "test" for samples in (ours, theirs))
    if (in_ours != in_theirs).any():
        raise UserError(
            f"Its test split is not that of member 1: {(in_ours != in_theirs).sum():,} {first.unit}s test one of the "
            "two and not the other. Folds, and any runs whose splits differ, learn from each other's test patients, "
            f"so the score would be too high. {_OTHER_DATA} Or train them all with one run's --data.splits."
        )
    if purpose.needs_labels and len(ids := ours["id"][in_ours & (ours["label"].values != theirs["label"].values)]):
        raise UserError(
            f"It reads other labels than member 1 for {len(ids):,} {first.unit}s ({format_list(ids, 3)}). "
            "The members of an ensemble must answer the same question."
        )
    patients = np.array([ours["patient"], theirs["patient"]], dtype=object)
    if len(ids := ours["id"][(patients != "").all(axis=0) & (patients[0] != patients[1])]):
        raise UserError(
            f"It reads other patients than member 1 for {len(ids):,} {first.unit}s ({format_list(ids, 3)}). "
            "Say how they are named, with --data.patient_pattern or --data.patient_column."
        )
