"""What is measured alike for every film."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from giemsa.evaluation.intervals import share_estimate

COMPARED_SENSITIVITY = 0.8


def at_compared_sensitivity(infected: pd.Series) -> float:
    """The threshold at which two models are compared, from the probabilities of the infected objects."""
    return float(np.sort(infected)[::-1][int(np.ceil(COMPARED_SENSITIVITY * len(infected))) - 1])


def flat_estimates(metrics: dict[str, Any], names: Sequence[str]) -> dict[str, float | None]:
    """As columns: `sensitivity`, `sensitivity_low` and `sensitivity_high`."""
    return {name + f"_{end}".removeprefix("_value"): value for name in names for end, value in metrics[name].items()}


def measure_subtype(cells: pd.DataFrame, kind: str) -> list[dict[str, Any]]:
    """For each labelled stage or species, the share of its cells that were given its name."""
    named = cells[(cells[kind] != "") & cells["found"]]
    by_name = (named[kind] == named[f"{kind}_called"]).groupby(named[kind])
    return [{"name": name, "n": len(hits), "right": share_estimate(hits)} for name, hits in by_name]
