"""What the review in the report is given: the patients, their fields, the queue and the verdicts so far."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from giemsa.class_names import SUBTYPES
from giemsa.datamodules.fields.verdicts import COLUMNS, DIGEST_LENGTH
from giemsa.diagnosis.queue import SURVEY_EVERY
from giemsa.diagnosis.wording import name_samples
from giemsa.fields.crops import CLOSE_UP_MARGIN
from giemsa.fields.film import Film
from giemsa.fields.objects import diameters, typical_width
from giemsa.fields.records import FieldRecord
from giemsa.files import read_csv, read_json
from giemsa.jobs.diagnosis.files import DiagnosisFiles
from giemsa.jobs.diagnosis.pictures import marks_of
from giemsa.jobs.review import PictureBudget
from giemsa.runs.files import read_own_columns

_OF_A_CELL = ["field", "x", "y", "width", "probability", "review", "chosen", "chance", "settles", "rank", "picture"]


def describe_desk(records: Iterable[FieldRecord], verdicts: pd.DataFrame, model: str) -> dict[str, Any]:
    """review.json: what the page needs and the tables lack. Its fields are those of fields.csv."""
    fields = pd.DataFrame(
        [(one.key[:DIGEST_LENGTH], *one.size, round(typical_width(one.scored.objects), 1)) for one in records],
        columns=["photograph", "width", "height", "cell_width"],
    )
    return {"model": model, "fields": _by_column(fields), "verdicts": _by_column(verdicts[[*COLUMNS, "kind"]])}


def describe_batch(files: DiagnosisFiles, patients: pd.DataFrame, film: Film, budget: PictureBudget) -> dict[str, Any]:
    """A cell names its field by its position, and a field its patient."""
    desk, fields, cells = read_json(files.desk), read_own_columns(files, files.fields), read_csv(files.suspects)
    cells = cells.assign(field=pd.Index(fields["field"]).get_indexer(cells["field"]), width=diameters(cells).round(1))
    # The pictures that are needed first are embedded, so a page that travels alone is of the most use.
    cells["picture"] = [*map(budget.address_of, cells["picture"])]
    addresses = {
        row: (budget.address_of(name := fields["picture"][row]), budget.address_of(marks_of(name)))
        for row in pd.unique(np.append(cells["field"], fields.index))
    }
    shown = pd.DataFrame.from_dict(addresses, "index", columns=["picture", "marks"]).sort_index()
    shown = shown.assign(
        id=fields["field"],
        patient=pd.Index(patients["name"]).get_indexer(name_samples(fields)),
        reason=fields["reason"],
        words=[film.describe_count(field) if field["used"] else "set aside" for field in fields.to_dict("records")],
    )
    return desk | {
        "patients": _by_column(patients[["name", "result"]]),
        "fields": desk["fields"] | _by_column(shown),
        "cells": _by_column(
            cells[_OF_A_CELL].assign(chance=cells["chance"].map(lambda chance: float(f"{chance:.3g}")))
        ),
        "subtypes": SUBTYPES,
        "survey_every": SURVEY_EVERY,
        "margin": CLOSE_UP_MARGIN,
    }


def _by_column(table: pd.DataFrame) -> dict[Any, list[Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("list")
