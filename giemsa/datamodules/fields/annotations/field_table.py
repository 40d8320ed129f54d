"""Each field's patient and split, and whether its folder says that it is healthy."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path, PurePosixPath

import pandas as pd

from giemsa.class_names import diagnosis_of
from giemsa.datamodules.extras import as_extras, extra_names
from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.matching import PictureIndex
from giemsa.datamodules.fields.photograph_listing import PATIENT_HEADERS, PATIENTS_FILE, manifest_patients
from giemsa.datamodules.images.listing import PATH_HEADERS
from giemsa.datamodules.images.sources import RUN_MARKER, Source, sheet_in, text_in
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.split_names import split_names, splits_in, splits_mentioned
from giemsa.datamodules.who.contradictions import LIFELONG, refuse_contradictions
from giemsa.datamodules.who.file_names import find_patients
from giemsa.datamodules.who.folders import read_together
from giemsa.errors import UserError, format_list

# Pascal VOC and Darknet list the pictures of each split in such a file.
_SPLIT_LIST = re.compile(r"(.*/)?(train|val|valid|validation|test)\.txt", re.IGNORECASE)


def lies_in_healthy_folder(picture: str, root: Path) -> bool:
    """The innermost folder that names a diagnosis decides."""
    outermost = root.stem if root.suffix.lower() == ".zip" else root.absolute().name
    diagnoses = [diagnosis_of(folder) for folder in (outermost, *picture.split("/")[:-1])]
    return next((diagnosis for diagnosis in reversed(diagnoses) if diagnosis is not None), None) is False


def describe_fields(
    source: Source,
    root: Path,
    files: list[str],
    index: PictureIndex,
    entries: dict[str, list[Entry]],
    pattern: str | None,
) -> tuple[pd.DataFrame, list[str]]:
    """The table of the fields that `entries` has as keys, and what is doubtful about their patients."""
    ids = pd.Series(list(entries))
    sheets = [file for file in files if file.rpartition("/")[2].lower() == PATIENTS_FILE and RUN_MARKER not in files]
    listed = _listed_fields(source, sheets, index, ids)
    patients, notes = _first_filled(listed["patient"], _written(entries, "patient")), list[str]()
    if pattern is not None:
        patients = find_patients(pd.DataFrame({"id": ids, "patient": ""}), pattern)
    elif patients.eq("").all():
        patients, notes = _inferred_patients(entries, root)
    splits = _first_filled(listed["split"], _written(entries, "split"))
    if splits.eq("").all():
        splits = _splits_from_names(source, files, index, entries)
    healthy = [
        not (versions and versions[0].shapes) and lies_in_healthy_folder(name, root)
        for name, versions in entries.items()
    ]
    if len(nameless := ids[patients == ""]) and (pattern is not None or len(nameless) < len(ids)):
        notes.append(f"No patient was found for {len(nameless):,} of {len(ids):,} fields: {format_list(nameless, 3)}.")
    fields = pd.DataFrame({"id": ids, "patient": patients, "split": splits, "healthy": healthy})
    return fields.join(listed[extra_names(listed)]), notes


def _first_filled(first: pd.Series, second: pd.Series) -> pd.Series:
    return first.where(first != "", second)


def _written(entries: dict[str, list[Entry]], column: str) -> pd.Series:
    return pd.Series([max((getattr(entry, column) for entry in found), default="") for found in entries.values()])


def _inferred_patients(entries: dict[str, list[Entry]], root: Path) -> tuple[pd.Series, list[str]]:
    patients, notes = read_together(list(entries), root)
    # The one folder that holds all annotated pictures can have any name.
    annotated = {patient for patient, versions in zip(patients, entries.values(), strict=True) if versions}
    if len(annotated) == 1:
        by_name = find_patients(pd.DataFrame({"id": list(entries), "patient": ""}), None)
        patients = patients.mask(patients.isin(annotated), by_name)
    return patients, notes


def _listed_fields(source: Source, sheets: list[str], index: PictureIndex, ids: pd.Series) -> pd.DataFrame:
    """The patient, the split and the further columns that the source's fields.csv gives to each field."""
    listed: dict[str, tuple[str, str]] = {}
    extras: dict[str, dict[Hashable, str]] = {}
    absent = []
    for file in sheets:
        sheet = sheet_in(source, file)
        split = find_column(sheet, "split")
        patients = find_column(sheet, *PATIENT_HEADERS)
        others = as_extras(sheet, (split, patients, find_column(sheet, *PATH_HEADERS))).to_dict("index")
        if not split and not patients:
            raise UserError(f"{file} needs the columns path and patient, and has {format_list(sheet.columns, 8)}.")
        rows = manifest_patients(sheet, Path(file), None).assign(split=splits_in(sheet))
        refuse_contradictions(sheet, rows["patient"], LIFELONG, file)
        for row, written, patient, part in rows.itertuples(name=None):
            if len(pictures := index.find(written, file)) > 1:
                raise UserError(f"{file}, row {row}: '{written}' may be {format_list(pictures, 3, ' or ')}. Say which.")
            if not pictures:
                absent.append(f"'{written}' ({file}, row {row})")
            elif listed.setdefault(pictures[0], (patient, part)) != (patient, part):
                raise UserError(f"{file}, row {row}: '{written}' is listed for two patients or splits.")
            else:
                extras[pictures[0]] = others[row]
    # A row may outlive its picture, but beside a picture that has no row it is probably a slip.
    if absent and (unlisted := [name for name in ids if name not in listed]):
        raise UserError(
            f"There is no picture for {format_list(absent, 3)}, and no row for {format_list(unlisted, 3)}. "
            "Correct the paths."
        )
    table = pd.DataFrame([listed.get(name, ("", "")) for name in ids], columns=["patient", "split"])
    return table.join(pd.DataFrame([extras.get(name, {}) for name in ids], dtype=object).fillna(""))


def _splits_from_names(
    source: Source, files: list[str], index: PictureIndex, entries: dict[str, list[Entry]]
) -> pd.Series:
    """From the names of the files that list a picture, or else from its folders."""
    listers: dict[str, set[str]] = defaultdict(set)
    for name, versions in entries.items():
        listers[name] = {PurePosixPath(entry.file).stem for entry in versions if not entry.is_sidecar}
    for file in filter(_SPLIT_LIST.fullmatch, files):
        for line in filter(None, map(str.strip, text_in(source, file).splitlines())):
            if len(pictures := index.find(line, file)) == 1:
                listers[pictures[0]].add(PurePosixPath(file).stem)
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
    if torn := [f"{name} ({' and '.join(sorted(found))})" for name, found in named.items() if len(found) > 1]:
        raise UserError(
            f"These pictures are listed in more than one split: {format_list(torn, 3)}. "
            f"List each once, or give the splits in a column split of {PATIENTS_FILE}."
        )
    splits = pd.Series([max(found, default="") for found in named.values()])
    # Tools call everything "train" when nothing was split.
    return splits if len(set(splits) - {""}) > 1 or "train" not in set(splits) else pd.Series("", splits.index)
