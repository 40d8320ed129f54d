"""How the sources of a model of whole fields become its samples. Each kind of film has its own way."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pandas as pd

from giemsa.datamodules.fields.annotations import AnnotatedListing, list_annotated_fields, list_healthy_fields
from giemsa.datamodules.fields.annotations.stain_check import require_on_stain
from giemsa.datamodules.fields.cell_sampling import Mix
from giemsa.datamodules.fields.photograph_files import prepare_photograph
from giemsa.datamodules.fields.photograph_listing import about_left_out
from giemsa.datamodules.fields.plausibility import Doubt
from giemsa.datamodules.fields.sources import CellSource, Origin
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images.cell_images import describe_patients
from giemsa.datamodules.images.pixel_cache import Pixels
from giemsa.datamodules.loader import RowReader
from giemsa.datamodules.splits import SPLITS
from giemsa.datamodules.who.file_names import find_patients
from giemsa.errors import UserError, format_list
from giemsa.fields.records import Photograph
from giemsa.inputs import FieldInputs, Memory, Purpose
from giemsa.paths import require_data
from giemsa.runs.provenance import Provenance

IF_UNBOXED = "If every parasite has a box, give --data.only_parasites_boxed true."


@dataclass(frozen=True)
class Examples(ABC):
    """Its attributes say how the user asks for the sources to be read."""

    # What its samples are called.
    unit: ClassVar[str]
    # Whether a model's own calls are known to be safe to learn from.
    takes_unlabelled: ClassVar[bool] = False
    # How many drawn fields a model practises on while it is adapted, unless the user gives a number.
    drawn_to_practise: ClassVar[int] = 0

    inputs: FieldInputs
    purpose: Purpose
    patient_pattern: str | None
    class_names: Mapping[str, str]
    # For all sources or for each; None where the user has not said.
    only_parasites_boxed: bool | Mapping[Path, bool] | None
    confirmed: Collection[Doubt] = ()

    @abstractmethod
    def from_fields(self, name: str, kind: str, listing: AnnotatedListing) -> CellSource:
        """The source of these fields. Each of its pictures has a `problem`, which is empty if it can be used."""

    @abstractmethod
    def describe_counts(self, source: CellSource, samples: pd.DataFrame) -> str:
        """What the source and its samples hold, in a few words."""

    @abstractmethod
    def groups(self, samples: pd.DataFrame) -> pd.Series:
        """The groups that share an epoch, each by the square root of its size."""

    @abstractmethod
    def batches(self, sources: Sequence[CellSource], pixels: Pixels, samples: pd.DataFrame, mix: Mix) -> RowReader:
        """What reads the batches of training."""

    @abstractmethod
    def choose_memory(
        self, sources: Sequence[CellSource], pixels: Pixels, samples: pd.DataFrame, hard_rows: Sequence[int], seed: int
    ) -> Memory:
        """What a model keeps of its data, to practise when it is adapted."""

    @abstractmethod
    def recall(self, memory: Memory) -> CellSource:
        """The source that such a memory makes."""

    @abstractmethod
    def unjudged(self, name: str, kind: str, listing: AnnotatedListing) -> CellSource:
        """The source of photographs whose cells are unjudged, but for those at the listing's points."""

    def stand_in_memory(self, provenance: Provenance | None, seed: int) -> CellSource | None:
        """For a model without a memory, what it can practise on instead, if this film has anything."""
        return None

    def to_samples(self, source: CellSource, picture: int, objects: pd.DataFrame) -> pd.DataFrame:
        """From a photograph's pixels to those in which its samples are placed."""
        return objects

    def drawn(self, count: int) -> list[CellSource]:
        """Fields of giemsa's own drawing, if it can draw this film."""
        return []

    def has_yet_to_draw(self, count: int) -> bool:
        """Whether `drawn` would take long."""
        return False

    def from_annotations(self, path: Path, name: str, listing: AnnotatedListing) -> CellSource:
        """A film may first ask about annotations that look like a slip."""
        return self._from_listing(name, listing)

    def from_plain_pictures(self, path: Path, name: str, pattern: str | None) -> CellSource:
        if not self.purpose.needs_labels:
            raise UserError(f"{path} holds whole fields without annotations. Give them to giemsa diagnose.")
        return self._from_listing(name, list_healthy_fields(path, pattern))

    def photograph(self, source: CellSource, picture: int) -> Photograph:
        """One of its fields, as the scorer takes it."""
        assert source.listing is not None
        name, files = source.pictures["id"][picture], source.listing.source
        if (photograph := prepare_photograph(lambda: decode(files.read(name)), self.inputs.film)).problem:
            raise UserError(f"{source.name}/{name} cannot be scored, since {photograph.problem}.")
        return photograph

    def read(self, path: Path, name: str, is_first: bool = False) -> CellSource:
        """The pattern names the patients of the first source, and of any other that does not name its own."""
        require_data(path)
        pattern = self.patient_pattern if is_first else None
        listing = list_annotated_fields(path, pattern, self.class_names)
        if listing is None:
            source = self.from_plain_pictures(path, name, pattern)
        else:
            if "places" not in self.confirmed:
                listing = require_on_stain(name, listing)
            if "empty_fields" in self.confirmed:
                listing.unchecked.clear()
            source = self.from_annotations(path, name, listing)
        if self.patient_pattern is not None:
            source.pictures["patient"] = find_patients(source.pictures, self.patient_pattern)
        return source

    def _from_listing(self, name: str, listing: AnnotatedListing) -> CellSource:
        kind = f"fields, {listing.format}" if len(listing.boxes) else "fields without malaria"
        return self._with_notes(self.from_fields(name, kind, listing), listing)

    def _with_notes(self, source: CellSource, listing: AnnotatedListing) -> CellSource:
        source.listing, fields = listing, source.pictures
        source.notes[:0] = listing.notes
        source.caveats += listing.doubts
        if len(aside := fields[fields["problem"] != ""]):
            source.notes.append(
                f"Set aside as diagnose would, {len(aside):,} of {len(fields):,}: {_with_reasons(aside)}."
            )
        if listing.left_out:
            source.caveats.append(about_left_out(listing.left_out))
        return source


def describe_sources(sources: Sequence[CellSource], cells: pd.DataFrame, examples: Examples) -> list[str]:
    """A line for each, and then the patients of those that the user gave."""
    lines = []
    for source in sources:
        own = cells[cells["source"] == source.name]
        patients = own["patient"][own["patient"] != ""].nunique()
        splits = ", ".join(name for name in SPLITS if name in set(own["split"]))
        lines.append(
            f"{source.name}: {len(source.pictures):,} {source.kind}; {patients or 'no'} patients; "
            f"{examples.describe_counts(source, own)}; {splits or 'not used'}"
        )
    for source in sources:
        if source.origin in (Origin.GIVEN, Origin.UNLABELLED):
            lines += describe_patients(f"Patients of {source.name}", source.pictures)
    return lines


def require_usable(name: str, fields: pd.DataFrame) -> None:
    if fields["problem"].ne("").all():
        raise UserError(
            f"No field of {name} can be used: {_with_reasons(fields)}. "
            "Thin smears take --config fields, and thick ones --config thick_fields."
        )


def _with_reasons(fields: pd.DataFrame) -> str:
    return format_list((f"{name} ({reason})" for name, reason in fields[["id", "problem"]].to_numpy()), 3, "; ")
