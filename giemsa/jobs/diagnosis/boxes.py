"""The folder boxes: the photographs and what was found in them, to correct in an annotation tool and to train on."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from giemsa.class_names import SUBTYPES
from giemsa.datamodules.fields.annotations.found_objects import USUAL_CLASSES, WRITTEN_FILE, classes_of
from giemsa.datamodules.fields.photograph_listing import PATIENTS_FILE
from giemsa.datamodules.fields.photographs import Photographs
from giemsa.datamodules.fields.verdicts import DIGEST_LENGTH
from giemsa.datamodules.image_files import PNG_DEPTH_OFFSET, decode
from giemsa.diagnosis.reader import Diagnosis
from giemsa.fields.objects import BOX, numbers_in
from giemsa.fields.records import FieldRecord
from giemsa.jobs.diagnosis.box_formats import IMAGES, WRITERS, Box, BoxedPicture
from giemsa.jobs.diagnosis.files import DiagnosisFiles
from giemsa.runs.files import json_if_there
from giemsa.runtime.cache import key_of
from giemsa.runtime.checksums import checksum_of
from giemsa.runtime.console import say, track

# In letters. Label Studio shortens a name of more than 100.
_LONGEST_PATIENT, _LONGEST_REST = 32, 32
_AS_IT_IS = {b"\xff\xd8\xff": ".jpg", b"\x89PNG": ".png"}


def write_boxes(
    files: DiagnosisFiles, data: Photographs, diagnosis: Diagnosis, records: Mapping[int, FieldRecord]
) -> None:
    """For the patients' photographs that count. An earlier export is replaced, unless the user has worked on it."""
    assert data.boxes is not None
    # Corrections are of no use without the very pictures that they were made on.
    if not files.ledger.is_all_own(files.boxes):
        say(f"You changed or added files in {files.boxes}, so it is kept as {files.ledger.set_aside(files.boxes)}.")
    files.ledger.remove_own(files.boxes)
    fields = diagnosis.fields[diagnosis.fields["used"]]
    patients, found = fields["patient"].where(fields["has_patient"], ""), _named(diagnosis.sightings)
    of_field, pictures = found.groupby("row").indices, []
    stems = flat_names(fields["id"], patients)
    for row, stem in track(zip(fields.index, stems, strict=True), "Writing the boxes", len(fields)):
        suffix, content = _shown_alike_everywhere(data.content(row))
        files.write(files.boxes / IMAGES / f"{stem}{suffix}", content)
        boxes = _boxes_of(found.iloc[of_field.get(row, [])], records[row].size)
        pictures.append(BoxedPicture(f"{stem}{suffix}", patients[row], *records[row].size, boxes))
    write_annotations(files, data.boxes, pictures, [records[row].key[:DIGEST_LENGTH] for row in fields.index])


def write_annotations(
    files: DiagnosisFiles, box_format: str, pictures: Sequence[BoxedPicture], digests: Sequence[str]
) -> None:
    classes = [*USUAL_CLASSES, *sorted({box.name for picture in pictures for box in picture.boxes} - {*USUAL_CLASSES})]
    checksums = {}
    for name, text in WRITERS[box_format](pictures, classes):
        files.write(files.boxes / name, text)
        checksums[name] = checksum_of(files.boxes / name)
    listed = [(f"{IMAGES}/{picture.name}", picture.patient) for picture in pictures]
    if any(patient for _, patient in listed):
        files.write(files.boxes / PATIENTS_FILE, pd.DataFrame(listed, columns=["path", "patient"]))
    files.write(files.boxes / WRITTEN_FILE, {"format": box_format, "photographs": digests, "checksums": checksums})


def about_boxes(files: DiagnosisFiles) -> list[str]:
    written = json_if_there(files.boxes / WRITTEN_FILE)
    return [f"Boxes to correct, as {written['format']}: {files.boxes}"] if written else []


def about_earlier_boxes(files: DiagnosisFiles, records: Iterable[FieldRecord]) -> list[str]:
    written = json_if_there(files.boxes / WRITTEN_FILE).get("photographs", [])
    if not (gone := set(written) - {record.key[:DIGEST_LENGTH] for record in records}):
        return []
    return [
        f"The folder boxes still has copies of removed or replaced photographs ({len(gone):,}). Delete it, or give "
        "--boxes again."
    ]


def flat_names(ids: Iterable[str], patients: Iterable[str]) -> Iterator[str]:
    """Stems that differ, that name the patient, and that no tool changes."""
    taken = set()
    for name, patient in zip(ids, patients, strict=True):
        rest = _safe(str(PurePosixPath(name).with_suffix("")).removeprefix(f"{patient}/"))[-_LONGEST_REST:].strip("_")
        who = _safe(patient)
        # Two patients must not become one.
        if patient and not 0 < len(who) <= _LONGEST_PATIENT:
            who = f"{who[: _LONGEST_PATIENT - 8]}{key_of(patient)[:8]}"
        stem = f"patient-{who}__{rest}" if patient else f"field_{rest}"
        stems = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        taken.add((free := next(one for one in stems if one.casefold() not in taken)).casefold())
        yield free


def _safe(text: str) -> str:
    return re.sub(r"(?:[^\w-]|_)+", "_", text).strip("_")


def _shown_alike_everywhere(content: bytes) -> tuple[str, bytes]:
    """A suffix and a file. Tools differ in the formats that they open, and in whether they follow EXIF."""
    if suffix := next((suffix for start, suffix in _AS_IT_IS.items() if content.startswith(start)), None):
        with Image.open(io.BytesIO(content)) as stored:
            is_upright = stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
            # A deep PNG is stretched to 8 bits here, and would be nearly black elsewhere.
            if is_upright and (stored.format != "PNG" or content[PNG_DEPTH_OFFSET] == 8):
                return suffix, content
    upright, copy = Image.fromarray(np.asarray(decode(content))), io.BytesIO()
    upright.save(copy, "JPEG", quality=97, subsampling=0)
    return ".jpg", copy.getvalue()


def _named(sightings: pd.DataFrame) -> pd.DataFrame:
    """With their class. An object that several photographs show has in each the class that it was counted with."""
    counted = sightings.iloc[sightings["counted_as"]].set_axis(sightings.index)
    parts = [
        counted[f"reviewed_{kind}"].mask(counted[f"reviewed_{kind}"] == "", _predicted(counted, names))
        for kind, names in reversed(SUBTYPES.items())
    ]
    classes = classes_of(counted, (parts[0] + " " + parts[1]).str.strip())
    return sightings[BOX].assign(name=classes, reviewed=counted["review"] != "")[classes != ""]


def _predicted(objects: pd.DataFrame, names: Sequence[str]) -> pd.Series:
    return objects["prediction"].where(objects["prediction"].isin(names), "")


def _boxes_of(objects: pd.DataFrame, size: tuple[int, int]) -> list[Box]:
    centres, sizes = np.hsplit(numbers_in(objects, BOX), 2)
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, np.tile(size, 2)).round(1)
    boxes = map(Box, objects["name"], *corners.T.tolist(), objects["reviewed"].tolist())
    return [box for box in boxes if box.left < box.right and box.top < box.bottom]
