"""The samples of thick smears: the boxed parasites, and places in the same fields that hold none."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations import AnnotatedListing
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED, WHITE_CELL
from giemsa.datamodules.fields.cell_sampling import Mix
from giemsa.datamodules.fields.drawn_thick_fields import are_drawn, drawn_thick_fields
from giemsa.datamodules.fields.examples import Examples, require_usable
from giemsa.datamodules.fields.plausibility import require_checked, require_small_parasites
from giemsa.datamodules.fields.sources import CellSource, Origin, name_places
from giemsa.datamodules.fields.thick_batches import ThickBatches
from giemsa.datamodules.fields.thick_fields import (
    Annotated,
    AnnotatedThickField,
    ThickCrops,
    choose_thick_memory,
    dark_spots,
    read_thick_fields,
    remembered_thick_fields,
)
from giemsa.datamodules.images.pixel_cache import Pixels
from giemsa.datamodules.loader import RowReader
from giemsa.errors import UserError
from giemsa.fields.objects import centres, diameters, inside_boxes
from giemsa.fields.records import Photograph
from giemsa.fields.thick import ThickFilm
from giemsa.inputs import Memory

_PLAIN_PLACES = 6
# In a reviewed photograph: how many dark spots stand for all that a model may propose, and how wide each place is.
_UNJUDGED_SPOTS, _PLACE_WIDTH = 320, 22.0


class ThickExamples(Examples):
    unit = "place"
    drawn_to_practise = 400

    @property
    def _film(self) -> ThickFilm:
        return cast(ThickFilm, self.inputs.film)

    def from_fields(self, name: str, kind: str, listing: AnnotatedListing) -> CellSource:
        source = self._source(name, kind, *read_thick_fields(listing, self._film))
        is_annotated = np.any([field.annotated for field in source.fields], axis=0)
        for objects in np.array(["parasites", "white cells"])[~is_annotated]:
            source.notes.append(f"It boxes no {objects}, so it teaches nothing about them.")
        return source

    def from_annotations(self, path: Path, name: str, listing: AnnotatedListing) -> CellSource:
        if isinstance(said := self.only_parasites_boxed, dict) and said.get(path) is False:
            raise UserError(f"{name}: a thick smear needs a box on every parasite, since all else is learned as none.")
        require_checked(name, listing, are_learned=bool(listing.boxes["kind"].eq(INFECTED).any()))
        if "classes" not in self.confirmed:
            require_small_parasites(name, listing.boxes)
        return super().from_annotations(path, name, listing)

    def unjudged(self, name: str, kind: str, listing: AnnotatedListing) -> CellSource:
        pictures, signatures, fields = read_thick_fields(listing, self._film)
        fields = [replace(field, annotated=Annotated(False, False)) for field in fields]
        source = self._source(name, kind, pictures, signatures, fields, _judged_places_in)
        source.cells["is_unjudged_source"] = True
        return self._with_notes(source, listing)

    def to_samples(self, source: CellSource, picture: int, objects: pd.DataFrame) -> pd.DataFrame:
        return source.fields[picture].levelled.to_working(objects.assign(width=np.nan, height=np.nan))

    def drawn(self, count: int) -> list[CellSource]:
        """A model that measures no magnification has none to draw them at."""
        if (cell_width := self._film.cell_width) is None:
            return []
        source = self._source(Origin.DRAWN.value, "fields", *drawn_thick_fields(count, cell_width))
        return [replace(source, origin=Origin.DRAWN)]

    def has_yet_to_draw(self, count: int) -> bool:
        return self._film.cell_width is not None and not are_drawn(count, self._film.cell_width)

    def photograph(self, source: CellSource, picture: int) -> Photograph:
        if source.listing is None:
            return Photograph(source.fields[picture].levelled)
        return super().photograph(source, picture)

    def describe_counts(self, source: CellSource, samples: pd.DataFrame) -> str:
        white_cells = sum(field.boxes["kind"].eq(WHITE_CELL).sum() for field in source.fields)
        return f"{(samples['label'] == INFECTED).sum():,} parasites and {white_cells:,} white cells"

    def groups(self, samples: pd.DataFrame) -> pd.Series:
        # One slide can hold a third of all the parasites.
        return samples["source"] + " " + samples["patient"]

    def batches(self, sources: Sequence[CellSource], pixels: Pixels, samples: pd.DataFrame, mix: Mix) -> RowReader:
        return ThickBatches(pixels, samples, mix, thick_fields_of(sources))

    def choose_memory(
        self, sources: Sequence[CellSource], pixels: Pixels, samples: pd.DataFrame, hard_rows: Sequence[int], seed: int
    ) -> Memory:
        is_kept = ~samples["is_unjudged_source"] & (samples["origin"] != Origin.DRAWN)
        return choose_thick_memory(thick_fields_of(sources), samples[is_kept], seed)

    def recall(self, memory: Memory) -> CellSource:
        source = self._source(Origin.REMEMBERED.value, "remembered fields", *remembered_thick_fields(memory))
        return replace(source, origin=Origin.REMEMBERED)

    def _source(
        self,
        name: str,
        kind: str,
        pictures: pd.DataFrame,
        signatures: np.ndarray,
        fields: list[AnnotatedThickField],
        places_in: Callable[[AnnotatedThickField, str], pd.DataFrame] | None = None,
    ) -> CellSource:
        require_usable(name, pictures)
        usable = pictures["digest"][pictures["problem"] == ""]
        places = [
            (places_in or _places_in)(fields[row], digest).assign(picture=row, found=True)
            for row, digest in usable.items()
        ]
        table = pd.concat(places, ignore_index=True)
        crops = ThickCrops(fields, table, self.inputs.image_size)
        return CellSource(name, kind, pictures, signatures, name_places(table, pictures), crops, fields=fields)


def thick_fields_of(sources: Sequence[CellSource]) -> list[AnnotatedThickField]:
    """By a sample's `picture`."""
    return [field for source in sources for field in source.fields]


