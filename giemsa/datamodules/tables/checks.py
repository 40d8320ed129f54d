"""Columns that give the target away."""

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from giemsa.datamodules.tables.readings import Reading
from giemsa.datamodules.values import flag
from giemsa.errors import UserError
from giemsa.schema import Column

# The best single measurement in scikit-learn's breast-cancer table reaches 0.975, and is no giveaway.
GIVEAWAY_AUC = 0.99
_GIVEAWAY_ROWS = 20_000


def refuse_giveaways(features: Reading, labels: np.ndarray, target: str, kept: set[str | None]) -> None:
    classes = list(dict.fromkeys(labels))
    told = classes if len(classes) > 2 else classes[:1]
    telling = [
        column.name
        for column, values in features.by_column()
        if column.name not in kept and any(gives_away(column, values, labels == name) for name in told)
    ]
    if telling:
        or_a_class = ", or one of its classes" if len(classes) > 2 else ""
        raise UserError(
            f"By itself, {' or '.join(map(repr, telling))} gives the target '{target}' away{or_a_class}. "
            f"If it is recorded after the diagnosis, leave it out with {flag('drop', telling)}. "
            f"If it is known beforehand, learn from it with {flag('keep', telling)}."
        )


def gives_away(column: Column, values: np.ndarray, positive: np.ndarray) -> bool:
    """Whether this column alone, or its being filled in, all but tells the target."""
    if len(values) > _GIVEAWAY_ROWS:
        rows = np.random.default_rng(0).choice(len(values), _GIVEAWAY_ROWS, replace=False)
        values, positive = values[rows], positive[rows]
    folds = min(5, int(positive.sum()), int((~positive).sum()))
    if folds < 2:
        return False
    leaves = len(column.levels) + 1 if column.levels else 4
    tree = DecisionTreeClassifier(max_leaf_nodes=max(leaves, 2), class_weight="balanced", random_state=0)
    splitter = StratifiedKFold(folds, shuffle=True, random_state=0)
    scores = cross_val_predict(tree, values[:, None], positive, cv=splitter, method="predict_proba")[:, 1]
    known = ~np.isnan(values)
    ranked = 0.5
    if column.kind == "number" and known.mean() > 0.5 and len(set(positive[known])) == 2:
        ranked = roc_auc_score(positive[known], values[known])
    # A copy of the target with a few slips in it has a lower AUC than a near-perfect measurement.
    near_copy = column.kind != "number" and roc_auc_score(positive, scores > 0.5) >= 0.97
    return bool(near_copy or max(roc_auc_score(positive, scores), ranked, 1 - ranked) >= GIVEAWAY_AUC)
