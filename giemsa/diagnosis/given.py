"""Photographs as they are given from Python: arrays, Pillow images, paths, or a person's folder."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from giemsa.datamodules.fields.photograph_listing import list_photographs
from giemsa.datamodules.image_files import decode, to_rgb
from giemsa.datamodules.images.sources import Folder, Source
from giemsa.errors import UserError, format_list
from giemsa.paths import require_data

Given = np.ndarray | Image.Image | str | os.PathLike


class Photographs(NamedTuple):
    """One person's. Each picture is decoded only when it is called for."""

    person: str
    names: list[str]
    pictures: list[Callable[[], Image.Image]]


def photographs_of(given: Given | Iterable[Given], person: str | None = None) -> Photographs:
    if isinstance(given, str | os.PathLike) and (folder := Path(given).expanduser()).is_dir():
        listing = list_photographs(folder, None)
        if len(patients := set(listing.photographs["patient"])) > 1:
            raise UserError(f"{folder} holds several patients ({format_list(sorted(patients))}). Give each by itself.")
        names = listing.photographs["id"].tolist()
        pictures = [partial(_decoded, listing.source, name) for name in names]
        return Photographs(person or patients.pop() or folder.resolve().name, names, [*pictures])
    is_stack = isinstance(given, np.ndarray) and given.ndim == 4
    items = [given] if isinstance(given, Given) and not is_stack else list(given)  # type: ignore[arg-type]
    if not items:
        raise UserError(f"No photograph is given for {person or 'the patient'}.")
    names = [
        str(item) if isinstance(item, str | os.PathLike) else f"photograph {number}"
        for number, item in enumerate(items, 1)
    ]
    return Photographs(person or "the patient", names, [*map(_picture_of, items)])


def require_count(name: str, count: float | None, lowest: float, highest: float) -> float:
    if count is not None and not lowest <= count <= highest:
        raise UserError(
            f"{name} is a count for each microlitre, from {lowest:,.0f} to {highest:,.0f}, and not {count}."
        )
    return np.nan if count is None else count


def _picture_of(item: object) -> Callable[[], Image.Image]:
    if isinstance(item, str | os.PathLike):
        require_data(path := Path(item).expanduser())
        return partial(_decoded, Folder(path.parent), path.name)
    if isinstance(item, Image.Image) and not item.mode.startswith(("I", "F")):
        return lambda: to_rgb(ImageOps.exif_transpose(item))
    if (
        isinstance(item, np.ndarray)
        and item.dtype == np.uint8
        and item.size
        and item.shape[2:] in ((), (3,), (4,))
        and item.ndim > 1
    ):
        return lambda: to_rgb(Image.fromarray(item))
    found = f"{item.dtype} {item.shape}" if isinstance(item, np.ndarray) else getattr(item, "mode", type(item).__name__)
    raise UserError(
        f"A photograph is a path, an 8-bit Pillow image, or a uint8 array of shape (height, width, 3), and not "
        f"{found}. For a file of more than 8 bits, give its path."
    )


def _decoded(source: Source, name: str) -> Image.Image:
    return decode(source.read(name))