def _places_in(field: AnnotatedThickField, digest: str) -> pd.DataFrame:
    """With `x` and `y` in working pixels."""
    boxes, random = field.boxes, np.random.default_rng(int(digest[:8], 16))
    plain = random.uniform(0.1, 0.9, (_PLAIN_PLACES, 2)) * field.pixels.shape[1::-1]
    others = np.vstack([plain, field.spots, centres(boxes[boxes["kind"] == WHITE_CELL])])
    is_clear = ~inside_boxes(boxes[boxes["kind"].isin([INFECTED, IGNORED])], others, margin=1.2).any(axis=0)
    clear = pd.DataFrame(others, columns=["x", "y"]).assign(
        width=0.0, label=UNINFECTED, stage="", species="", can_host=np.arange(len(others)) < _PLAIN_PLACES
    )
    # Where parasites have no boxes, only a white cell is known to be none.
    is_known = field.annotated.parasites | (np.arange(len(others)) >= _PLAIN_PLACES + len(field.spots))
    parasites = boxes[boxes["kind"] == INFECTED]
    parasites = parasites.assign(width=diameters(parasites), label=INFECTED, can_host=False)
    return pd.concat([parasites[list(clear)], clear[is_clear & is_known]])


def _judged_places_in(field: AnnotatedThickField, digest: str) -> pd.DataFrame:
    """Its verdicts, and without a label, the dark spots that lie apart from those and from each other."""
    judged = field.boxes.rename(columns={"kind": "label"})
    spots = pd.DataFrame(dark_spots(field.pixels, _UNJUDGED_SPOTS), columns=["x", "y"]).assign(label="")
    places = pd.concat([judged, spots], ignore_index=True).assign(width=_PLACE_WIDTH, height=_PLACE_WIDTH)
    follows_another = np.triu(inside_boxes(places, centres(places)), 1).any(axis=0)
    places = places[~follows_another | (places["label"] != "")]
    return places.fillna({"stage": "", "species": ""}).assign(can_host=True)
