"""Random search by cross-validation, on training rows alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from imblearn.pipeline import Pipeline
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterGrid, PredefinedSplit, RandomizedSearchCV, cross_val_predict

from giemsa.lightning_modules.tables.models import SEARCH_SPACES
from giemsa.lightning_modules.tables.pipelines import Recipe


@dataclass
class Folds:
    values: np.ndarray
    labels: np.ndarray
    fold_of: np.ndarray

    def out_of_fold(self, recipe: Recipe) -> np.ndarray:
        """Each row's probability from a pipeline that was fitted without its fold."""
        pipeline, folds = recipe.build_pipeline(), PredefinedSplit(self.fold_of)
        return cross_val_predict(pipeline, self.values, self.labels, cv=folds, method="predict_proba")

    def subsample(self, most: int, seed: int) -> "Folds":
        """About `most` rows in the same folds. A rare class keeps up to its even share of them."""
        if len(self.labels) <= most:
            return self
        cells = self.fold_of * 2 + self.labels
        random, each = np.random.default_rng(seed), most // len(np.unique(cells))
        kept = np.concatenate([random.permutation(np.flatnonzero(cells == cell))[:each] for cell in np.unique(cells)])
        return Folds(self.values[kept], self.labels[kept], self.fold_of[kept])


def search_parameters(
    recipe: Recipe, folds: Folds, candidates: int, on_progress: Callable[[float], None]
) -> tuple[Recipe, float]:
    """The recipe with the best of `candidates` random settings, and its mean AUC over the folds."""
    grid, splitter = list(ParameterGrid(SEARCH_SPACES[recipe.model])), PredefinedSplit(folds.fold_of)
    candidates = min(candidates, len(grid))

    def score(pipeline: Pipeline, values: np.ndarray, labels: np.ndarray) -> float:
        on_progress(1 / (candidates * splitter.get_n_splits()))
        return roc_auc_score(labels, pipeline.predict_proba(values)[:, 1])

    search = RandomizedSearchCV(
        recipe.build_pipeline(),
        {"model__parameters": grid},
        n_iter=candidates,
        scoring=score,
        cv=splitter,
        refit=False,
        error_score="raise",
        random_state=recipe.seed,
    ).fit(folds.values, folds.labels)
    return replace(recipe, parameters=search.best_params_["model__parameters"]), float(search.best_score_)
