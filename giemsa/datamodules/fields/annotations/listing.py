"""From a folder, a zip or an annotation file to the tables of fields and boxes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.extras import extra_names
from giemsa.datamodules.fields.annotations.attributes import Label
from giemsa.datamodules.fields.annotations.class_meanings import meanings_in
from giemsa.datamodules.fields.annotations.contents import read_contents
from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.field_table import describe_fields, lies_in_healthy_folder
from giemsa.datamodules.fields.annotations.found_objects import WRITTEN_FILE
from giemsa.datamodules.fields.annotations.matching import entries_by_picture, pictures_of
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, Meaning
from giemsa.datamodules.fields.annotations.picture_index import PictureIndex
from giemsa.datamodules.fields.annotations.placing import place
from giemsa.datamodules.fields.annotations.text_formats import YOLO
from giemsa.datamodules.fields.annotations.unread import about_unannotated, refuse_unread_corrections
from giemsa.datamodules.fields.annotations.versions import choose_versions, without_superseded
from giemsa.datamodules.fields.annotations.yolo_config import name_classes
from giemsa.datamodules.fields.photograph_listing import files_in, list_photographs, photographs_among
from giemsa.datamodules.images.sources import Source, source_at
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
    # On who is who, and on who made the boxes.
    doubts: list[str] = field(default_factory=list)
    # The fields without a box, of which nothing shows that anybody looked at them.
    unchecked: list[str] = field(default_factory=list)
    # The fields whose boxes hardly stand out from their surround, from the faintest.
    faint: list[str] = field(default_factory=list)
    # Whether a cell without a box is healthy.
    boxes_every_parasite: bool = False


def list_annotated_fields(path: Path, pattern: str | None, class_names: Mapping[str, str]) -> AnnotatedListing | None:
    """None if the source holds no annotations at all."""
    if (contents := read_contents(path)) is None:
        return None
    root, source, files = contents.root, contents.source, contents.files
    pictures, index = contents.pictures, contents.index
    entries, superseded = without_superseded(contents.entries)
    unread = sorted(set(files) - set(pictures) - {entry.file for entry in contents.entries})
    is_export = any(file.endswith(WRITTEN_FILE) for file in files)
    if is_export and contents.is_whole and all(entry.is_predicted for entry in entries):
        refuse_unread_corrections(path, unread)
    found = entries_by_picture(entries, index)
    notes = choose_versions(found, are_corrections=is_export)
    unlabelled = [name for name in pictures if name not in found and not lies_in_healthy_folder(name, root)]
    uncorrected = {name for entry in superseded for name in pictures_of(entry, index)[0]}
    if contents.is_whole and (lacking := [name for name in unlabelled if name not in uncorrected]):
        raise UserError(about_unannotated(path, lacking, unread, others_are_read=True))
    if not found:
        raise UserError(f"{path} has no box, and none of the pictures that it lists is there. Export it again.")
    # A tool's export may bring its own copies of the pictures.
    originals = PictureIndex(sorted(uncorrected - found.keys()))
    copied = {original for name in found for original in originals.find(name, "")}
    if missed := [name for name in unlabelled if name not in copied]:
        lister = "the corrected annotations do" if contents.is_whole else f"{path.name} does"
        listed = format_list(missed, 3)
        notes.append(f"{len(missed):,} pictures are left out, because {lister} not list them: {listed}.")
    chosen = {name: found[name][0] for name in pictures if name in found}
    name_classes([entry for entry in chosen.values() if entry.format == YOLO], source, files)
    meanings = meanings_in([*chosen.values()], class_names, str(path))
    corners, frame_notes = place(source, chosen)
    boxes, box_notes = _box_table(chosen, corners, meanings)
    used = {name: found.get(name, []) for name in sorted(set(pictures) - set(unlabelled))}
    fields, doubts = describe_fields(source, root, files, index, used, pattern)
    fields["healthy"] &= ~fields["id"].isin(boxes["field"][boxes["kind"] == INFECTED])
    healthy = set(fields["id"][fields["healthy"]])
    return AnnotatedListing(
        source,
        fields,
        boxes,
        " and ".join(sorted({entry.format for entry in chosen.values() if entry.shapes} or {_NO_ANNOTATIONS})),
        notes + frame_notes + box_notes + _about_ignored(chosen, boxes),
        contents.left_out,
        doubts + _about_predicted(chosen),
        [name for name, entry in chosen.items() if not (entry.shapes or entry.is_checked or name in healthy)],
    )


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


def list_healthy_fields(path: Path, pattern: str | None) -> AnnotatedListing:
    """Fields without annotations are usable only where they are known to be free of malaria."""
    listing = list_plain_fields(path, pattern)
    if unknown := listing.fields["id"][~listing.fields["healthy"]].tolist():
        others = set(files_in(listing.source) if source_at(path) else ()) - set(listing.fields["id"])
        raise UserError(about_unannotated(path, unknown, sorted(others), others_are_read=False))
    return listing


def _box_table(
    entries: dict[str, Entry], corners: dict[str, np.ndarray], meanings: dict[Label, Meaning]
) -> tuple[pd.DataFrame, list[str]]:
    rows = []
    for picture, entry in entries.items():
        for shape, (left, top, right, bottom) in zip(entry.shapes, corners[picture].tolist(), strict=True):
            centre, label = ((left + right) / 2, (top + bottom) / 2), Label(shape.name, shape.attributes)
            size = (np.nan, np.nan) if shape.is_point else (right - left, bottom - top)
            meaning = Meaning(IGNORED) if shape.is_ignored else meanings[label]
            name = str(label) if shape.attributes or not shape.name else shape.name
            rows.append((picture, *centre, *size, name, meaning.kind, meaning.stage, meaning.species))
    boxes = pd.DataFrame(rows, columns=list(_BOX_TYPES)).astype(_BOX_TYPES)
    # A stray click leaves a box without area.
    is_slip = boxes["width"].eq(0) | boxes["height"].eq(0) | boxes.duplicated()
    note = (
        f"{is_slip.sum():,} boxes are left out, because they have no area or repeat another exactly. "
        f"They are in {format_list(boxes['field'][is_slip].unique(), 3)}."
    )
    return boxes[~is_slip].reset_index(drop=True), [note] if is_slip.any() else []


def _about_ignored(entries: dict[str, Entry], boxes: pd.DataFrame) -> list[str]:
    counts = Counter(what for entry in entries.values() for what in entry.left_out)
    notes = [f"{count:,} {what} are left out." for what, count in counts.items()]
    if len(ignored := boxes["name"][boxes["kind"] == IGNORED].value_counts()):
        listed = format_list(f"'{name}' ({count:,})" for name, count in ignored.items())
        notes.append(f"{ignored.sum():,} boxes are neither learned nor scored, being doubtful or crowds: {listed}.")
    return notes


def _about_predicted(entries: dict[str, Entry]) -> list[str]:
    if not (predicted := [name for name, entry in entries.items() if entry.is_predicted]):
        return []
    return [
        f"The boxes of {len(predicted):,} of {len(entries):,} fields are as a model wrote them. Unless a microscopist "
        "has checked them all, training repeats that model's errors, and the scores show only agreement with it."
    ]
