"""Fitted clinical models as plain arrays, which predict without scikit-learn.

Each part checks its arrays, which may come from a file, and raises ValueError if they are malformed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
from scipy.special import expit

from giemsa.errors import UserError

# In `Preparation.level`, a feature that is its column's own value; in `Trees.left` and `Trees.right`, a leaf.
NONE = -1


@dataclass
class Preparation:
    """From a table's values to standardised features. Each array has an entry for each feature.

    A feature is the value of `column`, or `fill` where that is missing; or it says whether the column is `level`.
    """

    column: np.ndarray
    level: np.ndarray
    fill: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    def check(self, n_columns: int) -> None:
        _check_vectors([self.column, self.level], [self.fill, self.mean, self.scale])
        _require((self.column >= 0) & (self.column < n_columns), "a feature comes from a column that is not there")
        _require(self.scale > 0, "a feature's scale is not positive")

    def transform(self, values: np.ndarray) -> np.ndarray:
        chosen = values.take(self.column, axis=1)
        features = np.where(self.level == NONE, np.where(np.isnan(chosen), self.fill, chosen), chosen == self.level)
        return (features - self.mean) / self.scale


@dataclass
class Linear:
    weights: np.ndarray
    intercept: float

    def check(self, n_features: int) -> None:
        _check_vectors([], [self.weights])
        _require(len(self.weights) == n_features and np.isfinite(self.intercept), "the weights do not fit")

    def probability(self, features: np.ndarray) -> np.ndarray:
        return expit(features @ self.weights + self.intercept)


@dataclass
class Trees:
    """The nodes of all trees, end to end. A row's score is `(start + the values of its leaves) / divisor`.

    A row goes left where its feature, rounded to float32 as in training, is at most the threshold.
    """

    roots: np.ndarray
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray
    start: float
    divisor: float
    score: Literal["probability", "log_odds"]

    def check(self, n_features: int) -> None:
        """The compiled walk checks no index, so this is what keeps it inside the arrays and makes it end."""
        _check_vectors([self.roots], [])
        _check_vectors([self.left, self.right, self.feature], [self.threshold, self.value])
        _require((self.roots >= 0) & (self.roots < len(self.left)), "a tree has no root")
        splits = np.flatnonzero(self.left != NONE)
        for children in (self.left[splits], self.right[splits]):
            _require((children > splits) & (children < len(self.left)), "a node's children do not follow it")
        _require((self.feature[splits] >= 0) & (self.feature[splits] < n_features), "a node splits on no feature")
        _require(np.isfinite(self.start) and 0 < self.divisor < np.inf, "the trees' scores are not finite")
        _require(self.score in ("probability", "log_odds"), "the trees' kind of score is unknown")
        if self.score == "probability":
            is_mean = self.start == 0 and self.divisor == len(self.roots)
            _require(is_mean & (self.value >= 0) & (self.value <= 1), "a forest's votes are not probabilities")

    def probability(self, features: np.ndarray) -> np.ndarray:
        totals = np.full(len(features), self.start, dtype=float)
        nodes = (self.left, self.right, self.feature, self.threshold, self.value)
        _compile_walk()(np.ascontiguousarray(features, dtype=np.float32), totals, self.roots, *nodes)
        return totals / self.divisor if self.score == "probability" else expit(totals / self.divisor)


@dataclass
class Booster:
    """The bytes of an XGBoost or CatBoost model, in the format that its library promises to go on reading."""

    library: Literal["xgboost", "catboost"]
    content: np.ndarray

    def check(self, n_features: int) -> None:
        _require(self.library in ("xgboost", "catboost"), "a booster's library is unknown")
        _require(self.content.dtype == np.uint8 and self.content.size > 0, "a booster is empty")

    def probability(self, features: np.ndarray) -> np.ndarray:
        try:
            if self.library == "xgboost":
                return self._model.inplace_predict(features).astype(float)
            return self._model.predict_proba(features)[:, 1]
        except Exception as error:  # Each library raises its own.
            raise UserError(f"The checkpoint is damaged: {self.library} cannot use its model.") from error

    @cached_property
    def _model(self) -> Any:
        """Opened on first use, since each library takes a second to import."""
        if self.library == "xgboost":
            import xgboost

            return xgboost.Booster(model_file=bytearray(self.content))
        import catboost

        return catboost.CatBoostClassifier().load_model(blob=self.content.tobytes())


Predictor = Linear | Trees | Booster


@dataclass
class FittedPipeline:
    """Balancing shapes the fit only, so it is not kept; SMOTE would hold patients' rows."""

    preparation: Preparation
    predictor: Predictor

    def check(self, n_columns: int) -> None:
        self.preparation.check(n_columns)
        self.predictor.check(len(self.preparation.column))

    def probability(self, values: np.ndarray) -> np.ndarray:
        return self.predictor.probability(self.preparation.transform(values))


def _add_leaf_values(
    features: np.ndarray,
    totals: np.ndarray,
    roots: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    value: np.ndarray,
) -> None:
    for root in roots:
        for row in range(len(features)):
            # Unsigned, so that numba does not look for an index that counts from the end.
            node = np.uint32(root)
            while left[node] != NONE:
                goes_left = features[row, np.uint32(feature[node])] <= threshold[node]
                node = np.uint32(left[node] if goes_left else right[node])
            totals[row] += value[node]


@cache
def _compile_walk() -> Callable[..., None]:
    """SHAP sends millions of rows through every tree, which needs a compiled loop."""
    import numba

    return numba.njit(_add_leaf_values)


def _check_vectors(indices: list[np.ndarray], numbers: list[np.ndarray]) -> None:
    shape, *others = {array.shape for array in (*indices, *numbers)}
    _require(not others and len(shape) == 1 and shape[0] > 0, "its arrays differ in length, or are empty")
    _require([array.dtype == np.int32 for array in indices], "its indices are not 32-bit integers")
    _require([array.dtype == np.float64 and np.isfinite(array).all() for array in numbers], "a number is not finite")


def _require(holds: Any, fault: str) -> None:
    if not np.all(holds):
        raise ValueError(fault)
