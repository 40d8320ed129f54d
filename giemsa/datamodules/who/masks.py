"""Pictures that outline the objects of another picture, and are no photographs."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from giemsa.datamodules.who.folder_names import FolderKind, kinds_of
from giemsa.spelling import normalise_name

_MASKS = re.compile(r"(.*_)?masks?(_.*)?|segmentation(s|class|object)?")
# These may also hold photographs, or be someone's initials.
_PERHAPS_MASKS = re.compile(r"gts?|ground_?truths?|segs?|labels?|annotations?|overlays?|outlines?")
_MARK = re.compile(r"_(mask|gt|seg|label|overlay)s?$")


def masks_among(pictures: Sequence[str]) -> list[str]:
    """Those in a folder of masks. Under a doubtful name such as gt, their photograph must lie beside that folder."""
    paths = {name: PurePosixPath(name) for name in pictures}
    # A folder around all the pictures can have any name.
    shared = set.intersection(*(set(path.parts[:-1]) for path in paths.values()))
    folders = {folder for path in paths.values() for folder in path.parts[:-1]} - shared
    sure, doubtful = (
        {folder for folder in folders if words.fullmatch(normalise_name(folder))} for words in (_MASKS, _PERHAPS_MASKS)
    )

    def place(path: PurePosixPath) -> tuple[str, ...]:
        own = tuple(folder for folder in path.parts[:-1] if folder not in doubtful)
        named = (folder for folder, kind in zip(own, kinds_of(own), strict=True) if kind is not FolderKind.TOOL)
        return (*named, _MARK.sub("", normalise_name(path.stem)))

    photographs = {place(path) for path in paths.values() if doubtful and doubtful.isdisjoint(path.parts)}
    return [
        name
        for name, path in paths.items()
        if sure.intersection(path.parts) or (doubtful.intersection(path.parts) and place(path) in photographs)
    ]
