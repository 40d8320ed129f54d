"""One source of cells for a model of whole fields, whatever it was read from."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations import AnnotatedListing
from giemsa.datamodules.fields.annotations.meanings import IGNORED
from giemsa.datamodules.fields.joined_pixels import PixelPart
from giemsa.datamodules.images.cell_images import CellImages
from giemsa.runtime import cache

# The name of a remembered source whose cells were drawn, for a model that holds none of its own.
DRAWN_STAND_INS = "drawn stand-ins"


class Origin(Enum):
    """Where a source comes from. Those that are drawn or remembered go by these names."""

    GIVEN = "given"
    DRAWN = "drawn by giemsa"
    REMEMBERED = "earlier laboratories"
    UNLABELLED = "unlabelled"


@dataclass
class CellSource:
    """`cells` has a row for each of `pixels`, and names its `picture` by that one's row in `pictures`.

    A picture is a field or a cut-out cell. It has an `id`, `patient`, `split`, `digest` and a signature.
    """

    name: str
    kind: str
    pictures: pd.DataFrame
    signatures: np.ndarray
    cells: pd.DataFrame
    pixels: PixelPart
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    # What it was read from, where those are annotated fields or cut-outs.
    listing: AnnotatedListing | None = None
    cut_outs: CellImages | None = None
    origin: Origin = Origin.GIVEN
    # What its `Examples` keep of each picture, if they need more than the crops.
    fields: list[Any] = field(default_factory=list)


def name_places(cells: pd.DataFrame, fields: pd.DataFrame) -> pd.DataFrame:
    """Give each cell of a field its `id` and its `digest`."""
    own = fields.loc[cells["picture"]].set_axis(cells.index)
    ids = own["id"] + place_names(cells)
    # By their order and not their place, which another processor may round differently.
    digests = [*map(cache.key_of, own["digest"], cells.groupby("picture").cumcount())]
    # Two annotators may have marked one parasite.
    return cells.assign(id=ids, in_field=True, digest=digests, label=cells["label"].mask(ids.duplicated(), IGNORED))


def place_names(cells: pd.DataFrame) -> pd.Series:
    """What follows the field's name in a cell's id."""
    x, y = (cells[axis].round().astype(int).astype(str) for axis in "xy")
    return "#" + x + "," + y + np.where(cells["found"], "", " (not found)")


def picture_ids(ids: pd.Series) -> pd.Series:
    """The reverse, for ids that were read from a file."""
    return ids.str.rpartition("#")[0]
