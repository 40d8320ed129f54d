"""Columns and rows that would leak: identifiers, giveaways and copies."""

import re

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from giemsa.datamodules.sheets import UNNAMED
from giemsa.datamodules.table_values import folded, holds_dates, holds_numbers
from giemsa.errors import UserError
from giemsa.schema import Column
from giemsa.spelling import plain

# The best single measurement in scikit-learn's breast-cancer table reaches 0.975, and is no giveaway.
GIVEAWAY_AUC = 0.99
AN_ID = "it is an id"
_ID_NAME = re.compile(
    r"(.*_)?(id|uuid|mrn)|id_.*|index|idx|unnamed:?_\d+|s/?_?n|s/?_?no|serial(_.*)?|#|no|nr|row(_.*)?"
)
_NUMBERED_NAME = re.compile(r".*_(no|nr|num|number|#|code)|record|case|number|name|.*_name")
_GIVEAWAY_ROWS = 20_000


def why_not_a_feature(name: str, cells: pd.Series) -> str | None:
    text = folded(cells)
    if text.empty:
        return "it is empty"
    word = plain(re.sub("(?<=[a-z])(?=I[Dd]$)", "_", name))
    distinct = text.nunique()
    # By name too, since a spreadsheet may save a date as a count of days.
    if holds_dates(cells) or (distinct > 2 and {"date", "datetime", "timestamp", "dob"} & set(word.split("_"))):
        return "it holds dates"
    if distinct > 2 and (_ID_NAME.fullmatch(word) or name.startswith(UNNAMED)):
        return AN_ID
    if len(text) < 10 or distinct < 0.9 * len(text):
        return None
    if _NUMBERED_NAME.fullmatch(word) or not holds_numbers(cells):
        return "it is an id or free text"
    if distinct == len(text) and text.str.fullmatch(r"\d{1,18}").all():
        numbers = text.astype("int64").to_numpy()
        steps = np.diff(numbers)
        if (steps > 0).all() or (steps < 0).all() or np.ptp(numbers) < 1.25 * len(numbers):
            return "it numbers the rows"
    return None


def refuse_giveaways(
    columns: list[Column], values: np.ndarray, labels: np.ndarray, target: str, keep: list[str]
) -> None:
    telling = [
        column.name
        for column, column_values in zip(columns, values.T, strict=True)
        if plain(column.name) not in map(plain, keep) and gives_away(column, column_values, labels == labels[0])
    ]
    if telling:
        listed = ", ".join(telling)
        raise UserError(
            f"By itself, {' and '.join(map(repr, telling))} gives the target '{target}' away. "
            f"If it is recorded after the diagnosis, leave it out with --data.drop '[{listed}]'. "
            f"If it is known beforehand, learn from it with --data.keep '[{listed}]'."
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


def chance_of_equal_rows(values: np.ndarray) -> float:
    """How likely two different people are to agree in every column, were the columns independent."""
    shares = (pd.Series(column).value_counts(normalize=True, dropna=False) for column in values.T)
    # A value that appears once may never appear again.
    return float(np.prod([max((share**2).sum() - 1 / len(values), 1e-6) for share in shares]))
