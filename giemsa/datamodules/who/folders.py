"""The patients that a layout of folders stands for.

Where it has two readings, diagnosis and training need opposite ones. Pooling two people could hide an infection, and
parting one person could put them on both sides of a split.
"""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pandas as pd

from giemsa.datamodules.who.file_names import NIH_PATIENT, find_patients, is_from_nih
from giemsa.datamodules.who.folder_names import (
    FolderKind,
    folders_of,
    is_date,
    is_part_of_slide,
    kinds_of,
    looks_like_id,
)
from giemsa.datamodules.who.namesakes import joined_namesakes, refuse_visits_around_ids
from giemsa.errors import format_list

Folders = tuple[str, ...]
_NAMING = (FolderKind.ID, FolderKind.NAME)


class _Reading(NamedTuple):
    patient: str
    sample: str
    # The folders down to the patient's own, less any visit, and the others, less those that only divide a slide.
    home: Folders
    rest: Folders


def read_apart(names: Sequence[str], root: Path) -> pd.DataFrame:
    """For diagnosis, each file's `patient` and `sample`. Only the parts of one slide get the same pair."""
    folders = _without_wrapper(names, root)
    read = pd.DataFrame([_read(parts, root) for parts in dict.fromkeys(folders)], dtype=object)
    read = read.astype({"patient": str, "sample": str})
    # infected/1 and uninfected/1 are two people.
    has_namesake = (read["patient"] != "") & (read.groupby("patient")["home"].transform("nunique") > 1)
    read["patient"] = read["patient"].mask(has_namesake, read["home"].map("/".join))
    is_pooled = (read["patient"] != "") & (read.groupby(["patient", "sample"])["rest"].transform("nunique") > 1)
    read["sample"] = read["sample"].mask(is_pooled, read["rest"].map("/".join))
    own = read[["patient", "sample"]].iloc[pd.factorize(pd.Series(folders))[0]].reset_index(drop=True)
    return own.assign(patient=_with_nih_names(own["patient"], names))


def _with_nih_names(by_folder: pd.Series, names: Sequence[str]) -> pd.Series:
    """A file's name counts where its folder names nobody, or holds the files of several of NIH's own patients."""
    by_name = _named_as_by_nih(names)
    genuine = by_name.where(pd.Series(map(is_from_nih, names)))
    holds_many = genuine.notna() & (genuine.groupby(by_folder).transform("nunique") > 1)
    # NLM's folder C39P4thinF_original is the patient that NIH's cells call C39.
    shortened = by_name.where((by_name != "") & (by_name == by_folder.map(_leading_number)), by_folder)
    is_distinct = by_folder.groupby(shortened).transform("nunique") == 1
    return shortened.where(is_distinct, by_folder).mask((by_folder == "") | holds_many, by_name)


def read_together(names: Sequence[str], root: Path) -> tuple[pd.Series, list[str]]:
    """For training, each file's patient, and a note if the folders leave doubt."""
    folders = _without_wrapper(names, root)
    refuse_visits_around_ids(set(folders))
    widest = {parts: _widest_patient(parts) for parts in set(folders)}
    # Beside Ann/left, Ann/x1 is Ann's too.
    known = set(widest.values())
    patients = pd.Series(
        ["/".join(own[:1] if own[:1] in known else own) for own in map(widest.__getitem__, folders)], dtype=str
    )
    patients = patients.map({name: name for name in patients} | joined_namesakes(set(patients)))
    if crossing := _ids_across_folders(names, patients):
        return _named_as_by_nih(names), [
            f"Its folders are not taken for patients, since files that begin with {format_list(crossing, 3)} lie in "
            "several of them. Name the patients in a fields.csv or with --data.patient_pattern."
        ]
    # However NIH's own files were sorted into folders, they are still of NIH's patients.
    patients = patients.mask((patients == "") | pd.Series(map(is_from_nih, names)), _named_as_by_nih(names))
    # Nothing tells Ann/S001 from north/S001, and a study of two sites could not be split as two people.
    if places := sorted({patient.rpartition("/")[0] for patient in patients.unique()} - {""}):
        return patients, [
            f"Its folders {format_list(places, 3)} are taken for places, and each id within them for a patient. If "
            "they are people, one person can lie in several splits, and the scores may be too high. In that case, name "
            "the patients in a fields.csv or with --data.patient_pattern."
        ]
    return patients, []


def visits_in(name: str) -> str:
    """The file's folders that name a visit or a date."""
    folders = folders_of(name)
    kinds = zip(folders, kinds_of(folders), strict=True)
    return "/".join(folder for folder, kind in kinds if kind is FolderKind.VISIT or is_date(folder))


def _named_as_by_nih(names: Sequence[str]) -> pd.Series:
    return find_patients(pd.DataFrame({"id": names, "patient": ""}), None)


def _leading_number(patient: str) -> str:
    match = NIH_PATIENT.match(f"{patient}_IMG_")
    return match[1].upper() if match else ""


