"""Each field's patient and split, and whether its folder says that it is healthy."""

import re
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from giemsa.class_names import diagnosis_of
from giemsa.datamodules.extras import as_extras, extra_names
from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.found_objects import PATIENT_IN_NAME
from giemsa.datamodules.fields.annotations.given_splits import given_splits
from giemsa.datamodules.fields.annotations.picture_index import PictureIndex
from giemsa.datamodules.fields.annotations.sheet_columns import patient_column
from giemsa.datamodules.fields.photograph_listing import PATIENT_HEADERS, PATIENTS_FILE, manifest_patients
from giemsa.datamodules.images.listing import PATH_HEADERS
from giemsa.datamodules.images.sources import RUN_MARKER, Source, sheet_in
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.split_names import splits_in
from giemsa.datamodules.who.contradictions import LIFELONG, refuse_contradictions
from giemsa.datamodules.who.file_names import find_patients
from giemsa.datamodules.who.folders import read_together
from giemsa.errors import UserError, format_list
from giemsa.files import unescape_formulas

_LIKE_PATIENTS_FILE = re.compile(r"(.*/)?(fields|patients?|metadata|manifest)\.([ct]sv|xlsx)", re.IGNORECASE)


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
    annotating = {entry.file for versions in entries.values() for entry in versions}
    listed = _listed_fields(_patients_tables(source, [file for file in files if file not in annotating]), index, ids)
    patients, notes = _first_filled(listed["patient"], _written(entries, "patient")), list[str]()
    patients = _first_filled(patients, ids.str.extract(PATIENT_IN_NAME, expand=False).fillna(""))
    if pattern is not None:
        patients = find_patients(pd.DataFrame({"id": ids, "patient": ""}), pattern)
    elif patients.eq("").all():
        patients, notes = _inferred_patients(entries, root)
    splits = _first_filled(listed["split"], _written(entries, "split"))
    if splits.eq("").all():
        splits = given_splits(source, files, index, entries)
    healthy = [lies_in_healthy_folder(name, root) for name in entries]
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


def _patients_tables(source: Source, files: list[str]) -> dict[str, pd.DataFrame]:
    """Each fields.csv; or else any table with a like name that has columns for the picture and the patient."""
    if RUN_MARKER in files:
        return {}
    if named := [file for file in files if file.rpartition("/")[2].lower() == PATIENTS_FILE]:
        return {file: sheet_in(source, file) for file in named}
    sheets = {}
    for file in filter(_LIKE_PATIENTS_FILE.fullmatch, files):
        with suppress(UserError):
            if find_column(sheet := sheet_in(source, file), *PATH_HEADERS) and patient_column(sheet):
                sheets[file] = sheet
    return sheets


def _listed_fields(sheets: dict[str, pd.DataFrame], index: PictureIndex, ids: pd.Series) -> pd.DataFrame:
    """The patient, the split and the further columns that the source's fields.csv gives to each field."""
    listed: dict[str, tuple[str, str]] = {}
    extras: dict[str, dict[Hashable, str]] = {}
    absent = []
    for file, written_sheet in sheets.items():
        sheet = written_sheet.apply(unescape_formulas).rename(columns={patient_column(written_sheet): "patient"})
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
    # An annotation tool's export may bring its own copies of the pictures that giemsa wrote.
    originals = PictureIndex([name for name in listed if PATIENT_IN_NAME.search(name) or "/field_" in name])
    for name in ids:
        if name not in listed and len(found := originals.find(name, "")) == 1:
            listed[name], extras[name] = listed[found[0]], extras[found[0]]
    # A row may outlive its picture, but beside a picture that has no row it is probably a slip.
    if absent and (unlisted := [name for name in ids if name not in listed]):
        raise UserError(
            f"There is no picture for {format_list(absent, 3)}, and no row for {format_list(unlisted, 3)}. "
            "Correct the paths."
        )
    table = pd.DataFrame([listed.get(name, ("", "")) for name in ids], columns=["patient", "split"])
    return table.join(pd.DataFrame([extras.get(name, {}) for name in ids], dtype=object).fillna(""))
