"""The figures that matter where one cell in a hundred is infected. `cells` are rows of a predictions table."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from giemsa.datamodules.fields.annotated_fields import CLASSES
from giemsa.datamodules.fields.annotations.meanings import INFECTED
from giemsa.diagnosis.evidence import Expected, visible_medians
from giemsa.diagnosis.healthy_slides import NO_SLIDE, expect_healthy, weigh_slide
from giemsa.diagnosis.limits import limit_before_reading
from giemsa.diagnosis.mixture import mixture_of
from giemsa.evaluation.intervals import Estimate, estimate
from giemsa.evaluation.metrics import measure
from giemsa.evaluation.parasitaemia import RED_CELLS_A_MICROLITRE
from giemsa.fields.film import Film
from giemsa.fields.operating_point import strengths_of
from giemsa.fields.sensitivity import Parasites, Sensitivity
from giemsa.fields.tally import Tally
from giemsa.jobs.fields.measures import at_compared_sensitivity, flat_estimates

# The limit of detection is given for as many red cells as WHO has a microscopist read.
CELLS_READ, _FIELDS = 5000, 25
_FEWEST_INFECTED = 5
SOURCE_METRICS = ("false_alarms", "sensitivity", "average_precision")


def representative(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells of whole fields. Cut-outs are curated, and stand in only for a class that the fields lack."""
    in_fields, infected = cells["in_field"], cells["label"] == INFECTED
    lacks_infected, lacks_healthy = (in_fields & infected).sum() < _FEWEST_INFECTED, not (in_fields & ~infected).any()
    return cells[in_fields | (infected & lacks_infected) | (~infected & lacks_healthy)]


def measure_cells(cells: pd.DataFrame) -> dict[str, Any]:
    """A classifier's metrics, with the false alarms in 1,000 healthy cells. `unit` says which cells go together."""
    metrics = measure(cells.assign(patient=cells["unit"]), CLASSES)
    if cells["label"].nunique() < 2:
        metrics["average_precision"] = estimate(np.nan, np.nan, np.nan)
    metrics["patients"] = int(cells["patient"][cells["patient"] != ""].nunique())
    specificity = {end: np.nan if value is None else value for end, value in metrics["specificity"].items()}
    return metrics | {"false_alarms": estimate(*(1000 * (1 - specificity[end]) for end in ("value", "high", "low")))}


def detection_limit(cells: pd.DataFrame, slides: list[Tally], faintest: float, film: Film) -> Estimate:
    """In parasites a microlitre, for one more healthy slide of a laboratory with these `slides` and infected cells."""
    infected = cells[cells["label"] == INFECTED]
    strengths = strengths_of(infected["probability"], faintest)
    if not (slides and len(strengths)):
        return estimate(np.nan, np.nan, np.nan)
    sensitivity = Sensitivity.of(strengths)
    mixture = mixture_of(sensitivity.spread)
    parasites = sensitivity.expect(
        [Parasites(sensitivity.median, len(infected), infected["patient"].nunique())], cost=0
    )
    weighed = (weigh_slide(tally, mixture, visible_medians(parasites), film.unmarked) for tally in slides)
    healthy = expect_healthy(sum(weighed, NO_SLIDE))
    limit = limit_before_reading(Expected(mixture, parasites, healthy, healthy), np.full(_FIELDS, CELLS_READ / _FIELDS))
    return estimate(float(f"{RED_CELLS_A_MICROLITRE * limit:.2g}"), np.nan, np.nan)


def measure_sources(cells: pd.DataFrame) -> pd.DataFrame:
    """sources.csv."""
    rows = []
    for (split, source), own in cells.groupby(["split", "source"], sort=False):
        metrics, infected = measure_cells(own), own[own["label"] == INFECTED]
        counts = {"patients": metrics["patients"], "healthy": len(own) - len(infected), "infected": len(infected)}
        counts |= {"not_found": (~infected["found"]).sum(), "lost_by_shortcut": infected["lost_by_shortcut"].sum()}
        rows.append({"split": split, "source": source, **counts, **flat_estimates(metrics, SOURCE_METRICS)})
    return pd.DataFrame(rows).sort_values("split", kind="stable")


def compare_scores(cells: pd.DataFrame) -> dict[str, float]:
    """The last two do not depend on the model's threshold."""
    infected, is_called, probability = cells["label"] == INFECTED, cells["prediction"] == INFECTED, cells["probability"]
    needed = at_compared_sensitivity(probability[infected])
    return {
        "false_alarms": 1000 * float(is_called[~infected].mean()),
        "sensitivity": float(is_called[infected].mean()),
        "false_alarms_at_equal_sensitivity": 1000 * float((probability[~infected] >= needed).mean()),
        "average_precision": float(average_precision_score(infected, probability)),
    }
