"""Metrics of a predictions table. Each takes sample weights, so that all resamples are computed at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from giemsa.evaluation.intervals import Estimate, Statistics, estimate, resampled, summing, units_of, wilson
from giemsa.evaluation.predictions import indices_of, probabilities_of

CALIBRATION_BINS = 10
HEADLINE_METRICS = ("accuracy", "sensitivity", "specificity", "roc_auc")
PER_CLASS = ("precision", "recall", "f1")


def measure(table: pd.DataFrame, classes: Sequence[str]) -> dict[str, Any]:
    """All metrics with intervals. With more than two classes, each is the mean of one class against the rest."""
    return measure_each([table], classes)[0]


def measure_each(tables: Sequence[pd.DataFrame], classes: Sequence[str]) -> list[dict[str, Any]]:
    """`measure` for several models' calls on the same samples. They share the resamples, which are slow to draw."""
    each = [statistics_of(table, classes) for table in tables]

    def statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
        return {f"{index}:{name}": values for index, one in enumerate(each) for name, values in one(weights).items()}

    estimates: list[dict[str, Estimate]] = [{} for _ in tables]
    for key, value in resampled(statistics, units_of(tables[0]["patient"])).items():
        index, name = key.split(":")
        estimates[int(index)][name] = value
    return [_completed(own, table, classes) for own, table in zip(estimates, tables, strict=True)]


def _completed(estimates: dict[str, Estimate], table: pd.DataFrame, classes: Sequence[str]) -> dict[str, Any]:
    labels, calls = indices_of(table["label"], classes), indices_of(table["prediction"], classes)
    confusion = np.bincount(labels * len(classes) + calls, minlength=len(classes) ** 2).reshape(len(classes), -1)
    shares = {"accuracy": len(table), "coverage": len(table), "accuracy_not_referred": int((~table["refer"]).sum())}
    for index in range(len(classes)):
        shares |= {f"recall/{index}": confusion[index].sum(), f"precision/{index}": confusion[:, index].sum()}
    if len(classes) == 2:
        shares |= {
            "sensitivity": shares["recall/1"],
            "specificity": shares["recall/0"],
            "precision": shares["precision/1"],
        }
    for name, total in shares.items():
        estimates[name] = _no_narrower_than_wilson(estimates[name], total)
    for name, low in _lows_without_errors(confusion.sum(axis=1)).items():
        if np.isclose(estimates[name]["low"] or 0, 1):
            estimates[name]["low"] = low
    per_class = {
        name: {"n": int(confusion[index].sum())} | {metric: estimates.pop(f"{metric}/{index}") for metric in PER_CLASS}
        for index, name in enumerate(classes)
    }
    patients = int(table["patient"][table["patient"] != ""].nunique())
    return {"n": len(table), "patients": patients, **estimates, "per_class": per_class, "confusion": confusion.tolist()}


def measure_splits(table: pd.DataFrame, classes: Sequence[str]) -> dict[str, Any]:
    return {name: measure(part, classes) for name in ("test", "val") if len(part := table[table["split"] == name])}


def statistics_of(table: pd.DataFrame, classes: Sequence[str]) -> Statistics:
    n_classes = len(classes)
    labels, calls = indices_of(table["label"], classes), indices_of(table["prediction"], classes)
    probabilities = probabilities_of(table, classes)
    truth = np.eye(n_classes)[labels]
    scored = _scored_classes(np.bincount(labels, minlength=n_classes))
    cells = summing(labels * n_classes + calls, n_classes**2)
    rankings = [Ranking(probabilities[:, index], truth[:, index]) for index in scored]
    confidence, hit = confidence_and_hit(probabilities, labels)
    gaps = summing(calibration_bin(confidence), CALIBRATION_BINS, hit - confidence)
    squared_error = ((probabilities - truth) ** 2).sum(axis=1) / (2 if n_classes == 2 else 1)
    decided = ~table["refer"].to_numpy(dtype=bool)
    summed = np.column_stack([np.ones(len(table)), squared_error, decided, decided & (labels == calls)])

    def statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
        total, errors, not_referred, right_not_referred = (weights @ summed).T
        roc_auc, average_precision = np.mean([ranking.areas(weights) for ranking in rankings], axis=0)
        return {
            **_from_confusion((weights @ cells).reshape(-1, n_classes, n_classes), scored),
            "roc_auc": roc_auc,
            "average_precision": average_precision,
            "brier": errors / total,
            "calibration_error": np.abs(weights @ gaps).sum(axis=1) / total,
            "coverage": not_referred / total,
            "accuracy_not_referred": right_not_referred / not_referred,
        }

    return statistics


