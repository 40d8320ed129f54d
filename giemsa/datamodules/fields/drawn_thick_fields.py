"""Drawn thick fields beside the real ones. They show other stains and mimics, and every white cell has a box."""

from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations.meanings import INFECTED, WHITE_CELL
from giemsa.datamodules.fields.thick_fields import Annotated, AnnotatedThickField, dark_spots
from giemsa.datamodules.images.near_copies import SIGNATURE_BYTES
from giemsa.fields.drawing.thick_fields import draw_thick_field
from giemsa.fields.levelling import level_field
from giemsa.fields.objects import BOX
from giemsa.fields.view import View
from giemsa.runtime import cache
from giemsa.runtime.console import track

# Raise it when the drawing changes.
_VERSION = 3
# In cell widths; and in 40 square ones, where a field in every few has none.
_SIDE, _PARASITES = 8, (0, 4, 7, 7)
# Fields are drawn larger than they are learned, as cameras take them.
_OVERSIZE = 1.25
_DARK_SPOTS = 24


def drawn_thick_fields(count: int, cell_width: float) -> tuple[pd.DataFrame, np.ndarray, list[AnnotatedThickField]]:
    """As `read_thick_fields` gives them. They are the same for every run and seed, so they are drawn once."""
    side = round(_OVERSIZE * _SIDE * cell_width)

    def draw(folder: Path) -> None:
        tables = []
        for number in track(range(count), "Drawing fields", count):
            drawn = draw_thick_field(number, (side, side), _OVERSIZE * cell_width, _PARASITES[number % len(_PARASITES)])
            field = level_field(drawn.photograph, View.around(drawn.lit), 1 / _OVERSIZE, np.nan)
            np.save(folder / f"{number}.npy", field.pixels)
            np.save(folder / f"{number}-spots.npy", dark_spots(field.pixels, _DARK_SPOTS))
            tables.append(field.to_working(drawn.truth).assign(field=number))
        pd.concat(tables).to_csv(folder / "boxes.csv", index=False)

    entry = cache.built_once(*_entry_of(count, cell_width), draw)
    truth = pd.read_csv(entry / "boxes.csv")
    boxes = truth[BOX].assign(kind=np.where(truth["infected"], INFECTED, WHITE_CELL), stage="", species="")
    fields = [
        AnnotatedThickField(
            entry / f"{number}.npy",
            np.zeros(2),
            1.0,
            boxes[truth["field"] == number],
            np.load(entry / f"{number}-spots.npy"),
            Annotated(True, True),
        )
        for number in range(count)
    ]
    names = [f"field-{number}" for number in range(count)]
    digests = [cache.key_of(_VERSION, cell_width, name) for name in names]
    pictures = pd.DataFrame({"id": names, "digest": digests, "patient": "", "split": "train", "problem": ""})
    return pictures, np.zeros((count, SIGNATURE_BYTES), np.uint8), fields


def are_drawn(count: int, cell_width: float) -> bool:
    return cache.cache_root().joinpath(*_entry_of(count, cell_width)).exists()


def _entry_of(count: int, cell_width: float) -> tuple[str, str]:
    return "synthetic", cache.key_of("thick", _VERSION, count, cell_width)
