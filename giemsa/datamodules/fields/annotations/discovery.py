"""Telling a source's annotation files from its other files, by what they hold."""

import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import PurePosixPath

from xxhash import xxh3_128_hexdigest

from giemsa.datamodules.fields.annotations.box_sheets import read_box_sheet
from giemsa.datamodules.fields.annotations.entries import Entry, naming_faults
from giemsa.datamodules.fields.annotations.found_objects import WRITTEN_FILE
from giemsa.datamodules.fields.annotations.json_formats import read_json
from giemsa.datamodules.fields.annotations.parts import join_parts
from giemsa.datamodules.fields.annotations.sheet_columns import HEADERS_THAT_SETTLE
from giemsa.datamodules.fields.annotations.text_formats import YOLO, holds_bare_points, read_text
from giemsa.datamodules.fields.annotations.tool_sheets import read_empty_layer, read_tool_sheet
from giemsa.datamodules.fields.annotations.xml_formats import read_xml
from giemsa.datamodules.fields.annotations.yolo_config import is_names_file, keypoint_numbers
from giemsa.datamodules.images.roboflow import CLASSES_FILE
from giemsa.datamodules.images.sources import Source, sheet_in, text_in
from giemsa.datamodules.sheets import SHEET_SUFFIXES
from giemsa.errors import UserError

MAX_BOXES = 10_000_000
MAX_BOXES_IN_A_FIELD = 100_000
_SUFFIXES = (".json", ".geojson", ".xml", *SHEET_SUFFIXES)
_COORDINATE_HEADER = re.compile(r"\b([xy][\W_]?(min|max|cent(er|re)|[12])|x\W+y|axis-0|centroid x)\b", re.IGNORECASE)
_ROW_OF_A_BOX = re.compile(r"[^\r\n]*\.(jpe?g|png|tiff?|bmp)\b[^\r\n]*?([,;\t] ?\d+(\.\d+)?){4}", re.IGNORECASE)


def read_entries(source: Source, files: list[str], names_picture: Callable[[str], bool]) -> list[Entry]:
    """`names_picture` says whether a file is named after one of the source's pictures."""
    as_written, keypoints = _as_written(source, files), keypoint_numbers(source, files)

    def in_files() -> Iterable[Entry]:
        for file in files:
            name = PurePosixPath(file).name
            # Hidden files, and the locks of open workbooks.
            if file.lower().endswith(_SUFFIXES) and not name.startswith((".", "~$")) and name != CLASSES_FILE:
                with naming_faults(file):
                    entries = _entries_in(source, file, partial(names_picture, file), keypoints)
                for entry in entries:
                    entry.is_predicted |= file in as_written
                    yield entry

    return whole_within_limits(in_files())


def whole_within_limits(entries: Iterable[Entry]) -> list[Entry]:
    """With the parts of each object joined."""
    kept, n_boxes = [], 0
    for entry in entries:
        n_boxes += len(entry.shapes)
        if n_boxes > MAX_BOXES or len(entry.shapes) > MAX_BOXES_IN_A_FIELD:
            raise UserError(
                f"{entry.file} has too many boxes. The limits are {MAX_BOXES_IN_A_FIELD:,} in a field "
                f"and {MAX_BOXES:,} in a source."
            )
        entry.shapes = join_parts(entry.shapes)
        kept.append(entry)
    return kept


def _as_written(source: Source, files: list[str]) -> set[str]:
    """The files that `diagnose --boxes` wrote, and that nobody has changed."""
    unchanged, present = set(), set(files)
    for listing in (path for path in map(PurePosixPath, files) if path.name == WRITTEN_FILE):
        with naming_faults(str(listing)):
            for name, checksum in json.loads(text_in(source, str(listing))).get("checksums", {}).items():
                file = str(listing.parent / name)
                if file in present and xxh3_128_hexdigest(source.read(file)) == checksum:
                    unchanged.add(file)
    return unchanged


def _entries_in(source: Source, file: str, has_picture: Callable[[], bool], keypoints: int) -> list[Entry]:
    suffix = PurePosixPath(file).suffix.lower()
    if suffix in (".json", ".geojson", ".xml"):
        return (read_xml if suffix == ".xml" else read_json)(file, text_in(source, file))
    if suffix == ".txt":
        if not (text := text_in(source, file)).strip():
            return [Entry(YOLO, file, "", [], is_sidecar=True, is_relative=True)] if has_picture() else []
        if (entries := read_text(file, text, keypoints)) or is_names_file(file):
            return entries
        if holds_bare_points(text) and has_picture():
            raise UserError(
                f"{file} has rows of two or three numbers, and does not say which is x, y or a class. Put the points "
                "into a table with the columns path, class, x and y."
            )
    # Excel and QuPath save a table with tabs as .txt.
    return _in_sheet(source, file, has_picture)


def _in_sheet(source: Source, file: str, has_picture: Callable[[], bool]) -> list[Entry]:
    head = source.head(file).replace(b"\0", b"").decode(errors="ignore")
    if _ROW_OF_A_BOX.match(head):
        raise UserError(f"{file} has no header. Add one, with the columns path and class. {HEADERS_THAT_SETTLE}")
    if layer := read_empty_layer(file, head):
        return layer
    try:
        sheet = sheet_in(source, file)
    except UserError:
        if _COORDINATE_HEADER.search(head):
            raise
        return []
    return read_tool_sheet(file, sheet) or read_box_sheet(file, sheet, has_picture())
