"""From a folder, a zip, a manifest or one file to photographs and their patients."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.class_names import means_infected
from giemsa.datamodules.extras import as_extras, extra_names
from giemsa.datamodules.images.listing import PATH_HEADERS, normalise_path, pictures_among
from giemsa.datamodules.images.sources import RUN_MARKER, Folder, Source, source_at
from giemsa.datamodules.labels import one_spelling
from giemsa.datamodules.placeholders import without_placeholders
from giemsa.datamodules.sheets import SHEET_SUFFIXES, find_column, read_sheet
from giemsa.datamodules.values import numbers_in, table_decimal_mark
from giemsa.datamodules.who.contradictions import LIFELONG_OR_SITE, refuse_contradictions
from giemsa.datamodules.who.file_names import find_patients
from giemsa.datamodules.who.folders import read_apart
from giemsa.datamodules.who.masks import masks_among
from giemsa.datamodules.who.visits import SAMPLE_HEADERS, samples_by_folder, samples_in
from giemsa.errors import UserError, format_list
from giemsa.paths import require_data
from giemsa.spelling import normalise_name, patient_key

# What a manifest may say of each sample, and the headers that are taken for it.
KNOWN_COLUMNS = {
    "known_infected": ("result", "known_result", "diagnosis", "label"),
    "known_parasitaemia": ("parasitaemia", "parasitemia", "known_parasitaemia"),
    "known_per_microlitre": ("per_microlitre", "per_microliter", "parasite_density"),
    "red_cells_per_microlitre": ("red_cells_per_microlitre", "red_cells_per_microliter", "rbc_count", "rbc"),
    "white_cells_per_microlitre": ("white_cells_per_microlitre", "white_cells_per_microliter", "wbc_count", "wbc"),
}
# The lowest and the highest blood counts that are believed.
RED_CELL_COUNTS, WHITE_CELL_COUNTS = (5e5, 1e7), (300, 3e5)
PATIENTS_FILE = "fields.csv"
PATIENT_HEADERS = ("patient", "patient_id", "patientid")
_ROUNDED_BY_A_SPREADSHEET = r"\d[.,]\d+[eE]\+\d+"
_RESULTS = {"detected": True, "not_detected": False}


@dataclass
class PhotographListing:
    """`photographs` has `id`, `patient` and `sample`, which are empty where unknown, and the known columns."""

    source: Source
    photographs: pd.DataFrame
    # Files that are not read, although they may hold pictures.
    left_out: list[str] = field(default_factory=list)


def list_photographs(path: Path, pattern: str | None) -> PhotographListing:
    require_data(path)
    if source := source_at(path):
        listing = _from_folders(path, source, pattern)
    elif path.suffix.lower() in SHEET_SUFFIXES:
        listing = PhotographListing(Folder(path.parent), _from_manifest(path, pattern))
    else:
        photograph = pd.DataFrame({"id": [path.name], "patient": "", "sample": ""})
        listing = PhotographListing(Folder(path.parent), photograph.assign(patient=find_patients(photograph, pattern)))
    extras = extra_names(listing.photographs)
    listing.photographs = listing.photographs.reindex(columns=["id", "patient", "sample", *KNOWN_COLUMNS, *extras])
    return listing


def about_left_out(files: list[str]) -> str:
    return f"Left out, being hidden, masks or not pictures: {format_list(files, 20)}."


def files_in(source: Source) -> list[str]:
    return sorted(name for name in set(source.entries()) if not name.endswith("/"))


def photographs_among(files: list[str], source: Source, path: Path) -> tuple[list[str], list[str]]:
    """The photographs, and the files that are left out although they are or may hold pictures."""
    pictures, left_out = pictures_among(files, source, path, any_format=True)
    masks = masks_among(pictures)
    if not (photographs := sorted(set(pictures) - set(masks))):
        raise UserError(f"{path} holds only folders of masks ({format_list(masks, 3)}). Give the photographs too.")
    return photographs, left_out + masks


def _from_folders(path: Path, source: Source, pattern: str | None) -> PhotographListing:
    names, left_out = photographs_among(files_in(source), source, path)
    photographs = pd.DataFrame({"id": names, "patient": ""})
    if pattern is not None:
        photographs["patient"] = find_patients(photographs, pattern)
        photographs["sample"] = samples_by_folder(photographs)
    elif (sheet := path / PATIENTS_FILE).is_file() and not (path / RUN_MARKER).exists():
        photographs = photographs[["id"]].merge(_from_manifest(sheet, None), "outer", "id")
        photographs = photographs.fillna({"patient": "", "sample": ""})
    else:
        photographs = photographs[["id"]].join(read_apart(names, path))
    return PhotographListing(source, photographs, left_out)


def _refuse_doubtful_ids(patients: pd.Series, path: Path) -> None:
    """Pooling two people could hide an infection, and parting one's photographs would give them two results."""
    if len(rounded := patients[patients.str.fullmatch(_ROUNDED_BY_A_SPREADSHEET)]):
        raise UserError(
            f"{path.name}, row {rounded.index[0]}: a spreadsheet has rounded the patient to '{rounded.iloc[0]}'. "
            "Write the ids in full, as text."
        )
    spellings = patients[patients != ""].drop_duplicates()
    if len(alike := spellings[spellings.map(patient_key).duplicated(keep=False)]):
        raise UserError(
            f"{path.name}: the patients {format_list(alike.sort_values(key=lambda ids: ids.map(patient_key)))} differ "
            "only in zeros or punctuation. Spell each person's id in one way, and give different people distinct ids."
        )


