"""Where pictures and their annotations are kept: under a folder or in a zip, which is read in place."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Protocol

import charset_normalizer
import pandas as pd

from giemsa.datamodules.image_files import MAX_FILE_BYTES
from giemsa.datamodules.images.formats import HEAD_BYTES, UnreadableImage
from giemsa.datamodules.sheets import read_sheet
from giemsa.errors import UserError

MAX_FILES = 2_000_000
MAX_ANNOTATION_BYTES = 400 * 2**20
MAX_ZIP_BYTES = 200 * 2**30
# Smears hardly compress, so a large zip that expands this much is not made of them.
MAX_ZIP_EXPANSION = 200
RUN_MARKER = "run.json"
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError)


def is_clutter(name: str) -> bool:
    return name.startswith("._") or name.casefold() in {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r"}


def is_clutter_folder(name: str) -> bool:
    return name.startswith(".") or is_clutter(name)


class Source(Protocol):
    def entries(self) -> Iterator[str]: ...

    def read(self, name: str) -> bytes: ...

    def head(self, name: str) -> bytes: ...


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def entries(self) -> Iterator[str]:
        """Relative names of the files, and of the folders with a closing slash."""

        def refuse(error: OSError) -> None:
            raise UserError(f"Cannot list {error.filename}: {error.strerror}.")

        count = 0
        for folder, folders, files in os.walk(self.root, followlinks=True, onerror=refuse):
            here = Path(folder)
            ancestors = {path.resolve() for path in (here, *here.parents)}
            folders[:] = [
                name
                for name in folders
                if not is_clutter_folder(name)
                and not (here / name / RUN_MARKER).exists()
                and (here / name).resolve() not in ancestors
            ]
            count += len(files)
            if count > MAX_FILES:
                raise UserError(f"{self.root} holds more than the limit of {MAX_FILES:,} files.")
            prefix = "".join(f"{part}/" for part in here.relative_to(self.root).parts)
            yield from (f"{prefix}{name}/" for name in folders)
            yield from (prefix + name for name in files if not is_clutter(name))

    def read(self, name: str) -> bytes:
        path = self.root / name
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise UnreadableImage(f"larger than the limit of {MAX_FILE_BYTES >> 20} MB")
            return path.read_bytes()
        except OSError as error:
            raise UnreadableImage(str(error.strerror).lower()) from error

    def head(self, name: str) -> bytes:
        """The first bytes of a file; none if it cannot be read."""
        path = self.root / name
        with suppress(OSError):
            if path.is_file():  # Opening a pipe would block.
                with path.open("rb") as file:
                    return file.read(HEAD_BYTES)
        return b""


class Zip:
    def __init__(self, path: Path) -> None:
        try:
            self._archive = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            raise UserError(f"{path} is not a whole zip file. Copy or download it again.") from error
        self._entries = {entry.filename.replace("\\", "/"): entry for entry in self._archive.infolist()}
        for name, entry in self._entries.items():
            if name.startswith("/") or re.match("[A-Za-z]:", name) or ".." in PurePosixPath(name).parts:
                raise UserError(f"{path} is refused: its entry '{name}' points outside its folder.")
            if entry.file_size > MAX_FILE_BYTES:
                raise UserError(f"{path} is refused: '{name}' is over the limit of {MAX_FILE_BYTES >> 20} MB.")
        unpacked = sum(entry.file_size for entry in self._entries.values())
        limit = min(MAX_ZIP_BYTES, max(2**30, MAX_ZIP_EXPANSION * path.stat().st_size))
        if unpacked > limit or len(self._entries) > MAX_FILES:
            raise UserError(
                f"{path} is refused: it unpacks to {unpacked / 2**30:,.1f} GB in {len(self._entries):,} files. "
                f"The limits are {MAX_ZIP_BYTES >> 30} GB, {MAX_ZIP_EXPANSION} times the zip's size, "
                f"and {MAX_FILES:,} files."
            )

    def entries(self) -> Iterator[str]:
        for name in self._entries:
            path = PurePosixPath(name)
            folders = path.parts if name.endswith("/") else path.parent.parts
            if not is_clutter(path.name) and not any(map(is_clutter_folder, folders)):
                yield name
                yield from (f"{parent}/" for parent in path.parents if parent.parts)

    def read(self, name: str) -> bytes:
        try:
            return self._archive.read(self._entries[name])
        except _ZIP_ERRORS as error:
            raise UnreadableImage(f"cannot be unpacked: {error}") from error

    def head(self, name: str) -> bytes:
        with suppress(*_ZIP_ERRORS), self._archive.open(self._entries[name]) as file:
            return file.read(HEAD_BYTES)
        return b""


def source_at(path: Path) -> Source | None:
    """None for a file that is no zip."""
    if path.is_dir():
        return Folder(path)
    return Zip(path) if path.suffix.lower() == ".zip" else None


def text_in(source: Source, file: str) -> str:
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(_content_of(source, file), cp_isolation=encodings, threshold=1).best()
    # What is not text must not pass for an empty label file.
    return "\0" if decoded is None else str(decoded)


def sheet_in(source: Source, file: str) -> pd.DataFrame:
    with TemporaryDirectory() as folder:
        path = Path(folder, PurePosixPath(file).name)
        path.write_bytes(_content_of(source, file))
        try:
            return read_sheet(path)
        except UserError as error:
            # The message names the copy, by its path or by its name alone.
            raise UserError(str(error).replace(str(path), path.name).replace(path.name, file, 1)) from error


def _content_of(source: Source, file: str) -> bytes:
    try:
        content = source.read(file)
    except UnreadableImage as error:
        raise UserError(f"Cannot read {file}: {error}.") from error
    if len(content) > MAX_ANNOTATION_BYTES:
        raise UserError(f"{file} is over the limit of {MAX_ANNOTATION_BYTES >> 20} MB for annotations. Split it.")
    return content