def confidence_and_hit(probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What calibration compares: the probability of infection, or with more classes that of the likeliest."""
    if probabilities.shape[1] == 2:
        return probabilities[:, 1], (labels == 1).astype(float)
    return probabilities.max(axis=1), (probabilities.argmax(axis=1) == labels).astype(float)


def calibration_bin(confidence: np.ndarray) -> np.ndarray:
    return np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)


def _scored_classes(class_sizes: np.ndarray) -> list[int]:
    """The infected class of two, or else every class that has samples."""
    return [1] if len(class_sizes) == 2 else np.flatnonzero(class_sizes).tolist()


def _from_confusion(confusion: np.ndarray, scored: list[int]) -> dict[str, np.ndarray]:
    hits = np.einsum("rcc->rc", confusion)
    actual, called = confusion.sum(axis=2), confusion.sum(axis=1)
    total, correct = actual.sum(axis=1), hits.sum(axis=1)
    recall = hits / actual
    # A class that is never called has precision 0, as in scikit-learn.
    precision = np.where(called > 0, hits / called, np.where(actual > 0, 0.0, np.nan))
    f1 = 2 * hits / (actual + called)
    specificity = 1 - (called - hits) / (total[:, None] - actual)
    by_chance = (actual * called).sum(axis=1)
    spread = np.sqrt((total**2 - (called**2).sum(axis=1)) * (total**2 - (actual**2).sum(axis=1)))
    per_class = {"precision": precision, "recall": recall, "f1": f1}
    return {
        "accuracy": correct / total,
        "balanced_accuracy": recall[:, scored if len(scored) > 1 else slice(None)].mean(axis=1),
        "sensitivity": recall[:, scored].mean(axis=1),
        "specificity": specificity[:, scored].mean(axis=1),
        "precision": precision[:, scored].mean(axis=1),
        "f1": f1[:, scored].mean(axis=1),
        "mcc": np.where(
            spread > 0, (correct * total - by_chance) / spread, np.where(actual.max(axis=1) < total, 0.0, np.nan)
        ),
        "kappa": (correct * total - by_chance) / (total**2 - by_chance),
        **{f"{name}/{index}": column for name, values in per_class.items() for index, column in enumerate(values.T)},
    }


class Ranking:
    """One class against the rest, with tied scores taken together."""

    def __init__(self, score: np.ndarray, positive: np.ndarray) -> None:
        # Both curves rise only at the scores of positive samples, so only those are levels.
        levels = np.unique(-score[positive > 0])
        level_of = np.searchsorted(levels, -score)
        is_tied = np.isin(-score, levels)
        self.positives, self.negatives, self.tied = (
            summing(level_of, len(levels) + 1, members)
            for members in (positive, 1 - positive, (1 - positive) * is_tied)
        )

    def areas(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ROC AUC and average precision."""
        positives, false = weights @ self.positives, (weights @ self.negatives).cumsum(axis=1)
        true = positives.cumsum(axis=1)
        misordered = np.einsum("rl,rl->r", positives, false - weights @ self.tied / 2)
        precisions = np.einsum("rl,rl->r", positives, true / np.maximum(true + false, 1))
        return 1 - misordered / (true[:, -1] * false[:, -1]), precisions / true[:, -1]


def _no_narrower_than_wilson(share: Estimate, total: int) -> Estimate:
    """Resampling a set with no errors would claim 100% to 100%."""
    value, low, high = share["value"], share["low"], share["high"]
    if value is None or low is None or high is None or not total:
        return share
    floor, ceiling = wilson(np.array(round(value * total)), np.array(total))
    return estimate(value, min(low, float(floor)), max(high, float(ceiling)))


def _lows_without_errors(class_sizes: np.ndarray) -> dict[str, float]:
    """For scores that are perfect in every resample: those of a model whose every recall is Wilson's lowest."""
    hits = class_sizes * wilson(class_sizes, np.maximum(class_sizes, 1))[0]
    others = 1 - np.eye(len(class_sizes))
    confusion = np.diag(hits) + others * (class_sizes - hits)[:, None] / others.sum(axis=1)
    scored = _scored_classes(class_sizes)
    with np.errstate(divide="ignore", invalid="ignore"):
        lows = {name: float(values[0]) for name, values in _from_confusion(confusion[None], scored).items()}
    # The areas under curves that have that model as their only point.
    lows["roc_auc"] = (lows["sensitivity"] + lows["specificity"]) / 2
    lows["average_precision"] = lows["precision"] * lows["sensitivity"]
    return lows
