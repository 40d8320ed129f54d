"""Whose row each one is, as far as the table's identifiers tell."""

import re
import shlex
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from giemsa.datamodules.tables.columns import MAX_CATEGORIES, patients_in
from giemsa.datamodules.tables.identifiers import NAME_JOINT, Identifiers, find_identifiers, holds_contacts
from giemsa.datamodules.tables.joined import with_columns_joined
from giemsa.datamodules.tables.visits import constant_within
from giemsa.datamodules.values import flag
from giemsa.errors import UserError
from giemsa.runs.provenance import Provenance
from giemsa.spelling import patient_key

# The patient within the id of a visit, as in KH001-D3, KH001b, KH001_day_3 and D3-KH001.
STEMS = tuple(
    map(
        re.compile,
        (r"^(.*\d.*?)[-_/. ]+[^-_/. ]+$", r"^(.*\d)[^\W\d_]+\d*$", r"^(\D*\d+)\D.*$", r"^[^-_/. ]+[-_/. ]+(.*\d.*)$"),
    )
)
_FEWEST_PATIENTS, _MOST_VISITS = 8, 15


@dataclass
class People:
    # The columns that are not learned from, as far as they may hold ids, and those of them that do.
    cells: pd.DataFrame
    naming: set[str]
    # The column that names the patients, and each row's patient; empty where there is none.
    column: str | None
    patients: pd.Series
    # Other columns whose equal values stay together.
    grouping: list[str] = field(default_factory=list)
    # The place in `STEMS` of the pattern that finds the patient in that column's ids.
    stem: int | None = None


def training_people(
    sheet: pd.DataFrame,
    candidates: list[str],
    dropped: set[str | None],
    target: str,
    given: str | None,
    is_chosen: bool,
) -> tuple[People, Identifiers]:
    """The patients and the other identifiers. A dropped column may still name the patients.

    The `given` column may turn out to number visits, unless the user has chosen it.
    """
    found, patient = find_identifiers(sheet, candidates, target, given), given
    # Full names that repeat cost nothing to keep together, whether or not they are namesakes'.
    namesakes = [name for name in found.doubtful if NAME_JOINT in name]
    if patient is None and found.grouping:
        patient, *others = found.grouping
        # Seen once for each patient, a height or a birth weight no longer looks like an id.
        found = find_identifiers(sheet, [name for name in candidates if name != patient], target, patient)
        found.grouping = [name for name in others if name in found.reasons]
    elif doubtful := [name for name in found.doubtful if name not in {*dropped, *namesakes}]:
        raise _ask_if_patient(sheet[doubtful[0]], doubtful[0] in found.numeric)
    people = _people_of(sheet, found, target, patient, is_chosen)
    people.grouping += namesakes if patient is None else []
    return people, found


def later_people(
    sheet: pd.DataFrame,
    unused: list[str],
    target: str | None,
    patient: str | None,
    is_chosen: bool,
    provenance: Provenance | None,
) -> People:
    """The patients of a table for a trained model, from the columns that the model does not use."""
    sheet, members = with_columns_joined(sheet, unused)
    unused = [name for name in (*unused, *members) if name in sheet]
    found = find_identifiers(sheet, unused, target, patient) if unused or (patient and target) else Identifiers()
    if patient is None and found.grouping:
        patient = found.grouping.pop(0)
    elif patient is None and provenance is not None and provenance.seen_patients:
        # With one visit each, the patients show only by being those of the training table.
        seen = {name: provenance.saw_patient(pd.DataFrame({"patient": sheet[name]})).sum() for name in found.naming}
        patient = max(seen, key=seen.__getitem__) if any(seen.values()) else None
    people = _people_of(sheet, found, target, patient, is_chosen)
    people.cells = sheet[list(dict.fromkeys([*people.cells, *unused]))]
    return people


def keys_of(ids: pd.Series) -> pd.Series:
    return ids.map({cell: patient_key(cell) for cell in set(ids)})


def stems_of(ids: pd.Series, stem: int) -> pd.Series:
    return ids.str.replace(STEMS[stem], r"\1", regex=True)


def _people_of(
    sheet: pd.DataFrame, found: Identifiers, target: str | None, patient: str | None, is_chosen: bool
) -> People:
    naming = list(dict.fromkeys([patient, *found.naming] if patient else found.naming))
    patients = patients_in(sheet[patient]) if patient else pd.Series("", index=sheet.index, dtype=object)
    people = People(sheet[naming], set(naming), patient, patients, list(found.grouping))
    for name in found.grouping if patient and not is_chosen else ():
        if not holds_contacts(name) and _gathers(ids := patients_in(sheet[name]), people.patients):
            people.grouping[people.grouping.index(name)] = str(people.column)
            people.column, people.patients = name, ids
    if found.codes.empty:
        return people
    for name in [people.column] if people.column and not people.patients.is_unique else naming:
        ids = patients_in(sheet[name])
        ids = ids.groupby(keys_of(ids)).transform("first")
        if (stem := _find_stem(ids, found, {name, *found.reasons, *naming}, target)) is not None:
            people.grouping += [people.column] if people.column and people.column != name else []
            people.column, people.patients, people.stem = name, stems_of(ids, stem), stem
            break
    return people


def _gathers(ids: pd.Series, visits: pd.Series) -> bool:
    """Whether each of the `visits` belongs to one of the `ids`, and many of those have several."""
    keys = keys_of(ids)
    is_nested = ids.ne("").all() and keys.groupby(visits).nunique().max() == 1
    return bool(is_nested and keys.nunique() < 0.9 * visits.nunique())


def _find_stem(ids: pd.Series, found: Identifiers, ignored: set[str], target: str | None) -> int | None:
    """The pattern whose stems gather a few ids each, with rows that agree as one patient's do."""
    ids = ids[ids != ""].drop_duplicates()
    others = found.codes.drop(columns=list(ignored))
    for stem, pattern in enumerate(STEMS):
        if not any(map(pattern.match, ids.head(1000))):
            continue
        groups, stems = pd.factorize(stems_of(ids, stem), sort=True)
        if max(_FEWEST_PATIENTS, len(ids) / _MOST_VISITS) <= len(stems) < len(ids):
            constant = others.columns[constant_within(groups, np.asarray(others.loc[ids.index]))]
            if target in constant or (len(constant) > 1 and not found.numeric.isdisjoint(constant)):
                return stem
    return None


def _ask_if_patient(cells: pd.Series, is_numeric: bool) -> UserError:
    name = str(cells.name)
    can_be_learned = is_numeric or cells.nunique() <= MAX_CATEGORIES
    keeping = f", or {flag('keep', [name])} to learn from it" if can_be_learned else ""
    return UserError(
        f"Column '{name}' looks like an id and repeats. If it is the patient, give --data.patient_column "
        f"{shlex.quote(name)}; if not, give {flag('drop', [name])}{keeping}."
    )
