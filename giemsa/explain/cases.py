"""Which cases to explain."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from giemsa.evaluation.predictions import outcomes, probability_of

ERRORS = ("false positive", "false negative", "wrong")
# Blurring a healthy cell leaves it healthy, so only a finding can be deleted and inserted.
FINDINGS = ("true positive", "called positive", "correct", "unlabelled")


def choose_cases(predictions: pd.DataFrame, classes: Sequence[str], count: int, seed: int) -> pd.DataFrame:
    """Half findings and the rest evenly: errors by confidence, and all others at random, so as not to flatter."""
    table = predictions.assign(
        outcome=outcomes(predictions, classes), confidence=probability_of(predictions, "prediction", classes)
    )
    table = table.iloc[np.random.default_rng(seed).permutation(len(table))]
    turns = pd.Series(0.0, index=table.index)
    kinds = (
        table["outcome"]
        if len(classes) == 2
        else table["outcome"].where(table["outcome"] == "wrong", table["prediction"])
    )
    for kind, part in table.groupby(kinds):
        ordered = part.sort_values("confidence", ascending=False, kind="stable") if kind in ERRORS else part
        share = max(kinds.nunique() - 1, 1) if kind in FINDINGS else 1
        # Every kind has its first turn before any has a second.
        turns[ordered.index] = np.arange(len(part)) / share - (1e-6 if kind in FINDINGS else 0)
    chosen = table.assign(turn=turns).sort_values("turn", kind="stable").head(count)
    place = {name: index for index, name in enumerate((*FINDINGS, *ERRORS))}
    chosen = chosen.sort_values(
        "outcome", key=lambda names: names.map(lambda name: place.get(name, len(place))), kind="stable"
    )
    return chosen.drop(columns="turn").assign(case=[f"case-{number:03}" for number in range(1, len(chosen) + 1)])
