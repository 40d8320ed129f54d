"""The data module for training on whole fields. Its samples are objects in them, and it is scored on photographs."""

import pkgutil
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import torch

from giemsa.datamodules.extras import PREFIX, extras_in
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED
from giemsa.datamodules.fields.cell_sampling import Mix, draw_epoch, with_presumed
from giemsa.datamodules.fields.examples import IF_UNBOXED, Examples, describe_sources
from giemsa.datamodules.fields.given_sources import by_source, name_sources
from giemsa.datamodules.fields.joined_pixels import JoinedPixels
from giemsa.datamodules.fields.joined_sources import join_sources
from giemsa.datamodules.fields.photograph_files import PhotographLoader
from giemsa.datamodules.fields.plausibility import Doubt
from giemsa.datamodules.fields.source_pictures import SourcePictures
from giemsa.datamodules.fields.source_splits import split_sources
from giemsa.datamodules.fields.sources import CellSource, Origin
from giemsa.datamodules.fields.unjudged_sources import keep_from_held_out, read_unlabelled
from giemsa.datamodules.images.cell_images import require_patients
from giemsa.datamodules.images.pictures import PictureDataModule
from giemsa.datamodules.loader import Chained, Loader, RowReader
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.splits import refuse_crossing
from giemsa.errors import UserError, format_list
from giemsa.fields.laboratories import LOOK, Laboratory
from giemsa.fields.records import Photograph
from giemsa.inputs import FieldInputs, ImageInputs, ImageTrainingData, Inputs, Memory, Purpose
from giemsa.runs.provenance import Provenance
from giemsa.runtime.cache import key_of
from giemsa.runtime.ranks import Place, device_of, place_of
from giemsa.spelling import patient_key

CLASSES = [UNINFECTED, INFECTED]
# Cut-outs lack all that surrounds a cell in a field, so they teach less.
_CUT_OUT_WEIGHT = 0.5


