"""A few fields with their boxes, which show at a glance whether the annotations were read rightly."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from giemsa.datamodules.fields.annotated_fields import AnnotatedFields
from giemsa.datamodules.fields.annotations.meanings import INFECTED, UNINFECTED, WHITE_CELL
from giemsa.datamodules.image_files import decode
from giemsa.fields.objects import BOX
from giemsa.runs.files import RunFiles

LEGEND = "Orange boxes are infected, green ones healthy, blue ones white cells, and grey ones anything else."
_COLOURS = {INFECTED: "#ff8c00", UNINFECTED: "#00c000", WHITE_CELL: "#00c8ff"}
_FIELDS_A_SOURCE, _SIDE, _POINT_SIDE = 3, 900, 10


def write_previews(files: RunFiles, data: AnnotatedFields) -> dict[str, str]:
    """The name of each field, by its picture's path within the run folder."""
    names = {}
    for number, source in enumerate(data.sources, 1):
        if source.listing is None or (boxes := source.listing.boxes).empty:
            continue
        # From the field with the most parasites to the one with the fewest, and then the least convincing.
        fields = (boxes["kind"] == INFECTED).groupby(boxes["field"]).sum().sort_values(ascending=False, kind="stable")
        places = np.unique(np.linspace(0, len(fields) - 1, _FIELDS_A_SOURCE).astype(int))
        for count, name in enumerate(dict.fromkeys([*fields.index[places], *source.listing.faint[:3]]), 1):
            path = Path("boxes", f"source-{number}-field-{count}.jpg")
            picture = decode(source.listing.source.read(name))
            files.write(files.root / path, _draw_boxes(picture, boxes[boxes["field"] == name]))
            names[path.as_posix()] = f"{source.name}/{name}"
    return names


def _draw_boxes(picture: Image.Image, boxes: pd.DataFrame) -> bytes:
    zoom = _SIDE / max(picture.size)
    picture = picture.resize((round(zoom * picture.width), round(zoom * picture.height)), reducing_gap=2)
    pen = ImageDraw.Draw(picture)
    sized = np.nan_to_num(zoom * boxes[BOX].to_numpy(dtype=float), nan=_POINT_SIDE)
    for (x, y, width, height), kind in zip(sized, boxes["kind"], strict=True):
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        pen.rectangle(corners, outline=_COLOURS.get(kind, "#606060"), width=3 if kind == INFECTED else 1)
    picture.save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()
