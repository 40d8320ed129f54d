"""The content of a classifier's summary.json and metrics.json."""

from dataclasses import dataclass
from typing import Any, NotRequired, Self, TypedDict

from giemsa.evaluation.intervals import Estimate


class Counts(TypedDict):
    columns: list[str]
    rows: dict[str, list[int]]


class ColumnNames(TypedDict, total=False):
    """The user's own columns in predictions.csv, and those of them that name subgroups."""

    extras: list[str]
    subgroups: list[str]


class Summary(ColumnNames):
    purpose: str
    model: str
    classes: list[str]
    unit: str
    synthetic: bool
    own_data: bool
    split_by: str
    data_fingerprint: str
    decision: dict[str, float]
    counts: Counts
    # Caveats limit what the scores mean, and open the report; notes say how the data was read.
    caveats: list[str]
    notes: list[str]
    hardware: str
    healthy_patients: NotRequired[dict[str, float] | None]
    parameters: NotRequired[dict[str, int]]
    batch_size: NotRequired[int]
    global_batch_size: NotRequired[int]
    # The label that each reviewed sample was given, by id.
    corrections: NotRequired[dict[str, str]]
    target: NotRequired[str | None]
    # Whether a site or a period nearly decided the label in the data that the model learned from.
    confounded: NotRequired[bool]
    # For each class that --data.classes made, the classes of the table that it stands for.
    merged_classes: NotRequired[dict[str, list[str]]]
    # Who was tested, as in "site is Accra", and in which of how many folds.
    held_out: NotRequired[str]
    fold: NotRequired[int]
    folds: NotRequired[int]
    # Of --evaluation, where the user stated one.
    prevalence: NotRequired[float | None]
    # The number of members, where several models made the calls together.
    ensemble: NotRequired[int]


@dataclass
class SplitMetrics:
    """One split's entry in metrics.json. `per_class` holds each class's size `n`, and its estimates."""

    n: int
    patients: int
    estimates: dict[str, Estimate]
    per_class: dict[str, dict[str, Any]]
    confusion: list[list[int]]

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Self:
        estimates = {name: value for name, value in entry.items() if isinstance(value, dict) and name != "per_class"}
        return cls(entry["n"], entry["patients"], estimates, entry["per_class"], entry["confusion"])
