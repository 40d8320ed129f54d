"""The figures that matter where one cell in a hundred is infected. `cells` are rows of a predictions table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from giemsa.datamodules.fields.annotated_fields import CLASSES
from giemsa.datamodules.fields.annotations.meanings import INFECTED, UNINFECTED
from giemsa.evaluation.decision import threshold_for
from giemsa.evaluation.intervals import Estimate, estimate, share_estimate
from giemsa.evaluation.metrics import measure
from giemsa.evaluation.parasitaemia import (
    RED_CELLS_A_MICROLITRE,
    Controls,
    Counting,
    sensitivity_from,
)

# The limit of detection is given for as many red cells as WHO has a microscopist read.
CELLS_READ = 5000
COMPARED_SENSITIVITY = 0.8
_FEWEST_INFECTED = 5
_TOLERATED_FALSE_ALARMS = 0.002
# About where the threshold falls, in the network's own log-odds, when whole fields set it.
_USUAL_LOG_ODDS = 2.0
SOURCE_METRICS = ("false_alarms", "sensitivity", "average_precision")


def representative(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells of whole fields. Cut-outs are curated, and stand in only for a class that the fields lack."""
    in_fields, infected = cells["field"] != "", cells["label"] == INFECTED
    lacks_infected, lacks_healthy = (in_fields & infected).sum() < _FEWEST_INFECTED, not (in_fields & ~infected).any()
    return cells[in_fields | (infected & lacks_infected) | (~infected & lacks_healthy)]


def highest_threshold(cells: pd.DataFrame, sensitivity: float, prevalence: float) -> float:
    """The one that finds this share of the infected cells, or a lower one where curated cells stand in for them."""
    probability, infected = cells["probability"].to_numpy(), (cells["label"] == INFECTED).to_numpy()
    in_fields, highest = (cells["field"] != "").to_numpy(), threshold_for(probability, infected, sensitivity)
    if in_fields[infected].all():
        return highest
    # A field's own parasites are harder to see, by how much is unknown. Only the false alarms can be measured.
    if len(healthy := np.sort(probability[in_fields & ~infected])[::-1]):
        tolerated = int(_TOLERATED_FALSE_ALARMS * len(healthy))
        lowest = np.nextafter(np.float32(healthy[max(tolerated - 1, 0) : tolerated + 1].mean()), 1)
        # A cell that is no more suspect than one drawn at random is never called.
        return float(min(highest, max(lowest, prevalence)))
    lower = threshold_for(probability, infected, 1 - (1 - sensitivity) / 3)
    return float(probability[cells["all_views"] >= _USUAL_LOG_ODDS].min(initial=lower))


def measure_cells(cells: pd.DataFrame) -> dict[str, Any]:
    """A classifier's metrics, with the false alarms in 1,000 healthy cells. `unit` says which cells go together."""
    metrics = measure(cells.assign(patient=cells["unit"]), CLASSES)
    if cells["label"].nunique() < 2:
        metrics["average_precision"] = estimate(np.nan, np.nan, np.nan)
    metrics["patients"] = int(cells["patient"][cells["patient"] != ""].nunique())
    specificity = {end: np.nan if value is None else value for end, value in metrics["specificity"].items()}
    return metrics | {"false_alarms": estimate(*(1000 * (1 - specificity[end]) for end in ("value", "high", "low")))}


def false_alarms_by_unit(cells: pd.DataFrame, unlabelled: pd.DataFrame) -> pd.DataFrame:
    """The `alarms` on the healthy `cells` of each patient's fields.

    Annotators skip clumps, which diagnose calls too. Calls on cells without a box count as false as far as they
    exceed the patient's share of true calls.
    """
    cells = cells[cells["field"] != ""]
    is_called, is_healthy = cells["prediction"] == INFECTED, cells["label"] == UNINFECTED
    marks = pd.DataFrame({"alarms": is_called & is_healthy, "cells": is_healthy, "hits": is_called & ~is_healthy})
    counts = marks.assign(boxed=1).groupby(cells["unit"]).sum()
    others = (unlabelled["prediction"] == INFECTED).groupby(unlabelled["unit"]).agg(["sum", "size"])
    called, size = others.reindex(counts.index, fill_value=0).to_numpy().T
    unexplained = np.maximum(called - size * counts["hits"] / counts["boxed"], 0).round()
    units = pd.DataFrame({"alarms": counts["alarms"] + unexplained, "cells": counts["cells"] + size})
    return units[counts["cells"] > 0].astype(int)


def detection_limit(cells: pd.DataFrame, units: pd.DataFrame) -> Estimate:
    """In parasites a microlitre, with the spread of the false alarms between these patients."""
    infected = cells[cells["label"] == INFECTED]
    if units.empty or infected.empty:
        return estimate(np.nan, np.nan, np.nan)
    has_patients = bool(cells["patient"][cells["field"] != ""].ne("").all())
    controls = Controls(units["alarms"].to_numpy(), units["cells"].to_numpy(), has_patients)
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


def flat_estimates(metrics: dict[str, Any], names: Sequence[str]) -> dict[str, float | None]:
    """As columns: `sensitivity`, `sensitivity_low` and `sensitivity_high`."""
    return {name + f"_{end}".removeprefix("_value"): value for name in names for end, value in metrics[name].items()}


def measure_subtype(cells: pd.DataFrame, kind: str) -> list[dict[str, Any]]:
    """For each labelled stage or species, the share of its cells that were given its name."""
    named = cells[(cells[kind] != "") & cells["found"]]
    by_name = (named[kind] == named[f"{kind}_called"]).groupby(named[kind])
    return [{"name": name, "n": len(hits), "right": share_estimate(hits)} for name, hits in by_name]


def compare_scores(infected: np.ndarray, probability: np.ndarray, threshold: float) -> dict[str, float]:
    """The figures of one model for a comparison of two. The last two do not depend on its threshold."""
    found, healthy = np.sort(probability[infected])[::-1], probability[~infected]
    needed = found[int(np.ceil(COMPARED_SENSITIVITY * len(found))) - 1]
    return {
        "false_alarms": 1000 * float((healthy >= threshold).mean()),
        "sensitivity": float((found >= threshold).mean()),
        "false_alarms_at_equal_sensitivity": 1000 * float((healthy >= needed).mean()),
        "average_precision": float(average_precision_score(infected, probability)),
    }
