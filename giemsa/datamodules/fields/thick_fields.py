"""Annotated thick fields, levelled: as the cache keeps them, and as a model remembers them."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import ndimage

from giemsa.datamodules.fields.annotations import AnnotatedListing
from giemsa.datamodules.fields.annotations.meanings import INFECTED, WHITE_CELL
from giemsa.datamodules.fields.field_cache import each_picture
from giemsa.datamodules.images.near_copies import SIGNATURE_BYTES, signature_of
from giemsa.datamodules.images.pixel_cache import checksums_of
from giemsa.fields.gauge import GAUGE_WEIGHTS
from giemsa.fields.laboratories import LOOK
from giemsa.fields.levelling import WORKING_WIDTH, LevelledField, thick_crops
from giemsa.fields.network import SHIPPED_WEIGHTS
from giemsa.fields.objects import BOX, centres
from giemsa.fields.thick import ThickFilm, problems_of
from giemsa.inputs import Memory
from giemsa.runtime import cache
from giemsa.runtime.checksums import checksum_of

# Raise it when the same fields would give other pixels or spots.
_VERSION = 7
_DARK_SPOTS = 120
_REMEMBERED_FIELDS = {"train": 24, "val": 8}
_BOX_COLUMNS = [*BOX, "kind", "stage", "species"]


class Annotated(NamedTuple):
    """Whether all of a field's parasites, and all of its white cells, have a box."""

    parasites: bool
    white_cells: bool


@dataclass(frozen=True)
class AnnotatedThickField:
    """`boxes` and `spots` are in working pixels."""

    stored: Path | np.ndarray
    origin: np.ndarray
    zoom: float
    boxes: pd.DataFrame
    spots: np.ndarray
    annotated: Annotated

    @property
    def pixels(self) -> np.ndarray:
        return np.load(self.stored, mmap_mode="r") if isinstance(self.stored, Path) else self.stored

    @property
    def levelled(self) -> LevelledField:
        return LevelledField(self.pixels, self.origin, self.zoom, np.full(len(LOOK), np.nan))


class ThickCrops:
    """The crops of places in thick smears, cut when they are asked for."""

    def __init__(self, fields: Sequence[AnnotatedThickField], places: pd.DataFrame, size: int) -> None:
        self._fields, self._pictures, self._places = fields, places["picture"].to_numpy(), centres(places)
        self.shape = (len(places), size, size, 3)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        crops = np.empty((len(rows), *self.shape[1:]), dtype=np.uint8)
        for picture in np.unique(self._pictures[rows]):
            own = self._pictures[rows] == picture
            crops[own] = thick_crops(self._fields[picture].pixels, self._places[rows[own]], self.shape[1])
        return crops


def read_thick_fields(
    listing: AnnotatedListing, film: ThickFilm
) -> tuple[pd.DataFrame, np.ndarray, list[AnnotatedThickField]]:
    """The listing's fields with their digest, problem and look; their signatures; and the fields themselves."""
    names = listing.fields["id"].tolist()
    checksums = checksums_of(listing.source, names)

    def build(folder: Path) -> None:
        rows, signatures = [], []
        for number, picture in each_picture(listing.source, names, "Levelling the fields"):
            field = film.prepare(np.asarray(picture))
            cache.require_room(field.pixels.nbytes, "The cache of fields")
            np.save(folder / f"{number}.npy", field.pixels)
            np.save(folder / f"{number}-spots.npy", dark_spots(field.pixels))
            signatures.append(signature_of(picture))
            rows.append([*problems_of([field]), *field.origin, field.zoom, *field.look])
        pd.DataFrame(rows, columns=["problem", "left", "top", "zoom", *LOOK]).to_json(
            folder / "fields.json", orient="split"
        )
        np.save(folder / "signatures.npy", signatures)

    networks = [*map(checksum_of, (SHIPPED_WEIGHTS, GAUGE_WEIGHTS))]
    entry = cache.built_once("fields", cache.key_of("thick", _VERSION, checksums, film.cell_width, networks), build)
    pictures = listing.fields.reset_index(drop=True).join(
        pd.read_json(entry / "fields.json", orient="split", dtype=False)
    )
    kinds, boxes_of, fields = set(listing.boxes["kind"]), dict(list(listing.boxes.groupby("field"))), []
    for number, picture in pictures.iterrows():
        annotated = Annotated(
            INFECTED in kinds or picture["healthy"], WHITE_CELL in kinds and picture["id"] in boxes_of
        )
        origin, boxes = picture[["left", "top"]].to_numpy(dtype=float), boxes_of.get(picture["id"], listing.boxes[:0])
        field = AnnotatedThickField(
            entry / f"{number}.npy", origin, picture["zoom"], boxes, np.load(entry / f"{number}-spots.npy"), annotated
        )
        # A point stands for a box of the usual size.
        fields.append(replace(field, boxes=field.levelled.to_working(boxes[_BOX_COLUMNS]).fillna(WORKING_WIDTH)))
    return pictures.assign(digest=[part.hex() for part in checksums]), np.load(entry / "signatures.npy"), fields


