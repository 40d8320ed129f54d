"""Drawn fields beside the real ones. They show stains, dirt and late parasites that a few laboratories lack."""

from pathlib import Path

import pandas as pd
from PIL import Image

from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED, WHITE_CELL
from giemsa.fields.drawing.fields import draw_any_laboratory
from giemsa.fields.objects import RED_CELL
from giemsa.runtime import cache
from giemsa.runtime.console import track

# Raise it when the drawing changes.
_DRAWING_VERSION = 1
_SIDE, _CELL_WIDTH, _INFECTED_SHARE = 336, 48, 0.1


def drawn_folder(count: int) -> Path:
    """The same fields for every run and seed, so that they are drawn once."""

    def draw(folder: Path) -> None:
        tables = []
        for number in track(range(count), "Drawing fields", count):
            field = draw_any_laboratory(number, _SIDE, _CELL_WIDTH, _INFECTED_SHARE)
            cells = field.truth[field.truth["x"].between(1, _SIDE - 1) & field.truth["y"].between(1, _SIDE - 1)]
            if len(cells):
                Image.fromarray(field.photograph).save(folder / f"{number}.png", compress_level=1)
                tables.append(_boxes_of(cells).assign(path=f"{number}.png"))
        pd.concat(tables).to_csv(folder / "boxes.csv", index=False)

    return cache.built_once("synthetic", cache.key_of("laboratories", _DRAWING_VERSION, count), draw)


def _boxes_of(cells: pd.DataFrame) -> pd.DataFrame:
    # The parasite of a cell that is cut or covered may not show.
    labels = pd.Series(UNINFECTED, cells.index).case_when(
        [
            (cells["kind"] != RED_CELL, WHITE_CELL),
            (cells["infected"] & cells["at_edge"], IGNORED),
            (cells["infected"], INFECTED),
        ]
    )
    corners = {
        axis + end: (cells[axis] + sign * cells[size] / 2).clip(0, _SIDE)
        for end, sign in (("min", -1), ("max", 1))
        for axis, size in (("x", "width"), ("y", "height"))
    }
    return pd.DataFrame({"label": labels, **corners})
