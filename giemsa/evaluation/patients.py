"""Figures for each patient, and the cells whose label deserves a second look."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from giemsa.evaluation.intervals import wilson
from giemsa.evaluation.predictions import probability_of


def per_patient(table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Cells counted, errors where there are labels, and with two classes the share called infected."""
    known = table[table["patient"] != ""]
    labelled = known["label"] != ""
    counts = pd.DataFrame({"cells": 1, "errors": labelled & (known["label"] != known["prediction"])})
    if len(classes) == 2:
        counts["called_infected"] = known["prediction"] == classes[1]
        counts["labelled_infected"] = known["label"] == classes[1]
        counts["false_positives"] = counts["called_infected"] & counts["errors"]
    patients = counts.groupby([known["patient"], known["split"]]).sum().reset_index()
    if len(classes) == 2:
        called, cells = patients["called_infected"].to_numpy(), patients["cells"].to_numpy()
        patients["share_infected"] = called / cells
        patients["share_low"], patients["share_high"] = wilson(called, cells)
    if not labelled.all():
        return patients.drop(columns=["errors", "labelled_infected", "false_positives"], errors="ignore")
    return patients


def healthy_false_positive_rates(patients: pd.DataFrame) -> dict[str, Any] | None:
    """The spread over patients with no infected cell. A parasitaemia below it cannot be told from none."""
    if "false_positives" not in patients:
        return None
    healthy = patients[patients["labelled_infected"] == 0]
    if healthy.empty:
        return None
    rates = healthy["false_positives"] / healthy["cells"]
    quantiles = {"min": 0, "median": 0.5, "p90": 0.9, "max": 1}
    return {"patients": len(healthy)} | {name: float(np.quantile(rates, q)) for name, q in quantiles.items()}


def likely_mislabelled(table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """The cells whose label the model finds less likely than not, the least likely first."""
    labelled = table[table["label"] != ""]
    ranked = labelled[["id", "patient", "split", "label", "prediction"]].assign(
        probability_of_label=probability_of(labelled, "label", classes)
    )
    ranked = ranked[ranked["probability_of_label"] < 0.5].sort_values("probability_of_label", kind="stable")
    ranked.insert(0, "rank", range(1, len(ranked) + 1))
    return ranked