def choose_thick_memory(fields: Sequence[AnnotatedThickField], samples: pd.DataFrame, seed: int) -> Memory:
    """A few levelled fields as JPEGs end to end, with their boxes. The sources take turns."""
    pictures = (
        samples[samples["split"].isin(_REMEMBERED_FIELDS)].drop_duplicates("picture").sample(frac=1, random_state=seed)
    )
    pictures = pictures.loc[pictures.groupby(["split", "source"]).cumcount().sort_values(kind="stable").index]
    kept = pictures[pictures.groupby("split").cumcount() < pictures["split"].map(_REMEMBERED_FIELDS)]
    contents, chosen = [], [fields[picture] for picture in kept["picture"]]
    for field in chosen:
        Image.fromarray(np.array(field.pixels)).save(content := io.BytesIO(), "JPEG", quality=97, subsampling=0)
        contents.append(content.getvalue())
    described = {
        "split": kept["split"].tolist(),
        "bytes": [*map(len, contents)],
        "annotated": [[*map(bool, field.annotated)] for field in chosen],
        "boxes": [field.boxes.to_dict("list") for field in chosen],
    }
    return Memory(pixels=torch.frombuffer(bytearray(b"".join(contents)), dtype=torch.uint8), cells=described)


def remembered_thick_fields(memory: Memory) -> tuple[pd.DataFrame, np.ndarray, list[AnnotatedThickField]]:
    described, fields = memory["cells"], []
    contents = [part.numpy().tobytes() for part in memory["pixels"].cpu().split(described["bytes"])]
    for content, boxes, annotated in zip(contents, described["boxes"], described["annotated"], strict=True):
        pixels, table = np.array(Image.open(io.BytesIO(content))), pd.DataFrame(boxes, columns=_BOX_COLUMNS)
        fields.append(AnnotatedThickField(pixels, np.zeros(2), 1.0, table, dark_spots(pixels), Annotated(*annotated)))
    pictures = pd.DataFrame(
        {"split": described["split"], "digest": [hashlib.sha256(part).hexdigest() for part in contents]}
    )
    pictures = pictures.assign(id=[f"field-{row + 1}" for row in pictures.index], patient="", problem="")
    return pictures, np.zeros((len(fields), SIGNATURE_BYTES), np.uint8), fields


def dark_spots(pixels: np.ndarray, count: int = _DARK_SPOTS) -> np.ndarray:
    """The centres of the darkest specks of two sizes, which is where a parasite could be mistaken."""
    green, places = -np.log(pixels[..., 1].astype(np.float32) + 1), []
    for step in (1, 3):
        plane = green[::step, ::step]
        spots = ndimage.gaussian_filter(plane, 1.5) - ndimage.gaussian_filter(plane, 4)
        rows, columns = np.nonzero((spots == ndimage.maximum_filter(spots, 11)) & (spots > 0.01))
        darkest = np.argsort(-spots[rows, columns], kind="stable")[: count // (1 + step)]
        places.append(step * np.column_stack([columns, rows])[darkest] + 0.5)
    return np.concatenate(places)
