"""From the photographs' records to the tables of fields and of objects."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.class_names import means_infected
from giemsa.datamodules.corrections import refuse_rows
from giemsa.datamodules.images.near_copies import group_near_copies
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL, centres, diameters
from giemsa.fields.records import FieldRecord

CONFIRMED, REJECTED = "confirmed", "rejected"
# In radii. Any point of a photograph is near some cell, so a looser match would fit another photograph too.
_SAME_CENTRE = 0.1
COLOUR = ["red", "green", "blue"]


def tabulate(samples: pd.DataFrame, records: Iterable[FieldRecord], healthy: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The fields, indexed as the samples are; and the objects of those that count, by field and place in it."""
    rows, objects, signatures = [], {}, {}
    for row, record in zip(samples.index, records, strict=True):
        rows.append(
            {"reason": record.problem, "unlike": float(record.unlike), **dict(zip(COLOUR, record.colour, strict=False))}
        )
        objects[row] = record.objects
        if not record.problem:
            signatures[row] = record.signature
    fields = samples.join(pd.DataFrame(rows, index=samples.index).reindex(columns=["reason", "unlike", *COLOUR]))
    # A photograph whose patient is unknown stands alone, under its own name.
    fields = fields.assign(has_patient=fields["patient"] != "", picture=fields.index)
    fields["patient"] = fields["patient"].where(fields["has_patient"], fields["id"])
    if signatures:
        readable = np.array(list(signatures))
        fields.loc[readable, "picture"] = readable[group_near_copies(np.stack(list(signatures.values())))]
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


def apply_corrections(objects: pd.DataFrame, fields: pd.DataFrame, corrections: pd.DataFrame, path: Path) -> None:
    """Set `infected` and `review` of the red cell that each correction points at."""
    infected, patients = corrections["label"].map(means_infected), fields[~fields["is_control"]]
    row_of = pd.Series(patients.index, index=patients["id"])
    red = objects[objects["kind"] == RED_CELL]
    for name, marks in corrections.groupby("id"):
        if not fields["used"][row_of[name]]:
            refuse_rows(path, marks, f"is set aside, since {fields['reason'][row_of[name]]}.")
        cells = red.loc[[row_of[name]]]
        distances = np.linalg.norm(centres(marks)[:, None] - centres(cells), axis=2) / (diameters(cells) / 2)
        refuse_rows(
            path, marks[distances.min(axis=1) > _SAME_CENTRE], "has no red cell at that place. Has it been replaced?"
        )
        nearest, verdicts = distances.argmin(axis=1), infected[marks.index].astype(bool)
        torn = verdicts.groupby(nearest).transform("nunique") > 1
        refuse_rows(path, marks[torn], "has a cell that is both confirmed and rejected.")
        objects.loc[cells.index[nearest], "infected"] = verdicts.to_numpy()
        objects.loc[cells.index[nearest], "review"] = np.where(verdicts, CONFIRMED, REJECTED)


def count_objects(fields: pd.DataFrame, objects: pd.DataFrame) -> pd.DataFrame:
    """The fields with their counts. `called` is the model's own count, and `infected` that after the review."""
    marks = {
        "red_cells": objects["kind"] == RED_CELL,
        "white_cells": objects["kind"] == WHITE_CELL,
        "called": objects["called"],
        "infected": objects["infected"],
        CONFIRMED: objects["review"] == CONFIRMED,
        REJECTED: (objects["review"] == REJECTED) & objects["called"],
    }
    return fields.join(pd.DataFrame(marks).groupby("row").sum().reindex(fields.index, fill_value=0).astype(int))


def objects_table(objects: pd.DataFrame, fields: pd.DataFrame) -> pd.DataFrame:
    """objects.csv, for the given fields."""
    table = objects.join(fields[["id", "patient"]].rename(columns={"id": "field"}), on="row", how="inner")
    table = table.round({**dict.fromkeys(BOX, 1), "probability": 4})
    return table[["field", "patient", *BOX, "kind", "probability", "prediction", "infected", "review"]]
