"""The pictures that the report shows: each patient's fields, and the cells to review."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from giemsa.datamodules.fields.photographs import Photographs
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.diagnosis.counts import call_objects
from giemsa.diagnosis.reader import Diagnosis, Reader
from giemsa.fields.crops import close_up
from giemsa.fields.objects import BOX, PARASITE, centres, diameters
from giemsa.fields.overlay import draw_overlay
from giemsa.fields.records import FieldRecord
from giemsa.fields.view import find_view
from giemsa.jobs.diagnosis.results import DiagnosisFiles
from giemsa.jobs.review import SIDE, ReviewPictures
from giemsa.runtime.console import track
from giemsa.runtime.threads import map_ahead

# Of each patient, those that are not yet reviewed.
_FEWEST_SUSPECTS, _MOST_SUSPECTS = 3, 24
_OVERLAY_SIDE, _THUMBNAIL_SIDE = 1000, 400


class _Drawn(NamedTuple):
    """Of one field. Each suspect's picture needs its close-up and the classifier's crop."""

    overlay: bytes
    suspects: dict[str, tuple[Image.Image, np.ndarray]]


def choose_suspects(objects: pd.DataFrame) -> pd.DataFrame:
    """The likeliest of the objects that are not yet judged, and all that were."""
    objects = objects.dropna(subset="probability").sort_values("probability", ascending=False, kind="stable")
    unjudged = objects[objects["review"] == ""]
    rank = unjudged.groupby("patient").cumcount()
    shown = unjudged[(rank < _FEWEST_SUSPECTS) | (unjudged["infected"] & (rank < _MOST_SUSPECTS))]
    return pd.concat([shown, objects[objects["review"] != ""]])


class ReportPictures:
    """A picture is named by its photograph's record, so a repeat of the command draws only those that are new."""

    def __init__(
        self, reader: Reader, data: Photographs, records: Sequence[FieldRecord], files: DiagnosisFiles, threads: int
    ) -> None:
        self._threads = threads
        self._reader, self._data, self._records, self._files = reader, data, records, files

    def draw(self, diagnosis: Diagnosis, suspects: pd.DataFrame) -> tuple[list[str], list[str]]:
        """The path within the run folder of each field's and each suspect's picture, or "" where there is none."""
        files, records = self._files, self._records
        of_fields = {row: f"pictures/field-{records[row].key[:16]}.jpg" for row in diagnosis.fields.index}
        of_suspects = [f"pictures/cell-{records[row].key[:16]}-{place + 1}.jpg" for row, place in suspects.index]
        files.ledger.remove_own(files.pictures, {files.root / name for name in (*of_fields.values(), *of_suspects)})
        missing = suspects.assign(picture=of_suspects)[[not self._exists(name) for name in of_suspects]]
        places = {row: own["picture"].droplevel(0) for row, own in missing.groupby(level=0)}
        rows = [
            row
            for row, name in of_fields.items()
            if any(records[row].size) and (row in places or not self._exists(name))
        ]
        review = ReviewPictures(self._reader.model) if places else None
        drawn = map_ahead(lambda row: self._draw(row, places.get(row, pd.Series())), rows, self._threads)
        for row, (overlay, cells) in zip(rows, track(drawn, "Drawing the pictures", len(rows)), strict=True):
            if overlay:
                files.write(files.root / of_fields[row], overlay)
            for name, (picture, crop) in cells.items():
                assert review is not None
                files.write(files.root / name, review.draw(picture, crop))
        return [*map(self._exists, of_fields.values())], [*map(self._exists, of_suspects)]

    def _exists(self, name: str) -> str:
        return name if (self._files.root / name).exists() else ""

    def _draw(self, row: int, suspects: pd.Series) -> _Drawn:
        """A photograph that has changed since it was scored, or no longer fits the memory, goes without pictures."""
        record, scorer = self._records[row], self._reader.scorer
        objects = call_objects(record.scored.objects, self._reader.point, scorer.classifier.names)
        with suppress(UnreadableImage, MemoryError):
            if self._data.key_of(content := self._data.content(row)) != record.key:
                return _Drawn(b"", {})
            side = _THUMBNAIL_SIDE if record.scored.problem else _OVERLAY_SIDE
            extent = max(record.size) if objects.empty else np.ptp(centres(objects), axis=0).max()
            picture = decode(content, 1 if len(suspects) else extent / side)
            pixels = np.asarray(picture)
            overlay = _overlay(pixels, objects, picture.width / record.size[0], side)
            if suspects.empty:
                return _Drawn(overlay, {})
            chosen = objects.loc[suspects.index]
            cropping = scorer.cropper(scorer.film.prepare(pixels), scorer.candidates(objects))
            close_ups = [
                close_up(picture, x, y, width, SIDE)
                for (x, y), width in zip(centres(chosen), diameters(chosen), strict=True)
            ]
            crops = cropping.cut_out(chosen, scorer.classifier.size)
            return _Drawn(overlay, dict(zip(suspects, zip(close_ups, crops, strict=True), strict=True)))
        return _Drawn(b"", {})


def _overlay(pixels: np.ndarray, objects: pd.DataFrame, zoom: float, side: int) -> bytes:
    """Only the lit part, since an eyepiece's view fills a third of a phone's photograph."""
    left, top, right, bottom = np.rint(find_view(pixels).bounds).astype(int)
    objects = objects.assign(
        **{name: zoom * objects[name] - start for name, start in zip(BOX, (left, top, 0, 0), strict=True)}
    )
    cells, called = objects[objects["kind"] != PARASITE], objects[objects["called"]]
    draw_overlay(pixels[top:bottom, left:right], cells, side, called).save(content := io.BytesIO(), "JPEG", quality=80)
    return content.getvalue()
