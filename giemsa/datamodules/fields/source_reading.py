"""Reading one source: annotated fields, fields without malaria, or cut-out cells."""

from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations import AnnotatedListing, list_annotated_fields, list_plain_fields
from giemsa.datamodules.fields.annotations.meanings import UNINFECTED
from giemsa.datamodules.fields.cell_sources import CellSource, Reading, name_places
from giemsa.datamodules.fields.cut_out_source import cut_out_source, shows_single_cells
from giemsa.datamodules.fields.field_cache import cached_fields
from giemsa.datamodules.fields.joined_pixels import PixelFile
from giemsa.datamodules.fields.thick_sources import AnnotatedThickField, ThickCrops, list_places, read_thick_fields
from giemsa.datamodules.images.listing import find_patients
from giemsa.errors import UserError, format_list
from giemsa.inputs import Purpose
from giemsa.paths import require_data


def read_source(path: Path, name: str, reading: Reading, is_first: bool) -> CellSource:
    """The pattern names the patients of the first source, and of any other that does not name its own."""
    require_data(path)
    pattern = reading.patient_pattern if is_first else None
    listing = list_annotated_fields(path, pattern, reading.class_names)
    if listing is None and not reading.inputs.is_thick and shows_single_cells(path):
        source = cut_out_source(path, name, reading, pattern)
    else:
        source = _from_fields(listing or _healthy_fields(path, pattern, reading.purpose), name, reading)
    if reading.patient_pattern is not None:
        source.pictures["patient"] = find_patients(source.pictures, reading.patient_pattern)
    return source


def _healthy_fields(path: Path, pattern: str | None, purpose: Purpose) -> AnnotatedListing:
    if not purpose.needs_labels:
        raise UserError(f"{path} holds whole fields without annotations. Give them to giemsa diagnose.")
    listing = list_plain_fields(path, pattern)
    if len(unknown := listing.fields["id"][~listing.fields["healthy"]]):
        raise UserError(
            f"{path} holds whole fields without annotations ({format_list(unknown, 3)}). Add their annotations, or, "
            "if they are of people without malaria, put them in a folder named uninfected."
        )
    return listing


def _from_fields(listing: AnnotatedListing, name: str, reading: Reading) -> CellSource:
    kind = f"fields, {listing.format}" if len(listing.boxes) else "fields without malaria"
    if reading.inputs.is_thick:
        source = thick_source(name, kind, *read_thick_fields(listing), reading.inputs.image_size)
    else:
        source = _thin_source(name, kind, listing, reading)
    source.listing, fields = listing, source.pictures
    source.notes[:0] = listing.notes
    if len(aside := fields[fields["problem"] != ""]):
        source.notes.append(f"Set aside as diagnose would, {len(aside):,} of {len(fields):,}: {_with_reasons(aside)}.")
    if listing.left_out:
        source.caveats.append(f"Left out, being hidden or not pictures: {format_list(listing.left_out, 20)}.")
    return source


def _thin_source(name: str, kind: str, listing: AnnotatedListing, reading: Reading) -> CellSource:
    size = reading.inputs.image_size
    cached = cached_fields(listing, size)
    fields, cells = cached.fields, cached.cells.rename(columns={"field": "picture"})
    _require_usable(name, fields)
    boxes_healthy_cells = (listing.boxes["kind"] == UNINFECTED).any()
    takes_rest = reading.only_parasites_boxed and not boxes_healthy_cells
    is_healthy = (cells["label"] == "") & (fields["healthy"].to_numpy()[cells["picture"]] | takes_rest)
    cells = cells.assign(label=cells["label"].mask(is_healthy, UNINFECTED), can_host=~cells["at_edge"])
    pixels = PixelFile(cached.pixels, len(cells), size)
    source = CellSource(name, kind, fields, cached.signatures, name_places(cells, fields), pixels)
    if unboxed := int((cells["label"] == "").sum()):
        hint = "" if boxes_healthy_cells else " If every parasite has a box, give --data.only_parasites_boxed true."
        said = source.notes if boxes_healthy_cells else source.caveats
        said.append(f"{unboxed:,} of {len(cells):,} cells have no box, and are neither learned nor scored.{hint}")
    return source


def thick_source(
    name: str, kind: str, pictures: pd.DataFrame, signatures: np.ndarray, fields: list[AnnotatedThickField], size: int
) -> CellSource:
    _require_usable(name, pictures)
    places = list_places(fields, pictures)
    source = CellSource(
        name, kind, pictures, signatures, name_places(places, pictures), ThickCrops(fields, places, size)
    )
    source.thick_fields = fields
    for objects, taught in zip(
        ("parasites", "white cells"), zip(*(field.teaches for field in fields), strict=True), strict=True
    ):
        if not any(taught):
            source.notes.append(f"It boxes no {objects}, so it teaches nothing about them.")
    return source


def _require_usable(name: str, fields: pd.DataFrame) -> None:
    if fields["problem"].ne("").all():
        raise UserError(
            f"No field of {name} can be used: {_with_reasons(fields)}. "
            "Thin smears take --config fields, and thick ones --config thick_fields."
        )


def _with_reasons(fields: pd.DataFrame) -> str:
    return format_list((f"{name} ({reason})" for name, reason in fields[["id", "problem"]].to_numpy()), 3, "; ")
