"""Sites and periods that nearly decide the label, so that a model can learn them in place of the disease."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from giemsa.datamodules.extras import categories_of, filled, holds_days, readings_as_dates
from giemsa.datamodules.splits import linked_groups
from giemsa.errors import UserError, format_list
from giemsa.evaluation.metrics import Ranking
from giemsa.spelling import header_words

DECIDING_AUC = 0.9
_SITE_OR_PERIOD = re.compile(
    r"(.*_)?(sites?|location|place|hospital|hopital|cent(re|er|ro)|clinic|facility|lab|laboratory|institution|ward"
    r"|district|region|province|county|village|town|city|country|source|origin|study|cohort|dataset|batch|survey"
    r"|microscope|camera|scanner|analy[sz]er|device|instrument|year|annee|month|season|period|date)"
    r"(_(id|name|code|no|number|of_.*))?"
)
_OF_THE_PATIENT = re.compile(r".*(birth|dob|death|discharge|age_|infection|bite|pain|sample_source).*")
_FOLDS, _PERIODS, _FEWEST_IN_A_CLASS = 5, 20, 10


def names_site_or_period(header: str) -> bool:
    words = header_words(header)
    return bool(_SITE_OR_PERIOD.fullmatch(words) and not _OF_THE_PATIENT.fullmatch(words))


def find_confounders(samples: pd.DataFrame, extras: pd.DataFrame, named: Collection[str | None]) -> list[str]:
    """A caveat, if a site or a period by itself tells a class from the others. `named` are the user's own choice."""
    groups, found = linked_groups(samples), []
    for name, cells in extras.items():
        is_date = holds_days(filled(cells.head(200))) and not _OF_THE_PATIENT.fullmatch(header_words(str(name)))
        if not (name in named or names_site_or_period(str(name)) or is_date):
            continue
        # Being filled in can itself mark a site, but not for a source that lacks the column.
        rows = np.flatnonzero(cells.notna() & (samples["label"] != ""))
        levels, labels = _levels_of(cells.iloc[rows]), samples["label"].iloc[rows]
        counts = labels.value_counts()
        told = counts.index[counts.between(_FEWEST_IN_A_CLASS, len(labels) - _FEWEST_IN_A_CLASS)]
        # Of two classes, the rarer is the one to name.
        told = told[1:] if len(counts) == 2 else told
        scores = {label: _auc(levels, labels == label, groups[rows]) for label in told}
        if scores and scores[label := max(scores, key=scores.__getitem__)] >= DECIDING_AUC:
            shares = (labels == label).groupby(levels).mean()
            found.append(
                f"'{name}' tells “{label}” from the rest with a ROC AUC of {scores[label]:.2f} "
                f"(it is commonest in {format_list(shares.index[shares >= shares.max() / 2], 3)})"
            )
    if not found:
        return []
    return [
        f"The site or period nearly decides the label. By itself, {format_list(found, 3, ', and ')}. The model may "
        "have learned the place, its time or its instruments, and not the disease. Compare the classes within one "
        "site and period, or test on another."
    ]


def _levels_of(cells: pd.Series) -> pd.Series:
    """Dates are cut into periods with equally many samples."""
    known = filled(cells)
    try:
        if holds_days(known):
            days = readings_as_dates(known)[0]
            periods = days.groupby((days.rank(method="min", pct=True) * _PERIODS).astype(int))
            levels = periods.transform("min").dt.strftime("%Y-%m-%d to ") + periods.transform("max").astype(str)
        else:
            levels = categories_of(known)
    except UserError:
        # Nobody asked for this column, so its faults must not stop the run.
        levels = known
    return levels.reindex(cells.index, fill_value="an empty cell")


def _auc(levels: pd.Series, is_class: pd.Series, groups: np.ndarray) -> float:
    """Each sample is scored by the class's share among other patients of its level, so a rare level tells nothing."""
    codes, hits = pd.factorize(levels)[0], is_class.to_numpy(dtype=float)
    fold_of = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLDS
    scores = np.empty(len(hits))
    for fold in range(_FOLDS):
        others = fold_of != fold
        found, sizes = (np.bincount(codes[others], weights, codes.max() + 1) for weights in (hits[others], None))
        scores[~others] = ((found + hits.mean()) / (sizes + 1))[codes[~others]]
    return float(Ranking(scores, hits).areas(np.ones((1, len(hits))))[0][0])
