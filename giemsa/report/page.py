"""Rendering a page that needs no other file and no network."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from giemsa.files import write_text
from giemsa.report import verdict

THUMBNAIL_SIDE = 224


def render(template: str, path: Path, **content: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("giemsa.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        number=verdict.number,
        interval=verdict.interval,
        picture_uri=picture_uri,
        thousands=lambda value: f"{value:,}",
    )
    write_text(path, environment.get_template(template).render(metric_titles=verdict.METRIC_TITLES, **content))


def picture_uri(path: Path, small: bool = False) -> str:
    content, kind = path.read_bytes(), "png"
    if small:
        buffer = io.BytesIO()
        with Image.open(path) as picture:
            picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            picture.save(buffer, "JPEG", quality=85, subsampling=0)
        content, kind = buffer.getvalue(), "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
