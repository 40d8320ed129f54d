"""The samples of thin smears: the cells and spots that the finder finds, and cells that were cut out beforehand."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations import AnnotatedListing
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED
from giemsa.datamodules.fields.cell_sampling import CellBatches, Mix
from giemsa.datamodules.fields.cut_out_source import cut_out_source, shows_single_cells
from giemsa.datamodules.fields.drawn_source import drawn_folder
from giemsa.datamodules.fields.examples import IF_UNBOXED, Examples, require_usable
from giemsa.datamodules.fields.field_cache import cached_fields
from giemsa.datamodules.fields.joined_pixels import PixelFile
from giemsa.datamodules.fields.memory import choose_memory, remembered_source
from giemsa.datamodules.fields.sources import DRAWN_STAND_INS, CellSource, Origin, name_places
from giemsa.datamodules.images.pixel_cache import Pixels
from giemsa.datamodules.loader import RowReader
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

    def from_fields(self, name: str, kind: str, listing: AnnotatedListing) -> CellSource:
        cached = cached_fields(listing, self.inputs.image_size, self.inputs.kinds)
        fields, cells = cached.fields, cached.cells.rename(columns={"field": "picture"})
        require_usable(name, fields)
        boxes_healthy_cells = (listing.boxes["kind"] == UNINFECTED).any()
        takes_rest = self.only_parasites_boxed and not boxes_healthy_cells
        is_healthy = (cells["label"] == "") & (fields["healthy"].to_numpy()[cells["picture"]] | takes_rest)
        can_host = ~cells["at_edge"] & (cells["kind"] == RED_CELL)
        cells = cells.assign(label=cells["label"].mask(is_healthy, UNINFECTED), can_host=can_host, on_black=False)
        pixels = PixelFile(cached.pixels, len(cells), self.inputs.image_size)
        source = CellSource(name, kind, fields, cached.signatures, name_places(cells, fields), pixels)
        if unboxed := int((cells["label"] == "").sum()):
            remark = f"{unboxed:,} of {len(cells):,} {_UNBOXED}"
            if boxes_healthy_cells:
                source.notes.append(remark)
            else:
                source.caveats.append(f"{remark} {IF_UNBOXED}")
        return source

    def from_plain_pictures(self, path: Path, name: str, pattern: str | None) -> CellSource:
        if shows_single_cells(path):
            return cut_out_source(path, name, self, pattern)
        return super().from_plain_pictures(path, name, pattern)

    def unjudged(self, name: str, kind: str, listing: AnnotatedListing) -> CellSource:
        source = replace(self, only_parasites_boxed=False)._from_listing(name, listing)
        notes, caveats = ([one for one in own if _UNBOXED not in one] for own in (source.notes, source.caveats))
        cells = source.cells.assign(is_unjudged_source=True)
        return replace(source, kind=kind, cells=cells, notes=notes, caveats=caveats)

    def drawn(self, count: int) -> list[CellSource]:
        return [self._drawn(range(count))]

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
        reading = replace(self, patient_pattern=None, class_names={}, only_parasites_boxed=True)
        source = reading.read(drawn_folder(seeds), Origin.DRAWN.value)
        return replace(source, kind="fields", notes=[], caveats=[], listing=None, origin=Origin.DRAWN)
