"""The predictions table: `id, patient, split, label, probability, prediction, refer`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from giemsa.evaluation.decision import Decision


def probability_columns(classes: Sequence[str]) -> list[str]:
    return ["probability"] if len(classes) == 2 else [f"probability_{name}" for name in classes]


def predictions_table(
    samples: pd.DataFrame, logits: np.ndarray, classes: Sequence[str], decision: Decision
) -> pd.DataFrame:
    probabilities = decision.probabilities(logits)
    table = samples[["id", "patient", "split", "label"]].copy()
    columns = probability_columns(classes)
    table[columns] = probabilities[:, -len(columns) :]
    table["prediction"] = np.array(classes, dtype=object)[decision.calls(probabilities)]
    table["refer"] = decision.refers(probabilities)
    return table


def probabilities_of(table: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    values = table[probability_columns(classes)].to_numpy(dtype=float)
    return np.hstack([1 - values, values]) if len(classes) == 2 else values


def indices_of(names: pd.Series, classes: Sequence[str]) -> np.ndarray:
    return pd.Index(classes).get_indexer(names)


def probability_of(table: pd.DataFrame, column: str, classes: Sequence[str]) -> np.ndarray:
    """The probability of the class that `column` names."""
    return probabilities_of(table, classes)[np.arange(len(table)), indices_of(table[column], classes)]


def outcomes(table: pd.DataFrame, classes: Sequence[str]) -> pd.Series:
    """True or false positive or negative; correct or wrong with more classes; or only the call, with no label."""
    right = table["label"] == table["prediction"]
    if len(classes) == 2:
        call = np.where(table["prediction"] == classes[1], "positive", "negative")
        names = np.where(table["label"] == "", "called ", np.where(right, "true ", "false ")) + call
    else:
        names = np.where(table["label"] == "", "unlabelled", np.where(right, "correct", "wrong"))
    return pd.Series(names, index=table.index, dtype=object)
