"""The order in which a review shows the cells of all patients: by what a verdict would settle."""

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.verdicts import SURVEY, SUSPECT
from giemsa.diagnosis.result import Outcome

SURVEY_EVERY = 5
# A review holds about so many cells, which is more than an hour's work, and never fewer for each patient than this.
_CELLS, _FEWEST_EACH = 2000, 40
# Of a patient's strongest cells, so many may settle the result. If it is undecided, more may if they are evidence.
_TO_CHECK, _FEWEST_TO_SETTLE, _MOST_TO_SETTLE = 3, 8, 24
# In log-odds, for each cell of the same patient that goes before.
_TURN_COST = 0.25
# The survey draws from the uncalled cells by this power of their rank, counted from this start. Most parasites that are
# missed lie just below those that are called.
_SURVEY_POWER, _SURVEY_START = -1.4, 150


def make_queue(objects: pd.DataFrame, results: pd.Series, doubtful: float, seed: int) -> pd.DataFrame:
    """The unjudged objects to show, in order, with `chosen`, `chance`, `settles` and `rank`.

    The objects have the `name` of their patient's sample, which indexes the `results`, and their `strength`. At the
    strength `doubtful`, an object is as likely a parasite as not.

    First come the suspects that may settle a result, those of undecided patients before the others. Once a patient has
    a confirmed parasite, theirs wait for their `rank` among all suspects, in which the most doubtful go first. Every
    fifth cell is the survey's, and is also shown as a suspect if its rank comes first.
    """
    names = objects["name"][objects["infected"] & (objects["review"] != "")]
    cells = objects[objects["strength"].notna() & (objects["review"] == "")]
    cells = cells.sort_values("log_odds", ascending=False, kind="stable")
    suspects = _order_suspects(cells, cells["name"].map(results), cells["name"].isin(names), doubtful)
    survey = _draw_survey(suspects.loc[cells.index].query("not (called or settles)"), seed)
    most_each = max(_FEWEST_EACH, _CELLS // max(len(results), 1))
    is_shown = (suspects["rank"] < _CELLS) | (suspects.groupby("name").cumcount() < most_each)
    suspects = suspects[is_shown & ~suspects.index.isin(survey.index)]
    turns = np.arange(len(suspects)), (1 + np.arange(len(survey))) * (SURVEY_EVERY - 1) - 0.5
    return pd.concat([suspects, survey]).iloc[np.argsort(np.concatenate(turns), kind="stable")]


def _order_suspects(cells: pd.DataFrame, results: pd.Series, is_settled: pd.Series, doubtful: float) -> pd.DataFrame:
    """The cells come with the strongest first."""
    turn, is_open = cells.groupby("name").cumcount(), results == Outcome.INCONCLUSIVE
    wanted = np.where(is_open, np.where(cells["level"] >= 0, _MOST_TO_SETTLE, _FEWEST_TO_SETTLE), _TO_CHECK)
    settles = ~is_settled & (turn < wanted)
    # In a decided result, a verdict moves the count and teaches the model most where the model is least sure.
    # Those above that score are few, and each is in the count.
    sureness = np.maximum(doubtful - cells["strength"], (cells["strength"] - doubtful) / 2)
    rank = (sureness + np.log(sureness.groupby(cells["name"]).rank(method="first"))).rank(method="first") - 1
    # A verdict on a faint cell of a decided patient seldom changes anything.
    settles &= is_open | (cells["level"] >= 0) | (turn == 0)
    within = np.where(settles, _TURN_COST * turn - cells["strength"], rank)
    order = np.lexsort((within, ~(settles & is_open), ~settles))
    return cells.assign(chosen=SUSPECT, chance=np.nan, settles=settles, rank=rank.astype(int)).iloc[order]


def _draw_survey(uncalled: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Without replacement. `chance` is each cell's at its own draw, so a review may stop after any of them."""
    weights = (np.arange(len(uncalled)) + _SURVEY_START) ** _SURVEY_POWER
    drawn = np.argsort(np.random.default_rng(seed).exponential(1 / weights))[: _CELLS // SURVEY_EVERY]
    left = weights.sum() - np.cumsum(weights[drawn]) + weights[drawn]
    return uncalled.iloc[drawn].assign(chosen=SURVEY, chance=weights[drawn] / left)
