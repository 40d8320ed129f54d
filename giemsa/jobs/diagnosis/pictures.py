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
from giemsa.fields.crops import close_up
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL, centres, diameters, numbers_in, typical_width
from giemsa.fields.records import FieldRecord
from giemsa.fields.resizing import resize_pixels
from giemsa.jobs.diagnosis.files import DiagnosisFiles
from giemsa.jobs.review import SIDE, ReviewPictures
from giemsa.runtime.console import track
from giemsa.runtime.memory import within_memory
from giemsa.runtime.threads import map_ahead

# A field's picture is halved for as long as its cells stay this wide, or it is longer than the longest side.
_CELL_WIDTH, _LONGEST_SIDE = 56, 3200


class _Drawn(NamedTuple):
    """Of one field: a JPEG, and each suspect's close-up with the crop that the classifier saw."""

    picture: bytes
    suspects: Iterable[tuple[Image.Image, np.ndarray]] = ()


def marks_of(picture: str) -> str:
    """The SVG file that marks the objects in a field's picture."""
    return picture and f"{picture.removesuffix('.jpg')}.svg"


def draw_pictures(
    reader: Reader,
    data: Photographs,
    records: Mapping[int, FieldRecord],
    suspects: pd.Index,
    files: DiagnosisFiles,
    threads: int,
) -> tuple[list[str], list[str]]:
    """For each of the `records` and each of the `suspects`, its picture's path within the run folder, or "".

    A picture is named by its photograph's record, so a repeat of the command draws only those that are new.
    """
    of_fields = {row: f"pictures/field-{record.key[:16]}.jpg" for row, record in records.items()}
    of_suspects = {(row, place): f"pictures/cell-{records[row].key[:16]}-{place + 1}.jpg" for row, place in suspects}
    shown = (*of_fields.values(), *map(marks_of, of_fields.values()), *of_suspects.values())
    files.ledger.remove_own(files.pictures, {files.root / name for name in shown})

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
            files.write(files.root / marks_of(of_fields[row]), _draw_marks(reader, records[row]))
            files.write(files.root / of_fields[row], drawn.picture)
            for place, (picture, crop) in zip(undrawn[row], drawn.suspects, strict=True):
                files.write(files.root / of_suspects[row, place], review.draw(picture, crop))
    return [*map(if_there, of_fields.values())], [*map(if_there, of_suspects.values())]


def _draw_field(reader: Reader, content: bytes, record: FieldRecord, places: list[int]) -> _Drawn:
    scorer, objects = reader.scorer, record.scored.objects
    halvings = (
        np.floor(np.log2(typical_width(objects) / _CELL_WIDTH)),
        np.ceil(np.log2(max(record.size) / _LONGEST_SIDE)),
    )
    reduction = 2 ** max(0, *halvings)
    # Only suspects need every pixel.
    pixels = np.asarray(picture := decode(content, 1 if places else reduction))
    size = np.ceil(np.divide(record.size, reduction)).astype(int).tolist()
    reduced = picture if list(picture.size) == size else Image.fromarray(resize_pixels(pixels, *size))
    # A ring's colour is only a few pixels wide. The photograph's comment may name the patient.
    reduced.save(jpeg := io.BytesIO(), "JPEG", quality=80, subsampling=0, comment=b"")
    if not places:
        return _Drawn(jpeg.getvalue())
    prepared = scorer.film.prepare_again(pixels, record.scored.look)
    chosen, cropping = objects.loc[places], scorer.cropper(prepared, scorer.candidates(objects))
    close_ups = [
        close_up(picture, x, y, width, SIDE) for (x, y), width in zip(centres(chosen), diameters(chosen), strict=True)
    ]
    return _Drawn(jpeg.getvalue(), zip(close_ups, cropping.cut_out(chosen, scorer.classifier.size), strict=True))


def _draw_marks(reader: Reader, record: FieldRecord) -> str:
    """Outlines, which hide nothing of a cell."""
    objects = call_objects(record.scored.objects, reader.point, reader.scorer.classifier.names)
    boxes, line = numbers_in(objects, BOX).round().astype(int), typical_width(objects) / 40

    def rings(kind: str) -> str:
        own = boxes[objects["kind"] == kind].tolist()
        return "".join(f"M{x} {y - down // 2}a{across // 2} {down // 2} 0 1 0 .1 0" for x, y, across, down in own)

    calls = boxes[objects["called"]].tolist()
    squares = "".join(f"M{x - across // 2} {y - down // 2}h{across}v{down}h-{across}z" for x, y, across, down in calls)
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}" fill="none">'.format(*record.size)
        + f'<path d="{rings(RED_CELL)}" stroke="#00a000" stroke-opacity=".5" stroke-width="{line / 2:.2f}"/>'
        + f'<path d="{rings(WHITE_CELL)}" stroke="#00c8ff" stroke-width="{line:.2f}"/>'
        + f'<path d="{squares}" stroke="#ff8c00" stroke-width="{line:.2f}"/></svg>'
    )