def _with_plain_headers(sheet: pd.DataFrame) -> pd.DataFrame:
    """Without the units in brackets. A parasitaemia whose unit is a volume is a density, and a time may be hours."""

    def plain(header: str) -> str:
        name, unit = re.fullmatch(r"(.*?)\s*([(\[%].*)?", header).groups("")  # type: ignore[union-attr]
        is_density = normalise_name(name) in KNOWN_COLUMNS["known_parasitaemia"] and re.search("/|per(?!c)", unit)
        if normalise_name(name) == "time" and re.fullmatch(r"\W(h|hrs?|hours)\W", unit):
            return "hours"
        return "per_microlitre" if is_density else name or header

    headers = [plain(header) for header in sheet.columns]
    return sheet.set_axis(headers, axis=1) if len(set(map(normalise_name, headers))) == len(headers) else sheet


def manifest_patients(sheet: pd.DataFrame, path: Path, pattern: str | None) -> pd.DataFrame:
    """The `id` and the `patient` of each row. Only what the user wrote or a pattern says names a patient."""
    files, patient = find_column(sheet, *PATH_HEADERS), find_column(sheet, *PATIENT_HEADERS)
    if files is None:
        raise UserError(
            f"A manifest needs the columns path and patient, and {path.name} has {format_list(sheet.columns, 8)}."
        )
    if len(blank := sheet.index[sheet[files] == ""]):
        raise UserError(f"{path.name}: column '{files}' is empty in row {format_list(blank)}.")
    photographs = pd.DataFrame(
        {"id": sheet[files].map(normalise_path), "patient": one_spelling(sheet[patient]) if patient else ""}
    )
    patients = without_placeholders(photographs["patient"] if pattern is None else find_patients(photographs, pattern))
    _refuse_doubtful_ids(patients, path)
    return photographs.assign(patient=patients)


def _from_manifest(path: Path, pattern: str | None) -> pd.DataFrame:
    sheet = _with_plain_headers(read_sheet(path))
    photographs = manifest_patients(sheet, path, pattern)
    if pattern is None and photographs["patient"].eq("").all():
        photographs["patient"] = _from_file_names(photographs["id"], path)
    refuse_contradictions(sheet, photographs["patient"], LIFELONG_OR_SITE, path.name)
    photographs["sample"] = samples_in(sheet, photographs, path.name)
    samples = [photographs["patient"].where(photographs["patient"] != "", photographs["id"]), photographs["sample"]]
    for name, headers in KNOWN_COLUMNS.items():
        if (column := find_column(sheet, *headers)) is not None:
            values = _known_values(name, sheet[column], table_decimal_mark(sheet) or sheet.attrs["decimal"])
            if len(torn := values[values.groupby(samples).transform("nunique") > 1]):
                raise UserError(
                    f"{path.name}: column '{column}' is about a patient's sample, and differs within one in row "
                    f"{format_list(torn.index)}. If these are different visits, add a column sample."
                )
            photographs[name] = values.groupby(samples).transform("first")
    read = (PATH_HEADERS, PATIENT_HEADERS, SAMPLE_HEADERS, *KNOWN_COLUMNS.values())
    used = [find_column(sheet, *headers) for headers in read]
    photographs = photographs.join(as_extras(sheet, used)).drop_duplicates(["id", "patient", "sample"])
    if len(shared := photographs[photographs["id"].duplicated()]):
        raise UserError(
            f"{path.name}, row {shared.index[0]}: '{shared['id'].iloc[0]}' is listed for two patients or samples."
        )
    return photographs.sort_values("id", ignore_index=True)


def _from_file_names(ids: pd.Series, manifest: Path) -> pd.Series:
    """A manifest without patients may list files with NIH's names. Their folders still win over those."""
    by_name = find_patients(pd.DataFrame({"id": ids, "patient": ""}), None)
    return by_name.mask(by_name != "", read_apart(ids.tolist(), manifest)["patient"].set_axis(ids.index))


def _known_values(name: str, cells: pd.Series, decimal_mark: str | None) -> pd.Series:
    if name == "known_infected":
        filled = cells[cells != ""]
        values = filled.map(lambda text: _RESULTS.get(normalise_name(text), means_infected(text))).astype(float)
        bad, expected = filled[values.isna()], "positive or negative"
        values = values.reindex(cells.index)
    else:
        # A zero needs no unit.
        values = numbers_in(cells.replace("0", ""), decimal_mark).mask(cells == "0", 0)
        low, high, expected = {
            "known_parasitaemia": (0, 100, "a percentage"),
            "known_per_microlitre": (0, 1e7, "a count for each microlitre"),
            "red_cells_per_microlitre": (*RED_CELL_COUNTS, "a count such as 4.5 (million) or 4,500,000"),
            "white_cells_per_microlitre": (*WHITE_CELL_COUNTS, "a count such as 7.5 (thousand) or 7,500"),
        }[name]
        if name == "red_cells_per_microlitre":
            values = values * np.where(values < 20, 1e6, 1)
        if name == "white_cells_per_microlitre":
            values = values * np.where(values < 100, 1e3, 1)
        bad = cells[(values < low) | (values > high)]
    if len(bad):
        raise UserError(
            f"Row {bad.index[0]}, column '{cells.name}' holds '{bad.iloc[0]}', where {expected} is expected."
        )
    return values
