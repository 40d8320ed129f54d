"""From the photographs' records to the tables of fields and of objects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from giemsa.datamodules.corrections import Corrections, refuse_rows
from giemsa.datamodules.images.near_copies import are_near_copies, group_near_copies
from giemsa.diagnosis.overlaps import find_overlaps
from giemsa.fields.clarity import CLARITY, halvings
from giemsa.fields.classifier import ClassNames
from giemsa.fields.film import Film
from giemsa.fields.laboratories import LOOK, is_unlike
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL, centres, diameters
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.records import FieldRecord
from giemsa.fields.tally import LEVEL_COLUMNS, levels_of
from giemsa.runs.provenance import Provenance

CONFIRMED, REJECTED = "confirmed", "rejected"
# In radii. Any point of a photograph is near some cell, so a looser match would fit another photograph too.
_SAME_CENTRE = 0.1
# The photographs that agree in these share a result.
SAMPLE = ["patient", "sample"]


def call_objects(objects: pd.DataFrame, point: OperatingPoint, names: ClassNames) -> pd.DataFrame:
    """The objects that count, with their calls. One that was not scored has no `probability` and no `prediction`."""
    objects = objects[point.counts(objects)]
    probability, (healthy, infected, *_) = point.probabilities(objects), names.classes
    named = objects[names.predicted] if names.predicted else infected
    prediction = np.where(probability >= point.decision.threshold, named, np.where(np.isnan(probability), "", healthy))
    called, level = ~np.isin(prediction, ["", healthy]), levels_of(point.strengths(probability))
    return objects.assign(probability=probability, prediction=prediction, called=called, level=level)


def tabulate(
    samples: pd.DataFrame,
    records: Sequence[FieldRecord],
    names: ClassNames,
    film: Film,
    point: OperatingPoint,
    provenance: Provenance | None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The fields, indexed as the samples are; and every sighting of an object, by field and place in it.

    `repeated` is how many of a field's objects another one counts. `counted_as` is the position of the sighting that
    stands for an object, and `counted_objects` keeps only those.
    """
    scored = [record.scored for record in records]
    measured = pd.DataFrame([[*one.look, *one.clarity] for one in scored], columns=[*LOOK, *CLARITY])
    # A sample whose patient is unknown goes by its own name, and a photograph without either stands alone.
    people = samples["patient"].where(samples["patient"] != "", samples["sample"])
    fields = samples.join(measured).assign(
        reason=[one.problem for one in scored],
        unlike=[
            float(is_unlike(one.look, point.laboratories)) if np.isnan(one.unlike) else one.unlike for one in scored
        ],
        has_patient=people != "",
        patient=people.where(people != "", samples["id"]),
        sample=samples["sample"].where(samples["patient"] != "", ""),
        picture=samples.index,
        trained_on=False,
        # In coarse steps, so that a copy of the same quality does not replace the first.
        unclear=(halvings(measured[list(CLARITY)].to_numpy(), film.enough_clarity) @ point.sensitivity.costs).round(),
    )
    if len(readable := np.flatnonzero(fields["reason"] == "")):
        signatures = np.stack([records[row].signature for row in readable.tolist()])
        fields.loc[readable, "picture"] = readable[group_near_copies(signatures)]
        if provenance is not None and provenance.signatures is not None:
            fields.loc[readable, "trained_on"] = are_near_copies(signatures, provenance.signatures.numpy())
    if provenance is not None:
        fields["trained_on"] |= fields["patient"].isin(_known_names(fields, provenance))
    _set_copies_aside(fields)
    fields["used"] = fields["reason"] == ""
    objects = pd.concat(dict(enumerate(one.objects for one in scored)), names=["row", "place"])
    objects = call_objects(objects[fields["used"].to_numpy()[objects.index.get_level_values("row")]], point, names)
    counted_as = _mark_overlaps(fields, objects)
    return fields, objects.assign(infected=objects["called"], review="", reviewed_stage="", counted_as=counted_as)


def counted_objects(objects: pd.DataFrame, fields: pd.DataFrame) -> pd.DataFrame:
    """Of all that `tabulate` gave, those that count in the given fields: each object once."""
    is_used = objects.index.get_level_values("row").isin(fields.index[fields["used"]])
    return objects[is_used & (objects["counted_as"] == np.arange(len(objects)))]


def _known_names(fields: pd.DataFrame, provenance: Provenance) -> pd.Series:
    """The patients whom the model knows by their name, or by any of their folders."""
    names = fields["patient"][fields["has_patient"]].drop_duplicates()
    if names.empty:
        return names
    parts = pd.concat([names, names.str.split("/").explode()]).to_frame()
    return names[parts.index[provenance.saw_patient(parts)]]


def _set_copies_aside(fields: pd.DataFrame) -> None:
    """A photograph may show a control and that same person as a patient, so each list is judged by itself."""
    for _, copies in fields[fields.duplicated(["is_control", "picture"], keep=False)].groupby(
        ["is_control", "picture"]
    ):
        named = copies[copies["has_patient"]]
        if len(samples := named[SAMPLE].drop_duplicates()) > 1:
            patients = ", ".join(" ".join(sample).strip() for sample in samples.to_numpy())
            fields.loc[copies.index, "reason"] = f"it is given for several patients ({patients}), and shows only one"
        else:
            first = (named if len(named) else copies)["unclear"].idxmin()
            fields.loc[copies.index.drop(first), "reason"] = f"it repeats {fields['id'][first]}"


