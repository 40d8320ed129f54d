"""Fitting the clinical models, each behind the same preparation."""

from dataclasses import dataclass
from typing import Any, Self

import catboost
import numpy as np
import torch
import xgboost
from imblearn import FunctionSampler
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import Pipeline
from scipy.stats import rankdata
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from giemsa.lightning_modules.tables.extraction import extract_predictor, extract_preparation
from giemsa.lightning_modules.tables.models import Balancing, ModelName
from giemsa.lightning_modules.tables.predictors import FittedPipeline
from giemsa.schema import Column

# These keep a large table's forest to tens of megabytes; a small table never reaches them.
_MAX_LEAVES = 1000
_MAX_ROWS_A_TREE = 20_000
_ROWS_WORTH_THREADS = 5000


class SpearmanSelector(SelectorMixin, BaseEstimator):
    """Keeps the columns whose rank correlation with the target reaches `threshold`, and always the best one."""

    def __init__(self, threshold: float = 0.0) -> None:
        self.threshold = threshold

    def fit(self, values: np.ndarray, labels: np.ndarray) -> Self:
        ranks, target = rankdata(values, axis=0), labels - labels.mean()
        ranks -= ranks.mean(axis=0)
        norms = np.linalg.norm(ranks, axis=0) * np.linalg.norm(target)
        strength = np.abs(target @ ranks) / np.maximum(norms, 1e-12)
        self.n_features_in_ = values.shape[1]
        self.support_ = strength >= min(self.threshold, strength.max())
        return self

    def _get_support_mask(self) -> np.ndarray:
        return self.support_


class NamedModel(ClassifierMixin, BaseEstimator):
    """One of the six models. It is built in `fit`, since its limits and class weights depend on the rows it gets."""

    def __init__(self, name: ModelName, parameters: dict[str, Any], weigh_classes: bool, seed: int) -> None:
        self.name, self.parameters, self.weigh_classes, self.seed = name, parameters, weigh_classes, seed

    def fit(self, features: np.ndarray, labels: np.ndarray) -> Self:
        weights = compute_sample_weight("balanced", labels) if self.weigh_classes else None
        self.classes_ = np.unique(labels)
        self.estimator_ = _estimator(self.name, self.parameters, self.seed, len(labels))
        self.estimator_.fit(features, labels, sample_weight=weights)
        if self.name == "random_forest":
            self.estimator_.set_params(n_jobs=1)  # Threads would add the trees up in a varying order.
        return self

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.estimator_.predict(features)

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return self.estimator_.predict_proba(features).astype(float)


@dataclass(frozen=True)
class Recipe:
    """Imputation, selection, scaling, balancing and a model. All of it sees only the rows given to `fit`."""

    model: ModelName
    parameters: dict[str, Any]
    columns: list[Column]
    balancing: Balancing
    spearman_threshold: float
    seed: int

    def build_pipeline(self) -> Pipeline:
        return Pipeline(
            [
                ("encode", _encoder(self.columns)),
                ("select", SpearmanSelector(self.spearman_threshold)),
                ("scale", StandardScaler()),
                ("balance", FunctionSampler(func=_resample, kw_args={"balancing": self.balancing, "seed": self.seed})),
                ("model", NamedModel(self.model, self.parameters, self.balancing == "class_weights", self.seed)),
            ]
        )

    def fit(self, values: np.ndarray, labels: np.ndarray) -> FittedPipeline:
        steps = self.build_pipeline().fit(values, labels).named_steps
        return FittedPipeline(extract_preparation(steps), extract_predictor(self.model, steps["model"].estimator_))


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


def _estimator(name: ModelName, parameters: dict[str, Any], seed: int, n_rows: int) -> Any:
    threads = torch.get_num_threads() if n_rows >= _ROWS_WORTH_THREADS else 1
    parameters = {"random_state": seed, **parameters}
    if name == "logistic_regression":
        return LogisticRegression(max_iter=2000, **parameters)
    if name == "random_forest":
        rows = _MAX_ROWS_A_TREE if n_rows > _MAX_ROWS_A_TREE else None
        return ensemble.RandomForestClassifier(
            max_leaf_nodes=_MAX_LEAVES, max_samples=rows, n_jobs=threads, **parameters
        )
    if name == "adaboost":
        return ensemble.AdaBoostClassifier(**parameters)
    if name == "gradient_boosting":
        return ensemble.GradientBoostingClassifier(subsample=min(1.0, _MAX_ROWS_A_TREE / n_rows), **parameters)
    if name == "xgboost":
        return xgboost.XGBClassifier(n_jobs=threads, **parameters)
    return catboost.CatBoostClassifier(verbose=False, allow_writing_files=False, thread_count=threads, **parameters)
