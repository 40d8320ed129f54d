"""The pictures and the annotations at a path, which is a whole source or one file or folder of annotations."""

from dataclasses import dataclass, replace
from pathlib import Path

from giemsa.datamodules.fields.annotations.discovery import read_entries, whole_within_limits
from giemsa.datamodules.fields.annotations.embedded import WithEmbedded
from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.field_table import lies_in_healthy_folder
from giemsa.datamodules.fields.annotations.mask_files import read_masks
from giemsa.datamodules.fields.annotations.picture_index import PictureIndex
from giemsa.datamodules.fields.annotations.yolo_config import is_names_file
from giemsa.datamodules.fields.photograph_listing import files_in, photographs_among
from giemsa.datamodules.images.formats import kind_by_name
from giemsa.datamodules.images.sources import RUN_MARKER, Folder, Source, source_at
from giemsa.datamodules.who.masks import masks_among, photographs_beside
from giemsa.errors import UserError
from giemsa.paths import require_data

_HEIC = (".heic", ".heif")


@dataclass
class Contents:
    root: Path
    source: Source
    files: list[str]
    entries: list[Entry]
    # Whether the user gave all of the root, so that every picture in it needs an annotation.
    is_whole: bool
    pictures: list[str]
    index: PictureIndex
    # Files that are not read, although they may hold pictures.
    left_out: list[str]


def read_contents(path: Path) -> Contents | None:
    """None if there are no annotations."""
    require_data(path)
    if (source := source_at(path)) is None:
        return _of_one_file(path)
    files = files_in(source)
    named = [file for file in files if kind_by_name(file)]
    if path.is_dir() and (root := photographs_beside(path)) and (contents := _of_masks(path, named, root)):
        return contents
    masks = masks_among(named)
    index = PictureIndex(photographs := sorted(set(named) - set(masks)))
    entries = read_entries(source, files, lambda file: bool(index.of_layer(file)[0]))
    # Masks often come with boxes that say the same, and fields that are all healthy need neither.
    if not entries and not all(lies_in_healthy_folder(name, path) for name in photographs):
        entries = whole_within_limits(read_masks(source, masks, files))
    return _with_pictures(path, source, files, entries, is_whole=True) if entries else None


def _of_one_file(path: Path) -> Contents | None:
    if not (entries := read_entries(Folder(path.parent), [path.name], lambda _: False)):
        return read_contents(path.parent) if is_names_file(path.name) else None
    if (path.parent / RUN_MARKER).exists():
        raise UserError(
            f"{path} lies in a run's folder, which has no photographs. Copy it to them, or write boxes and photographs "
            "together with giemsa diagnose --boxes."
        )
    # The file's own folder, or the one above, as for annotations/train.json.
    root, files = path.parent, files_in(Folder(path.parent))
    if not any(map(kind_by_name, files)):
        root, entries = root.resolve().parent, _within(root, entries)
        files = files_in(Folder(root))
    return _with_pictures(root, Folder(root), files, entries, is_whole=False)


def _of_masks(folder: Path, masks: list[str], root: Path) -> Contents | None:
    """None unless they are named after photographs in `root`."""
    files = files_in(Folder(root))
    index = PictureIndex([file for file in files if kind_by_name(file) and not (root / file).is_relative_to(folder)])
    if not any(index.of_layer(name)[0] for name in masks):
        return None
    entries = whole_within_limits(read_masks(Folder(folder), masks, files_in(Folder(folder))))
    return _with_pictures(root, Folder(root), files, _within(folder, entries), is_whole=False)


def _within(folder: Path, entries: list[Entry]) -> list[Entry]:
    return [replace(entry, file=f"{folder.resolve().name}/{entry.file}") for entry in entries]


def _with_pictures(root: Path, source: Source, files: list[str], entries: list[Entry], is_whole: bool) -> Contents:
    if any(entry.embeds_picture for entry in entries):
        source = WithEmbedded(source, entries, PictureIndex([file for file in files if kind_by_name(file)]))
        files = sorted({*files, *source.holders})
    pictures, left_out = photographs_among(files, source, root)
    # Few tools open an iPhone's HEIC, so people keep a JPEG beside it and annotate that.
    converted = {name.rpartition(".")[0] for name in pictures if not name.lower().endswith(_HEIC)}
    pictures = [name for name in pictures if not (name.lower().endswith(_HEIC) and name[:-5] in converted)]
    read = {entry.file for entry in entries}
    left_out = [file for file in left_out if file not in read]
    return Contents(root, source, files, entries, is_whole, pictures, PictureIndex(pictures), left_out)
