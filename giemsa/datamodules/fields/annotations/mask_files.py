"""Label masks: a picture for each photograph, in which the objects have other values than the background."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np
import tifffile
from PIL import Image

from giemsa.datamodules.fields.annotations.entries import Entry, Shape
from giemsa.datamodules.fields.annotations.parts import parts_of_mask
from giemsa.datamodules.image_files import check_header, naming_damage, to_rgb
from giemsa.datamodules.images.formats import TIFF_START, UnreadableImage
from giemsa.datamodules.images.sources import Source, text_in
from giemsa.errors import UserError
from giemsa.runtime.console import track

MASK = "masks"
# More values than this number the objects.
_MOST_CLASSES = 12
# A mask that was saved as a JPEG, or resized, has so many of its pixels this close to black or white.
_MOSTLY, _CLOSE = 0.9, 0.15
_COLOUR_LINE = re.compile(r"^([^#:][^:]*):(\d+),(\d+),(\d+):", re.MULTILINE)


def read_masks(source: Source, masks: Sequence[str], files: Sequence[str]) -> list[Entry]:
    """A shape's name is its value or its colour, where those are classes."""
    # Pascal VOC's layout has each mask twice, by class and by object.
    if any("SegmentationClass" in PurePosixPath(name).parts for name in masks):
        masks = [name for name in masks if "SegmentationObject" not in PurePosixPath(name).parts]
    colours = {
        _colour_name(int(red) << 16 | int(green) << 8 | int(blue)): name.strip()
        for file in files
        if PurePosixPath(file).name == "labelmap.txt"
        for name, red, green, blue in _COLOUR_LINE.findall(text_in(source, file))
    }
    entries = [_entry(source, name, colours) for name in track(masks, "Reading masks", len(masks))]
    names = [{shape.name for shape in entry.shapes} for entry in entries]
    are_numbered = max(map(len, names), default=0) > _MOST_CLASSES
    if not colours and (are_numbered or len(set().union(*names)) == 1):
        for entry in entries:
            entry.shapes = [
                shape._replace(name="", group=shape.name if are_numbered else None) for shape in entry.shapes
            ]
    return entries


def _entry(source: Source, file: str, colours: Mapping[str, str]) -> Entry:
    try:
        values = _values(source.read(file), by_colour=bool(colours))
    except UnreadableImage as error:
        raise UserError(f"Cannot read the mask {file}: {error}.") from error
    is_colour = values.ndim == 3
    if is_colour:
        values = values.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    shapes = _objects(file, values, is_colour)
    names = {value: _colour_name(value) if is_colour else str(value) for value in {shape.group for shape in shapes}}  # type: ignore[arg-type]
    shapes = [shape._replace(name=colours.get(names[shape.group], names[shape.group]), group=None) for shape in shapes]
    return Entry(MASK, file, "", shapes, (values.shape[1], values.shape[0]), is_sidecar=True, is_layer=True)


def _values(content: bytes, by_colour: bool) -> np.ndarray:
    """As they are stored, with a third axis only if the mask has colours."""
    check_header(content)
    with naming_damage():
        if TIFF_START.match(content):
            values = tifffile.imread(io.BytesIO(content)).squeeze()
        else:
            image = Image.open(io.BytesIO(content))
            values = np.asarray(to_rgb(image) if by_colour or len(image.getbands()) > 1 else image)
    if values.ndim == 2:
        return values.astype(np.int32)
    if values.ndim != 3 or values.shape[2] < 3:
        raise UnreadableImage("it has several planes; save each class as a file of its own")
    is_grey = np.array_equal(values[..., 0], values[..., 1]) and np.array_equal(values[..., 0], values[..., 2])
    return values[..., 0].astype(np.int32) if is_grey and not by_colour else values[..., :3]


def _objects(file: str, values: np.ndarray, is_colour: bool) -> list[Shape]:
    if _is_blurred(values):
        shades = values / values.max()
        if is_colour or np.mean(np.minimum(shades, 1 - shades) < _CLOSE) < _MOSTLY:
            raise UserError(
                f"{file} lies among masks, and its shades blend into each other as a photograph's do. Save masks as "
                "PNG or TIFF, with one value for each class or object, and move overlays out of the source."
            )
        values = 255 * (shades > 0.5)
    # A mask that is mostly not black has its objects on another background, such as white.
    if np.mean(values == 0) < 0.2:
        distinct, counts = np.unique(values, return_counts=True)
        background = distinct[counts.argmax()]
        values = np.where(values == background, 0, np.where(values == 0, background, values))
    return parts_of_mask(values)


def _is_blurred(values: np.ndarray) -> bool:
    """In a true mask, a run of one value is seldom a single pixel long."""
    changes = values[:, 1:] != values[:, :-1]
    return bool(np.count_nonzero(changes[:, 1:] & changes[:, :-1]) > 0.25 * np.count_nonzero(changes)) and (
        len(np.unique(values)) > _MOST_CLASSES
    )


def _colour_name(value: int) -> str:
    return f"#{value:06x}"
