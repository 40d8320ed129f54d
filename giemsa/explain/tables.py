"""SHAP, LIME and permutation importance for any function from a table's own values to probabilities."""

from collections.abc import Callable, Sequence

import numpy as np

from giemsa.evaluation.metrics import Ranking
from giemsa.schema import Column

# From rows x columns to rows x classes.
Probabilities = Callable[[np.ndarray], np.ndarray]

# The predictions that SHAP may spend on one of many rows, and on a patient who is explained alone.
SHAP_EVALUATIONS, SHAP_EVALUATIONS_ALONE = 1800, 12_000
_FEWEST_BACKGROUND_ROWS = 10
LIME_SAMPLES = 5000
PERMUTATIONS = 30


def shap_values(
    probabilities: Probabilities,
    rows: np.ndarray,
    background: np.ndarray,
    seed: int,
    evaluations: int = SHAP_EVALUATIONS,
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's base value, and the contributions as rows x columns x classes. They sum to the probabilities.

    Each background row is turned into the explained row a column at a time, in a random order and in its reverse,
    and a column is credited with the change that it brings. Tree explainers work in each library's own units and lack
    AdaBoost. shap's own permutation explainer takes seconds to compile, and predicts again where no value changed.
    """
    n_columns = rows.shape[1]
    background = background[: max(_FEWEST_BACKGROUND_ROWS, evaluations // (2 * n_columns))]
    orders = np.random.default_rng(seed).random(background.shape).argsort(axis=1)
    orders, starts = np.vstack([orders, orders[:, ::-1]]), np.vstack([background, background])
    step_of, at_start = orders.argsort(axis=1), probabilities(starts)
    contributions = np.zeros((*rows.shape, at_start.shape[1]))
    for row, credit in zip(rows, contributions, strict=True):
        differs = (starts != row) & ~(np.isnan(starts) & np.isnan(row))
        path, step = np.nonzero(np.take_along_axis(differs, orders, axis=1))
        if len(path):
            after = probabilities(np.where(step_of[path] <= step[:, None], row, starts[path]))
            is_first = np.diff(path, prepend=-1) > 0
            before = np.where(is_first[:, None], at_start[path], np.roll(after, 1, axis=0))
            np.add.at(credit, orders[path, step], after - before)
    return at_start.mean(axis=0), contributions / len(starts)


def lime_weights(
    probabilities: Probabilities,
    row: np.ndarray,
    background: np.ndarray,
    columns: Sequence[Column],
    target: int,
    seed: int,
) -> tuple[np.ndarray, float]:
    """How much each of this row's values changes the probability of class `target`, and the surrogate's R²."""
    from lime.lime_tabular import LimeTabularExplainer

    discrete = np.array([column.kind != "number" for column in columns])
    # lime cannot hold NaN: it travels as a level of its own, or as the median that the model would impute.
    medians = np.array([np.median(known) if len(known := values[~np.isnan(values)]) else 0 for values in background.T])
    fill = np.where(discrete, -1, medians)
    explainer = LimeTabularExplainer(
        np.where(np.isnan(background), fill, background),
        mode="regression",
        categorical_features=np.flatnonzero(discrete).tolist(),
        feature_selection="none",
        random_state=seed,
    )
    explanation = explainer.explain_instance(
        np.where(np.isnan(row), fill, row),
        lambda samples: probabilities(np.where(discrete & (samples == -1), np.nan, samples))[:, target],
        num_features=len(columns),
        num_samples=LIME_SAMPLES,
    )
    return np.array([weight for _, weight in sorted(explanation.as_map()[1])]), float(explanation.score)


def permutation_importance(probabilities: Probabilities, rows: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """The AUC lost when a column is shuffled: columns x repeats. `labels` holds class indices."""
    random = np.random.default_rng(seed)
    whole = _auc(labels, probabilities(rows))
    # Many rows give a steady figure in few repeats.
    repeats = int(np.clip(PERMUTATIONS * 500 // len(rows), 5, PERMUTATIONS))
    losses = []
    for column in range(rows.shape[1]):
        copies = np.tile(rows, (repeats, 1))
        copies[:, column] = np.concatenate([random.permutation(rows[:, column]) for _ in range(repeats)])
        losses.append([whole - _auc(labels, scores) for scores in np.split(probabilities(copies), repeats)])
    return np.array(losses)


def _auc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean over the classes that are there, each against the rest."""
    scored, once = [1] if probabilities.shape[1] == 2 else np.unique(labels), np.ones((1, len(labels)))
    return float(
        np.mean([Ranking(probabilities[:, index], 1.0 * (labels == index)).areas(once)[0] for index in scored])
    )
