"""Pictures that outline the objects of another picture, and are no photographs."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from giemsa.datamodules.who.folder_names import FolderKind, kinds_of
from giemsa.spelling import normalise_name

_MASKS = re.compile(r"(.*_)?masks?(_.*)?|segmentation(s|class|object)?")
# These may also hold photographs, or be someone's initials.
_PERHAPS_MASKS = re.compile(r"gts?|ground_?truths?|segs?|labels?|annotations?|overlays?|outlines?")
_MARK = re.compile(r"_((cp_)?mask|gt|seg|label|overlay)s?$")


def masks_among(pictures: Sequence[str]) -> list[str]:
    """Those in a folder of masks, or called so. Under a doubtful name such as gt, their photograph must be there."""
    paths = {name: PurePosixPath(name) for name in pictures}
    if not paths:
        return []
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
    stems = {name: normalise_name(path.stem) for name, path in paths.items()}
    unmarked = {stem for stem in stems.values() if not _MARK.search(stem)}

    def is_called_mask(stem: str) -> bool:
        """A class may stand between, as in a_ring_mask."""
        rest = _MARK.sub("", stem)
        return rest != stem and any(rest.rsplit("_", words)[0] in unmarked for words in range(4))

    return [
        name
        for name, path in paths.items()
        if sure.intersection(path.parts)
        or (doubtful.intersection(path.parts) and place(path) in photographs)
        or is_called_mask(stems[name])
    ]


def photographs_beside(folder: Path) -> Path | None:
    """Where the photographs would be, if this is a folder of masks: in set beside set-masks, or else around it."""
    folder = folder.resolve()
    if _MASKS.fullmatch(normalise_name(folder.name)) is None:
        return None
    rest = re.sub(r"[\s_\-]*(masks?|segmentation\w*)[\s_\-]*", "", folder.name, flags=re.IGNORECASE)
    return beside if (beside := folder.parent / rest).is_dir() else None
