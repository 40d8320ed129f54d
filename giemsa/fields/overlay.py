"""A photograph with its objects marked."""

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from giemsa.fields.objects import BOX, RED_CELL, numbers_in
from giemsa.fields.resizing import resize_pixels

_RED_CELL_COLOUR, _OTHER_COLOUR, _MISSED_COLOUR = "#00c000", "#00c8ff", "#ff8c00"


def draw_overlay(
    photograph: np.ndarray, objects: pd.DataFrame, side: int, missed: pd.DataFrame | None = None
) -> Image.Image:
    """Green dots on red cells, blue rings around other objects, and orange boxes around those `missed`.

    The picture's longer side is `side` pixels.
    """
    height, width = photograph.shape[:2]
    zoom = side / max(height, width)
    picture = Image.fromarray(resize_pixels(photograph, *(max(round(zoom * length), 1) for length in (width, height))))
    pen = ImageDraw.Draw(picture)
    boxes = (zoom * numbers_in(objects, BOX)).tolist()
    for (x, y, across, down), kind in zip(boxes, objects["kind"].tolist(), strict=True):
        if kind == RED_CELL:
            pen.circle((x, y), max(2.5, across / 12), fill=_RED_CELL_COLOUR, outline="black")
        else:
            pen.ellipse((x - across / 2, y - down / 2, x + across / 2, y + down / 2), outline=_OTHER_COLOUR, width=2)
    for x, y, across, down in () if missed is None else zoom * numbers_in(missed, BOX):
        pen.rectangle((x - across / 2, y - down / 2, x + across / 2, y + down / 2), outline=_MISSED_COLOUR, width=2)
    return picture
