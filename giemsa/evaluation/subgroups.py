"""A run's metrics within each subgroup."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import pandas as pd

from giemsa.evaluation.intervals import Estimate

# From some rows of a table to `n`, `patients` and an estimate for each metric, as `metrics.measure` gives them.
Measure = Callable[[pd.DataFrame], Mapping[str, Any]]


class Subgroup(TypedDict):
    column: str
    value: str
    counts: dict[str, int]
    estimates: dict[str, Estimate]


def measure_subgroups(table: pd.DataFrame, groups: pd.DataFrame, measure: Measure) -> list[Subgroup]:
    """For each value in each column of `groups`, which has a row for each of the table's."""
    subgroups: list[Subgroup] = []
    for column, values in groups.items():
        for value, part in sorted(table.groupby(values.to_numpy()), key=lambda group: _natural_order(str(group[0]))):
            measured = measure(part)
            counts = {name: measured[name] for name in ("n", "patients") if name in measured}
            counts |= {f"labelled {name}": one["n"] for name, one in measured.get("per_class", {}).items()}
            estimates = estimates_in(measured)
            subgroups.append({"column": str(column), "value": str(value), "counts": counts, "estimates": estimates})
    return subgroups


def estimates_in(measured: Mapping[str, Any]) -> dict[str, Estimate]:
    """What a `Measure` gives, without its counts and its figures for each class."""
    return {name: one for name, one in measured.items() if isinstance(one, dict) and name != "per_class"}


def _natural_order(text: str) -> tuple[bool, float, list[str]]:
    """So that 9 comes before 10, and a missing value last."""
    number = re.match(r"-?\d+(\.\d+)?", text)
    words = [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", text.casefold())]
    return text.startswith("("), float(number[0]) if number else float("inf"), words
