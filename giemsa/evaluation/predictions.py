"""The predictions table: `id, patient, split, label, probability, prediction, refer, reason`."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
import pandas as pd

from giemsa.evaluation.decision import Decision

PREDICTED = ["id", "patient", "split", "label", "probability", "prediction", "refer", "reason"]


class Reason(StrEnum):
    """Why a sample is referred to a person. Each completes the sentence "It is ..."."""

    UNCERTAIN = "too uncertain"
    UNLIKE = "unlike the training data"
    OUT_OF_RANGE = "far outside the training range"
    UNSEEN_CATEGORY = "of a category that the model never saw"
    UNSEEN_UNIT = "in a unit that the model never saw"
    INCOMPLETE = "missing a value that the training rows had"
    NOT_A_CELL = "not a single cell"
    NOT_A_FIELD = "not a microscope field"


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
    table["reason"] = np.where(table["refer"], Reason.UNCERTAIN.value, "")
    return table


def refer(table: pd.DataFrame, reason: Reason, details: Sequence[str] | np.ndarray) -> None:
    """Refer the rows whose entry in `details` is not empty, and add `reason (details)` to their reasons."""
    said = pd.Series(list(details), index=table.index, dtype=str)
    earlier = table["reason"].where(table["reason"] == "", table["reason"] + "; ")
    table["reason"] = table["reason"].mask(said != "", earlier + f"{reason} (" + said + ")")
    table["refer"] |= said != ""


def withhold(table: pd.DataFrame, reason: Reason, details: Sequence[str] | np.ndarray) -> None:
    """As `refer`, but the rows also lose their call and its probability, and keep this reason only."""
    rows = np.asarray(details, dtype=object) != ""
    table.loc[rows, table.columns.str.startswith("probability")] = np.nan
    table.loc[rows, ["prediction", "reason"]] = ""
    refer(table, reason, details)


def called(table: pd.DataFrame) -> pd.DataFrame:
    """The rows whose call was not withheld."""
    return table[table["prediction"] != ""]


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
