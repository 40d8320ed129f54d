"""Drawn fields beside the real ones. They show the stains, species and mimics that a few laboratories lack."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED
from giemsa.fields.drawing.fields import draw_any_laboratory
from giemsa.runtime import cache
from giemsa.runtime.console import track

# Raise it when the drawing changes.
_DRAWING_VERSION = 4
_SIDE, _CELL_WIDTH, _INFECTED_SHARE = 336, 48, 0.22
_BOX_WIDTH = 20


def drawn_folder(seeds: range) -> Path:
    """Only their parasites are boxed. The fields are the same for every run and seed, so they are drawn once."""

    def draw(folder: Path) -> None:
        tables = []
        for number in track(seeds, "Drawing fields", len(seeds)):
            field = draw_any_laboratory(number, _SIDE, _CELL_WIDTH, _INFECTED_SHARE)
            if len(field.truth):
                Image.fromarray(field.photograph).save(folder / f"{number}.png", compress_level=1)
                tables.append(_boxes_of(field.truth).assign(path=f"{number}.png"))
        pd.concat(tables).to_csv(folder / "boxes.csv", index=False)

    return cache.built_once(*_entry_of(seeds), draw)


def is_drawn(seeds: range) -> bool:
    return cache.cache_root().joinpath(*_entry_of(seeds)).exists()


def _entry_of(seeds: range) -> tuple[str, str]:
    return "synthetic", cache.key_of("laboratories", _DRAWING_VERSION, seeds)


def _boxes_of(parasites: pd.DataFrame) -> pd.DataFrame:
    corners = {
        axis + end: (parasites[axis].clip(1, _SIDE - 1) + sign * _BOX_WIDTH / 2).clip(0, _SIDE)
        for end, sign in (("min", -1), ("max", 1))
        for axis in "xy"
    }
    return pd.DataFrame({"label": np.where(parasites["shows"], INFECTED, IGNORED), **corners})
