"""The names of YOLO's numbered classes."""

import re
from pathlib import PurePosixPath

import yaml

from giemsa.datamodules.fields.annotations.entries import Entry, naming_faults
from giemsa.datamodules.fields.annotations.matching import shared_depth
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


def _names_in(source: Source, file: str) -> dict[str, str]:
    text = text_in(source, file)
    if not file.lower().endswith((".yaml", ".yml")):
        return {str(number): name.strip() for number, name in enumerate(text.strip().splitlines()) if name.strip()}
    if not re.search(r"\bnames\W*:", text):
        return {}
    with naming_faults(file):
        # This loader keeps a class called "no" as text.
        names = yaml.load(text, yaml.BaseLoader).get("names")
        numbered = enumerate(names) if isinstance(names, list) else names.items() if isinstance(names, dict) else ()
        return {str(number): name for number, name in numbered if isinstance(name, str)}
