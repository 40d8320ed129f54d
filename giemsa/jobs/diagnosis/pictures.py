"""The pictures that the report shows: each patient's fields, and the cells to review."""

import io
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from giemsa.datamodules.fields.photographs import Photographs
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.diagnosis.counts import call_objects
from giemsa.diagnosis.reader import Reader
from giemsa.diagnosis.result import Outcome
from giemsa.diagnosis.wording import name_samples
from giemsa.fields.crops import close_up
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL, centres, diameters
from giemsa.fields.overlay import draw_overlay
from giemsa.fields.records import FieldRecord
from giemsa.fields.view import find_view
from giemsa.jobs.diagnosis.results import DiagnosisFiles
from giemsa.jobs.review import SIDE, ReviewPictures
from giemsa.runtime.console import track
from giemsa.runtime.memory import within_memory
from giemsa.runtime.threads import map_ahead

# Of each patient, those that are not yet reviewed.
_FEWEST_SUSPECTS, _FEWEST_TO_SETTLE, _MOST_SUSPECTS = 3, 8, 24
_OVERLAY_SIDE, _THUMBNAIL_SIDE = 1000, 400


class _Drawn(NamedTuple):
    """Of one field: a JPEG, and each suspect's close-up with the crop that the classifier saw."""

    overlay: bytes
    suspects: Iterable[tuple[Image.Image, np.ndarray]] = ()


def choose_suspects(objects: pd.DataFrame, log_odds: pd.Series, patients: pd.DataFrame) -> pd.DataFrame:
    """The likeliest of the objects that are not yet judged, and all that were."""
    objects = objects.loc[log_odds[objects.index].dropna().sort_values(ascending=False, kind="stable").index]
    unjudged = objects[objects["review"] == ""]
    rank = unjudged.groupby(name_samples(unjudged)).cumcount()
    is_open = name_samples(unjudged).isin(name_samples(patients[patients["result"] == Outcome.INCONCLUSIVE]))
    shown = unjudged[
        (rank < np.where(is_open, _FEWEST_TO_SETTLE, _FEWEST_SUSPECTS))
        | (unjudged["infected"] & (rank < _MOST_SUSPECTS))
    ]
    return pd.concat([shown, objects[objects["review"] != ""]])


def draw_pictures(
    reader: Reader,
    data: Photographs,
    records: Mapping[int, FieldRecord],
    suspects: pd.MultiIndex,
    files: DiagnosisFiles,
    threads: int,
) -> tuple[list[str], list[str]]:
    """For each of the `records` and each of the `suspects`, its picture's path within the run folder, or "".

    A picture is named by its photograph's record, so a repeat of the command draws only those that are new.
    """
    of_fields = {row: f"pictures/field-{record.key[:16]}.jpg" for row, record in records.items()}
    of_suspects = {(row, place): f"pictures/cell-{records[row].key[:16]}-{place + 1}.jpg" for row, place in suspects}
    files.ledger.remove_own(
        files.pictures, {files.root / name for name in (*of_fields.values(), *of_suspects.values())}
    )

    def if_there(name: str) -> str:
        return name if (files.root / name).exists() else ""

    undrawn: dict[int, list[int]] = {
        row: [] for row in records if any(records[row].size) and not if_there(of_fields[row])
    }
    for (row, place), name in of_suspects.items():
        if not if_there(name):
            undrawn.setdefault(row, []).append(place)

    def draw(row: int) -> _Drawn | None:
        """A photograph that has changed since it was scored, or no longer fits the memory, goes without."""
        with suppress(UnreadableImage):
            if data.key_of(content := data.content(row)) == records[row].key:
                return within_memory(lambda: _draw_field(reader, content, records[row], undrawn[row]))
        return None

    review, each = ReviewPictures(reader.model), map_ahead(draw, undrawn, threads)
    for row, drawn in zip(undrawn, track(each, "Drawing the pictures", len(undrawn)), strict=True):
        if drawn is not None:
            files.write(files.root / of_fields[row], drawn.overlay)
            for place, (picture, crop) in zip(undrawn[row], drawn.suspects, strict=True):
                files.write(files.root / of_suspects[row, place], review.draw(picture, crop))
    return [*map(if_there, of_fields.values())], [*map(if_there, of_suspects.values())]


def _draw_field(reader: Reader, content: bytes, record: FieldRecord, places: list[int]) -> _Drawn:
    scorer, side = reader.scorer, _THUMBNAIL_SIDE if record.scored.problem else _OVERLAY_SIDE
    objects = call_objects(record.scored.objects, reader.point, scorer.classifier.names)
    extent = max(record.size) if objects.empty else np.ptp(centres(objects), axis=0).max()
    # Only suspects need every pixel.
    pixels = np.asarray(picture := decode(content, 1 if places else extent / side))
    overlay = _overlay(pixels, objects, picture.width / record.size[0], side)
    if not places:
        return _Drawn(overlay)
    chosen, cropping = objects.loc[places], scorer.cropper(scorer.film.prepare(pixels), scorer.candidates(objects))
    close_ups = [
        close_up(picture, x, y, width, SIDE) for (x, y), width in zip(centres(chosen), diameters(chosen), strict=True)
    ]
    return _Drawn(overlay, zip(close_ups, cropping.cut_out(chosen, scorer.classifier.size), strict=True))


def _overlay(pixels: np.ndarray, objects: pd.DataFrame, zoom: float, side: int) -> bytes:
    """Only the lit part, since an eyepiece's view fills a third of a phone's photograph."""
    left, top, right, bottom = np.rint(find_view(pixels).bounds).astype(int)
    objects = objects.assign(
        **{name: zoom * objects[name] - start for name, start in zip(BOX, (left, top, 0, 0), strict=True)}
    )
    cells, called = objects[objects["kind"].isin([RED_CELL, WHITE_CELL])], objects[objects["called"]]
    draw_overlay(pixels[top:bottom, left:right], cells, side, called).save(content := io.BytesIO(), "JPEG", quality=80)
    return content.getvalue()
