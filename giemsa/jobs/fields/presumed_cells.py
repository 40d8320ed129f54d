"""Labels for the training cells that nobody judged. Those that could be either get none."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from giemsa.batches import orientations
from giemsa.datamodules.fields.annotated_fields import AnnotatedFields
from giemsa.datamodules.fields.annotations.meanings import INFECTED, UNINFECTED
from giemsa.fields.unjudged import Unjudged
from giemsa.jobs.fields.hard_cells import rank_cells
from giemsa.lightning_modules.fields.field_model import FieldModel

# The share of the cells that the small network passes on to the large one.
_SUSPECT_SHARE = 0.15
# The most suspect share of the cells is not presumed healthy: beside a review's verdicts, and without any.
_OPEN_SHARE, _OPEN_UNLABELLED = 0.05, 0.025
# By a review's verdicts, the chances of a parasite from which on, and up to which, a cell may be presumed.
_LIKELY, _UNLIKELY = 0.6, 0.2
# Without verdicts, the network's own log-odds from which a cell may be taken for infected.
_CALLED = 1.5
# The guard. Healthy cells thin out fast as the score rises, so calls are taken for parasites only from a score above
# which there are this many for each cell in the band below it; and only if there are enough.
_BAND, _APART, _FEWEST_CALLS = 2.0, 0.3, 10


def presume_labels(model: FieldModel, data: AnnotatedFields, reviewed: pd.DataFrame | None) -> dict[str, list[int]]:
    """The rows to learn as each class, each source's from the highest score down. All ranks share the work.

    `reviewed` are a review's training cells, with the `probability` by which its queue chose.
    """
    parts = (
        [] if reviewed is None else [_by_verdicts(reviewed.sort_values("probability", ascending=False, kind="stable"))]
    )
    for _, own in data.unlabelled_cells().groupby("source", sort=False):
        parts.append(by_calls(_score(model, data, own.index).sort_values(ascending=False, kind="stable")))
    labels = pd.concat(parts)
    return {label: labels.index[labels == label].tolist() for label in (INFECTED, UNINFECTED)}


def _score(model: FieldModel, data: AnnotatedFields, rows: pd.Index) -> pd.Series:
    def in_all_orientations(images: Tensor) -> Tensor:
        return torch.stack([model.network(view).float().diff()[:, 0] for view in orientations(images)]).mean(dim=0)

    screened = rank_cells(model, data, rows, model.screen)
    suspects = rank_cells(model, data, screened.index[: int(_SUSPECT_SHARE * len(rows)) + 1], in_all_orientations)
    # The others keep their order, below every suspect.
    return suspects.combine_first(screened - screened.max() + suspects.min())


def _by_verdicts(cells: pd.DataFrame) -> pd.Series:
    verdicts, scores = cells["label"].map({INFECTED: 1.0, UNINFECTED: 0.0}).to_numpy(), cells["probability"]
    is_chosen, weights = cells["chosen"].to_numpy() != "", cells["weight"].to_numpy()
    chances = Unjudged(scores.to_numpy(), cells["unit"], verdicts, is_chosen, weights).chances
    # Whatever the curve says, the guesses never outnumber the confirmed parasites.
    is_infected = (chances >= _LIKELY) & (np.isnan(verdicts).cumsum() <= np.nansum(verdicts))
    is_healthy = (chances <= _UNLIKELY) & (scores.rank(pct=True) < 1 - _OPEN_SHARE)
    labels = pd.Series(np.select([is_infected, is_healthy], [INFECTED, UNINFECTED], ""), cells.index)
    return labels[np.isnan(verdicts)]


def by_calls(scores: pd.Series) -> pd.Series:
    """Without parasites to learn beside them, healthy cells would teach the model to call nothing there."""
    for floor in np.arange(_CALLED, _CALLED + 2 * _BAND, 0.25):
        calls, near = (scores >= floor).sum(), scores.between(floor - _BAND, floor, "left").sum()
        if calls >= max(_FEWEST_CALLS, _APART * near):
            is_plain = (scores.rank(pct=True) < 1 - _OPEN_UNLABELLED) & (scores < _CALLED - _BAND)
            return pd.Series(np.select([scores >= floor, is_plain], [INFECTED, UNINFECTED], ""), scores.index)
    return pd.Series("", scores.index)
