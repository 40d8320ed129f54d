"""The split that a source's own files and folders give each picture."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import PurePosixPath

import pandas as pd

from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.picture_index import PictureIndex, shared_depth
from giemsa.datamodules.fields.annotations.yolo_config import split_places
from giemsa.datamodules.fields.photograph_listing import PATIENTS_FILE
from giemsa.datamodules.images.sources import Source, text_in
from giemsa.datamodules.split_names import split_names, splits_mentioned
from giemsa.errors import UserError, format_list

# Pascal VOC, Darknet and Ultralytics list the pictures of each split in such a file.
_SPLIT_LIST = re.compile(r"(.*/)?(autosplit_)?(train|val|valid|validation|test)\.txt", re.IGNORECASE)


def given_splits(source: Source, files: list[str], index: PictureIndex, entries: dict[str, list[Entry]]) -> pd.Series:
    """For each key of `entries`. YOLO's data.yaml goes first, if it divides the pictures at all."""
    by_yolo = _splits_from_yolo(source, files, index, pd.Series(list(entries)))
    by_names = _splits_from_names(source, files, index, entries)
    return by_yolo.mask(by_yolo == "", by_names) if len(set(by_yolo) - {""}) > 1 else by_names


def _splits_from_yolo(source: Source, files: list[str], index: PictureIndex, ids: pd.Series) -> pd.Series:
    """data.yaml gives paths of another computer, so the folders and lists here are known by how their paths end."""
    places = split_places(source, files)

    @cache
    def split_at(path: PurePosixPath) -> str:
        depths = {place: shared_depth(place[::-1], path.parts[::-1]) for place in places}
        whole = {place: depth for place, depth in depths.items() if depth and depth == min(len(place), len(path.parts))}
        splits = {places[place] for place in whole if whole[place] == max(whole.values())}
        return splits.pop() if len(splits) == 1 else ""

    splits = {name: next(filter(None, map(split_at, PurePosixPath(name).parents)), "") for name in ids}
    lists = [file for file in files if places and file.lower().endswith(".txt") and split_at(PurePosixPath(file))]
    listed = [(name, split_at(PurePosixPath(file))) for file in lists for name in _listed_in(source, file, index)]
    _refuse_torn({str(name): set(own[1]) for name, own in pd.DataFrame(listed, columns=[0, 1]).groupby(0)})
    return ids.map(splits | dict(listed))


def _listed_in(source: Source, file: str, index: PictureIndex) -> list[str]:
    found = (index.find(line.strip(), file) for line in text_in(source, file).splitlines() if line.strip())
    return [pictures[0] for pictures in found if len(pictures) == 1]


def _refuse_torn(splits: dict[str, set[str]]) -> None:
    if torn := [f"{name} ({' and '.join(sorted(found))})" for name, found in splits.items() if len(found) > 1]:
        raise UserError(
            f"These pictures are listed in more than one split: {format_list(torn, 3)}. "
            f"List each once, or give the splits in a column split of {PATIENTS_FILE}."
        )


def _splits_from_names(
    source: Source, files: list[str], index: PictureIndex, entries: dict[str, list[Entry]]
) -> pd.Series:
    """From the names of the files that list a picture, or else from its folders."""
    listers: dict[str, set[str]] = defaultdict(set)
    for name, versions in entries.items():
        listers[name] = {PurePosixPath(entry.file).stem for entry in versions if not entry.is_sidecar}
    for file in filter(_SPLIT_LIST.fullmatch, files):
        for name in _listed_in(source, file, index):
            listers[name].add(PurePosixPath(file).stem)
    folders = {
        name: [*(versions[0].file.split("/")[:-1] if versions else []), *name.split("/")[:-1]]
        for name, versions in entries.items()
    }
    split_of = split_names({text for texts in (*listers.values(), *folders.values()) for text in texts})

    def splits_among(texts: Iterable[str]) -> list[str]:
        # "trainval" repeats the pictures of two other lists.
        known = [text for text in texts if text in split_of]
        single = [text for text in known if "trainval" not in text.lower() and len(splits_mentioned(text)) == 1]
        return [split_of[text] for text in single or known]

    named = {name: set(splits_among(listers[name]) or splits_among(folders[name])[-1:]) for name in entries}
    _refuse_torn(named)
    splits = pd.Series([max(found, default="") for found in named.values()])
    # Tools call everything "train" when nothing was split.
    return splits if len(set(splits) - {""}) > 1 or "train" not in set(splits) else pd.Series("", splits.index)
