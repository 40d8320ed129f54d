"""Photographs as they are given from Python: arrays, Pillow images, paths, or a person's folder, zip or manifest."""

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from giemsa.datamodules.fields.photograph_listing import about_left_out, list_photographs
from giemsa.datamodules.image_files import decode, naming_damage, to_rgb
from giemsa.datamodules.images.sources import Folder, Source
from giemsa.datamodules.sheets import SHEET_SUFFIXES
from giemsa.errors import UserError, format_list
from giemsa.paths import require_data

Given = np.ndarray | Image.Image | str | os.PathLike


class Listed(NamedTuple):
    """A photograph's `id`, its `patient` and what a manifest says. Its picture is decoded only when called for."""

    row: dict[str, Any]
    picture: Callable[[], Image.Image]


def photographs_of(given: Given | Iterable[Given], name: str | None = None) -> Iterable[Listed]:
    """One person's. A list, unless they come from a stream, which is not asked for any of them yet."""
    if _holds_photographs(given):
        return _listed_in(Path(given).expanduser(), name)  # type: ignore[arg-type]
    is_stack = isinstance(given, np.ndarray) and given.ndim == 4
    items = given if is_stack or (isinstance(given, Iterable) and not isinstance(given, Given)) else [given]
    listed = _each_listed(items, name or "the patient")  # type: ignore[arg-type]
    return list(listed) if isinstance(items, Collection) else listed


def require_count(name: str, count: float | None, lowest: float, highest: float) -> float | None:
    if count is not None and not (isinstance(count, Real) and lowest <= count <= highest):
        raise UserError(
            f"{name} is a count for each microlitre, from {lowest:,.0f} to {highest:,.0f}, and not {count!r}."
        )
    return count


def _holds_photographs(given: object) -> bool:
    if not isinstance(given, str | os.PathLike):
        return False
    return (path := Path(given).expanduser()).is_dir() or path.suffix.lower() in (".zip", *SHEET_SUFFIXES)


def _listed_in(path: Path, name: str | None) -> list[Listed]:
    listing = list_photographs(path, None)
    if len(patients := set(listing.photographs["patient"])) > 1:
        raise UserError(f"{path} holds several patients ({format_list(sorted(patients))}). Give each by itself.")
    if len(samples := set(listing.photographs["sample"])) > 1:
        raise UserError(f"{path} holds several samples ({format_list(sorted(samples))}). Give each by itself.")
    if listing.left_out:
        warnings.warn(about_left_out(listing.left_out), stacklevel=4)
    patient = name or patients.pop() or (path.resolve().name if path.is_dir() else path.stem)
    rows: list[Any] = listing.photographs.assign(patient=patient).to_dict("records")
    return [Listed(row, partial(_decoded, listing.source, row["id"])) for row in rows]


def _each_listed(items: Iterable[object], patient: str) -> Iterator[Listed]:
    number = 0
    for number, item in enumerate(items, 1):
        name = str(item) if isinstance(item, str | os.PathLike) else f"photograph {number}"
        yield Listed({"id": name, "patient": patient}, _picture_of(item))
    if not number:
        raise UserError(f"No photograph is given for {patient}.")


def _picture_of(item: object) -> Callable[[], Image.Image]:
    if _holds_photographs(item):
        raise UserError(f"{item} is not one photograph. Give a folder, a zip or a manifest by itself, to diagnose.")
    if isinstance(item, str | os.PathLike):
        require_data(path := Path(item).expanduser())
        return partial(_decoded, Folder(path.parent), path.name)
    if isinstance(item, Image.Image) and not item.mode.startswith(("I", "F")):
        return partial(_upright, item)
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


def _upright(image: Image.Image) -> Image.Image:
    # Pillow reads an image's file only now.
    with naming_damage():
        return to_rgb(ImageOps.exif_transpose(image))
