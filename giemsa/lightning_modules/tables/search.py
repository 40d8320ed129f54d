"""Random search by cross-validation, on training rows alone.

It chooses what scikit-learn's `RandomizedSearchCV` would. That class keeps no out-of-fold predictions, which the
calibration needs, and does not start its workers as `run_in_processes` does, so a stop signal would kill them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import roc_auc_score

from giemsa.lightning_modules.tables.models import ModelName, draw_parameters
from giemsa.lightning_modules.tables.pipelines import Recipe, fit_pipelines


@dataclass
class Trial:
    """A recipe, each row's probabilities from a fit without its fold, and the mean AUC over the folds."""

    recipe: Recipe
    out_of_fold: np.ndarray
    auc: float


@dataclass
class Folds:
    values: np.ndarray
    labels: np.ndarray
    fold_of: np.ndarray

    def subsample(self, most: int, seed: int) -> "Folds":
        """About `most` rows in the same folds. A rare class keeps up to its even share of them."""
        if len(self.labels) <= most:
            return self
        cells = self.fold_of * (self.labels.max() + 1) + self.labels
        random, each = np.random.default_rng(seed), max(1, most // len(np.unique(cells)))
        kept = np.concatenate([random.permutation(np.flatnonzero(cells == cell))[:each] for cell in np.unique(cells)])
        return Folds(self.values[kept], self.labels[kept], self.fold_of[kept])

    def cross_validate(
        self, recipes: Sequence[Recipe], on_progress: Callable[[float], None] = lambda share: None
    ) -> list[Trial]:
        """The recipes differ only in their model and its parameters."""
        held_out = [self.fold_of == fold for fold in np.unique(self.fold_of)]
        probabilities = np.empty((len(recipes), len(self.labels), self.labels.max() + 1))
        for rows in held_out:
            for index, pipeline in enumerate(fit_pipelines(recipes, self.values[~rows], self.labels[~rows])):
                probabilities[index, rows] = pipeline.probabilities(self.values[rows])
                on_progress(1 / (len(recipes) * len(held_out)))
        return [
            Trial(recipe, found, float(np.mean([_auc(self.labels[rows], found[rows]) for rows in held_out])))
            for recipe, found in zip(recipes, probabilities, strict=True)
        ]


def search_parameters(
    recipes: Sequence[Recipe], folds: Folds, candidates: int, on_progress: Callable[[float], None] = lambda share: None
) -> dict[ModelName, Trial]:
    """For each recipe's model, the best of `candidates` random settings. A tie goes to the one drawn first."""
    drawn = [
        replace(recipe, parameters=parameters)
        for recipe in recipes
        for parameters in draw_parameters(recipe.model, candidates, recipe.seed)
    ]
    trials = folds.cross_validate(drawn, on_progress)
    return {
        recipe.model: max((trial for trial in trials if trial.recipe.model == recipe.model), key=lambda t: t.auc)
        for recipe in recipes
    }


def _auc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """With more than two classes, the mean of each against the rest."""
    return roc_auc_score(
        labels, probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities, multi_class="ovr"
    )
