"""Photographs as they are given from Python: arrays, Pillow images, paths, or a person's folder."""

import os
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from giemsa.datamodules.fields.photograph_listing import list_photographs
from giemsa.datamodules.image_files import decode, to_rgb
from giemsa.datamodules.images.sources import Folder, Source
from giemsa.errors import UserError, format_list
from giemsa.paths import require_data

Given = np.ndarray | Image.Image | str | os.PathLike


class Person(NamedTuple):
    """`photographs` has the `id` of each, and what a manifest says. Its picture is decoded only when called for."""

    photographs: pd.DataFrame
    pictures: list[Callable[[], Image.Image]]


def person_of(given: Given | Iterable[Given], name: str | None = None) -> Person:
    if is_folder(given):
        listing = list_photographs(folder := Path(given).expanduser(), None)  # type: ignore[arg-type]
        if len(patients := set(listing.photographs["patient"])) > 1:
            raise UserError(f"{folder} holds several patients ({format_list(sorted(patients))}). Give each by itself.")
        if listing.left_out:
            warnings.warn(f"Left out, being hidden or not pictures: {format_list(listing.left_out, 20)}.", stacklevel=3)
        photographs = listing.photographs.assign(patient=name or patients.pop() or folder.resolve().name)
        return Person(photographs, [partial(_decoded, listing.source, file) for file in photographs["id"]])
    is_stack = isinstance(given, np.ndarray) and given.ndim == 4
    items = list(given) if is_stack or (isinstance(given, Iterable) and not isinstance(given, Given)) else [given]  # type: ignore[arg-type]
    if not items:
        raise UserError(f"No photograph is given for {name or 'the patient'}.")
    ids = [
        str(item) if isinstance(item, str | os.PathLike) else f"photograph {number}"
        for number, item in enumerate(items, 1)
    ]
    return Person(pd.DataFrame({"id": ids, "patient": name or "the patient"}), [*map(_picture_of, items)])


def is_folder(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and Path(given).expanduser().is_dir()


def require_count(name: str, count: float | None, lowest: float, highest: float) -> float | None:
    if count is not None and not lowest <= count <= highest:
        raise UserError(
            f"{name} is a count for each microlitre, from {lowest:,.0f} to {highest:,.0f}, and not {count}."
        )
    return count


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
