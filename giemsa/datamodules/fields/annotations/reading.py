"""Getting at an annotation file, which may lie in a zip, and naming it when it is at fault."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from xml.etree.ElementTree import ParseError

import charset_normalizer
import pandas as pd
from globox import ParsingError
from yaml import YAMLError

from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.datamodules.images.sources import Source
from giemsa.datamodules.sheets import read_sheet
from giemsa.errors import UserError

MAX_ANNOTATION_BYTES = 400 * 2**20
_SYNTAX_ERRORS = (ParseError, ParsingError, YAMLError, RecursionError)
# globox checks the order of a box's corners with an assertion.
_CONTENT_ERRORS = (ValueError, TypeError, AttributeError, OverflowError, AssertionError)


@contextmanager
def naming_faults(file: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"Cannot read {file}: an item has no {error}. Mend it, or export it again.") from error
    except (*_SYNTAX_ERRORS, *_CONTENT_ERRORS) as error:
        raise UserError(f"Cannot read {file}: {str(error)[:300].rstrip('.')}. Mend it, or export it again.") from error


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
            raise UserError(str(error).replace(str(path), file)) from error


def _content_of(source: Source, file: str) -> bytes:
    try:
        content = source.read(file)
    except UnreadableImage as error:
        raise UserError(f"Cannot read {file}: {error}.") from error
    if len(content) > MAX_ANNOTATION_BYTES:
        raise UserError(f"{file} is over the limit of {MAX_ANNOTATION_BYTES >> 20} MB for annotations. Split it.")
    return content
