"""Taking the arrays out of fitted estimators.

Only documented attributes are read, so the same code serves live estimators and the records of a format-1 archive.
"""

import tempfile
from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from giemsa.lightning_modules.tables.models import ModelName
from giemsa.lightning_modules.tables.predictors import NONE, Booster, Linear, Predictor, Preparation, Tree, Trees
from giemsa.runtime.cache import cache_root


def extract_preparation(steps: Mapping[str, Any]) -> Preparation:
    encoders = {name: (encoder, columns) for name, encoder, columns in steps["encode"].transformers_}
    features: list[tuple[int, int, float]] = []
    # An encoder without columns is never fitted.
    imputer, columns = encoders["plain"]
    if len(columns):
        features += [(column, NONE, median) for column, median in zip(columns, imputer.statistics_, strict=True)]
    encoder, columns = encoders["categories"]
    if len(columns):
        for column, levels in zip(columns, dict(encoder.steps)["one_hot"].categories_, strict=True):
            features += [(column, level, 0.0) for level in levels]
    source, level, fill = np.array(features, dtype=float)[steps["select"].support_].T.copy()
    return Preparation(
        source.astype(np.int32), level.astype(np.int32), fill, steps["scale"].mean_, steps["scale"].scale_
    )


def extract_predictor(name: ModelName, estimator: Any) -> Predictor:
    if name == "logistic_regression":
        return Linear(estimator.coef_, estimator.intercept_)
    if name == "xgboost":
        return Booster(name, np.frombuffer(estimator.get_booster().save_raw("ubj"), np.uint8))
    if name == "catboost":
        with tempfile.TemporaryDirectory(dir=cache_root()) as folder:
            estimator.save_model(f"{folder}/model")
            return Booster(name, np.fromfile(Path(folder, "model"), np.uint8))
    if name == "gradient_boosting":
        return _extract_gradient_boosting(estimator)
    trees = [member.tree_ for member in estimator.estimators_]
    n_classes = trees[0].value.shape[2]
    scored = [1] if n_classes == 2 else list(range(n_classes))
    start = np.zeros(len(scored))
    if name == "random_forest":
        shares = [_with_values(tree, tree.value[:, 0, scored]) for tree in trees]
        return Trees.join(shares, start, len(trees), "probability")
    # AdaBoost stops at a perfect fit, and then has more weights than trees.
    weights = estimator.estimator_weights_
    votes = [
        _with_values(tree, np.where(tree.value.argmax(axis=2) == scored, weight, -weight / (n_classes - 1)))
        for tree, weight in zip(trees, weights, strict=False)
    ]
    return Trees.join(votes, start, weights.sum() * (0.5 if n_classes == 2 else n_classes - 1))


def _extract_gradient_boosting(estimator: Any) -> Trees:
    """Each stage has a tree for each score."""
    prior = estimator.init_.class_prior_
    start = logit(prior[1:]) if len(prior) == 2 else np.log(prior)
    trees = [member.tree_ for stage in estimator.estimators_ for member in stage]
    own_score = cycle(np.eye(len(start)))
    steps = [_with_values(tree, estimator.learning_rate * tree.value[:, 0] * next(own_score)) for tree in trees]
    return Trees.join(steps, start)


def _with_values(tree: Any, values: np.ndarray) -> Tree:
    return Tree(tree.children_left, tree.children_right, tree.feature, tree.threshold, values)