class AnnotatedFields(PictureDataModule):
    """Annotated fields, fields of people without malaria in a folder named `uninfected`, and cut-out cells.

    Args:
        also: Further sources of any of these kinds.
        unlabelled: Photographs of thin smears that nobody has judged, to learn from as well.
        class_names: What your own class names mean, such as `{Pf: infected, RBC_normal: uninfected}`.
        only_parasites_boxed: Whether every parasite has a box, so that the other cells are healthy: for each source, as
            in `{north: true, south: false}`, or for all that box no healthy cell.
        confirmed: What the run asked about, and you have found to be right: `places`, `empty_fields` or `classes`.
        drawn_fields: How many fields of giemsa's own drawing to train on as well. They are never scored.
        drawn_share: The largest share of an epoch's infected cells, and of its plain healthy ones, that is drawn.
        cells_per_epoch: By default, twice the infected training cells, and at least 2,048.
    """

    takes = FieldInputs
    unit = "cell"
    expected_path = "a folder of fields with their annotations, as your tool exported it"
    # Unlabelled photographs have one epoch, of which this gives them most.
    unlabelled_weight = 20.0

    def __init__(
        self,
        path: str | None = None,
        also: list[str] | None = None,
        class_names: dict[str | int, str] | None = None,
        only_parasites_boxed: bool | dict[str | int, bool] | None = None,
        drawn_fields: int = 0,
        cells_per_epoch: int | None = None,
        drawn_share: float = 0.45,
        unlabelled: list[str] | None = None,
        confirmed: list[Doubt] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(path=path, **kwargs)
        if self.local_patients or self.positive_class:
            raise UserError(
                "Whole fields take neither --data.local_patients nor positive_class. For another laboratory use "
                "--config adapt, and for your own class names --data.class_names."
            )
        if (cells_per_epoch is not None and cells_per_epoch < 4) or drawn_fields < 0:
            raise UserError("--data.cells_per_epoch must be 4 or more, and --data.drawn_fields 0 or more.")
        if not 0 < drawn_share <= 1:
            raise UserError("--data.drawn_share lies above 0 and up to 1. For none, give --data.drawn_fields 0.")
        self.drawn_fields, self.drawn_share = drawn_fields, drawn_share
        self.also = [str(Path(other).expanduser().absolute()) for other in also or []]
        self.unlabelled = [Path(other).expanduser().absolute() for other in unlabelled or []]
        self.class_names = {str(name): meaning for name, meaning in (class_names or {}).items()}
        self.only_parasites_boxed, self.cells_per_epoch = only_parasites_boxed, cells_per_epoch
        self.confirmed = confirmed or []
        self.examples: Examples
        self.pictures: SourcePictures
        self.sources: list[CellSource] = []
        # The cells without a box, which diagnose would call too. Their rows in `pixels` follow the samples'.
        self.unboxed = pd.DataFrame()
        # The unjudged training cells that are learned as each class, once the model has scored them.
        self.presumed: dict[str, list[int]] = {}
        # The healthy training cells that the model last found most suspect.
        self.hard_rows: list[int] = []

    def _paths(self) -> list[Path]:
        return [self.locate(), *map(Path, self.also)]

    def read_sources(self) -> list[CellSource]:
        names = name_sources(paths := self._paths())
        return [self.read_first(paths[0], names[0]), *map(self.examples.read, paths[1:], names[1:])]

    def read_first(self, path: Path, name: str) -> CellSource:
        return self.examples.read(path, name, is_first=True)

    def read(self, inputs: ImageInputs, purpose: Purpose) -> pd.DataFrame:
        if self.own_split and inputs.provenance is not None:
            stored = inputs.provenance.data_settings
            self.also, self.class_names = self.also or stored["also"], self.class_names or stored["class_names"]
            self.only_parasites_boxed, self.patient_pattern = stored["only_parasites_boxed"], stored["patient_pattern"]
            self.confirmed = list(get_args(Doubt))
        assert isinstance(inputs, FieldInputs)
        said = self.only_parasites_boxed
        answers = by_source(said, self._paths()) if isinstance(said, dict) else said
        self.examples = pkgutil.resolve_name(inputs.examples)(
            inputs, purpose, self.patient_pattern, self.class_names, answers, self.confirmed
        )
        if purpose.learns and self.drawn_fields and self.examples.has_yet_to_draw(self.drawn_fields):
            self._rehearse(inputs)
        self.unit, self.sources = self.examples.unit, self.read_sources()
        if purpose.learns and self.drawn_fields:
            self.sources += self.examples.drawn(self.drawn_fields)
        if self.unlabelled and not purpose.learns:
            raise UserError("--data.unlabelled is for fit. To score photographs, use giemsa diagnose.")
        for number, path in enumerate(self.unlabelled, 1):
            self.sources.append(read_unlabelled(self.examples, path, f"{path.name} (unlabelled {number})", self.seed))
        for source in self.sources:
            self.notes += [f"{source.name}: {note}" for note in source.notes]
            self.caveats += [f"{source.name}: {caveat}" for caveat in source.caveats]
            is_split = purpose.learns and source.origin is Origin.GIVEN
            if is_split and self.by_patient and source.pictures["patient"].ne("").any():
                require_patients(source.pictures, source.pictures["patient"], are_fields=source.cut_outs is None)
        cells, signatures, names, notes = join_sources(self.sources)
        self.pictures = SourcePictures(self.sources, signatures, names)
        self.notes += notes
        cells["group"] = self.examples.groups(cells)
        is_sample = cells["label"].isin(CLASSES if purpose.needs_labels else [*CLASSES, ""])
        # A review's photographs are split and scored whole, though few of their cells are judged.
        is_sample |= cells["is_unjudged_source"] & (cells["origin"] == Origin.GIVEN) & (cells["label"] == "")
        if not is_sample.any():
            raise UserError("No cell has a label. Check the boxes in the pictures that giemsa check draws.")
        cells = pd.concat([cells[is_sample], cells[~is_sample & (cells["label"] != IGNORED)]])
        self.pixels = JoinedPixels([source.pixels for source in self.sources], cells.index.to_numpy())
        cells = cells.reset_index(drop=True)
        if find_column(extras_in(cells), "source") is None:
            cells[f"{PREFIX}source"] = cells["source"].where(cells["origin"] == Origin.GIVEN)
            self.grouping.hidden, self.grouping.harmless = {"source"}, ["source"]
        samples, self.unboxed = cells[: is_sample.sum()].copy(), cells[is_sample.sum() :].copy()
        if purpose is Purpose.TEST and not self.own_split and samples["patient"].eq("").any():
            self.caveats.append(
                "Some pictures name no patient, so the intervals may be too narrow, and only copies of pictures "
                "could be checked against the training data."
            )
        return samples

    def _rehearse(self, inputs: Inputs) -> None:
        """Drawing takes minutes, so whatever the real sources are refused for is found first."""
        trial = copy(self)
        trial.drawn_fields, trial.notes, trial.caveats, trial.grouping = 0, [], [], deepcopy(self.grouping)
        trial.load(inputs, Purpose.FIT)

    def _split_for_training(self, samples: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
        self.classes = CLASSES
        if self.splits is not None:
            samples["split"] = self._earlier_splits(samples)
            refuse_crossing(samples, by_patient=True)
        elif self.grouping.held_out is not None:
            samples["split"] = self._held_out_splits(samples)
        else:
            samples["split"] = self._assign_splits(samples, self.shares, self.folds)
        real = samples[samples["origin"] != Origin.DRAWN]
        for split, label in ((split, label) for split in self.shares for label in CLASSES):
            if not ((real["split"] == split) & (real["label"] == label)).any():
                raise UserError(self._about_missing_class(real, split, label))
        if inputs.classes:
            self.refuse_seen(samples[samples["split"] == "test"], inputs.provenance)
        if self.unlabelled:
            free, caveats = keep_from_held_out(self.unboxed, samples, self.by_patient)
            self.unboxed.loc[free, "split"] = "train"
            self.caveats += caveats
        return samples

    def _assign_splits(self, samples: pd.DataFrame, shares: dict[str, float], folds: int | None) -> np.ndarray:
        is_nameless = (samples["patient"] == "") & (samples["origin"] != Origin.DRAWN)
        if not self.by_patient and is_nameless.any():
            self.caveats.append(
                "Sources without patients are split by picture, so one person can lie on both sides: "
                "the scores may be optimistic."
            )
            samples = samples.assign(patient=samples["patient"].mask(is_nameless, samples["copies"]))
        split, notes = split_sources(samples, shares, self.split_seed, folds, self.fold)
        self.notes += [note for note in notes if not note.startswith(Origin.DRAWN.value)]
        return split

    def _about_missing_class(self, samples: pd.DataFrame, split: str, label: str) -> str:
        if label not in set(samples["label"]):
            hint = f" {IF_UNBOXED}" if label == UNINFECTED else ""
            return f"No cell is labelled {label}.{hint} Further sources go into --data.also."
        patients = samples["patient"][(samples["label"] == label) & (samples["patient"] != "")].unique()
        named = f"{len(patients)} named ones" + (f" ({format_list(patients)})" if len(patients) else "")
        return (
            f"Too few patients: the {label} cells come from {named}, which leaves {split} without any. "
            "Name the patients in a fields.csv (path,patient) or with --data.patient_pattern; or give "
            "--data.split_by image, whose scores may be optimistic."
        )

    def describe(self) -> list[str]:
        cells = pd.concat([self.samples, self.unlabelled_cells()])
        return [*describe_sources(self.sources, cells, self.examples), *super().describe()]

    def signatures(self, rows: np.ndarray) -> torch.Tensor:
        return self.pictures.signatures_of(self.samples.iloc[rows])

    def copies_of_seen(self, samples: pd.DataFrame, provenance: Provenance) -> np.ndarray:
        return provenance.saw_content(samples) | self.pictures.were_seen(samples, provenance)

    def laboratories(self) -> dict[str, Laboratory]:
        """How the pictures of each source look, less those of the test."""
        cells = self.samples[self.samples["split"].isin(["train", "val"]) & (self.samples["origin"] != Origin.DRAWN)]
        pictures = cells.drop_duplicates("picture").dropna(subset=LOOK[0])
        return {str(name): Laboratory.around(looks) for name, looks in pictures.groupby("source", sort=False)}

    def units(self, cells: pd.DataFrame) -> pd.Series:
        """The patient of each cell, or else its picture, since the cells of one field are not independent."""
        return cells["patient"].map(patient_key).where(cells["patient"] != "", cells["copies"])

    def training_data(self) -> ImageTrainingData:
        """The model must also remember the patients and the pictures of the unlabelled photographs."""
        names = ("also", "class_names", "only_parasites_boxed", "patient_pattern")
        training, unlabelled = super().training_data(), self.unlabelled_cells().drop_duplicates("picture")
        samples = pd.concat([self.samples, unlabelled])
        return replace(
            training,
            samples=samples,
            train_rows=training.train_rows[training.labels[training.train_rows] >= 0],
            signatures=self.pictures.signatures_of(samples[samples["split"].isin(["train", "val"])]),
            settings={name: getattr(self, name) for name in names},
        )

    def fingerprint(self, *columns: str) -> str:
        own, unlabelled = super().fingerprint(*columns), self.unlabelled_cells()["digest"].tolist()
        return key_of(own, unlabelled) if unlabelled else own

    def unlabelled_cells(self) -> pd.DataFrame:
        """Those that may be learned from."""
        return self.unboxed[(self.unboxed["origin"] == Origin.UNLABELLED) & (self.unboxed["split"] == "train")]

    def labelled_epochs(self, epochs: int) -> int:
        """How many pass before the unlabelled cells are scored. The calls of a half-trained model mislead it."""
        return max(epochs - 1, 1)

    def _taught(self) -> pd.DataFrame:
        """A row for each of `pixels`."""
        return with_presumed(pd.concat([self.samples, self.unboxed]), self.presumed)

    def class_indices(self) -> np.ndarray:
        indices = np.append(super().class_indices(), np.full(len(self.unboxed), -1))
        for label, rows in self.presumed.items():
            indices[rows] = CLASSES.index(label)
        return indices

    def validation_rows(self) -> np.ndarray:
        return np.flatnonzero((self.samples["split"] == "val") & (self.samples["label"] != ""))

    def training_rows(self, epoch: int) -> np.ndarray:
        return draw_epoch(self._taught(), self.hard_rows, self.cells_per_epoch, [self.seed, epoch], self._mix())

    def source_weights(self) -> dict[str, float]:
        """What changes a source's share of each epoch from that of its size."""
        cut_outs = {source.name: _CUT_OUT_WEIGHT for source in self.sources if source.cut_outs is not None}
        return cut_outs | {one.name: self.unlabelled_weight for one in self.sources if one.origin is Origin.UNLABELLED}

    def _mix(self) -> Mix:
        return Mix(self.source_weights(), self.drawn_share)

    def training_reader(self) -> RowReader:
        return self.examples.batches(self.sources, self.pixels, self._taught(), self._mix())

    def scoring_loader(self, rows: np.ndarray, place: Place | None = None) -> Loader:
        """The photograph of each field, under the row of its first sample; and then the cut-outs."""
        assert self.trainer is not None
        samples = self.samples.iloc[rows]
        fields, cut_outs = samples[samples["in_field"]].drop_duplicates("picture"), samples[~samples["in_field"]]

        def photograph(row: int) -> Photograph:
            return self.examples.photograph(*self.pictures.places[self.samples["picture"][row]])

        photographs = PhotographLoader(
            photograph,
            fields.index.to_numpy(),
            device_of(self.trainer),
            place or place_of(self.trainer),
            num_workers=self.num_workers or None,
        )
        return Chained(photographs, self.loader(cut_outs.index.to_numpy(), place))

    def choose_memory(self) -> Memory:
        return self.examples.choose_memory(self.sources, self.pixels, self.samples, self.hard_rows, self.seed)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.hard_rows, self.presumed = [], {}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "hard_rows": self.hard_rows, "presumed": self.presumed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({name: state_dict[name] for name in ("epoch", "batch")})
        self.presumed = state_dict.get("presumed", {})
        # A run of format 2 drew other cells, whose rows come last.
        self.hard_rows = [row for row in state_dict["hard_rows"] if row < len(self.samples)]
