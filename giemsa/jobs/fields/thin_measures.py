"""The figures that matter where one cell in a hundred is infected. `cells` are rows of a predictions table."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from giemsa.datamodules.fields.annotated_fields import CLASSES
from giemsa.datamodules.fields.annotations.meanings import INFECTED, UNINFECTED
from giemsa.evaluation.intervals import Estimate, estimate
from giemsa.evaluation.metrics import measure
from giemsa.evaluation.parasitaemia import RED_CELLS_A_MICROLITRE, Controls, Counting, sensitivity_from
from giemsa.fields.objects import RED_CELL
from giemsa.jobs.fields.measures import at_compared_sensitivity, flat_estimates

# The limit of detection is given for as many red cells as WHO has a microscopist read.
CELLS_READ = 5000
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


def false_alarms_by_unit(cells: pd.DataFrame) -> pd.DataFrame:
    """The `alarms` on anything healthy in each patient's fields, and their red cells, which are the `chances`.

    Annotators skip clumps, which diagnose calls too. Calls on cells without a box count as false as far as they
    exceed the patient's share of true calls.
    """
    is_called, is_healthy, is_boxed = (
        cells["prediction"] == INFECTED,
        cells["label"] == UNINFECTED,
        cells["label"] != "",
    )
    marks = {"healthy": is_healthy, "alarms": is_called & is_healthy, "hits": is_called & is_boxed & ~is_healthy}
    marks |= {"boxed": is_boxed, "unboxed": ~is_boxed, "unboxed_calls": is_called & ~is_boxed}
    marks["chances"] = (is_healthy | ~is_boxed) & (cells["kind"] == RED_CELL)
    counts = pd.DataFrame(marks).groupby(cells["unit"]).sum().query("healthy > 0")
    unexplained = (counts["unboxed_calls"] - counts["unboxed"] * counts["hits"] / counts["boxed"]).clip(lower=0).round()
    alarms = counts["alarms"] + unexplained
    return pd.DataFrame({"alarms": alarms, "chances": counts["chances"].clip(lower=alarms)}).astype(int)


def detection_limit(cells: pd.DataFrame, units: pd.DataFrame) -> Estimate:
    """In parasites a microlitre, with the spread of the false alarms between these patients."""
    infected = cells[cells["label"] == INFECTED]
    if units.empty or infected.empty:
        return estimate(np.nan, np.nan, np.nan)
    has_patients = bool(cells["patient"][cells["in_field"]].ne("").all())
    controls = Controls(units["alarms"].to_numpy(), units["chances"].to_numpy(), has_patients)
    sensitivity = sensitivity_from(int((infected["prediction"] == INFECTED).sum()), len(infected))
    limit = Counting(CELLS_READ, controls.false_alarms(), sensitivity).detection_limit()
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
