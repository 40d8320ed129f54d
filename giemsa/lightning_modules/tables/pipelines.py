"""Fitting the clinical models, each behind the same preparation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import catboost
import numpy as np
import xgboost
from imblearn.over_sampling import SMOTE, RandomOverSampler
from joblib import delayed
from scipy.stats import rankdata
from sklearn import ensemble
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin, r_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from giemsa.lightning_modules.tables.extraction import extract_predictor, extract_preparation
from giemsa.lightning_modules.tables.models import Balancing, ModelName
from giemsa.lightning_modules.tables.predictors import FittedPipeline, Preparation
from giemsa.runtime.workers import run_in_processes
from giemsa.schema import Column

WORKER_MODULES = ("sklearn.ensemble", "catboost", "xgboost")
# These keep a large table's forest to tens of megabytes; a small table never reaches them.
_MAX_LEAVES = 1000
_MAX_ROWS_A_TREE = 20_000
# A round of boosting costs as much again for each class, so with more than two it tries fewer splits.
_FOR_MORE_CLASSES: dict[ModelName, dict[str, Any]] = {
    "gradient_boosting": {"max_features": "sqrt"},
    "xgboost": {"max_bin": 64},
    "catboost": {"border_count": 32},
}


class TrainingRows(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None


class SpearmanSelector(SelectorMixin, BaseEstimator):
    """Keeps the columns whose rank correlation with the target reaches `threshold`, and always the best one.

    More than two classes have no order, so a column's correlation is its strongest with one class against the rest.
    """

    def __init__(self, threshold: float = 0.0) -> None:
        self.threshold = threshold

    def fit(self, values: np.ndarray, labels: np.ndarray) -> Self:
        # Centred here, since `r_regression` can otherwise round a constant column's correlation to infinity.
        ranks = rankdata(values, axis=0) - (len(values) + 1) / 2
        strength = np.abs([r_regression(ranks, labels == label) for label in np.unique(labels)]).max(axis=0)
        self.n_features_in_ = values.shape[1]
        self.support_ = strength >= min(self.threshold, strength.max())
        return self

    def _get_support_mask(self) -> np.ndarray:
        return self.support_


@dataclass(frozen=True)
class Recipe:
    """Imputation, selection, scaling, balancing and a model. All of it sees only the rows that it is given."""

    model: ModelName
    parameters: dict[str, Any]
    columns: list[Column]
    balancing: Balancing
    spearman_threshold: float
    seed: int

    def build_preparation(self) -> Pipeline:
        selector = SpearmanSelector(self.spearman_threshold)
        return Pipeline([("encode", _encoder(self.columns)), ("select", selector), ("scale", StandardScaler())])

    def prepare(self, values: np.ndarray, labels: np.ndarray) -> tuple[Preparation, TrainingRows]:
        steps = self.build_preparation()
        features, labels = _resample(steps.fit_transform(values, labels), labels, self.balancing, self.seed)
        weights = compute_sample_weight("balanced", labels) if self.balancing == "class_weights" else None
        return extract_preparation(steps.named_steps), TrainingRows(features, labels, weights)

    def build_estimator(self, rows: TrainingRows) -> Any:
        """It uses one thread, since several are fitted side by side."""
        parameters, n_rows = {"random_state": self.seed, **self.parameters}, len(rows.labels)
        if self.model == "logistic_regression":
            return LogisticRegression(max_iter=2000, **parameters)
        if self.model == "random_forest":
            drawn = _MAX_ROWS_A_TREE if n_rows > _MAX_ROWS_A_TREE else None
            return ensemble.RandomForestClassifier(max_leaf_nodes=_MAX_LEAVES, max_samples=drawn, **parameters)
        if self.model == "adaboost":
            return ensemble.AdaBoostClassifier(**parameters)
        if rows.labels.max() > 1:
            parameters = _FOR_MORE_CLASSES[self.model] | parameters
        if self.model == "gradient_boosting":
            return ensemble.GradientBoostingClassifier(subsample=min(1.0, _MAX_ROWS_A_TREE / n_rows), **parameters)
        if self.model == "xgboost":
            return xgboost.XGBClassifier(n_jobs=1, **parameters)
        return catboost.CatBoostClassifier(verbose=False, allow_writing_files=False, thread_count=1, **parameters)

    def fit(self, values: np.ndarray, labels: np.ndarray) -> FittedPipeline:
        (pipeline,) = fit_pipelines([self], values, labels)
        return pipeline


def fit_pipelines(recipes: Sequence[Recipe], values: np.ndarray, labels: np.ndarray) -> Iterator[FittedPipeline]:
    """The recipes differ only in their model, its parameters and their balancing."""
    by_balancing = {recipe.balancing: recipe for recipe in recipes}
    prepared = {balancing: recipe.prepare(values, labels) for balancing, recipe in by_balancing.items()}
    inputs = [(recipe, *prepared[recipe.balancing]) for recipe in recipes]
    # A worker gets only the library's own objects, since one of ours would make it import torch.
    tasks = (
        delayed(recipe.build_estimator(rows).fit)(rows.features, rows.labels, sample_weight=rows.weights)
        for recipe, _, rows in inputs
    )
    fitted = run_in_processes(tasks, WORKER_MODULES)
    for (recipe, preparation, _), estimator in zip(inputs, fitted, strict=True):
        yield FittedPipeline(preparation, extract_predictor(recipe.model, estimator))


def _resample(features: np.ndarray, labels: np.ndarray, balancing: Balancing, seed: int) -> tuple[np.ndarray, ...]:
    fewest = int(np.bincount(labels).min())
    if balancing == "smote" and fewest > 1:
        return SMOTE(random_state=seed, k_neighbors=min(5, fewest - 1)).fit_resample(features, labels)
    if balancing in ("oversample", "smote"):
        return RandomOverSampler(random_state=seed).fit_resample(features, labels)
    return features, labels


def _encoder(columns: list[Column]) -> ColumnTransformer:
    plain = [index for index, column in enumerate(columns) if column.kind != "category"]
    categories = [index for index, column in enumerate(columns) if column.kind == "category"]
    levels = [np.arange(len(columns[index].levels), dtype=float) for index in categories]
    # A missing category sets none of its column's indicators.
    one_hot = OneHotEncoder(categories=levels, handle_unknown="ignore", sparse_output=False)
    unknown = SimpleImputer(strategy="constant", fill_value=-1, keep_empty_features=True)
    return ColumnTransformer(
        [
            ("plain", SimpleImputer(strategy="median", keep_empty_features=True), plain),
            ("categories", Pipeline([("unknown", unknown), ("one_hot", one_hot)]), categories),
        ]
    )
