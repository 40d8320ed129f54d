"""The clinical models by name, and the settings that the search tries."""

from typing import Any, Literal

from sklearn.model_selection import ParameterGrid, ParameterSampler

ModelName = Literal["logistic_regression", "random_forest", "adaboost", "gradient_boosting", "xgboost", "catboost"]
Balancing = Literal["none", "oversample", "smote", "class_weights"]
Variant = Literal["unbalanced", "balanced", "tuned"]

TITLES: dict[ModelName, str] = {
    "logistic_regression": "Logistic regression",
    "random_forest": "Random forest",
    "adaboost": "AdaBoost",
    "gradient_boosting": "Gradient boosting",
    "xgboost": "XGBoost",
    "catboost": "CatBoost",
}
_BOOSTING: dict[str, list[Any]] = {"n_estimators": [100, 200, 300], "learning_rate": [0.01, 0.1, 0.2]}
SEARCH_SPACES: dict[ModelName, dict[str, list[Any]]] = {
    "logistic_regression": {"C": [0.01, 0.1, 1.0, 10.0]},
    "random_forest": {
        "n_estimators": [100, 200, 300],
        "max_depth": [None, 10, 20, 30],
        "min_samples_split": [2, 5, 10],
        "min_samples_leaf": [1, 2, 4],
    },
    "adaboost": {"n_estimators": [50, 100, 150], "learning_rate": [0.01, 0.1, 0.2, 1.0]},
    "gradient_boosting": {**_BOOSTING, "max_depth": [3, 4, 5]},
    "xgboost": {**_BOOSTING, "max_depth": [3, 4, 5], "gamma": [0.0, 0.1, 0.2]},
    "catboost": {**_BOOSTING, "max_depth": [4, 6, 8]},
}


def count_candidates(name: ModelName, most: int) -> int:
    """A small search space is tried in full."""
    return min(most, len(ParameterGrid(SEARCH_SPACES[name])))


def draw_parameters(name: ModelName, most: int, seed: int) -> list[dict[str, Any]]:
    drawn = ParameterSampler(SEARCH_SPACES[name], count_candidates(name, most), random_state=seed)
    return [dict(sorted(parameters.items())) for parameters in drawn]
