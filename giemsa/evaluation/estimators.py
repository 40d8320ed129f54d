"""Fitting one estimator of a clinical model, and predicting from its first trees.

This is what worker processes run. It lies outside `lightning_modules` so that they need not import torch.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

WORKER_MODULES = (__name__, "catboost", "xgboost")
# An ensemble asks for this signature five times for each tree. Working it out each time slows a small one by a sixth.
DecisionTreeClassifier.__init__.__signature__ = inspect.signature(DecisionTreeClassifier.__init__)


class TrainingRows(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None


def fit_estimator(estimator: Any, rows: TrainingRows) -> Any:
    with _without_checks():
        return estimator.fit(rows.features, rows.labels, sample_weight=rows.weights)


def predict_held_out(
    estimator: Any, rows: TrainingRows, held_out: np.ndarray, tree_counts: Sequence[int | None]
) -> list[np.ndarray]:
    """Fit once, and give the probabilities of a model with each number of trees. None is the whole model."""
    if isinstance(estimator, RandomForestClassifier) and rows.weights is None and estimator.max_samples is None:
        with _without_checks():
            totals = enumerate(accumulate(_votes_of_trees(estimator, rows, held_out)), start=1)
            counts = [count or estimator.n_estimators for count in tree_counts]
            means = {count: total / count for count, total in totals if count in counts}
        return [means[count] for count in counts]
    fit_estimator(estimator, rows)
    return [_predict_from_first(count, estimator, held_out).astype(float) for count in tree_counts]


def _without_checks() -> AbstractContextManager[None]:
    """scikit-learn would check its input again for each tree, which on a small table takes a tenth of the time."""
    return sklearn.config_context(assume_finite=True, skip_parameter_validation=True)


def _votes_of_trees(forest: RandomForestClassifier, rows: TrainingRows, held_out: np.ndarray) -> Iterator[np.ndarray]:
    """Grow the trees that the forest would. On a small table, its own loop takes longer than the trees do."""
    settings = {name: getattr(forest, name) for name in forest.estimator_params}
    features, held_out = rows.features.astype(np.float32), np.ascontiguousarray(held_out, dtype=np.float32)
    random, n_rows = np.random.RandomState(forest.random_state), len(features)
    tree = DecisionTreeClassifier(**settings | {"random_state": random})
    for seed in random.randint(np.iinfo(np.int32).max, size=forest.n_estimators):
        random.seed(seed)
        times_drawn = np.bincount(random.randint(0, n_rows, n_rows), minlength=n_rows)
        random.seed(seed)
        tree.fit(features, rows.labels, sample_weight=times_drawn, check_input=False)
        yield tree.predict_proba(held_out, check_input=False)


def _predict_from_first(count: int | None, estimator: Any, features: np.ndarray) -> np.ndarray:
    library = type(estimator).__module__.partition(".")[0]
    if library == "catboost":
        return estimator.predict_proba(features, ntree_end=count or 0, thread_count=1)
    if library == "xgboost":
        return estimator.predict_proba(features, iteration_range=(0, count or 0))
    if count is not None:
        estimator = copy(estimator)
        estimator.estimators_ = estimator.estimators_[:count]
        if hasattr(estimator, "estimator_weights_"):
            estimator.estimator_weights_ = estimator.estimator_weights_[:count]
    return estimator.predict_proba(features)
