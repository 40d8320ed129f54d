"""Random search by cross-validation, on training rows alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterGrid, ParameterSampler

from giemsa.lightning_modules.table_models import SEARCH_SPACES
from giemsa.lightning_modules.table_pipelines import Recipe


@dataclass
class Folds:
    values: np.ndarray
    labels: np.ndarray
    fold_of: np.ndarray

    def out_of_fold(self, recipe: Recipe) -> np.ndarray:
        """Each row's probability from a pipeline that was fitted without its fold."""
        probability = np.empty(len(self.labels))
        for fold in np.unique(self.fold_of):
            held = self.fold_of == fold
            probability[held] = recipe.fit(self.values[~held], self.labels[~held]).probability(self.values[held])
        return probability

    def mean_auc(self, probability: np.ndarray) -> float:
        folds = (self.fold_of == fold for fold in np.unique(self.fold_of))
        return float(np.mean([roc_auc_score(self.labels[held], probability[held]) for held in folds]))

    def thinned(self, most: int, seed: int) -> "Folds":
        """About `most` rows in the same folds. A rare class keeps up to its even share of them."""
        if len(self.labels) <= most:
            return self
        cells = self.fold_of * 2 + self.labels
        random, each = np.random.default_rng(seed), most // len(np.unique(cells))
        kept = np.concatenate([random.permutation(np.flatnonzero(cells == cell))[:each] for cell in np.unique(cells)])
        return Folds(self.values[kept], self.labels[kept], self.fold_of[kept])


def tuned(recipe: Recipe, folds: Folds, candidates: int, on_candidate: Callable[[float], None]) -> tuple[Recipe, float]:
    """The recipe with the best of `candidates` random settings, and its mean AUC over the folds."""
    space = SEARCH_SPACES[recipe.model]
    settings = ParameterSampler(space, min(candidates, len(ParameterGrid(space))), random_state=recipe.seed)
    scored = []
    for parameters in settings:
        candidate = replace(recipe, parameters=parameters)
        scored.append((candidate, folds.mean_auc(folds.out_of_fold(candidate))))
        on_candidate(1 / len(settings))
    return max(scored, key=lambda pair: pair[1])
