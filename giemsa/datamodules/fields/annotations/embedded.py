"""A source whose pictures lie within LabelMe's files."""

import base64
import json
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from giemsa.datamodules.fields.annotations.entries import Entry, naming_faults
from giemsa.datamodules.fields.annotations.matching import pictures_of
from giemsa.datamodules.fields.annotations.picture_index import PictureIndex
from giemsa.datamodules.images.formats import HEAD_BYTES, kind_by_name
from giemsa.datamodules.images.sources import Source, text_in


class WithEmbedded:
    """A picture that has no file of its own seems to lie beside its annotation, under that one's name."""

    def __init__(self, source: Source, entries: Sequence[Entry], index: PictureIndex) -> None:
        self._source = source
        self.holders = {
            str(PurePosixPath(entry.file).with_suffix(_suffix_of(entry.picture))): entry.file
            for entry in entries
            if entry.embeds_picture and not pictures_of(entry, index)[0]
        }

    def entries(self) -> Iterator[str]:
        yield from (*self._source.entries(), *self.holders)

    def read(self, name: str) -> bytes:
        if name not in self.holders:
            return self._source.read(name)
        with naming_faults(self.holders[name]):
            return base64.b64decode(json.loads(text_in(self._source, self.holders[name]))["imageData"])

    def head(self, name: str) -> bytes:
        return self.read(name)[:HEAD_BYTES] if name in self.holders else self._source.head(name)


def _suffix_of(picture: str) -> str:
    return PurePosixPath(picture).suffix if kind_by_name(picture) else ".png"