def _without_wrapper(names: Sequence[str], root: Path) -> list[Folders]:
    """A folder around all the others is a wrapper. So is the only folder of a zip that is named after it."""
    folders = [folders_of(name) for name in names]
    while len({parts[:1] for parts in folders}) == 1 and (min(map(len, folders)) > 1 or folders[0][:1] == (root.stem,)):
        if _is_patients_own(folders[0][0], set(folders), root):
            break
        folders = [parts[1:] for parts in folders]
    return folders


def _is_patients_own(outer: str, folders: set[Folders], root: Path) -> bool:
    """Whether the folder around all the others holds one patient's samples or fields."""
    own = {parts: read.sample for parts in folders if (read := _read(parts, root)).patient == outer}
    if not looks_like_id(outer):
        return any(own.values())
    # A study's name can look like an id, so a mere word within it counts only if no other id lies there.
    return any(
        any(map(is_part_of_slide, parts))
        or (sample and (own.keys() == folders or FolderKind.NAME not in kinds_of(parts)))
        for parts, sample in own.items()
    )


def _read(folders: Folders, root: Path) -> _Reading:
    kinds = kinds_of(folders)
    depths = range(_after_last(kinds, FolderKind.CLASS), len(folders))
    last = max((depth for depth in depths if kinds[depth] is FolderKind.ID), default=None)
    if last is None:
        # Nothing shows that these folders are one person's, so a batch holds many, and a slide stands for a patient.
        depths = range(max(depths.start, _after_last(kinds, FolderKind.BATCH)), len(folders))
        last = max((depth for depth in depths if kinds[depth] in (*_NAMING, FolderKind.SLIDE)), default=None)
    if last is None:
        visit = "/".join(folders[depth] for depth in depths if kinds[depth] is FolderKind.VISIT)
        part = "/".join(folders[depth] for depth in depths if kinds[depth] in (FolderKind.VISIT, FolderKind.FIELD))
        if part and looks_like_id(given := root.absolute().name.removesuffix(".zip")):
            return _Reading(given, visit, (), tuple(folder for folder in folders if not is_part_of_slide(folder)))
        return _Reading(part, "", folders, ())
    start = _after_last(kinds[:last], FolderKind.CLASS, FolderKind.BATCH)
    home = [depth for depth in range(last + 1) if kinds[depth] is not FolderKind.VISIT]
    rest = [depth for depth in range(len(folders)) if depth not in home and not is_part_of_slide(folders[depth])]
    return _Reading(
        "/".join(folders[depth] for depth in home if depth >= start and kinds[depth] is not FolderKind.TOOL),
        "/".join(folders[depth] for depth in rest if kinds[depth] is not FolderKind.TOOL),
        tuple(folders[depth] for depth in home),
        tuple(folders[depth] for depth in rest),
    )


def _widest_patient(folders: Folders) -> Folders:
    """The outermost id, with the places that hold it; or else the outermost name."""
    kinds = [FolderKind.SLIDE if kind is FolderKind.FIELD else kind for kind in kinds_of(folders)]
    start = _after_last(kinds, FolderKind.CLASS)
    if FolderKind.ID in kinds[start:]:
        end = kinds.index(FolderKind.ID, start)
        start = _after_last(kinds[:end], FolderKind.CLASS, FolderKind.BATCH)
        # What lies within a slide's folder is a part of that slide.
        if FolderKind.SLIDE not in kinds[start:end]:
            return tuple(folders[depth] for depth in range(start, end + 1) if kinds[depth] in _NAMING)
    start = _after_last(kinds, FolderKind.CLASS, FolderKind.BATCH)
    named = [depth for depth, kind in enumerate(kinds) if kind in (*_NAMING, FolderKind.SLIDE)]
    if (first := next((depth for depth in named if depth >= start), None)) is None:
        return ()
    # P1/infected/left and Ann/2024-01-05/slide1 are parts of a person, though a class or a date lies between.
    holding = _NAMING if kinds[first] is FolderKind.SLIDE else (FolderKind.ID,)
    holders = [depth for depth in range(first) if kinds[depth] in holding]
    return (folders[min(holders, default=first)],)


def _after_last(kinds: Sequence[FolderKind], *wanted: FolderKind) -> int:
    return max((depth + 1 for depth, kind in enumerate(kinds) if kind in wanted), default=0)


def _ids_across_folders(names: Sequence[str], patients: pd.Series) -> list[str]:
    """Ids that begin file names in several folders, where those folders mix ids and have none for a name."""
    starts = pd.Series([re.split(r"[\s_\-]", PurePosixPath(name).name)[0] for name in names])
    is_id = starts.map({start: start[:1].isalpha() and kinds_of((start,)) == [FolderKind.ID] for start in set(starts)})
    is_worded = patients.map({own: bool(own) and not looks_like_id(own.rpartition("/")[2]) for own in set(patients)})
    # A name that is all one word, such as DSC0001.jpg, counts photographs.
    starts = starts[is_id & is_worded & ~starts.str.contains(".", regex=False)]
    if starts.empty or starts.groupby(patients).nunique().max() < 2:
        return []
    spread = patients[starts.index].groupby(starts).nunique()
    return spread.index[spread > 1].tolist()
