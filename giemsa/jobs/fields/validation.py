"""What the validation fields show of a model's healthy objects and its parasites, for `diagnose` to judge by."""

from dataclasses import replace

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotated_fields import AnnotatedFields
from giemsa.datamodules.fields.annotations.meanings import INFECTED
from giemsa.datamodules.fields.sources import Origin
from giemsa.fields.clarity import CLARITY, halvings
from giemsa.fields.laboratories import Laboratory, count_distinct
from giemsa.fields.operating_point import OperatingPoint, strengths_of
from giemsa.fields.sensitivity import Parasites, Sensitivity
from giemsa.fields.tally import Tally, count_levels, levels_of
from giemsa.jobs.fields.clarity_costs import measure_costs
from giemsa.lightning_modules.fields.field_model import FieldModel

_FEWEST_CHANCES, _FEWEST_PARASITES = 50, 3
# Of the gametocytes, and of what it takes for them, the model must get this share right.
_FEWEST_GAMETOCYTES, _RIGHT = 5, 0.75


def with_validation(
    model: FieldModel, data: AnnotatedFields, objects: pd.DataFrame, fields: pd.DataFrame, infected: pd.DataFrame
) -> OperatingPoint:
    """The model's operating point, completed from its calls on the `objects` of the validation `fields`.

    The `infected` ones stand for parasites. They are among the objects, unless the fields have hardly any.
    """
    point = model.operating_point
    start = OperatingPoint() if model.starting_model is None else model.starting_model.operating_point
    own = objects[(objects["label"] == INFECTED) & (objects["origin"] == Origin.GIVEN)]
    costs = measure_costs(model.field_scorer(), point, own, data.pictures.decoded, start.sensitivity.costs)
    lost = halvings(fields[list(CLARITY)].to_numpy(), model.film.enough_clarity) @ costs

    def if_clear(parasites: pd.DataFrame) -> np.ndarray:
        lost_by_picture = dict(zip(fields["picture"], lost, strict=True))
        return point.strengths(parasites["probability"]) + parasites["picture"].map(lost_by_picture).fillna(0)

    laboratories = data.laboratories()
    for name, laboratory in laboratories.items():
        parasites, pictures = own[own["source"] == name], fields[fields["source"] == name]
        slides = tally_slides(objects[objects["source"] == name], pictures, point.faintest)
        laboratory.slides = [tally for tally in slides if tally.chances >= _FEWEST_CHANCES]
        if len(parasites) >= _FEWEST_PARASITES:
            median = float(np.median(if_clear(parasites)))
            laboratory.parasites = Parasites(median, len(parasites), parasites["patient"].nunique())
        laboratory.names_gametocytes = _names_gametocytes(parasites[parasites["prediction"] == INFECTED])
    # What was measured with other weights no longer holds.
    earlier = [Laboratory(laboratory.low, laboratory.high) for laboratory in start.laboratories]
    trained = data.samples.iloc[data.rows("train")]
    taught = set(trained["source"][(trained["label"] == INFECTED) & (trained["origin"] == Origin.GIVEN)])
    teachers = [one for name, one in laboratories.items() if name in taught]
    new = count_distinct([*earlier, *teachers]) - count_distinct(earlier)
    sensitivity = Sensitivity.of(if_clear(infected), laboratories=start.sensitivity.laboratories + new, costs=costs)
    return replace(point, laboratories=[*earlier, *laboratories.values()], sensitivity=sensitivity)


def tally_slides(objects: pd.DataFrame, fields: pd.DataFrame, faintest: float) -> list[Tally]:
    """Those of the people without malaria, and those of the others. Each field has its `chances`.

    A field without a patient is known to be free of malaria only if its whole source is.
    """
    is_infected = objects["label"] == INFECTED
    is_ill = fields["unit"].isin(objects["unit"][is_infected])
    is_ill |= fields["patient"].eq("") & fields["source"].isin(objects["source"][is_infected])
    levels, tallies = levels_of(strengths_of(objects["probability"], faintest)), []
    for _, own in fields.groupby(is_ill):
        inside, total = objects["picture"].isin(own["picture"]), int(own["chances"].sum())
        if total:
            counts = count_levels(levels[inside & ~is_infected])
            tallies.append(Tally(counts.tolist(), total, int((inside & is_infected).sum())))
    return tallies


def _names_gametocytes(called: pd.DataFrame) -> bool:
    staged = called[called["stage"] != ""]
    labelled, named = (staged[column] == "gametocyte" for column in ("stage", "stage_called"))
    both = (labelled & named).sum()
    return bool(both >= max(_FEWEST_GAMETOCYTES, _RIGHT * labelled.sum(), _RIGHT * named.sum()))
