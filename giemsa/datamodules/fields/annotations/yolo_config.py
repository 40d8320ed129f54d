"""What YOLO's data.yaml and lists of names say: the classes, the key points and the splits."""

import math
import re
from pathlib import PurePosixPath
from typing import Any

import yaml

from giemsa.datamodules.fields.annotations.entries import Entry, naming_faults
from giemsa.datamodules.fields.annotations.picture_index import shared_depth
from giemsa.datamodules.images.listing import normalise_path
from giemsa.datamodules.images.sources import Source, text_in
from giemsa.errors import UserError, format_list

_NAMES_FILE = re.compile(r".*\.(ya?ml|names|labels)|(classes|labels)\.txt", re.IGNORECASE)


def is_names_file(file: str) -> bool:
    return bool(_NAMES_FILE.fullmatch(file.rpartition("/")[2]))


def name_classes(entries: list[Entry], source: Source, files: list[str]) -> None:
    """Replace the numbers by the names in the nearest file of names. A number that has none stays."""
    lists = {file: found for file in files if entries and is_names_file(file) and (found := _names_in(source, file))}
    names_for = {folder: _nearest(folder, lists) for folder in {PurePosixPath(entry.file).parent for entry in entries}}
    for entry in entries:
        names = names_for[PurePosixPath(entry.file).parent]
        entry.shapes = [shape._replace(name=names.get(shape.name, shape.name)) for shape in entry.shapes]


def _nearest(folder: PurePosixPath, lists: dict[str, dict[str, str]]) -> dict[str, str]:
    def nearness(file: str) -> tuple[int, bool]:
        home = PurePosixPath(file).parent
        return shared_depth(home.parts, folder.parts), folder.is_relative_to(home)

    best = max(map(nearness, lists), default=None)
    nearest = [file for file in lists if nearness(file) == best]
    if any(lists[file] != lists[nearest[0]] for file in nearest):
        raise UserError(f"The files {format_list(nearest)} name the classes differently. Keep only the right one.")
    return lists[nearest[0]] if nearest else {}


def keypoint_numbers(source: Source, files: list[str]) -> int:
    """How many numbers follow each box in a set of poses."""
    for file in files:
        if shape := _settings_in(source, file).get("kpt_shape"):
            with naming_faults(file):
                return math.prod(map(int, shape))
    return 0


def split_places(source: Source, files: list[str]) -> dict[tuple[str, ...], str]:
    """The split of each folder or list that data.yaml names, by the parts of its path. Of two, the earlier counts."""
    places: dict[tuple[str, ...], str] = {}
    for settings in (_settings_in(source, file) for file in files):
        for split in ("train", "val", "test"):
            given = settings.get(split) or []
            for place in given if isinstance(given, list) else [given]:
                parts = PurePosixPath(normalise_path(str(place))).parts
                places.setdefault(tuple(part for part in parts if part != ".."), split)
    return places


def _names_in(source: Source, file: str) -> dict[str, str]:
    if not _is_yaml(file):
        lines = text_in(source, file).strip().splitlines()
        return {str(number): name.strip() for number, name in enumerate(lines) if name.strip()}
    names = _settings_in(source, file).get("names")
    numbered = enumerate(names) if isinstance(names, list) else names.items() if isinstance(names, dict) else ()
    return {str(number): name for number, name in numbered if isinstance(name, str)}


def _is_yaml(file: str) -> bool:
    return file.lower().endswith((".yaml", ".yml"))


def _settings_in(source: Source, file: str) -> dict[str, Any]:
    """Empty for any file but YOLO's."""
    if not (_is_yaml(file) and re.search(r"\b(names|nc|kpt_shape)\W*:", text := text_in(source, file))):
        return {}
    with naming_faults(file):
        # This loader keeps a class called "no" as text.
        return dict(yaml.load(text, yaml.BaseLoader).items())
