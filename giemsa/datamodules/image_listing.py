"""From a folder, a zip or a manifest to the samples table, with each image's `file` in its source."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import pandas as pd

from giemsa.datamodules.image_files import IMAGE_SUFFIXES, UnreadableImage
from giemsa.datamodules.image_sources import Folder, Source, Zip
from giemsa.datamodules.labels import means_infected, one_spelling
from giemsa.datamodules.sheets import SHEET_SUFFIXES, find_column, read_sheet
from giemsa.datamodules.split_names import named_splits, split_name
from giemsa.errors import UserError, some

# The leading number alone: one patient was imaged on two microscopes, under two longer prefixes.
NIH_PATIENT = re.compile(r"(?:^|/)(C\d+)(?!\d)[^/]*_IMG_[^/]*$", re.IGNORECASE)
_OTHER_IMAGE_SUFFIXES = (".gif", ".webp", ".heic", ".heif", ".avif", ".jp2", ".dcm", ".svs", ".czi", ".nd2")
_COLUMNS = ["id", "file", "patient", "label", "split"]

Parts = tuple[str, ...]


@dataclass
class Listing:
    source: Source
    samples: pd.DataFrame
    empty_classes: list[str] = field(default_factory=list)


def list_images(path: Path, labelled: bool) -> Listing:
    """List the images at `path`. Unless `labelled`, any layout will do, and a label is only a guess."""
    suffix = path.suffix.lower()
    if path.is_dir() or suffix == ".zip":
        listing = _from_folders(path, Folder(path) if path.is_dir() else Zip(path), labelled)
    elif suffix in SHEET_SUFFIXES:
        listing = Listing(Folder(path.parent), _from_manifest(path, labelled))
    elif suffix in IMAGE_SUFFIXES and not labelled:
        listing = Listing(Folder(path.parent), pd.DataFrame([[path.name] * 2 + [""] * 3], columns=_COLUMNS))
    else:
        raise UserError(f"{path} is not a folder of class folders, a zip of one, or a manifest (.csv, .xlsx).")
    samples = listing.samples
    samples["label"], samples["patient"] = one_spelling(samples["label"]), one_spelling(samples["patient"])
    # Sorted without regard to case, so that the split does not depend on the order of a listing.
    listing.samples = samples.sort_values("id", key=lambda ids: ids.str.casefold(), ignore_index=True)
    return listing


def find_patients(samples: pd.DataFrame, pattern: str | None) -> pd.Series:
    """The manifest's patients, or else those in the ids; empty where there is none."""
    try:
        regex = NIH_PATIENT if pattern is None else re.compile(pattern)
    except re.error as error:
        raise UserError(f"--data.patient_pattern '{pattern}' is not a regular expression: {error}.") from error

    def patient_in(image_id: str) -> str:
        match = regex.search(image_id.rpartition("/")[2]) or regex.search(image_id)
        if match is None:
            return ""
        name = match.groupdict().get("patient") or match.group(1 if regex.groups else 0) or ""
        return name.upper() if pattern is None else name

    if samples["patient"].ne("").any():
        return samples["patient"]
    return one_spelling(samples["id"].map(patient_in))


def _from_manifest(path: Path, labelled: bool) -> pd.DataFrame:
    sheet = read_sheet(path)
    columns = {
        "file": find_column(sheet, "path", "file", "filename", "file_name", "filepath", "image_path", "image"),
        "label": find_column(sheet, "label", "class"),
        "patient": find_column(sheet, "patient", "patient_id", "patientid"),
        "split": find_column(sheet, "split"),
    }
    if columns["file"] is None or (labelled and columns["label"] is None):
        raise UserError(
            f"A manifest needs the columns path and label (patient and split are optional), and {path.name} "
            f"has {some(sheet.columns, 8)}. For a clinical table, use --config clinical."
        )
    samples = pd.DataFrame({name: sheet[column] if column else "" for name, column in columns.items()})
    for name in columns if labelled else ["file"]:
        blank = samples.index[samples[name] == ""]
        if len(blank) and (name in ("file", "label") or len(blank) < len(samples)):
            raise UserError(f"{path.name}: column '{columns[name]}' is empty in row {some(blank)}.")
    splits = named_splits(sheet[columns["split"]]) if labelled and samples["split"].ne("").any() else ""
    files = samples["file"].map(lambda name: str(PurePosixPath(name.replace("\\", "/"))))
    if len(repeated := files[files.duplicated()]):
        raise UserError(f"{path.name}, row {repeated.index[0]}: '{repeated.iloc[0]}' is listed more than once.")
    return samples.assign(id=files, file=files, split=splits)[_COLUMNS]


def _from_folders(path: Path, source: Source, labelled: bool) -> Listing:
    entries = set(source.entries())
    if others := sorted(name for name in entries if name.lower().endswith(_OTHER_IMAGE_SUFFIXES)):
        raise UserError(f"Only PNG, JPEG, TIFF and BMP are read. Convert or remove {some(others, 3)}.")
    files = {PurePosixPath(name).parts: name for name in entries if name.lower().endswith(IMAGE_SUFFIXES)}
    if not files:
        raise UserError(f"{path} holds no PNG, JPEG, TIFF or BMP images.")
    if misnamed := [ascii(name) for name in files.values() if re.search("[\ud800-\udfff]", name)]:
        raise UserError(f"These file names are not valid UTF-8. Rename {some(misnamed, 3)}.")
    folders = {PurePosixPath(name).parts for name in entries if name.endswith("/")}
    all_files = list(files)
    wrapper = _wrapper(all_files, folders)
    files = _without_nested_copy({parts[len(wrapper) :]: name for parts, name in files.items()}, source)
    depth = 1 if all(split_name(parts[0]) and len(parts) > 2 for parts in files) else 0
    if labelled and (loose := sorted(name for parts, name in files.items() if len(parts) < depth + 2)):
        raise UserError(
            f"Images must lie in one folder for each class, and these do not: {some(loose, 3)}. "
            "Move them, or give a manifest with the columns path and label."
        )
    if labelled and not depth and (splits := sorted({parts[0] for parts in files if split_name(parts[0])})):
        raise UserError(f"{path} mixes split folders ({some(splits)}) with other folders or with loose images.")
    rows = [
        [
            "/".join(parts) if labelled else name,
            name,
            "",
            parts[depth] if len(parts) > depth + 1 else "",
            split_name(parts[0]) if depth else "",
        ]
        for parts, name in files.items()
    ]
    holding_images = {parts[: len(wrapper) + depth + 1] for parts in all_files}
    empty = [
        "/".join(parts)
        for parts in sorted(folders - holding_images)
        if len(parts) == len(wrapper) + depth + 1 and parts[: len(wrapper)] == wrapper
    ]
    return Listing(source, pd.DataFrame(rows, columns=_COLUMNS), empty)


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
