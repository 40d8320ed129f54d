"""Telling a source's annotation files from its other files, by what they hold."""

from pathlib import PurePosixPath

from giemsa.datamodules.fields.annotations.box_sheets import read_box_sheet
from giemsa.datamodules.fields.annotations.entries import Entry, naming_faults
from giemsa.datamodules.fields.annotations.json_formats import read_json
from giemsa.datamodules.fields.annotations.text_formats import YOLO, read_text
from giemsa.datamodules.fields.annotations.xml_formats import read_xml
from giemsa.datamodules.fields.annotations.yolo_names import is_names_file
from giemsa.datamodules.images.formats import kind_by_name
from giemsa.datamodules.images.roboflow import CLASSES_FILE
from giemsa.datamodules.images.sources import Source, text_in
from giemsa.datamodules.sheets import SHEET_SUFFIXES
from giemsa.errors import UserError

MAX_BOXES = 10_000_000
MAX_BOXES_IN_A_FIELD = 100_000
_READERS = {".json": read_json, ".xml": read_xml, ".txt": read_text}
_SUFFIXES = (*_READERS, *SHEET_SUFFIXES)


def read_entries(source: Source, files: list[str]) -> list[Entry]:
    candidates = [PurePosixPath(file) for file in files if file.lower().endswith(_SUFFIXES)]
    stems = {PurePosixPath(file).stem.casefold() for file in files if candidates and kind_by_name(file)}
    entries: list[Entry] = []
    n_boxes = 0
    for file in candidates:
        # Hidden files, and the locks of open workbooks.
        if file.name.startswith((".", "~$")) or file.name == CLASSES_FILE:
            continue
        for entry in _entries_in(source, str(file), has_picture=file.stem.casefold() in stems):
            n_boxes += len(entry.shapes)
            if n_boxes > MAX_BOXES or len(entry.shapes) > MAX_BOXES_IN_A_FIELD:
                raise UserError(
                    f"{file} has too many boxes. The limits are {MAX_BOXES_IN_A_FIELD:,} in a field "
                    f"and {MAX_BOXES:,} in a source."
                )
            entries.append(entry)
    return entries


def _entries_in(source: Source, file: str, has_picture: bool) -> list[Entry]:
    suffix = PurePosixPath(file).suffix.lower()
    if suffix not in _READERS:
        return read_box_sheet(source, file)
    text = text_in(source, file)
    if suffix == ".txt" and not text.strip():
        return [Entry(YOLO, file, "", [], is_sidecar=True, is_relative=True)] if has_picture else []
    with naming_faults(file):
        entries = _READERS[suffix](file, text)
    # Excel saves a table with tabs as .txt.
    if suffix == ".txt" and not (entries or has_picture or is_names_file(file)):
        return read_box_sheet(source, file)
    return entries