def _mark_overlaps(fields: pd.DataFrame, objects: pd.DataFrame) -> np.ndarray:
    """Give the fields their `repeated`, and set aside those with little new. Returns `counted_as`."""
    rows, positions = objects.index.get_level_values("row").to_numpy(), np.arange(len(objects))
    starts = np.searchsorted(rows, np.arange(len(fields) + 1))
    repeats, counted_as = np.full(len(fields), -1), positions.copy()
    for own in fields.groupby(["is_control", *SAMPLE]).indices.values():
        if len(own) > 1:
            # An object counts in the first that shows it, so a sharp retake goes before a blurred attempt.
            own = own[np.argsort(fields["unclear"].to_numpy()[own], kind="stable")]
            seen = np.concatenate([positions[starts[row] : starts[row + 1]] for row in own])
            overlaps = find_overlaps(objects.iloc[seen], np.arange(len(own)).repeat(np.diff(starts)[own]), len(own))
            counted_as[seen] = seen[overlaps.counted_as]
            repeats[own] = np.where(overlaps.repeats < 0, -1, own[overlaps.repeats])
    fields["repeated"] = np.bincount(rows[counted_as != positions], minlength=len(fields))
    for row in np.flatnonzero(repeats >= 0):
        fields.loc[row, "reason"] = f"it overlaps {fields['id'][repeats[row]]}, and shows hardly anything new"
    fields["used"] &= repeats < 0
    return counted_as


def apply_corrections(
    objects: pd.DataFrame, fields: pd.DataFrame, corrections: Corrections, subtype: str | None
) -> None:
    """Set `infected` and `review` of the scored object that each correction points at, in the sighting that counts.

    Where the model names a `subtype`, stage or species, one that the reader gave replaces its `prediction`.
    """
    path, marks, patients = corrections.path, corrections.marks, fields[~fields["is_control"]]
    row_of, rows = pd.Series(patients.index, index=patients["id"]), objects.index.get_level_values("row")
    is_scored, counted_as = objects["probability"].notna().to_numpy(), objects["counted_as"].to_numpy()
    targets = np.zeros(len(marks), int)
    for name, positions in marks.groupby("id").indices.items():
        row, own = row_of[name], marks.iloc[positions]
        if not (fields["used"][row] or fields["repeated"][row]):
            refuse_rows(path, own, f"is set aside, since {fields['reason'][row]}.")
        cells = objects.iloc[scored := np.flatnonzero(is_scored & (rows == row))]
        distances = np.linalg.norm(centres(own)[:, None] - centres(cells), axis=2) / (diameters(cells) / 2)
        refuse_rows(
            path,
            own[distances.min(axis=1, initial=np.inf) > _SAME_CENTRE],
            "has no red cell or parasite at that place. Has it been replaced?",
        )
        targets[positions] = counted_as[scored[distances.argmin(axis=1)]]
    verdicts, judged = marks["infected"].astype(bool), objects.index[targets]
    torn = verdicts.groupby(targets).transform("nunique") > 1
    refuse_rows(path, marks[torn], "has a cell that is both confirmed and rejected.")
    objects.loc[judged, "infected"] = verdicts.to_numpy()
    objects.loc[judged, "review"] = np.where(verdicts, CONFIRMED, REJECTED)
    objects.loc[judged, "reviewed_stage"] = marks["stage"].to_numpy()
    if subtype is not None:
        is_named = (marks[subtype] != "").to_numpy()
        objects.loc[judged[is_named], "prediction"] = marks[subtype].to_numpy()[is_named]
    # A verdict on the little that is new in an overlapping photograph must count, so that photograph does too.
    fields.loc[rows[targets].unique(), ["used", "reason"]] = [True, ""]


def count_objects(fields: pd.DataFrame, objects: pd.DataFrame, film: Film) -> pd.DataFrame:
    """The fields with their counted objects. `called` is the model's own count, and `infected` that after review."""
    marks = {
        "red_cells": objects["kind"] == RED_CELL,
        "white_cells": objects["kind"] == WHITE_CELL,
        "called": objects["called"],
        "infected": objects["infected"],
        CONFIRMED: objects["review"] == CONFIRMED,
        REJECTED: (objects["review"] == REJECTED) & objects["called"],
        **{name: objects["level"] == level for level, name in enumerate(LEVEL_COLUMNS)},
    }
    fields = fields.join(pd.DataFrame(marks).groupby("row").sum().reindex(fields.index, fill_value=0).astype(int))
    return fields.assign(chances=film.chances(fields) * fields["used"])


def objects_table(objects: pd.DataFrame, fields: pd.DataFrame) -> pd.DataFrame:
    """objects.csv, from the counted objects, for the given fields."""
    table = objects.join(names := names_of(fields), on="row", how="inner")
    table = table.round({**dict.fromkeys(BOX, 1), "probability": 4})
    return table[[*names, *BOX, "kind", "probability", "prediction", "infected", "review"]]


def names_of(fields: pd.DataFrame) -> pd.DataFrame:
    """The first columns of each table: `field`, `patient`, and `sample` if anyone has one."""
    return fields[["id", *(SAMPLE if fields["sample"].ne("").any() else ["patient"])]].rename(columns={"id": "field"})
