"""Metrics and counts as the console and the report write them."""

import pandas as pd

from giemsa.errors import format_series
from giemsa.evaluation.intervals import RESAMPLES, Estimate

METRIC_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity (recall)",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "mcc": "MCC",
    "kappa": "Cohen's kappa",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
    "coverage": "Not referred",
    "accuracy_not_referred": "Accuracy, of those not referred",
}
_OTHER_TITLES = {
    "counts_within_25": "Counts within 25%",
    "false_alarms": "False alarms in 1,000",
    "detection_limit": "Limit of detection",
    "white_cell_f1": "White cells, F1",
}
SPLIT_TITLES = {"test": "test", "val": "validation"}
INTERVALS_SENTENCE = (
    f"The 95% confidence intervals are percentiles of {RESAMPLES:,} bootstrap resamples [@bootstrap] of the {{units}}, "
    "and those of proportions are never narrower than Wilson's [@wilson]."
)
_SHARES = (
    "accuracy",
    "balanced_accuracy",
    "sensitivity",
    "specificity",
    "precision",
    "recall",
    "coverage",
    "accuracy_not_referred",
    "infected_recall",
    "white_cell_recall",
    "white_cell_precision",
    "inconclusive",
    "counts_within_25",
    "species_by_slide",
)
_FORMATS = {"false_alarms": ".1f", "false_alarms_a_field": ".1f", "detection_limit": ",.0f"}


def metric_title(name: str) -> str:
    return (METRIC_TITLES | _OTHER_TITLES).get(name, name.replace("_", " ").capitalize())


def format_number(value: float | None, metric: str = "") -> str:
    if value is None or value != value:
        return "–"
    return format(value, ".1%" if metric in _SHARES else _FORMATS.get(metric, ".3f"))


def format_interval(estimate: Estimate, metric: str = "") -> str:
    if estimate["low"] is None:
        return ""
    return f"{format_number(estimate['low'], metric)} to {format_number(estimate['high'], metric)}"


def format_estimate(estimate: Estimate, metric: str = "") -> str:
    interval = format_interval(estimate, metric)
    return format_number(estimate["value"], metric) + (f" ({interval})" if interval else "")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_samples(samples: pd.DataFrame, unit: str, by_label: bool = False) -> str:
    """How many there are, and from how many patients."""
    text = format_count(len(samples), unit)
    if patients := samples["patient"][samples["patient"] != ""].nunique():
        text += f" from {format_count(patients, 'patient')}"
    counts = samples["label"][samples["label"] != ""].value_counts().sort_index() if by_label else {}
    labelled = format_series(f"{count:,} labelled “{label}”" for label, count in counts.items())
    return f"{text}: {labelled}" if labelled else text
