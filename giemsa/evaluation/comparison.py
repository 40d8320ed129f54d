"""Models side by side, with paired differences where they were tested on the same samples."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from giemsa.errors import format_list
from giemsa.evaluation.intervals import Estimate, resampled, units_of
from giemsa.evaluation.metrics import HEADLINE_METRICS, measure, statistics_of
from giemsa.evaluation.pooling import Pooled


def compare(models: Sequence[Pooled]) -> tuple[dict[str, Any], pd.DataFrame]:
    """The content of comparison.json, and the samples that every model gets wrong."""
    caveats = [f"{model.name}: {caveat}" for model in models for caveat in model.summary["caveats"]]
    caveats += [
        f"{model.name} lacks fold {format_list(model.missing_folds)}." for model in models if model.missing_folds
    ]
    differences = []
    for first, second in combinations(models, 2):
        one, other = _on_shared_samples([first, second])
        if (reason := _why_not_comparable(first, second)) or one.empty:
            caveats.append(
                f"{first.name} and {second.name} are not comparable: {reason or 'they share no test sample'}."
            )
            continue
        if not len(one) == len(first.table) == len(second.table):
            caveats.append(
                f"{first.name} and {second.name} have different test sets, so their metrics are not comparable. "
                f"Their paired difference uses the {len(one):,} samples that they share."
            )
        differences.append(
            {"first": first.name, "second": second.name, "n": len(one), **paired_differences(one, other, first.classes)}
        )
    comparable = not any(_why_not_comparable(models[0], model) for model in models)
    aligned = _on_shared_samples(models)
    wrong = np.logical_and.reduce([table["label"] != table["prediction"] for table in aligned]) & comparable
    entries = {
        model.name: {
            "model": model.summary["model"],
            "runs": list(map(str, model.runs)),
            "test": measure(model.table, model.classes),
        }
        for model in models
    }
    comparison = {"models": entries, "differences": differences, "always_wrong": int(wrong.sum()), "caveats": caveats}
    return comparison, aligned[0].loc[wrong, ["id", "patient", "label"]]


def headline_of(comparison: dict[str, Any]) -> str:
    models, differences = comparison["models"], comparison["differences"]
    if len(models) == 1:
        ((name, entry),) = models.items()
        test = entry["test"]
        pooled = f", pooled over {len(entry['runs'])} folds" * (len(entry["runs"]) > 1)
        return f"{name} called {test['accuracy']['value']:.1%} of {test['n']:,} test samples correctly{pooled}."
    if not differences:
        return "These runs are not comparable."
    for name in models:
        leads = [
            pair["roc_auc"]["low"] > 0 if pair["first"] == name else pair["roc_auc"]["high"] < 0
            for pair in differences
            if name in (pair["first"], pair["second"]) and pair["roc_auc"]["low"] is not None
        ]
        if len(leads) == len(models) - 1 and all(leads):
            return f"{name} has a higher ROC AUC than every other model, on the same patients."
    return "No model is shown to have a higher ROC AUC than all the others."


def _why_not_comparable(first: Pooled, second: Pooled) -> str | None:
    if first.classes != second.classes:
        return "their classes differ"
    if first.summary["data_fingerprint"] != second.summary["data_fingerprint"]:
        return "they were tested on different data"
    return None


def _on_shared_samples(models: Sequence[Pooled]) -> list[pd.DataFrame]:
    shared = sorted(set.intersection(*(set(model.table["id"]) for model in models)))
    return [model.table.set_index("id").loc[shared].reset_index() for model in models]


def paired_differences(first: pd.DataFrame, second: pd.DataFrame, classes: Sequence[str]) -> dict[str, Estimate]:
    """First minus second, with both resampled on the same patients."""
    of_first, of_second = statistics_of(first, classes), statistics_of(second, classes)

    def differences(weights: np.ndarray) -> dict[str, np.ndarray]:
        one, other = of_first(weights), of_second(weights)
        return {name: one[name] - other[name] for name in HEADLINE_METRICS}

    return resampled(differences, units_of(first["patient"]))
