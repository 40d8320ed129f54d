"""Fitted clinical models as plain arrays, which predict without scikit-learn.

A predictor computes scores. Two classes have one score, which is the second class's; more classes have one each.
Each part checks its arrays, which may come from a file, and raises ValueError if they are malformed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax

from giemsa.errors import UserError

# In `Preparation.level`, a feature that is its column's own value; in `Trees.left` and `Trees.right`, a leaf.
NONE = -1
Score = Literal["probability", "log_odds"]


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
    """The scores are log-odds. `weights` is scores x features, and `intercept` has an entry for each score."""

    weights: np.ndarray
    intercept: np.ndarray

    def check(self, n_features: int, n_scores: int) -> None:
        _check_numbers(self.weights, (n_scores, n_features))
        _check_numbers(self.intercept, (n_scores,))

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return _from_log_odds(features @ self.weights.T + self.intercept)


class Tree(NamedTuple):
    """The arrays of `Trees` for one tree, whose nodes are numbered from its own root."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray


@dataclass
class Trees:
    """The nodes of all trees, end to end. A row's scores are `(start + the values of its leaves) / divisor`.

    `value` is nodes x scores, and `start` has an entry for each score.
    A row goes left where its feature, rounded to float32 as in training, is at most the threshold.
    """

    roots: np.ndarray
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray
    start: np.ndarray
    divisor: float
    score: Score

    @classmethod
    def join(cls, trees: Sequence[Tree], start: np.ndarray, divisor: float = 1, score: Score = "log_odds") -> Self:
        sizes = [len(tree.left) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        left, right, feature, threshold, value = map(np.concatenate, zip(*trees, strict=True))
        left, right = (np.where(child == NONE, NONE, child + np.repeat(roots, sizes)) for child in (left, right))
        roots, left, right, feature = (indices.astype(np.int32) for indices in (roots, left, right, feature))
        return cls(roots, left, right, feature, threshold, np.ascontiguousarray(value), start, float(divisor), score)

    def check(self, n_features: int, n_scores: int) -> None:
        """The compiled walk checks no index, so this is what keeps it inside the arrays and makes it end."""
        _check_vectors([self.roots], [])
        _check_vectors([self.left, self.right, self.feature], [self.threshold])
        _check_numbers(self.value, (len(self.left), n_scores))
        _check_numbers(self.start, (n_scores,))
        _require((self.roots >= 0) & (self.roots < len(self.left)), "a tree has no root")
        splits = np.flatnonzero(self.left != NONE)
        for children in (self.left[splits], self.right[splits]):
            _require((children > splits) & (children < len(self.left)), "a node's children do not follow it")
        _require((self.feature[splits] >= 0) & (self.feature[splits] < n_features), "a node splits on no feature")
        _require(0 < self.divisor < np.inf, "the trees' scores are not finite")
        _require(self.score in ("probability", "log_odds"), "the trees' kind of score is unknown")
        if self.score == "probability":
            is_mean = not self.start.any() and self.divisor == len(self.roots)
            _require(is_mean & (self.value >= 0) & (self.value <= 1), "a forest's votes are not probabilities")

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        totals = np.tile(self.start, (len(features), 1))
        nodes = (self.left, self.right, self.feature, self.threshold, self.value)
        _compile_walk()(np.ascontiguousarray(features, dtype=np.float32), totals, self.roots, *nodes)
        scores = totals / self.divisor
        return _for_each_class(scores) if self.score == "probability" else _from_log_odds(scores)


@dataclass
class Booster:
    """The bytes of an XGBoost or CatBoost model, in the format that its library promises to go on reading."""

    library: Literal["xgboost", "catboost"]
    content: np.ndarray

    def check(self, n_features: int, n_scores: int) -> None:
        _require(self.library in ("xgboost", "catboost"), "a booster's library is unknown")
        _require(self.content.dtype == np.uint8 and self.content.size > 0, "a booster is empty")

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        try:
            if self.library == "xgboost":
                return _for_each_class(self.model.inplace_predict(features).astype(float).reshape(len(features), -1))
            return self.model.predict_proba(features)
        except Exception as error:  # Each library raises its own.
            raise UserError(f"The checkpoint is damaged: {self.library} cannot use its model.") from error

    @cached_property
    def model(self) -> Any:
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

    def check(self, n_columns: int, n_classes: int) -> None:
        self.preparation.check(n_columns)
        self.predictor.check(len(self.preparation.column), 1 if n_classes == 2 else n_classes)

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Rows x classes."""
        return self.predictor.probabilities(self.preparation.transform(values))


def _from_log_odds(scores: np.ndarray) -> np.ndarray:
    return _for_each_class(expit(scores)) if scores.shape[1] == 1 else softmax(scores, axis=1)


def _for_each_class(probabilities: np.ndarray) -> np.ndarray:
    return np.hstack([1 - probabilities, probabilities]) if probabilities.shape[1] == 1 else probabilities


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
            for score in range(value.shape[1]):
                totals[row, score] += value[node, score]


@cache
def _compile_walk() -> Callable[..., None]:
    """SHAP sends millions of rows through every tree, which needs a compiled loop."""
    import numba

    return numba.njit(_add_leaf_values, nogil=True)


def _check_vectors(indices: list[np.ndarray], numbers: list[np.ndarray]) -> None:
    shape, *others = {array.shape for array in (*indices, *numbers)}
    _require(not others and len(shape) == 1 and shape[0] > 0, "its arrays differ in length, or are empty")
    _require([array.dtype == np.int32 for array in indices], "its indices are not 32-bit integers")
    for array in numbers:
        _check_numbers(array, shape)


def _check_numbers(array: np.ndarray, shape: tuple[int, ...]) -> None:
    _require(array.shape == shape, "an array has the wrong shape")
    _require(array.dtype == np.float64 and np.isfinite(array).all(), "a number is not finite")


def _require(holds: Any, fault: str) -> None:
    if not np.all(holds):
        raise ValueError(fault)
