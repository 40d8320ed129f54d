"""From a folder, a zip, a manifest or one file to photographs and their patients."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from giemsa.class_names import SPECIES, means_infected
from giemsa.datamodules.extras import as_extras, extra_names
from giemsa.datamodules.images.listing import PATH_HEADERS, find_patients, normalise_path, pictures_among
from giemsa.datamodules.images.sources import RUN_MARKER, Folder, Source, source_at
from giemsa.datamodules.labels import one_spelling
from giemsa.datamodules.placeholders import without_placeholders
from giemsa.datamodules.sheets import SHEET_SUFFIXES, find_column, read_sheet
from giemsa.datamodules.split_names import split_names
from giemsa.datamodules.values import numbers_in, table_decimal_mark
from giemsa.errors import UserError, format_list
from giemsa.paths import require_data
from giemsa.spelling import means_unknown, normalise_name, patient_key

# What a manifest may say of each patient, and the headers that are taken for it.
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
# Folders that cameras and tools make. They hold anyone's photographs.
_NOBODYS_FOLDER = re.compile(
    r"((jpe?g|png|tiff?|raw|all|thin)_?)?(images?|imgs?|photos?|photographs?|pictures?|pics|fields?|smears?|slides|data)?"
    r"|dcim|camera(_roll)?|\d{3}(canon|nikon|apple|media|msdcf|olymp|andro|_?pana|_?fuji)|patients|controls?|new_folder.*"
    r"|annotat(ed|ions?)|labels?|obj|ds\d?|default|export|data_?set|(coco|voc|yolo_?v?)\d*|vocdevkit"
    r"|(olympus|nikon|leica|zeiss|motic|amscope|optika|euromex|labomed|primo_?star|canon|sony|fujifilm|panasonic"
    r"|iphone|samsung|galaxy|huawei|xiaomi|redmi|tecno|infinix|microscope|camera|phone)([_\d].*)?|[bc]x_?[2-6][13]"
)
_DATE = re.compile(
    r"(19|20)\d\d_?(0[1-9]|1[0-2])_?([0-2]\d|3[01])|\d\d?_\d\d?_(19|20)\d\d"
    r"|(\d\d?_?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*_?(\d\d?,?_)?(19|20)\d\d"
)
_ROUNDED_BY_A_SPREADSHEET = r"\d[.,]\d+[eE]\+\d+"
_RESULTS = {"detected": True, "not_detected": False}


@dataclass
class PhotographListing:
    """`photographs` has `id` and `patient`, which is empty where it is unknown, and the known columns."""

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
        photograph = pd.DataFrame({"id": [path.name], "patient": ""})
        listing = PhotographListing(Folder(path.parent), photograph.assign(patient=find_patients(photograph, pattern)))
    extras = extra_names(listing.photographs)
    listing.photographs = listing.photographs.reindex(columns=["id", "patient", *KNOWN_COLUMNS, *extras])
    return listing


def about_left_out(files: list[str]) -> str:
    return f"Left out, being hidden or not pictures: {format_list(files, 20)}."


def files_in(source: Source) -> list[str]:
    return sorted(name for name in set(source.entries()) if not name.endswith("/"))


def _from_folders(path: Path, source: Source, pattern: str | None) -> PhotographListing:
    names, left_out = pictures_among(files_in(source), source, path, any_format=True)
    photographs = pd.DataFrame({"id": names, "patient": ""})
    if (sheet := path / PATIENTS_FILE).is_file() and not (path / RUN_MARKER).exists() and pattern is None:
        photographs = photographs[["id"]].merge(_from_manifest(sheet, None), "outer", "id")
        photographs["patient"] = photographs["patient"].fillna("")
    else:
        patients = find_patients(photographs, pattern)
        if pattern is None:
            patients = patients.where(patients != "", folder_patients(names, path))
        photographs["patient"] = patients
    return PhotographListing(source, photographs, left_out)


def folder_patients(names: list[str], path: Path) -> list[str]:
    """Each photograph's folders, less those that name no patient. Photographs of two folders are never pooled."""
    folders = [PurePosixPath(name).parts[:-1] for name in names]
    # A folder around all the others is a wrapper. So is the only folder of a zip that is named after it.
    while len({parts[:1] for parts in folders}) == 1 and (min(map(len, folders)) > 1 or folders[0][:1] == (path.stem,)):
        folders = [parts[1:] for parts in folders]
    named = {parts: _patient_in(parts) for parts in set(folders)}
    # infected/1 and uninfected/1 are two people.
    holders = pd.Series(list(named.values())).value_counts()
    return [named[parts] if not named[parts] or holders[named[parts]] == 1 else "/".join(parts) for parts in folders]


def _patient_in(folders: tuple[str, ...]) -> str:
    """What holds a class or a day holds many people, so only the folders within the last such one count."""
    start = max((depth + 1 for depth, folder in enumerate(folders) if _holds_many(folder)), default=0)
    return "/".join(folder for folder in folders[start:] if not _NOBODYS_FOLDER.fullmatch(normalise_name(folder)))


def _holds_many(folder: str) -> bool:
    name = normalise_name(folder)
    is_class = not re.search(r"\d", name) and any(
        means_infected(part) is not None or part in SPECIES for part in (folder, *name.split("_"))
    )
    return bool(is_class or _DATE.fullmatch(name) or split_names([folder]) or means_unknown(folder))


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
    """Without the units in brackets. A parasitaemia whose unit is a volume is a density."""

    def plain(header: str) -> str:
        name, unit = re.fullmatch(r"(.*?)\s*([(\[%].*)?", header).groups("")  # type: ignore[union-attr]
        is_density = normalise_name(name) in KNOWN_COLUMNS["known_parasitaemia"] and re.search("/|per(?!c)", unit)
        return "per_microlitre" if is_density else name or header

    headers = [plain(header) for header in sheet.columns]
    return sheet.set_axis(headers, axis=1) if len(set(map(normalise_name, headers))) == len(headers) else sheet


def manifest_patients(sheet: pd.DataFrame, path: Path, pattern: str | None) -> pd.DataFrame:
    """The `id` and the `patient` of each row."""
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
    patients = without_placeholders(find_patients(photographs, pattern))
    _refuse_doubtful_ids(patients, path)
    return photographs.assign(patient=patients)


def _from_manifest(path: Path, pattern: str | None) -> pd.DataFrame:
    sheet = _with_plain_headers(read_sheet(path))
    photographs = manifest_patients(sheet, path, pattern)
    people = photographs["patient"].where(photographs["patient"] != "", photographs["id"])
    for name, headers in KNOWN_COLUMNS.items():
        if (column := find_column(sheet, *headers)) is not None:
            values = _known_values(name, sheet[column], table_decimal_mark(sheet) or sheet.attrs["decimal"])
            if len(torn := values[values.groupby(people).transform("nunique") > 1]):
                raise UserError(
                    f"{path.name}: column '{column}' is about the patient, "
                    f"and differs within one in row {format_list(torn.index)}."
                )
            photographs[name] = values.groupby(people).transform("first")
    used = [find_column(sheet, *headers) for headers in (PATH_HEADERS, PATIENT_HEADERS, *KNOWN_COLUMNS.values())]
    photographs = photographs.join(as_extras(sheet, used)).drop_duplicates(["id", "patient"])
    if len(shared := photographs[photographs["id"].duplicated()]):
        raise UserError(f"{path.name}, row {shared.index[0]}: '{shared['id'].iloc[0]}' is listed for two patients.")
    return photographs.sort_values("id", ignore_index=True)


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
