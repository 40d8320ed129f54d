"""Fitting one estimator of a clinical model, and predicting from its first trees.

This is what worker processes run. It lies outside `lightning_modules` so that they need not import torch.
"""

import inspect
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.tree import DecisionTreeClassifier

# An ensemble asks for this signature five times for each tree. Worked out anew, it is a fifth of a small forest's time.
DecisionTreeClassifier.__init__.__signature__ = inspect.signature(DecisionTreeClassifier.__init__)


class TrainingRows(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None


def fit_estimator(estimator: Any, rows: TrainingRows) -> Any:
    # scikit-learn would check its input again for each tree, which on a small table takes a tenth of the time.
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        return estimator.fit(rows.features, rows.labels, sample_weight=rows.weights)


def predict_held_out(
    estimator: Any, rows: TrainingRows, held_out: np.ndarray, tree_counts: Sequence[int | None]
) -> list[np.ndarray]:
    """Fit once, and give the probabilities of a model with each number of trees. None is the whole model."""
    fit_estimator(estimator, rows)
    return [_predict_from_first(count, estimator, held_out).astype(float) for count in tree_counts]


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
