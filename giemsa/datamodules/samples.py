"""What a data module does with labelled samples: split them for training, or vet them for a trained model."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, Generic, TypeVar, cast

import numpy as np
import pandas as pd
from torch import Tensor

from giemsa.datamodules.base import DataModule
from giemsa.datamodules.corrections import corrected_labels
from giemsa.datamodules.earlier_split import (
    changed_labels,
    describe_kept_split,
    kept_splits,
    match_earlier,
    read_splits,
)
from giemsa.datamodules.extras import extra_names
from giemsa.datamodules.grouping import Grouping
from giemsa.datamodules.labels import fits_classes, ordered_classes, relabelled
from giemsa.datamodules.loader import Loader
from giemsa.datamodules.sites import held_out_splits
from giemsa.datamodules.splits import SPLITS, assign_splits, local_split, require_every_class
from giemsa.datamodules.vetting import about_relabelled, own_splits, refuse_overlap
from giemsa.errors import UserError
from giemsa.inputs import Inputs, Purpose, TrainingData
from giemsa.paths import require_data
from giemsa.runs.provenance import UNUSED, Provenance
from giemsa.runtime.cache import key_of
from giemsa.spelling import patient_key

InputsT = TypeVar("InputsT", bound=Inputs)


class SampleDataModule(DataModule, Generic[InputsT]):
    """A data set described by one samples table: `id, patient, label, split, digest`.

    Args:
        path: The data.
        positive_class: The infected class, where the two classes have unusual names.
        folds: Cross-validate over this many folds of patients.
        fold: Which fold is the test set, from 0.
        folds_by: Cross-validate over the values of this column, such as a site: `fold` says which one is tested.
        hold_out: Test on the samples that meet a condition, as in `site=Accra` or `date>=2021-06`, and train on the
            others. That column is not learned from.
        subgroups: Also give the metrics for each value of these columns, or on both sides of one such as `age<5`.
        split_seed: Seed of the split alone, to keep it while `seed_everything` varies.
        splits: An earlier run's splits.csv, to keep its split although labels were corrected or samples added.
        corrections: The file that a report's label review saved. It changes labels, and leaves the split as it is.
        local_patients: Adapt a trained model on these patients (names, or how many), and test on the others.
        own_split: `path` is the data that the checkpoint was trained on, moved: use its test split.
    """

    # The description of its inputs that a model must give.
    takes: ClassVar[type[Inputs]] = Inputs
    # Whether an id is only a sample's place in the file, as a table's row number is.
    ids_are_positions = False
    # Samples in one step over all devices; None where training takes them all at once.
    batch_size: int | None = None
    # The columns that say whether two runs scored the same samples.
    identifying = ("id", "label", "digest")

    def __init__(
        self,
        path: str | None = None,
        positive_class: str | int | bool | None = None,
        folds: int | None = None,
        fold: int = 0,
        split_seed: int | None = None,
        local_patients: int | list[str | int] | None = None,
        own_split: bool = False,
        splits: str | None = None,
        corrections: str | None = None,
        hold_out: str | None = None,
        folds_by: str | None = None,
        subgroups: list[str] | str | None = None,
    ) -> None:
        super().__init__(path)
        self.grouping = Grouping(hold_out, folds_by, subgroups)
        if folds is None and folds_by is None and fold:
            raise UserError("--data.fold needs --data.folds, the number of folds, or --data.folds_by.")
        if (hold_out and folds) or (splits is not None and self.grouping.dividing_column):
            raise UserError("Only one of --data.hold_out, --data.splits and the folds can say who is tested.")
        if splits is not None and (folds is not None or local_patients):
            raise UserError("--data.splits says who is tested, so it cannot go with --data.folds or local_patients.")
        self.splits = Path(splits).expanduser() if splits is not None else None
        self.corrections_path = Path(corrections).expanduser() if corrections is not None else None
        self.positive_class = None if positive_class is None else str(positive_class)
        self.folds, self.fold, self.split_seed = folds, fold, self.seed if split_seed is None else split_seed
        self.local_patients, self.own_split = local_patients, own_split
        self.shares, self.by_patient = {"train": 0.7, "val": 0.15, "test": 0.15}, True
        self.classes: list[str] = []
        self.corrected: dict[str, str] = {}
        # They say how the data was read.
        self.notes: list[str] = []

    @abstractmethod
    def read(self, inputs: InputsT, purpose: Purpose) -> pd.DataFrame:
        """The samples table. `patient`, `label` and `split` are empty where the data does not give them.

        Samples with one value in the optional column `copies` stay on one side of every split; by default, those
        with one `digest` do. The user's further columns come from `extras.as_extras`.
        """

    @abstractmethod
    def loader(self, rows: np.ndarray) -> Loader:
        """This rank's batches of the given rows, as they are outside training."""

    def scoring_loader(self, rows: np.ndarray) -> Loader:
        return self.loader(rows)

    def signatures(self, rows: np.ndarray) -> Tensor | None:
        """A few bytes for each sample, which the model keeps to recognise copies that the digest would miss."""
        return None

    def copies_of_seen(self, samples: pd.DataFrame, provenance: Provenance) -> np.ndarray:
        """Which of the samples are copies of those that the model learned from."""
        return provenance.saw_content(samples)

    def describe(self) -> list[str]:
        """Lines for the console on how the data was understood."""
        counts = self.counts()
        positive = f"; the positive class is “{self.classes[1]}”" if len(self.classes) == 2 else ""
        table = counts if counts.iloc[:, 0].any() else counts.iloc[:, 1:]
        site = [f"The test {self.unit}s are those whose {held.phrase}."] if (held := self.grouping.held_out) else []
        return [f"{len(self.samples):,} {self.unit}s{positive}", table.to_string(), *site]

    def training_data(self) -> TrainingData:
        path, signatures = str(self.path) if self.path else None, self.signatures(self.rows("train", "val"))
        labels, rows = self.class_indices(), self.rows("train")
        return TrainingData(self.samples, tuple(self.classes), labels, rows, self.seed, path, signatures, {})

    def load(self, inputs: Inputs, purpose: Purpose) -> None:
        if not self.samples.empty:
            return
        if not isinstance(inputs, self.takes):
            raise UserError(f"The model does not take the {self.unit}s of {type(self).__name__}. Use one preset.")
        provenance = inputs.provenance
        if self.path is None and not purpose.learns:
            if provenance is None:
                raise UserError("This shared checkpoint does not know its data. Give --data.path.")
            self.path = Path(provenance.data_path) if provenance.data_path else None
            self.own_split = True
        if self.path is not None:
            require_data(self.path, self.own_split)
        # The run's own data is read as it was then, so that ids and labels come out the same.
        samples = self.read(cast(InputsT, inputs), Purpose.TEST if self.own_split else purpose)
        samples["patient"] = samples["patient"].groupby(samples["patient"].map(patient_key)).transform("first")
        if "copies" not in samples:
            samples["copies"] = samples["digest"]
        self.grouping.read(samples)
        samples = samples.drop(columns=extra_names(samples))
        if self.own_split or purpose.learns:
            self.grouping.choose_test(samples["label"], self.folds, self.fold, self.split_seed)
        if self.synthetic:
            self.caveats.insert(0, f"These {self.unit}s are synthetic. The figures say nothing about real patients.")
        if purpose.learns:
            self.samples = self._split_for_training(samples, inputs)
        else:
            self.classes = list(inputs.classes)
            self.samples = self._vetted(self._relabelled(samples, purpose), provenance, purpose)
        if self.corrections_path is not None:
            self._correct_labels(self.corrections_path)
        if self.own_split and provenance is not None and provenance.test_labels:
            test = self.samples[self.samples["split"] == "test"]
            self.caveats += about_relabelled(test["id"][provenance.relabelled(test)], self.unit)
        if purpose.needs_labels:
            self.caveats += self.grouping.check_confounding(self.samples)

    def rows(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(self.samples["split"].isin(splits))

    def class_indices(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.samples["label"])

    def fingerprint(self, *columns: str) -> str:
        return key_of(self.samples[list(columns)].to_numpy().tolist())

    def counts(self) -> pd.DataFrame:
        """Patients, and samples of each class, by split."""
        samples = self.samples[self.samples["split"] != ""]
        table = pd.crosstab(samples["split"], samples["label"]).reindex(columns=self.classes, fill_value=0)
        patients = samples["patient"].where(samples["patient"] != "").groupby(samples["split"]).nunique()
        table.insert(0, "patients", patients, allow_duplicates=True)
        return table.loc[[name for name in SPLITS if name in table.index]].rename_axis(index=None, columns=None)

    def test_dataloader(self) -> Loader:
        return self.scoring_loader(self.rows("val", "test") if self.local_patients else self.rows("test"))

    def predict_dataloader(self) -> Loader:
        return self.scoring_loader(self.rows("test")) if self.own_split else super().predict_dataloader()

    def _split_for_training(self, samples: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
        if inputs.classes and fits_classes(samples["label"], inputs.classes, self.positive_class):
            self.classes = list(inputs.classes)
            samples = self._relabelled(samples, Purpose.FIT)
        elif samples["label"].ne("").any():
            self.classes = ordered_classes(samples["label"], self.positive_class)
        if self.local_patients:
            samples["split"] = local_split(samples, self.local_patients, self.split_seed, train=True)
        if self.splits is not None:
            samples["split"] = self._earlier_splits(samples)
        if self.grouping.held_out is None:
            samples["split"] = self._assign_splits(samples, self.shares, self.folds)
        elif samples["split"].ne("").any():
            raise UserError("A site cannot be held out beside ready-made splits, or beside --data.local_patients.")
        else:
            samples["split"] = self._held_out_splits(samples)
        if inputs.classes:
            self.refuse_seen(samples[samples["split"] == "test"], inputs.provenance)
        return samples

    def _assign_splits(self, samples: pd.DataFrame, shares: dict[str, float], folds: int | None) -> np.ndarray:
        return assign_splits(samples, shares, self.split_seed, self.by_patient, folds, self.fold).to_numpy()

    def _held_out_splits(self, samples: pd.DataFrame) -> pd.Series:
        """The test may lack a class. The other samples are split as usual."""
        assert self.grouping.held_out is not None
        split, caveats = held_out_splits(samples, self.grouping.held_out, self.unit)
        self.caveats += caveats
        self.shares = {name: share for name, share in self.shares.items() if name != "test"}
        rest = samples[split == "train"].reset_index(drop=True)
        split[split == "train"] = self._assign_splits(rest, self.shares, None)
        # A model finds its own split again by content, so identical samples must have one split.
        used = split[split != UNUSED].groupby(samples["digest"]).first()
        return split.mask(split == UNUSED, samples["digest"].map(used).fillna(UNUSED))

    def _earlier_splits(self, samples: pd.DataFrame) -> pd.Series:
        assert self.splits is not None
        earlier = read_splits(self.splits)
        matched = match_earlier(samples, earlier, self.ids_are_positions)
        split = kept_splits(samples, matched["split"], earlier, self.by_patient)
        self.caveats += about_relabelled(
            samples["id"][(split == "test") & changed_labels(samples["label"], matched["label"])], self.unit
        )
        notes, caveats = describe_kept_split(split, matched["split"], earlier["split"], self.unit)
        self.notes += notes
        self.caveats += caveats
        return split

    def _correct_labels(self, path: Path) -> None:
        """After the split, which so stays that of the run that was reviewed."""
        self.corrected = corrected_labels(self.samples, self.classes, path)
        labels = self.samples["id"].map(self.corrected).fillna(self.samples["label"])
        changed = labels != self.samples["label"]
        self.samples["label"] = labels
        self.notes.append(f"The corrections change {int(changed.sum()):,} of the labels.")
        if not self.own_split:
            self.caveats += about_relabelled(self.samples["id"][changed & (self.samples["split"] == "test")], self.unit)
        if "train" in set(self.samples["split"]):
            require_every_class(self.samples, list(self.shares))

    def _relabelled(self, samples: pd.DataFrame, purpose: Purpose) -> pd.DataFrame:
        return samples.assign(
            label=relabelled(samples["label"], self.classes, self.positive_class, purpose.needs_labels)
        )

    def _vetted(self, samples: pd.DataFrame, provenance: Provenance | None, purpose: Purpose) -> pd.DataFrame:
        if self.splits is not None:
            raise UserError("--data.splits is for fit. Without --data.path, a model is scored on its own test split.")
        if self.own_split:
            samples["split"] = own_splits(samples, provenance, self.unit)
            if self.local_patients:
                raise UserError("--data.local_patients needs another laboratory's data in --data.path.")
        elif not purpose.needs_labels:
            samples["split"] = ""
        else:
            self.refuse_seen(samples, provenance)
            local = self.local_patients
            samples["split"] = local_split(samples, local, self.split_seed, train=False) if local else "test"
        return samples

    def refuse_seen(self, samples: pd.DataFrame, provenance: Provenance | None) -> None:
        if provenance is None:
            self.caveats.append("This shared checkpoint keeps no record of its data, so overlap was not checked.")
            return
        if provenance.is_partial:
            self.caveats.append("The model started from a shared checkpoint, whose data was not checked for overlap.")
        refuse_overlap(samples, self.copies_of_seen(samples, provenance), provenance, self.unit)
