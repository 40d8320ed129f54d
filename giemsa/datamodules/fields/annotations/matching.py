"""Giving each picture its annotations."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.mask_files import MASK
from giemsa.datamodules.fields.annotations.meanings import meaning_of
from giemsa.datamodules.fields.annotations.picture_index import PictureIndex
from giemsa.datamodules.fields.annotations.versions import version_of
from giemsa.datamodules.split_names import splits_mentioned
from giemsa.errors import UserError, format_list

# What the name of a layer's file or folder says besides its class.
_NO_CLASS = re.compile(
    r"(?<![^\W_])((cp_)?masks?|gt|seg|labels?|points?|shapes?|layer|annotations?|jpe?g|png|tiff?)(?![^\W_])", re.I
)


def pictures_of(entry: Entry, index: PictureIndex) -> tuple[list[str], str]:
    """And what its file's name says besides."""
    # The name inside a file of one picture goes stale when both are renamed.
    pictures = index.named_by(entry.file) if entry.is_sidecar else []
    if len(pictures) != 1 and entry.picture:
        pictures = index.find(entry.picture, entry.file) or pictures
    return index.of_layer(entry.file) if entry.is_layer and not pictures else (pictures, "")


def entries_by_picture(entries: list[Entry], index: PictureIndex) -> dict[str, list[Entry]]:
    """Each picture's annotations. One that has neither a picture nor a box is dropped."""
    found: dict[str, list[Entry]] = defaultdict(list)
    missing, ambiguous = [], []
    for entry in entries:
        pictures, rest = pictures_of(entry, index)
        said = entry.file if entry.is_sidecar else f"'{entry.picture}' in {entry.file}"
        if not pictures:
            missing += [said] if entry.shapes else []
        elif len(pictures) > 1:
            ambiguous.append(f"{said} ({format_list(pictures, 3, ' or ')})")
        elif entry.is_layer:
            _add_layer(found[pictures[0]], entry, rest)
        elif rival := next((other for other in found[pictures[0]] if _mean_two_pictures(entry, other)), None):
            missing.append(f"{said} or '{rival.file if rival.is_sidecar else rival.picture}'")
        else:
            found[pictures[0]].append(entry)
    if ambiguous:
        raise UserError(
            f"These annotations could belong to more than one picture: {format_list(ambiguous, 3)}. "
            "Write each picture's folder in the annotations, or give the pictures different names."
        )
    if missing:
        raise UserError(
            f"The pictures of these annotations are missing: {format_list(missing, 3)}. Add the pictures, or remove "
            "their annotations. A file for one picture must be named after it."
        )
    return dict(found)


def _add_layer(versions: list[Entry], layer: Entry, rest_of_name: str) -> None:
    """Shapes without a class take it from the file's name or folder. Layers of different classes add up."""
    words = [_NO_CLASS.sub("", text).strip(" _-.") for text in (rest_of_name, *layer.file.split("/")[-2::-1])]
    name = words[0] or next((text for text in words if meaning_of(text, {})), "")
    if layer.format == MASK:
        name = name or "mask"
        layer.shapes = [
            shape._replace(name=f"{name} {shape.name}".strip()) if re.fullmatch(r"\d*|#\w+", shape.name) else shape
            for shape in layer.shapes
        ]
    else:
        layer.shapes = [shape._replace(name=shape.name or name) for shape in layer.shapes]
    classes = {shape.name for shape in layer.shapes}
    for other in versions:
        is_alike = other.is_layer and (other.format, other.is_predicted) == (layer.format, layer.is_predicted)
        if is_alike and classes.isdisjoint(one.name for one in other.shapes):
            other.shapes, other.left_out = other.shapes + layer.shapes, other.left_out + layer.left_out
            return
    versions.append(layer)


def _mean_two_pictures(one: Entry, other: Entry) -> bool:
    """Whether two annotations that found the same picture cannot be versions of each other."""
    if not one.is_sidecar:
        return version_of(one) == version_of(other) and one.picture != other.picture
    files = PurePosixPath(one.file), PurePosixPath(other.file)
    splits = {frozenset(splits_mentioned(str(file.parent))) for file in files} - {frozenset()}
    return other.is_sidecar and (files[0].stem.casefold() != files[1].stem.casefold() or len(splits) > 1)
