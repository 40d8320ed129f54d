"""From a folder, a zip or an annotation file to the tables of fields and boxes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.extras import extra_names
from giemsa.datamodules.fields.annotations.discovery import read_entries
from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.field_table import describe_fields, lies_in_healthy_folder
from giemsa.datamodules.fields.annotations.matching import PictureIndex, entries_by_picture, note_on_versions
from giemsa.datamodules.fields.annotations.meanings import IGNORED, Meaning, require_meanings
from giemsa.datamodules.fields.annotations.placing import place
from giemsa.datamodules.fields.annotations.text_formats import YOLO
from giemsa.datamodules.fields.annotations.yolo_names import is_names_file, name_classes
from giemsa.datamodules.fields.photograph_listing import files_in, list_photographs, photographs_among
from giemsa.datamodules.images.formats import kind_by_name
from giemsa.datamodules.images.sources import Folder, Source, source_at
from giemsa.errors import UserError, format_list
from giemsa.paths import require_data

_BOX_TYPES = {
    "field": str,
    **dict.fromkeys(("x", "y", "width", "height"), float),
    **dict.fromkeys(("name", "kind", "stage", "species"), str),
}
_NO_ANNOTATIONS = "no annotations"


@dataclass
class AnnotatedListing:
    """`fields` has `id`, `patient`, `split` and `healthy`.

    `boxes` has `field`, `x`, `y`, `width`, `height`, `name`, `kind`, `stage` and `species`. The centre and the size
    are in pixels of the upright picture, and a point's size is NaN.
    """

    source: Source
    fields: pd.DataFrame
    boxes: pd.DataFrame
    format: str
    notes: list[str] = field(default_factory=list)
    # Files that are not read, although they may hold pictures.
    left_out: list[str] = field(default_factory=list)
    # On who is who.
    doubts: list[str] = field(default_factory=list)


def list_annotated_fields(path: Path, pattern: str | None, class_names: Mapping[str, str]) -> AnnotatedListing | None:
    """None if the source holds no annotations at all."""
    if path.is_file() and is_names_file(path.name) and not read_entries(Folder(path.parent), [path.name]):
        path = path.parent
    require_data(path)
    if whole_source := source_at(path):
        root, source, files = path, whole_source, files_in(whole_source)
        entries = read_entries(source, files)
    elif entries := read_entries(Folder(path.parent), [path.name]):
        root, files = _folder_with_pictures(path)
        source = Folder(root)
        for entry in entries:
            entry.file = entry.file if root == path.parent else f"{path.parent.resolve().name}/{entry.file}"
    if not entries:
        return None
    pictures, left_out = photographs_among(files, source, root)
    index = PictureIndex(pictures)
    found = entries_by_picture(entries, index)
    notes = note_on_versions(found)
    if unlabelled := [name for name in pictures if name not in found and not lies_in_healthy_folder(name, root)]:
        if whole_source:
            raise UserError(
                f"These pictures in {path} have no label file or entry: {format_list(unlabelled, 3)}. Annotate or "
                "remove them. If they are from people without malaria, move them to a folder named uninfected."
            )
        notes.append(f"{len(unlabelled):,} pictures are left out, because {path.name} does not list them.")
    chosen = {name: found[name][0] for name in pictures if name in found}
    name_classes([entry for entry in chosen.values() if entry.format == YOLO], source, files)
    names = pd.Series([shape.name for entry in chosen.values() for shape in entry.shapes if not shape.is_ignored])
    meanings = require_meanings(names, class_names, str(path))
    corners, frame_notes = place(source, chosen)
    boxes, box_notes = _box_table(chosen, corners, meanings)
    used = {name: found.get(name, []) for name in sorted(set(pictures) - set(unlabelled))}
    fields, doubts = describe_fields(source, root, files, index, used, pattern)
    formats = " and ".join(sorted({entry.format for entry in chosen.values()}))
    notes += frame_notes + box_notes
    return AnnotatedListing(source, fields, boxes, formats, notes, left_out + unlabelled, doubts)


def list_plain_fields(path: Path, pattern: str | None) -> AnnotatedListing:
    """The same for fields that have no annotations."""
    no_boxes = pd.DataFrame(columns=list(_BOX_TYPES)).astype(_BOX_TYPES)
    require_data(path)
    if (source := source_at(path)) is None:
        listing = list_photographs(path, pattern)
        healthy = [lies_in_healthy_folder(name, path.parent) for name in listing.photographs["id"]]
        fields = listing.photographs[["id", "patient", *extra_names(listing.photographs)]]
        return AnnotatedListing(listing.source, fields.assign(split="", healthy=healthy), no_boxes, _NO_ANNOTATIONS)
    files = files_in(source)
    pictures, left_out = photographs_among(files, source, path)
    fields, doubts = describe_fields(
        source, path, files, PictureIndex(pictures), {name: [] for name in pictures}, pattern
    )
    return AnnotatedListing(source, fields, no_boxes, _NO_ANNOTATIONS, [], left_out, doubts)


def _folder_with_pictures(annotation_file: Path) -> tuple[Path, list[str]]:
    """The file's own folder, or the one above, as for annotations/train.json. Then the files in it."""
    files = files_in(Folder(annotation_file.parent))
    if any(map(kind_by_name, files)):
        return annotation_file.parent, files
    above = annotation_file.parent.resolve().parent
    return above, files_in(Folder(above))


def _box_table(
    entries: dict[str, Entry], corners: dict[str, np.ndarray], meanings: dict[str, Meaning]
) -> tuple[pd.DataFrame, list[str]]:
    rows = []
    for picture, entry in entries.items():
        for shape, (left, top, right, bottom) in zip(entry.shapes, corners[picture].tolist(), strict=True):
            centre = (left + right) / 2, (top + bottom) / 2
            size = (np.nan, np.nan) if shape.is_point else (right - left, bottom - top)
            meaning = Meaning(IGNORED) if shape.is_ignored else meanings[shape.name]
            rows.append((picture, *centre, *size, shape.name, meaning.kind, meaning.stage, meaning.species))
    boxes = pd.DataFrame(rows, columns=list(_BOX_TYPES)).astype(_BOX_TYPES)
    # A stray click leaves a box without area.
    is_slip = boxes["width"].eq(0) | boxes["height"].eq(0) | boxes.duplicated()
    note = (
        f"{is_slip.sum():,} boxes are left out, because they have no area or repeat another exactly. "
        f"They are in {format_list(boxes['field'][is_slip].unique(), 3)}."
    )
    return boxes[~is_slip].reset_index(drop=True), [note] if is_slip.any() else []
