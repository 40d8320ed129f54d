"""From the photographs' records to the tables of fields and of objects."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from giemsa.datamodules.corrections import refuse_rows
from giemsa.datamodules.images.near_copies import are_near_copies, group_near_copies
from giemsa.evaluation.laboratories import LOOK
from giemsa.evaluation.parasitaemia import PLACES_A_THICK_FIELD
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL, centres, diameters
from giemsa.fields.records import FieldRecord

CONFIRMED, REJECTED = "confirmed", "rejected"
# In radii. Any point of a photograph is near some cell, so a looser match would fit another photograph too.
_SAME_CENTRE = 0.1


def tabulate(
    samples: pd.DataFrame, records: Iterable[FieldRecord], healthy: str, seen: Tensor | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The fields, indexed as the samples are; and the objects of those that count, by field and place in it.

    `seen` holds the signatures of the pictures that the model learned from.
    """
    rows, objects, signatures = [], {}, {}
    for row, record in zip(samples.index, records, strict=True):
        rows.append(
            {"reason": record.problem, "unlike": float(record.unlike), **dict(zip(LOOK, record.colour, strict=False))}
        )
        objects[row] = record.objects
        if not record.problem:
            signatures[row] = record.signature
    fields = samples.join(pd.DataFrame(rows, index=samples.index).reindex(columns=["reason", "unlike", *LOOK]))
    # A photograph whose patient is unknown stands alone, under its own name.
    fields = fields.assign(has_patient=fields["patient"] != "", picture=fields.index)
    fields["patient"] = fields["patient"].where(fields["has_patient"], fields["id"])
    fields["is_known"] = False
    if signatures:
        readable, stacked = np.array(list(signatures)), np.stack(list(signatures.values()))
        fields.loc[readable, "picture"] = readable[group_near_copies(stacked)]
        if seen is not None:
            fields.loc[readable, "is_known"] = are_near_copies(stacked, seen.numpy())
    _set_copies_aside(fields)
    fields["used"] = fields["reason"] == ""
    table = pd.concat(objects, names=["row", "place"])
    table = table[fields["used"].to_numpy()[table.index.get_level_values("row")]]
    called = ~table["prediction"].isin(["", healthy])
    return fields, table.assign(called=called, infected=called, review="")


def _set_copies_aside(fields: pd.DataFrame) -> None:
    """A photograph may show a control and that same person as a patient, so each list is judged by itself."""
    for _, copies in fields[fields.duplicated(["is_control", "picture"], keep=False)].groupby(
        ["is_control", "picture"]
    ):
        named = copies[copies["has_patient"]]
        if named["patient"].nunique() > 1:
            patients = ", ".join(named["patient"].unique())
            fields.loc[copies.index, "reason"] = f"it is given for several patients ({patients}), and shows only one"
        else:
            first = (named if len(named) else copies).index[0]
            fields.loc[copies.index.drop(first), "reason"] = f"it repeats {fields['id'][first]}"


def apply_corrections(
    objects: pd.DataFrame, fields: pd.DataFrame, corrections: pd.DataFrame, path: Path, subtype: str | None
) -> None:
    """Set `infected` and `review` of the red cell or parasite that each correction points at.

    Where the model names a `subtype`, stage or species, one that the reader gave replaces its `prediction`.
    """
    infected, patients = corrections["infected"], fields[~fields["is_control"]]
    row_of = pd.Series(patients.index, index=patients["id"])
    judged = objects[objects["kind"] != WHITE_CELL]
    for name, marks in corrections.groupby("id"):
        if not fields["used"][row_of[name]]:
            refuse_rows(path, marks, f"is set aside, since {fields['reason'][row_of[name]]}.")
        cells = judged[judged.index.get_level_values("row") == row_of[name]]
        distances = np.linalg.norm(centres(marks)[:, None] - centres(cells), axis=2) / (diameters(cells) / 2)
        refuse_rows(
            path,
            marks[distances.min(axis=1, initial=np.inf) > _SAME_CENTRE],
            "has no red cell or parasite at that place. Has it been replaced?",
        )
        nearest, verdicts = distances.argmin(axis=1), infected[marks.index].astype(bool)
        torn = verdicts.groupby(nearest).transform("nunique") > 1
        refuse_rows(path, marks[torn], "has a cell that is both confirmed and rejected.")
        objects.loc[cells.index[nearest], "infected"] = verdicts.to_numpy()
        objects.loc[cells.index[nearest], "review"] = np.where(verdicts, CONFIRMED, REJECTED)
        if subtype is not None:
            is_named = (marks[subtype] != "").to_numpy()
            objects.loc[cells.index[nearest[is_named]], "prediction"] = marks[subtype].to_numpy()[is_named]


def count_objects(fields: pd.DataFrame, objects: pd.DataFrame, is_thick: bool) -> pd.DataFrame:
    """The fields with their counts. `called` is the model's own count, and `infected` that after the review.

    `places` is how many chances the model had to call one: the red cells, or a fixed number in a thick field.
    """
    marks = {
        "red_cells": objects["kind"] == RED_CELL,
        "white_cells": objects["kind"] == WHITE_CELL,
        "called": objects["called"],
        "infected": objects["infected"],
        CONFIRMED: objects["review"] == CONFIRMED,
        REJECTED: (objects["review"] == REJECTED) & objects["called"],
    }
    fields = fields.join(pd.DataFrame(marks).groupby("row").sum().reindex(fields.index, fill_value=0).astype(int))
    places = np.maximum(PLACES_A_THICK_FIELD, fields[["called", "infected"]].max(axis=1)) * fields["used"]
    return fields.assign(places=places if is_thick else fields["red_cells"])


def objects_table(objects: pd.DataFrame, fields: pd.DataFrame) -> pd.DataFrame:
    """objects.csv, for the given fields."""
    table = objects.join(fields[["id", "patient"]].rename(columns={"id": "field"}), on="row", how="inner")
    table = table.round({**dict.fromkeys(BOX, 1), "probability": 4})
    return table[["field", "patient", *BOX, "kind", "probability", "prediction", "infected", "review"]]
