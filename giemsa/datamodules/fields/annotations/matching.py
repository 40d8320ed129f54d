"""Finding the picture that an annotation speaks of, and choosing one annotation for each picture."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from posixpath import normpath

from giemsa.datamodules.fields.annotations.box_sheets import TABLE
from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.text_formats import YOLO
from giemsa.datamodules.images.formats import kind_by_name
from giemsa.datamodules.images.listing import normalise_path
from giemsa.datamodules.split_names import splits_mentioned
from giemsa.errors import UserError, format_list

# These do not declare the picture's size, so less can be checked.
_LAST_CHOICES = {TABLE: 1, YOLO: 2}


class PictureIndex:
    """Tools write the paths of another computer, so a picture is found by its name, and then by its folders."""

    def __init__(self, pictures: list[str]) -> None:
        self._pictures = set(pictures)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for picture in pictures:
            self._by_stem[_stem(picture)].append(picture)

    def find(self, written: str, file: str) -> list[str]:
        """The pictures that `file` may mean by `written`, if they are equally likely."""
        path, home = PurePosixPath(normalise_path(written)), PurePosixPath(file)
        if (beside := normpath(home.parent / path)) in self._pictures:
            return [beside]
        candidates = self._by_stem.get(_stem(str(path)), [])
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
                picture.stem == path.stem,
            )

        likenesses = {name: likeness(name) for name in candidates}
        best = max(likenesses.values())
        return [name for name in candidates if likenesses[name] == best]


def shared_depth(one: Sequence[str], other: Sequence[str]) -> int:
    """How many of their first folders two paths have in common."""
    return [*(ours == theirs for ours, theirs in zip(one, other, strict=False)), False].index(False)


def _stem(name: str) -> str:
    path = PurePosixPath(name)
    return unicodedata.normalize("NFC", path.stem if kind_by_name(name) else path.name).casefold()


def entries_by_picture(entries: list[Entry], index: PictureIndex) -> dict[str, list[Entry]]:
    """Each picture's annotations, with the one to use first."""
    found: dict[str, list[Entry]] = defaultdict(list)
    missing, ambiguous = [], []
    for entry in entries:
        # The name inside a file of one picture goes stale when both are renamed.
        pictures = index.find(PurePosixPath(entry.file).stem, entry.file) if entry.is_sidecar else []
        if len(pictures) != 1 and entry.picture:
            pictures = index.find(entry.picture, entry.file) or pictures
        said = entry.file if entry.is_sidecar else f"'{entry.picture}' in {entry.file}"
        if not pictures:
            missing.append(said)
        elif len(pictures) > 1:
            ambiguous.append(f"{said} ({format_list(pictures, 3, ' or ')})")
        elif rival := next((other for other in found[pictures[0]] if _mean_two_pictures(entry, other)), None):
            missing.append(f"{said} or '{rival.file if rival.is_sidecar else rival.picture}'")
        else:
            found[pictures[0]].append(entry)
    if ambiguous:
        raise UserError(
            f"These annotations could belong to more than one picture: {format_list(ambiguous, 3)}. "
            "Write each picture's folder in the annotations, or give the pictures different names."
        )
    if missing:
        raise UserError(
            f"The pictures of these annotations are missing: {format_list(missing, 3)}. "
            "Add the pictures, or remove their annotations."
        )
    n_boxes: Counter[tuple[str, str]] = Counter()
    for entry in entries:
        n_boxes[_version(entry)] += len(entry.shapes)
    for versions in found.values():
        versions.sort(
            key=lambda entry: (_LAST_CHOICES.get(entry.format, 0), -n_boxes[_version(entry)], _version(entry))
        )
    return dict(found)


def note_on_versions(found: dict[str, list[Entry]]) -> list[str]:
    repeated = [versions for versions in found.values() if len(versions) > 1]
    if not repeated:
        return []
    used = sorted({" by ".join(filter(None, _version(versions[0]))) for versions in repeated})
    unused = sorted({" by ".join(filter(None, _version(entry))) for versions in repeated for entry in versions[1:]})
    n_differing = sum(len({len(entry.shapes) for entry in versions}) > 1 for versions in repeated)
    return [
        f"{len(repeated):,} pictures are annotated more than once, {n_differing:,} of them with different numbers of "
        f"boxes. They take their boxes from {format_list(used, 3)}, and not from {format_list(unused, 3)}. "
        "To choose otherwise, remove the annotations that you do not want."
    ]


def _version(entry: Entry) -> tuple[str, str]:
    file = PurePosixPath(entry.file)
    return str(file.with_name(f"*{file.suffix}") if entry.is_sidecar else file), entry.annotator


def _mean_two_pictures(one: Entry, other: Entry) -> bool:
    """Whether two annotations that found the same picture cannot be versions of each other."""
    if not one.is_sidecar:
        return _version(one) == _version(other) and one.picture != other.picture
    files = PurePosixPath(one.file), PurePosixPath(other.file)
    splits = {frozenset(splits_mentioned(str(file.parent))) for file in files} - {frozenset()}
    return other.is_sidecar and (files[0].stem.casefold() != files[1].stem.casefold() or len(splits) > 1)
