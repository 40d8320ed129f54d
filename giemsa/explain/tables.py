"""SHAP, LIME and permutation importance for any function from a table's own values to a probability."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from giemsa.schema import Column

Probability = Callable[[np.ndarray], np.ndarray]

SHAP_BACKGROUND_ROWS = 30
# Orders of the columns tried for a row, each forwards and backwards; fewer for a wide table.
_SHAP_ORDERS = 3
_SHAP_EVALUATIONS = 120
LIME_SAMPLES = 5000
PERMUTATIONS = 30


def shap_values(
    probability: Probability, rows: np.ndarray, background: np.ndarray, seed: int
) -> tuple[float, np.ndarray]:
    """The base value and each column's contribution, which together give the row's probability.

    Tree explainers work in each library's own units and lack AdaBoost, so all models share this one.
    """
    import shap

    background = background[:SHAP_BACKGROUND_ROWS]

    # shap's own table masker skips values that are merely close, and then the sum is not exact.
    def masker(mask: np.ndarray, row: np.ndarray) -> tuple[np.ndarray]:
        return (np.where(mask, row, background),)

    an_order = 2 * rows.shape[1] + 1
    evaluations = an_order * int(np.clip(_SHAP_EVALUATIONS // an_order, 1, _SHAP_ORDERS))
    explainer = shap.PermutationExplainer(probability, masker, seed=seed)
    explanation = explainer(rows, max_evals=evaluations, batch_size=evaluations, silent=True)
    return float(explanation.base_values[0]), explanation.values


def lime_weights(
    probability: Probability, row: np.ndarray, background: np.ndarray, columns: Sequence[Column], seed: int
) -> tuple[np.ndarray, float]:
    """How much having this row's value in each column changes the probability, and the surrogate's R²."""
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
        lambda samples: probability(np.where(discrete & (samples == -1), np.nan, samples)),
        num_features=len(columns),
        num_samples=LIME_SAMPLES,
    )
    return np.array([weight for _, weight in sorted(explanation.as_map()[1])]), float(explanation.score)


def permutation_importance(probability: Probability, rows: np.ndarray, positive: np.ndarray, seed: int) -> np.ndarray:
    """The AUC lost when a column is shuffled: columns x repeats."""
    random = np.random.default_rng(seed)
    whole = roc_auc_score(positive, probability(rows))
    # Many rows give a steady figure in few repeats.
    repeats = int(np.clip(PERMUTATIONS * 500 // len(rows), 5, PERMUTATIONS))
    losses = []
    for column in range(rows.shape[1]):
        copies = np.tile(rows, (repeats, 1))
        copies[:, column] = np.concatenate([random.permutation(rows[:, column]) for _ in range(repeats)])
        losses.append([whole - roc_auc_score(positive, scores) for scores in probability(copies).reshape(repeats, -1)])
    return np.array(losses)
