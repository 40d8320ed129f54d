"""From the photographs' records to the tables of fields and of objects."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.overlaps import find_overlaps
from giemsa.datamodules.images.near_copies import are_near_copies, group_near_copies
from giemsa.fields.clarity import CLARITY, halvings
from giemsa.fields.classifier import ClassNames
from giemsa.fields.film import Film
from giemsa.fields.laboratories import LOOK, is_unlike
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.records import FieldRecord
from giemsa.fields.tally import LEVEL_COLUMNS, levels_of
from giemsa.runs.provenance import Provenance

CONFIRMED, REJECTED, UNSURE = "confirmed", "rejected", "unsure"
# What a review says of an object, and by which model's queue it was `chosen`, if by any.
UNREVIEWED = dict.fromkeys(("review", "reviewed_stage", "reviewed_species", "chosen", "model"), "")
# The photographs that agree in these share a result.
SAMPLE = ["patient", "sample"]
_MISREAD = "of unknown magnification: it shows no white cell, and the patient's other photographs are no whole views"


def call_objects(objects: pd.DataFrame, point: OperatingPoint, names: ClassNames) -> pd.DataFrame:
    """The objects that count, with their calls. One that was not scored has no `probability` and no `prediction`."""
    objects = objects[point.counts(objects)]
    probability, (healthy, infected, *_) = point.probabilities(objects), names.classes
    named = objects[names.predicted] if names.predicted else infected
    prediction = np.where(probability >= point.decision.threshold, named, np.where(np.isnan(probability), "", healthy))
    called, strength = ~np.isin(prediction, ["", healthy]), point.strengths(probability)
    return objects.assign(
        probability=probability, prediction=prediction, called=called, strength=strength, level=levels_of(strength)
    )


def tabulate(
    samples: pd.DataFrame,
    records: Sequence[FieldRecord],
    names: ClassNames,
    film: Film,
    point: OperatingPoint,
    provenance: Provenance | None,
    judged: Collection[str] = (),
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
        is_shared=False,
        confirmed_aside=0,
        cost=halvings(measured[list(CLARITY)].to_numpy(), film.enough_clarity) @ point.sensitivity.costs,
        # In coarse steps, so that a copy of the same quality does not replace the first.
        unclear=lambda fields: fields["cost"].round(),
    )
    if len(readable := np.flatnonzero(fields["reason"] == "")):
        signatures = np.stack([records[row].signature for row in readable.tolist()])
        fields.loc[readable, "picture"] = readable[group_near_copies(signatures)]
        if provenance is not None and provenance.signatures is not None:
            fields.loc[readable, "trained_on"] = are_near_copies(signatures, provenance.signatures.numpy())
    if provenance is not None:
        fields["trained_on"] |= fields["patient"].isin(_known_names(fields, provenance))
    _set_copies_aside(fields, judged)
    fields["used"] = fields["reason"] == ""
    objects = pd.concat(dict(enumerate(one.objects for one in scored)), names=["row", "place"])
    objects = call_objects(objects[fields["used"].to_numpy()[objects.index.get_level_values("row")]], point, names)
    _set_misread_aside(fields, objects, film)
    objects = objects[fields["used"].to_numpy()[objects.index.get_level_values("row")]]
    counted_as = _mark_overlaps(fields, objects)
    return fields, objects.assign(infected=objects["called"], counted_as=counted_as, **UNREVIEWED)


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


def _set_copies_aside(fields: pd.DataFrame, judged: Collection[str]) -> None:
    """A photograph may show a control and that same person as a patient, so each list is judged by itself."""
    for _, copies in fields[fields.duplicated(["is_control", "picture"], keep=False)].groupby(
        ["is_control", "picture"]
    ):
        named = copies[copies["has_patient"]]
        if len(samples := named[SAMPLE].drop_duplicates()) > 1:
            patients = ", ".join(" ".join(sample).strip() for sample in samples.to_numpy())
            fields.loc[copies.index, "reason"] = f"it is given for several patients ({patients}), and shows only one"
            fields.loc[copies.index, "is_shared"] = True
        else:
            # Verdicts cannot be carried over to a copy that was turned, so the one that has them counts.
            choice = named if len(named) else copies
            first = choice.index[np.lexsort((choice["unclear"], ~choice["id"].isin(judged)))[0]]
            fields.loc[copies.index.drop(first), "reason"] = f"it repeats {fields['id'][first]}"


def _set_misread_aside(fields: pd.DataFrame, objects: pd.DataFrame, film: Film) -> None:
    white_cells = objects["kind"].eq(WHITE_CELL).groupby("row").sum().reindex(fields.index, fill_value=0)
    fields["misread"] = False
    for _, own in fields.assign(white_cells=white_cells)[fields["used"]].groupby(["is_control", *SAMPLE]):
        fields.loc[own.index[film.are_misread(own)], ["misread", "used", "reason"]] = [True, False, _MISREAD]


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
