"""Random search by cross-validation, on training rows alone.

It scores the candidates of scikit-learn's `RandomizedSearchCV` as that would, with less work: each fold is prepared
once, and candidates that differ only in their number of trees share one fit.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from joblib import delayed
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterGrid, ParameterSampler

from giemsa.evaluation.estimators import WORKER_MODULES, predict_held_out
from giemsa.lightning_modules.tables.models import SEARCH_SPACES, ModelName
from giemsa.lightning_modules.tables.pipelines import Recipe
from giemsa.runtime.workers import run_in_processes

# With fewer trees than this, CatBoost fits their leaves in another way.
_CATBOOST_FEW_TREES = 200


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
        prepared = [recipes[0].prepare(self.values[~rows], self.labels[~rows]) for rows in held_out]
        groups = _group_by_fit(recipes)

        def tasks() -> Iterator[object]:
            for group in groups:
                counts = [recipes[index].parameters.get("n_estimators") for index in group]
                largest = recipes[group[counts.index(max(counts, key=lambda count: count or 0))]]
                for rows, (preparation, training) in zip(held_out, prepared, strict=True):
                    features = preparation.transform(self.values[rows])
                    yield delayed(predict_held_out)(largest.build_estimator(training), training, features, counts)

        probabilities = np.empty((len(recipes), len(self.labels), self.labels.max() + 1))
        for number, results in enumerate(run_in_processes(tasks(), WORKER_MODULES)):
            group, fold = divmod(number, len(held_out))
            probabilities[np.ix_(groups[group], held_out[fold])] = results
            on_progress(1 / (len(groups) * len(held_out)))
        return [
            Trial(recipe, found, float(np.mean([_auc(self.labels[rows], found[rows]) for rows in held_out])))
            for recipe, found in zip(recipes, probabilities, strict=True)
        ]


def search_parameters(
    recipes: Sequence[Recipe], folds: Folds, candidates: int, on_progress: Callable[[float], None] = lambda share: None
) -> dict[ModelName, Trial]:
    """For each recipe's model, the best of `candidates` random settings. A tie goes to the one drawn first."""
    trials = folds.cross_validate([drawn for recipe in recipes for drawn in _draw(recipe, candidates)], on_progress)
    return {
        recipe.model: max((trial for trial in trials if trial.recipe.model == recipe.model), key=lambda t: t.auc)
        for recipe in recipes
    }


def _draw(recipe: Recipe, candidates: int) -> list[Recipe]:
    grid = list(ParameterGrid(SEARCH_SPACES[recipe.model]))
    drawn = ParameterSampler({"parameters": grid}, min(candidates, len(grid)), random_state=recipe.seed)
    return [replace(recipe, **settings) for settings in drawn]


def _group_by_fit(recipes: Sequence[Recipe]) -> list[list[int]]:
    """The positions of the recipes whose trees are the first trees of one model."""
    groups = defaultdict(list)
    for position, recipe in enumerate(recipes):
        others = dict(recipe.parameters)
        trees = others.pop("n_estimators", None)
        stands_alone = trees is None or (recipe.model == "catboost" and trees < _CATBOOST_FEW_TREES)
        groups[recipe.model, *others.items(), position if stands_alone else None].append(position)
    return list(groups.values())


def _auc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """With more than two classes, the mean of each against the rest."""
    return roc_auc_score(
        labels, probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities, multi_class="ovr"
    )
