"""The cells of a source's fields: found, labelled and cut out once, and kept in the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from giemsa.datamodules.fields.annotations import AnnotatedListing
from giemsa.datamodules.fields.labelled_cells import COLUMNS, label_cells
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.datamodules.images.near_copies import signature_of
from giemsa.datamodules.images.pixel_cache import checksums_of
from giemsa.datamodules.images.sources import Source
from giemsa.errors import UserError, format_list
from giemsa.fields.laboratories import LOOK
from giemsa.fields.network import SHIPPED_WEIGHTS
from giemsa.fields.stain import FieldCrops
from giemsa.fields.thin import find_thin_objects
from giemsa.runtime import cache
from giemsa.runtime.checksums import checksum_of
from giemsa.runtime.console import track

# Raise it when the same fields would give other cells, labels or pixels.
_VERSION = 6


@dataclass(frozen=True)
class CachedFields:
    """`fields` adds each one's `digest`, `problem` and look to the listing. `cells` name their `field` by its row."""

    fields: pd.DataFrame
    signatures: np.ndarray
    cells: pd.DataFrame
    # The bytes of N x size x size x 3 pixels.
    pixels: Path


def each_picture(source: Source, names: Sequence[str], step: str) -> Iterator[tuple[int, Image.Image]]:
    """The pictures that can be decoded, with their positions; and then an error that names all the others."""
    failures = []
    for row, name in enumerate(track(names, step, len(names))):
        try:
            picture = decode(source.read(name))
        except UnreadableImage as error:
            failures.append(f"{name} ({error})")
        else:
            yield row, picture
    if failures:
        listed = format_list(failures, 20, "\n  ")
        raise UserError(f"{len(failures):,} of the fields cannot be read. Replace or remove them:\n  {listed}")


def cached_fields(listing: AnnotatedListing, size: int, kinds: tuple[str, ...]) -> CachedFields:
    names = listing.fields["id"].tolist()
    checksums = checksums_of(listing.source, names)
    boxes_of = dict(list(listing.boxes.groupby("field")))

    def build(folder: Path) -> None:
        fields, signatures, tables = [], [], [pd.DataFrame(columns=[*COLUMNS, "field"])]
        with (folder / "pixels").open("wb") as output:
            for row, picture in each_picture(listing.source, names, "Finding the cells"):
                pixels = np.asarray(picture)
                (finding,) = find_thin_objects([pixels])
                signatures.append(signature_of(picture))
                fields.append({"problem": finding.problem})
                if not finding.problem:
                    objects = finding.objects[finding.objects["kind"].isin(kinds)]
                    crops = FieldCrops(pixels, objects)
                    cells = label_cells(objects, boxes_of.get(names[row], listing.boxes[:0]))
                    cache.require_room(3 * size**2 * len(cells), "The cache of cells")
                    output.write(crops.cut_out(cells, size).tobytes())
                    tables.append(cells.assign(field=row))
                    fields[-1] |= dict(zip(LOOK, crops.look, strict=True))
        pd.DataFrame(fields, columns=["problem", *LOOK]).to_json(folder / "fields.json", orient="split")
        pd.concat(tables, ignore_index=True).to_json(folder / "cells.json", orient="split")
        np.save(folder / "signatures.npy", signatures)

    boxes = listing.boxes.to_numpy().tolist()
    entry = cache.built_once(
        "fields", cache.key_of(_VERSION, names, checksums, boxes, size, kinds, checksum_of(SHIPPED_WEIGHTS)), build
    )
    fields, cells = (pd.read_json(entry / f"{name}.json", orient="split", dtype=False) for name in ("fields", "cells"))
    fields = listing.fields.reset_index(drop=True).join(fields).assign(digest=[part.hex() for part in checksums])
    return CachedFields(fields, np.load(entry / "signatures.npy"), cells, entry / "pixels")
