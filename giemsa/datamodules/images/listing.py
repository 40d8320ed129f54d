"""From a folder, a zip or a manifest to the samples table, with each image's `file` in its source."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import pandas as pd

from giemsa.class_names import means_infected
from giemsa.datamodules.extras import as_extras
from giemsa.datamodules.images.formats import FORMAT_NAMES, FileKind, UnreadableImage, kind_by_content, kind_by_name
from giemsa.datamodules.images.roboflow import CLASSES_FILE, read_classes
from giemsa.datamodules.images.sources import Folder, Source, source_at
from giemsa.datamodules.labels import one_spelling
from giemsa.datamodules.sheets import SHEET_SUFFIXES, find_column, read_sheet
from giemsa.datamodules.split_names import split_names, splits_in, splits_mentioned
from giemsa.errors import UserError, format_list

PATH_HEADERS = ("path", "file", "filename", "file_name", "filepath", "image_path", "image")
_COLUMNS = ["id", "file", "patient", "label", "split"]

Parts = tuple[str, ...]


@dataclass
class Listing:
    source: Source
    samples: pd.DataFrame
    empty_classes: list[str] = field(default_factory=list)
    # Files that are not read, although they may hold pictures.
    left_out: list[str] = field(default_factory=list)


def list_images(path: Path, labelled: bool) -> Listing:
    """List the images at `path`. Unless `labelled`, any layout will do, and a label is only a guess."""
    if source := source_at(path):
        listing = _from_folders(path, source, labelled)
    elif path.name == CLASSES_FILE:
        listing = _from_classes_file(path, labelled)
    elif path.suffix.lower() in SHEET_SUFFIXES:
        listing = Listing(Folder(path.parent), _from_manifest(path, labelled))
    elif not labelled:
        listing = Listing(Folder(path.parent), pd.DataFrame([[path.name] * 2 + [""] * 3], columns=_COLUMNS))
    else:
        raise UserError(f"{path} is not a folder of class folders, a zip of one, or a manifest (.csv, .xlsx).")
    samples = listing.samples
    samples["label"], samples["patient"] = one_spelling(samples["label"]), one_spelling(samples["patient"])
    # Sorted without regard to case, so that the split does not depend on the order of a listing.
    listing.samples = samples.sort_values("id", key=lambda ids: ids.str.casefold(), ignore_index=True)
    return listing


def normalise_path(name: str) -> str:
    return str(PurePosixPath(name.replace("\\", "/")))


def _from_manifest(path: Path, labelled: bool) -> pd.DataFrame:
    sheet = read_sheet(path)
    columns = {
        "file": find_column(sheet, *PATH_HEADERS),
        "label": find_column(sheet, "label", "class"),
        "patient": find_column(sheet, "patient", "patient_id", "patientid"),
        "split": find_column(sheet, "split"),
    }
    if columns["file"] is None or (labelled and columns["label"] is None):
        raise UserError(
            f"A manifest needs the columns path and label (patient and split are optional), and {path.name} "
            f"has {format_list(sheet.columns, 8)}. For a clinical table, use --config clinical."
        )
    samples = pd.DataFrame({name: sheet[column] if column else "" for name, column in columns.items()})
    for name in columns if labelled else ["file"]:
        blank = samples.index[samples[name] == ""]
        if len(blank) and (name in ("file", "label") or len(blank) < len(samples)):
            raise UserError(f"{path.name}: column '{columns[name]}' is empty in row {format_list(blank)}.")
    splits = splits_in(sheet) if labelled else ""
    files = samples["file"].map(normalise_path)
    if len(repeated := files[files.duplicated()]):
        raise UserError(f"{path.name}, row {repeated.index[0]}: '{repeated.iloc[0]}' is listed more than once.")
    return samples.assign(id=files, file=files, split=splits)[_COLUMNS].join(as_extras(sheet, columns.values()))


def _kind_of(source: Source, name: str) -> FileKind:
    if name.rpartition("/")[2].startswith("."):  # Hidden, like a phone's deleted photographs.
        return FileKind.UNKNOWN if kind_by_name(name) else FileKind.SIDE_FILE
    return kind_by_name(name) or kind_by_content(name, source.head(name))


def pictures_among(names: list[str], source: Source, path: Path, any_format: bool) -> tuple[list[str], list[str]]:
    """The pictures, and the files that are left out although they may hold some.

    With `any_format`, one that cannot be read is listed too, so that it costs nobody else their result.
    """
    kinds = {name: _kind_of(source, name) for name in names}
    pictures = [name for name in names if kinds[name] in (FileKind.PICTURE, FileKind.OTHER_FORMAT)]
    unknown = [ascii(name)[1:-1] for name in names if kinds[name] is FileKind.UNKNOWN]
    if not any_format and (others := [name for name in names if kinds[name] is FileKind.OTHER_FORMAT]):
        raise UserError(f"Images must be {FORMAT_NAMES}. Convert or remove {format_list(others, 3)}.")
    if not pictures:
        only = f", only {format_list(unknown, 3)}" if unknown else ""
        raise UserError(f"{path} holds no {FORMAT_NAMES} images{only}.")
    if misnamed := [ascii(name) for name in pictures if re.search("[\ud800-\udfff]", name)]:
        raise UserError(f"These file names are not valid UTF-8. Rename {format_list(misnamed, 3)}.")
    return pictures, unknown


def _classes_from_sheets(source: Source, sheets: list[str], pictures: list[str], labelled: bool) -> dict[str, str]:
    labels = read_classes(source, sheets, labelled)
    if labelled and (absent := sorted(labels.keys() - set(pictures))):
        raise UserError(f"{CLASSES_FILE} lists images that are not there: {format_list(absent, 3)}.")
    folders = {PurePosixPath(name).parent for name in sheets}
    unlisted = [name for name in pictures if name not in labels and PurePosixPath(name).parent in folders]
    if labelled and unlisted:
        raise UserError(
            f"The {CLASSES_FILE} beside them has no row for {format_list(unlisted, 3)}. Add or remove them."
        )
    return labels


def _from_classes_file(path: Path, labelled: bool) -> Listing:
    source = Folder(path.parent)
    labels = read_classes(source, [path.name], labelled)
    rows = [[name, name, "", label, ""] for name, label in labels.items()]
    return Listing(source, pd.DataFrame(rows, columns=_COLUMNS))


def _from_folders(path: Path, source: Source, labelled: bool) -> Listing:
    entries = sorted(set(source.entries()))
    names = [name for name in entries if not name.endswith("/")]
    pictures, left_out = pictures_among(names, source, path, any_format=False)
    sheets = [name for name in entries if PurePosixPath(name).name == CLASSES_FILE]
    sheet_labels = _classes_from_sheets(source, sheets, pictures, labelled)

    def parts_of(name: str) -> Parts:
        """A file that a sheet labels is placed as if it lay in a class folder."""
        *parents, file = PurePosixPath(name).parts
        return (*parents, sheet_labels[name], file) if name in sheet_labels else (*parents, file)

    files = {parts_of(name): name for name in pictures}
    folders = {PurePosixPath(name).parts for name in entries if name.endswith("/")}
    all_files = list(files)
    wrapper = _wrapper(all_files, folders)
    files = _without_nested_copy({parts[len(wrapper) :]: name for parts, name in files.items()}, source)
    split_level, splits = _split_folders(list(files))
    class_level = 1 if split_level == 0 else 0
    if labelled and (loose := sorted(name for parts, name in files.items() if len(parts) < class_level + 2)):
        raise UserError(
            f"Images must lie in one folder for each class, and these do not: {format_list(loose, 3)}. "
            "Move them, or give a manifest with the columns path and label."
        )
    if labelled and not class_level:
        _refuse_false_classes(path, list(files))
    rows = [
        [
            "/".join(parts) if labelled and name not in sheet_labels else name,
            name,
            "",
            parts[class_level] if len(parts) > class_level + 1 else "",
            "" if split_level is None else splits[parts[split_level]],
        ]
        for parts, name in files.items()
    ]
    class_depth = len(wrapper) + class_level + 1
    empty = [
        "/".join(parts)
        for parts in sorted(folders - {parts[:class_depth] for parts in all_files})
        if len(parts) == class_depth and parts[: len(wrapper)] == wrapper
    ]
    return Listing(source, pd.DataFrame(rows, columns=_COLUMNS), empty, left_out)


def _split_folders(files: list[Parts]) -> tuple[int | None, dict[str, str]]:
    """The level of the ready-made splits, above the class folders or inside them, and each folder's split."""
    if min(map(len, files)) > 2:
        for level in (0, 1):
            names = {parts[level] for parts in files}
            splits = split_names(names)
            if len(splits) == len(names) and (level == 0 or {"train"} < set(splits.values())):
                return level, splits
    return None, {}


