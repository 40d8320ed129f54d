"""The samples of thin smears: the cells and spots that the finder finds, and cells that were cut out beforehand."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations import AnnotatedListing
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED
from giemsa.datamodules.fields.cell_sampling import CellBatches, Mix
from giemsa.datamodules.fields.cut_out_source import cut_out_source, shows_single_cells
from giemsa.datamodules.fields.drawn_source import drawn_folder, is_drawn
from giemsa.datamodules.fields.examples import IF_UNBOXED, Examples, require_usable
from giemsa.datamodules.fields.field_cache import cached_fields
from giemsa.datamodules.fields.joined_pixels import PixelFile
from giemsa.datamodules.fields.memory import choose_memory, remembered_source
from giemsa.datamodules.fields.plausibility import Doubt, require_checked, require_mostly_healthy
from giemsa.datamodules.fields.sources import DRAWN_STAND_INS, CellSource, Origin, name_places
from giemsa.datamodules.images.pixel_cache import Pixels
from giemsa.datamodules.loader import RowReader
from giemsa.datamodules.values import flag
from giemsa.errors import UserError
from giemsa.fields.objects import RED_CELL
from giemsa.inputs import Memory
from giemsa.runs.provenance import Provenance

# The seeds of drawn fields. Training takes those from 0 on.
_NEVER_TRAINED_ON = range(10**9, 10**9 + 100)
_UNBOXED = "cells have no box, and are neither learned nor scored."
_ABOUT_STAND_INS = (
    "The checkpoint holds none of its training cells, so drawn ones stand in for them. "
    "Any figure on remembered cells is one on drawings."
)


class ThinExamples(Examples):
    unit = "cell"
    takes_unlabelled = True

    def from_fields(self, name: str, kind: str, listing: AnnotatedListing) -> CellSource:
        cached = cached_fields(listing, self.inputs.image_size, self.inputs.kinds)
        fields, cells = cached.fields, cached.cells.rename(columns={"field": "picture"})
        require_usable(name, fields)
        takes_rest = fields["healthy"].to_numpy()[cells["picture"]] | listing.boxes_every_parasite
        is_healthy = (cells["label"] == "") & takes_rest
        can_host = ~cells["at_edge"] & (cells["kind"] == RED_CELL)
        cells = cells.assign(label=cells["label"].mask(is_healthy, UNINFECTED), can_host=can_host, on_black=False)
        pixels = PixelFile(cached.pixels, len(cells), self.inputs.image_size)
        source = CellSource(name, kind, fields, cached.signatures, name_places(cells, fields), pixels)
        if unboxed := int((cells["label"] == "").sum()):
            remark = f"{unboxed:,} of {len(cells):,} {_UNBOXED}"
            if listing.boxes["kind"].eq(UNINFECTED).any():
                source.notes.append(remark)
            else:
                source.caveats.append(f"{remark} {IF_UNBOXED}")
        return source

    def from_annotations(self, path: Path, name: str, listing: AnnotatedListing) -> CellSource:
        listing = replace(listing, boxes_every_parasite=self._boxes_every_parasite(path, name, listing))
        require_checked(name, listing, are_learned=listing.boxes_every_parasite)
        source = super().from_annotations(path, name, listing)
        if "classes" not in self.confirmed:
            red_cells = source.cells["picture"][source.cells["kind"] == RED_CELL].map(source.pictures["id"])
            require_mostly_healthy(name, listing.boxes, red_cells.value_counts())
        return source

    def _boxes_every_parasite(self, path: Path, name: str, listing: AnnotatedListing) -> bool:
        """What is said of all sources holds for those that box no healthy cell."""
        said, kinds = self.only_parasites_boxed, set(listing.boxes["kind"])
        if isinstance(said, bool):
            return said and UNINFECTED not in kinds
        answers = said or {}
        if self.purpose.needs_labels and path not in answers and INFECTED in kinds and UNINFECTED not in kinds:
            both = {str(other): answer for other, answer in answers.items()} | {name: True}
            raise UserError(
                f"{name} boxes parasites and no healthy cell. If every parasite has a box, so that all other cells are "
                f"healthy, add {flag('only_parasites_boxed', both)}. If only some have one, write false for it, and "
                "its other cells are not used."
            )
        return answers.get(path, False)

    def from_plain_pictures(self, path: Path, name: str, pattern: str | None) -> CellSource:
        if shows_single_cells(path):
            return cut_out_source(path, name, self, pattern)
        return super().from_plain_pictures(path, name, pattern)

    def unjudged(self, name: str, kind: str, listing: AnnotatedListing) -> CellSource:
        source = self._from_listing(name, listing)
        notes, caveats = ([one for one in own if _UNBOXED not in one] for own in (source.notes, source.caveats))
        cells = source.cells.assign(is_unjudged_source=True)
        return replace(source, kind=kind, cells=cells, notes=notes, caveats=caveats)

    def drawn(self, count: int) -> list[CellSource]:
        return [self._drawn(range(count))]

    def has_yet_to_draw(self, count: int) -> bool:
        return not is_drawn(range(count))

    def describe_counts(self, source: CellSource, samples: pd.DataFrame) -> str:
        infected, healthy, unjudged = (samples["label"].eq(label).sum() for label in (INFECTED, UNINFECTED, ""))
        if source.origin is Origin.UNLABELLED:
            return f"{unjudged:,} cells"
        return f"{infected:,} infected and {healthy:,} healthy cells"

    def groups(self, samples: pd.DataFrame) -> pd.Series:
        """White cells and spots are few, and would otherwise seldom be drawn."""
        return samples["source"] + np.where(samples["kind"] == RED_CELL, "", " (other objects)")

    def batches(self, sources: Sequence[CellSource], pixels: Pixels, samples: pd.DataFrame, mix: Mix) -> RowReader:
        return CellBatches(pixels, samples, mix, always_grafts=True)

    def choose_memory(
        self, sources: Sequence[CellSource], pixels: Pixels, samples: pd.DataFrame, hard_rows: Sequence[int], seed: int
    ) -> Memory:
        return choose_memory(samples[samples["label"] != ""], pixels.array, hard_rows, seed)

    def stand_in_memory(self, provenance: Provenance | None, seed: int) -> CellSource:
        """A model of single cells remembers where its data was. Any other gets drawn cells."""
        described: dict[str, Any]
        if provenance is not None and provenance.data_path is not None and Path(provenance.data_path).exists():
            names = dict(zip(self.inputs.classes, (UNINFECTED, INFECTED), strict=True))
            source = replace(self, class_names=names).read(Path(provenance.data_path), Origin.REMEMBERED.value)
            split, described = provenance.splits_of(source.cells), {}
        else:
            source = self._drawn(_NEVER_TRAINED_ON)
            split = pd.Series(np.where(source.cells["picture"] % 3, "train", "val"))
            described = {"name": DRAWN_STAND_INS, "kind": "drawn cells", "caveats": [_ABOUT_STAND_INS]}
        cells = source.cells.assign(split=split, source=source.name)
        assert isinstance(source.pixels, PixelFile)
        memory = choose_memory(cells[cells["label"] != IGNORED], source.pixels.open(), [], seed)
        return replace(self.recall(memory), **described)

    def recall(self, memory: Memory) -> CellSource:
        return remembered_source(memory)

    def _drawn(self, seeds: range) -> CellSource:
        reading = replace(
            self, patient_pattern=None, class_names={}, only_parasites_boxed=True, confirmed=get_args(Doubt)
        )
        source = reading.read(drawn_folder(seeds), Origin.DRAWN.value)
        return replace(source, kind="fields", notes=[], caveats=[], listing=None, origin=Origin.DRAWN)
