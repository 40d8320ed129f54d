"""A source of thick smears. Its samples are the boxed parasites, and places in the same fields that hold none."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from giemsa.datamodules.fields.annotations import AnnotatedListing
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED, WHITE_CELL
from giemsa.datamodules.fields.field_cache import each_picture
from giemsa.datamodules.images.near_copies import SIGNATURE_BYTES, signature_of
from giemsa.datamodules.images.pixel_cache import checksums_of
from giemsa.evaluation.laboratories import LOOK
from giemsa.fields.objects import BOX, centres, diameters
from giemsa.fields.thick import WORKING_WIDTH, ThickField, dark_spots, inside_boxes, level_field, thick_crops
from giemsa.inputs import Memory
from giemsa.runtime import cache

# Raise it when the same fields would give other pixels or spots.
_VERSION = 4
_DARK_SPOTS, _PLAIN_PLACES = 120, 6
_REMEMBERED_FIELDS = {"train": 24, "val": 8}
_BOX_COLUMNS = [*BOX, "kind", "stage", "species"]


@dataclass(frozen=True)
class AnnotatedThickField:
    """`boxes` and `spots` are in working pixels. `teaches` says if all parasites, and all white cells, have a box."""

    stored: Path | np.ndarray
    origin: np.ndarray
    zoom: float
    boxes: pd.DataFrame
    spots: np.ndarray
    teaches: tuple[bool, bool]

    @property
    def pixels(self) -> np.ndarray:
        return np.load(self.stored, mmap_mode="r") if isinstance(self.stored, Path) else self.stored

    @property
    def field(self) -> ThickField:
        return ThickField(self.pixels, self.origin, self.zoom, np.empty(0), "")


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


def read_thick_fields(listing: AnnotatedListing) -> tuple[pd.DataFrame, np.ndarray, list[AnnotatedThickField]]:
    """The listing's fields with their digest, problem and look; their signatures; and the fields themselves."""
    names = listing.fields["id"].tolist()
    checksums = checksums_of(listing.source, names)

    def build(folder: Path) -> None:
        rows, signatures = [], []
        for number, picture in each_picture(listing.source, names, "Levelling the fields"):
            field = level_field(np.asarray(picture))
            cache.require_room(field.pixels.nbytes, "The cache of fields")
            np.save(folder / f"{number}.npy", field.pixels)
            np.save(folder / f"{number}-spots.npy", dark_spots(field.pixels, _DARK_SPOTS))
            signatures.append(signature_of(picture))
            rows.append([field.problem, *field.origin, field.zoom, *field.look])
        pd.DataFrame(rows, columns=["problem", "left", "top", "zoom", *LOOK]).to_json(
            folder / "fields.json", orient="split"
        )
        np.save(folder / "signatures.npy", signatures)

    entry = cache.built_once("fields", cache.key_of("thick", _VERSION, checksums), build)
    pictures = listing.fields.reset_index(drop=True).join(
        pd.read_json(entry / "fields.json", orient="split", dtype=False)
    )
    kinds, boxes_of, fields = set(listing.boxes["kind"]), dict(list(listing.boxes.groupby("field"))), []
    for number, picture in pictures.iterrows():
        teaches = (INFECTED in kinds or picture["healthy"], WHITE_CELL in kinds and picture["id"] in boxes_of)
        origin, boxes = picture[["left", "top"]].to_numpy(dtype=float), boxes_of.get(picture["id"], listing.boxes[:0])
        field = AnnotatedThickField(
            entry / f"{number}.npy", origin, picture["zoom"], boxes, np.load(entry / f"{number}-spots.npy"), teaches
        )
        # A point stands for a box of the usual size.
        fields.append(replace(field, boxes=field.field.to_working(boxes[_BOX_COLUMNS]).fillna(WORKING_WIDTH)))
    return pictures.assign(digest=[part.hex() for part in checksums]), np.load(entry / "signatures.npy"), fields


def list_places(fields: Sequence[AnnotatedThickField], pictures: pd.DataFrame) -> pd.DataFrame:
    """The samples of the fields that can be used, with `x` and `y` in working pixels."""
    tables = []
    for number in pictures.index[pictures["problem"] == ""]:
        field, digest = fields[number], pictures["digest"][number]
        boxes = field.boxes
        plain = (
            np.random.default_rng(int(digest[:8], 16)).uniform(0.1, 0.9, (_PLAIN_PLACES, 2)) * field.pixels.shape[1::-1]
        )
        others = np.vstack([plain, field.spots, centres(boxes[boxes["kind"] == WHITE_CELL])])
        is_clear = ~inside_boxes(boxes[boxes["kind"].isin([INFECTED, IGNORED])], others, margin=1.2).any(axis=0)
        clear = pd.DataFrame(others, columns=["x", "y"]).assign(
            width=0.0, label=UNINFECTED, stage="", species="", can_host=np.arange(len(others)) < _PLAIN_PLACES
        )
        # Where parasites have no boxes, only a white cell is known to be none.
        is_known = field.teaches[0] | (np.arange(len(others)) >= _PLAIN_PLACES + len(field.spots))
        parasites = boxes[boxes["kind"] == INFECTED]
        parasites = parasites.assign(width=diameters(parasites), label=INFECTED, can_host=False)
        tables.append(
            pd.concat([parasites[list(clear)], clear[is_clear & is_known]]).assign(picture=number, found=True)
        )
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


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
        "teaches": [[*map(bool, field.teaches)] for field in chosen],
        "boxes": [field.boxes.to_dict("list") for field in chosen],
    }
    return Memory(pixels=torch.frombuffer(bytearray(b"".join(contents)), dtype=torch.uint8), cells=described)


def remembered_thick_fields(memory: Memory) -> tuple[pd.DataFrame, np.ndarray, list[AnnotatedThickField]]:
    described, fields = memory["cells"], []
    contents = [part.numpy().tobytes() for part in memory["pixels"].cpu().split(described["bytes"])]
    for content, boxes, (parasites, white_cells) in zip(
        contents, described["boxes"], described["teaches"], strict=True
    ):
        pixels, table = np.array(Image.open(io.BytesIO(content))), pd.DataFrame(boxes, columns=_BOX_COLUMNS)
        fields.append(
            AnnotatedThickField(
                pixels, np.zeros(2), 1.0, table, dark_spots(pixels, _DARK_SPOTS), (parasites, white_cells)
            )
        )
    pictures = pd.DataFrame(
        {"split": described["split"], "digest": [hashlib.sha256(part).hexdigest() for part in contents]}
    )
    pictures = pictures.assign(id=[f"field-{row + 1}" for row in pictures.index], patient="", problem="")
    return pictures, np.zeros((len(fields), SIGNATURE_BYTES), np.uint8), fields
