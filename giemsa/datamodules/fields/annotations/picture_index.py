"""Finding the picture that an annotation speaks of."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from posixpath import normpath
from urllib.parse import unquote

from giemsa.datamodules.images.formats import kind_by_name
from giemsa.datamodules.images.listing import normalise_path
from giemsa.datamodules.split_names import splits_mentioned

# What Label Studio puts before the name of a file that is uploaded or exported.
_HASH = re.compile(r"^[0-9a-f]{8}(-|__)")
_JOINT = re.compile(r"[\s_\-.]+")


class PictureIndex:
    """Tools write the paths of another computer, so a picture is found by its name, and then by its folders."""

    def __init__(self, pictures: list[str]) -> None:
        self._pictures = set(pictures)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_safe_stem: dict[str, list[str]] = defaultdict(list)
        self._by_folder: dict[PurePosixPath, list[str]] = defaultdict(list)
        for picture in pictures:
            path = PurePosixPath(picture)
            self._by_stem[_stem(path.name)].append(picture)
            self._by_safe_stem[_safe(_stem(path.name))].append(picture)
            self._by_folder[path.parent].append(picture)

    def find(self, written: str, file: str) -> list[str]:
        """The pictures that `file` may mean by `written`, if they are equally likely."""
        path, home = PurePosixPath(normalise_path(written)), PurePosixPath(file)
        if (beside := normpath(home.parent / path)) in self._pictures:
            return [beside]
        if not (candidates := self._called(path.name)):
            path = PurePosixPath(normalise_path(unquote(written)))
            names = (path.name, _HASH.sub("", path.name))
            # An upload also loses its spaces and signs.
            tries = [*map(self._called, names), *(self._by_safe_stem.get(_safe(_stem(name)), []) for name in names)]
            candidates = next(filter(None, tries), [])
        if len(candidates) < 2:
            return candidates
        splits = splits_mentioned(file)

        def likeness(name: str) -> tuple[int, ...]:
            picture = PurePosixPath(name)
            folders = picture.parent.parts
            return (
                shared_depth(folders[::-1], path.parent.parts[::-1]),
                picture == path and bool(folders),
                len(set(folders) & {*home.parent.parts, home.stem}),
                shared_depth(folders, home.parent.parts),
                bool(splits and splits & splits_mentioned(str(picture.parent))),
                picture.name == path.name,
                picture.stem == path.name,
                picture.stem == path.stem,
            )

        likenesses = {name: likeness(name) for name in candidates}
        best = max(likenesses.values())
        return [name for name in candidates if likenesses[name] == best]

    def named_by(self, file: str) -> list[str]:
        """The pictures whose name is all of the file's."""
        return self.find(PurePosixPath(file).stem, file)

    def of_layer(self, file: str) -> tuple[list[str], str]:
        """The pictures whose name is a part of the file's, or is its folder's; and the rest of the file's name."""
        path = PurePosixPath(file)
        halves = [(path.stem[: joint.start()], path.stem[joint.end() :]) for joint in _JOINT.finditer(path.stem)]
        readings = sorted([*halves, *(pair[::-1] for pair in halves)], key=lambda pair: -len(pair[0]))
        for name, rest in [(path.stem, ""), *readings, (path.parent.name, path.stem)]:
            # A number would make it the name of another picture.
            if not re.search(r"\d", rest) and (pictures := self.find(name, file)):
                return pictures, rest
        beside = self._by_folder.get(path.parent, [])
        return (beside, path.stem) if len(beside) == 1 and not re.search(r"\d", path.stem) else ([], "")

    def _called(self, name: str) -> list[str]:
        """The end of a stem may look like a suffix, as that of a.webp.jpg does."""
        return [picture for stem in {_stem(name): 0, _folded(name): 0} for picture in self._by_stem.get(stem, [])]


def shared_depth(one: Sequence[str], other: Sequence[str]) -> int:
    """How many of their first folders two paths have in common."""
    return [*(ours == theirs for ours, theirs in zip(one, other, strict=False)), False].index(False)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _stem(name: str) -> str:
    return _folded(PurePosixPath(name).stem if kind_by_name(name) else name)


def _safe(stem: str) -> str:
    return re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))