def _refuse_false_classes(path: Path, files: list[Parts]) -> None:
    """Stop where the folders that would be learned as classes are splits or batches."""
    names = {parts[0] for parts in files}
    mentions = {name: frozenset(splits) for name in sorted(names) if (splits := splits_mentioned(name))}
    if split_names(names) or len(set(mentions.values())) > 1:
        raise UserError(
            f"{path} mixes split folders ({format_list(mentions)}) with other folders or with loose images. "
            "Arrange it as train/<class>, val/<class> and test/<class>."
        )
    inside = {(top, means_infected(child)) for top, child in {parts[:2] for parts in files if len(parts) > 2}}
    holders = sorted(name for name in names if {(name, True), (name, False)} <= inside and means_infected(name) is None)
    if holders:
        raise UserError(
            f"The folders {format_list(holders)} in {path} hold class folders, "
            "so they are not classes themselves. If they "
            "are splits, name them train, val and test; otherwise give a manifest with the columns path and label."
        )


def _wrapper(files: list[Parts], folders: set[Parts]) -> Parts:
    """The folders that only wrap the class folders."""
    wrapper: Parts = ()
    while len({parts[len(wrapper)] for parts in files}) == 1 and min(map(len, files)) > len(wrapper) + 2:
        name = files[0][len(wrapper)]
        inside = [parts[-1] for parts in folders if parts[:-1] == (*wrapper, name)]
        # One class with a folder for each patient is not a wrapper.
        if means_infected(name) is not None and all(means_infected(child) is None for child in inside):
            break
        wrapper += (name,)
    return wrapper


def _without_nested_copy(files: dict[Parts, str], source: Source) -> dict[Parts, str]:
    """Fold a folder that repeats its sibling class folders, as Kaggle's copy has, into them."""
    children: dict[str, set[str]] = {}
    for parts in files:
        children.setdefault(parts[0], set()).add(parts[1] if len(parts) > 1 else "")
    nested = {top for top, names in children.items() if names <= children.keys() - {top}}
    kept = {parts: name for parts, name in files.items() if parts[0] not in nested}
    for parts, name in files.items():
        if parts[0] in nested and (twin := kept.setdefault(parts[1:], name)) != name:
            try:
                if source.read(twin) != source.read(name):
                    raise UserError(f"'{name}' looks like a copy of '{twin}', but differs. Remove one of them.")
            except UnreadableImage as error:
                raise UserError(f"Cannot read '{name}' or '{twin}': {error}.") from error
    return kept
