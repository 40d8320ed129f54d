import os
import signal
from dataclasses import replace

import joblib
import numpy as np
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import Pipeline
from sklearn.model_selection import ParameterGrid, PredefinedSplit, RandomizedSearchCV, cross_val_predict

from giemsa.lightning_modules.tables.models import SEARCH_SPACES, TITLES
from giemsa.lightning_modules.tables.pipelines import WORKER_MODULES, Recipe
from giemsa.lightning_modules.tables.search import Folds, search_parameters
from giemsa.runtime.workers import run_in_processes, usable_cores
from giemsa.schema import Column

COLUMNS = [Column(name, "number") for name in "abc"]


def drawn_folds(n_classes, n_rows=90):
    random = np.random.default_rng(n_classes)
    labels = np.resize([0, 0, 0, 1, n_classes - 1], n_rows)
    values = random.normal(labels[:, None] * [0.8, -0.4, 0])
    return Folds(np.where(random.random(values.shape) < 0.1, np.nan, values), labels, np.arange(n_rows) % 2)


def scikit_learn_pipeline(recipe, folds):
    estimator = recipe.build_estimator(recipe.prepare(folds.values, folds.labels)[1])
    balance = RandomOverSampler(random_state=recipe.seed)
    return Pipeline([*recipe.build_preparation().steps, ("balance", balance), ("model", estimator)])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", TITLES)
def test_each_fold_is_prepared_balanced_and_fitted_without_its_own_rows(name, n_classes):
    folds, setting = drawn_folds(n_classes), "C" if name == "logistic_regression" else "n_estimators"
    recipes = [Recipe(name, {setting: value}, COLUMNS, "oversample", 0, 5) for value in (3, 7)]
    for trial in folds.cross_validate(recipes):
        pipeline, splitter = scikit_learn_pipeline(trial.recipe, folds), PredefinedSplit(folds.fold_of)
        expected = cross_val_predict(pipeline, folds.values, folds.labels, cv=splitter, method="predict_proba")
        # XGBoost works in float32.
        np.testing.assert_allclose(trial.out_of_fold.astype(expected.dtype), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_search_chooses_what_scikit_learns_does(monkeypatch, n_classes):
    space = {"n_estimators": [1, 2, 4], "max_depth": [1, 2, 3], "learning_rate": [0.1, 1.0]}
    monkeypatch.setitem(SEARCH_SPACES, "gradient_boosting", space)
    folds, recipe = drawn_folds(n_classes), Recipe("gradient_boosting", {}, COLUMNS, "oversample", 0, 5)
    grid = list(ParameterGrid(space))
    models = [scikit_learn_pipeline(replace(recipe, parameters=one), folds)["model"] for one in grid]
    search = RandomizedSearchCV(
        scikit_learn_pipeline(recipe, folds),
        {"model": models},
        n_iter=5,
        scoring="roc_auc_ovr",
        cv=PredefinedSplit(folds.fold_of),
        random_state=5,
    ).fit(folds.values, folds.labels)
    trial = search_parameters([recipe], folds, 5)["gradient_boosting"]
    assert trial.recipe.parameters == grid[models.index(search.best_params_["model"])]
    assert trial.auc == pytest.approx(search.best_score_, abs=1e-12)


def test_a_subsample_keeps_a_rare_class_in_every_fold():
    labels = np.repeat([0, 1, 2], [3000, 3000, 10])
    kept = Folds(labels[:, None], labels, np.arange(len(labels)) % 5).subsample(150, 0)
    assert np.bincount(kept.labels).tolist() == [50, 50, 10]


@pytest.mark.parametrize(
    ("variables", "cores"),
    [
        ({}, 8),
        ({"OMP_NUM_THREADS": "3,1"}, 3),
        ({"OMP_NUM_THREADS": "64"}, 8),
        ({"OMP_NUM_THREADS": "0", "SLURM_CPUS_ON_NODE": "4"}, 4),
        ({"OMP_NUM_THREADS": "6", "SLURM_CPUS_PER_TASK": "2", "SLURM_CPUS_ON_NODE": "4"}, 2),
    ],
)
def test_no_more_cores_are_used_than_were_given(monkeypatch, variables, cores):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "environ", variables)
    assert usable_cores() == cores


@pytest.mark.slow
def test_workers_give_the_same_result_on_one_thread_each_without_torch(monkeypatch):
    folds, recipes = drawn_folds(3), [Recipe("random_forest", {"n_estimators": 3}, COLUMNS, "smote", 0, 5)]
    alone = folds.cross_validate(recipes)[0].out_of_fold
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    np.testing.assert_array_equal(folds.cross_validate(recipes)[0].out_of_fold, alone)

    def describe():
        import sys

        return os.environ["OMP_NUM_THREADS"], "torch" in sys.modules, signal.getsignal(signal.SIGTERM)

    assert set(run_in_processes([joblib.delayed(describe)()] * 4, WORKER_MODULES)) == {("1", False, signal.SIG_IGN)}
