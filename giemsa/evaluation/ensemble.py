"""Joining the predictions of an ensemble's members. Nothing here looks at a label."""

import re
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import pandas as pd

from giemsa.evaluation.decision import Decision
from giemsa.evaluation.predictions import Reason, probabilities_of, probability_columns

SPREAD, AGREEING = "member_spread", "members_agreeing"
# A reason's details may hold semicolons too.
_BETWEEN_REASONS = re.compile(f"; (?={'|'.join(map(re.escape, Reason))})")


def joint_decision(decisions: Sequence[Decision]) -> Decision:
    """For the mean of calibrated probabilities. At the mean threshold, a call that all members make stands."""
    return Decision(
        threshold=fmean(decision.threshold for decision in decisions),
        refer_below=max(decision.refer_below for decision in decisions),
        calibrated=all(decision.calibrated for decision in decisions),
    )


def join_predictions(tables: Sequence[pd.DataFrame], classes: Sequence[str], decision: Decision) -> pd.DataFrame:
    """The tables have the same rows. One that any member refers for a reason of its own, or withholds, stays so."""
    each = np.stack([probabilities_of(table, classes) for table in tables])
    probabilities, columns = each.mean(axis=0), probability_columns(classes)
    calls, has_call = decision.calls(probabilities), ~np.isnan(probabilities).any(axis=1)
    is_uncertain = decision.refers(probabilities) & has_call
    joined = tables[0][["id"]].copy()
    joined[columns] = probabilities[:, -len(columns) :]
    joined["prediction"] = np.where(has_call, np.array(classes, dtype=object)[calls], "")
    joined["reason"] = list(map(_join_reasons, is_uncertain, zip(*(table["reason"] for table in tables), strict=True)))
    joined["refer"] = joined["reason"] != ""
    joined[SPREAD] = np.ptp(each, axis=0)[np.arange(len(calls)), calls]
    joined[AGREEING] = sum((table["prediction"] == joined["prediction"]) & has_call for table in tables)
    first = tables[0].columns.tolist()
    names = list(dict.fromkeys(name for table in tables for name in table))
    others = {
        name: _by_vote([table[name] for table in tables if name in table]) for name in names if name not in joined
    }
    end = first.index("reason") + 1
    return joined.assign(**others)[[*first[:end], SPREAD, AGREEING, *names[len(first) :], *first[end:]]]


def _join_reasons(is_uncertain: bool, reasons: Sequence[str]) -> str:
    """A member's doubt gives way to the ensemble's."""
    parts = (part for reason in reasons if reason for part in _BETWEEN_REASONS.split(reason))
    guards = dict.fromkeys(part for part in parts if part != Reason.UNCERTAIN)
    return "; ".join([Reason.UNCERTAIN.value, *guards] if is_uncertain else guards)


def _by_vote(columns: list[pd.Series]) -> pd.Series:
    """Each row's most common value that is not empty, such as a stage. A tie goes to the earlier member."""
    if all(column.equals(columns[0]) for column in columns):
        return columns[0]
    given = ([value for value in row if value != ""] for row in zip(*columns, strict=True))
    return pd.Series([max(values, key=values.count, default="") for values in given], index=columns[0].index)
