"""Which of the objects that nobody judged are parasites, as far as the verdicts on the others can tell.

A review's queue chooses objects by their scores and by chance, and never by what they show. So its verdicts tell how
the chance of a parasite falls with the score, however few of the faint objects were judged. That curve is the
number of parasites at a score over that of all objects. It has a ceiling, and a floor of parasites that score as any
cell does. Its unknowns lie on a grid.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.special import logit, softmax

from giemsa.evaluation.intervals import Estimate, estimate

# In calibrated log-odds. Objects are counted at the nearest of these scores.
_SCORES = np.arange(-16, 12.1, 0.25)
# The commonest score of a parasite, with its normal prior; and the standard deviation of those below it.
_MODES, _USUAL_MODE, _MODE_DEVIATION = np.arange(-8, 6, 0.5), 0.0, 2.5
_SPREADS = {0.6: 0.25, 1.0: 0.3, 1.6: 0.25, 2.4: 0.15, 3.5: 0.05}
# The parasites among the objects at that score. Over 1, the ceiling is reached below it. Few is unusual.
_PURITIES = np.geomspace(0.02, 4, 24)
# The share of parasites among the strongest objects, and the share of all parasites that hide among the plain ones.
_CEILINGS = {0.98: 0.4, 0.9: 0.3, 0.75: 0.2, 0.5: 0.1}
_HIDDEN = {0.01: 0.4, 0.06: 0.35, 0.15: 0.18, 0.35: 0.07}
_AXES = (_MODES, np.array([*_SPREADS]), _PURITIES, np.array([*_CEILINGS]), np.array([*_HIDDEN]))
_PRIORS: list[Any] = [
    np.exp(-(((_MODES - _USUAL_MODE) / _MODE_DEVIATION) ** 2) / 2),
    [*_SPREADS.values()],
    _PURITIES.clip(max=1),
    [*_CEILINGS.values()],
    [*_HIDDEN.values()],
]
_PRIOR = np.log(np.prod(np.meshgrid(*_PRIORS, indexing="ij"), axis=0)).ravel()
# How much of a patient's suspects' number is taken to tell of each one of them.
_PATIENT_WEIGHTS = (0.0, 0.5, 1.0)
_FEWEST_SURVEYED, _FEWEST_CONFIRMED = 10, 5
_RESAMPLES = 10


def can_be_measured(surveyed: int, confirmed: int) -> bool:
    """Whether there are enough of these verdicts for a figure that is not mostly assumption."""
    return surveyed >= _FEWEST_SURVEYED and confirmed >= _FEWEST_CONFIRMED


def about_too_few(surveyed: int, confirmed: int) -> str:
    return (
        f"That takes {_FEWEST_CONFIRMED} parasites and {_FEWEST_SURVEYED} cells of the survey, judged in this model's "
        f"queue, and there are {confirmed} and {surveyed}."
    )


class Unjudged:
    """The objects of one laboratory's photographs.

    Args:
        probabilities: The objects' calibrated scores, in a row for each way of scoring that may be the best. One of
            them is the way by which the queue chose.
        patients: Whose each object is. A suspect among many is more often real than one that stands alone.
        verdicts: 1 for a parasite, 0 for anything else, and NaN where there is none.
        is_chosen: Whether the queue asked for the verdict. A reader who marks a cell chose it by its look.
        weights: How many objects each stands for, if they are only a part of the laboratory's.
    """

    def __init__(
        self,
        probabilities: np.ndarray,
        patients: pd.Series,
        verdicts: np.ndarray,
        is_chosen: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> None:
        self._verdicts, self._is_chosen = verdicts, is_chosen & ~np.isnan(verdicts)
        scores = [
            logit(one.clip(1e-9, 1 - 1e-9)) + weight * load
            for one in np.atleast_2d(probabilities)
            for load in [_loads(one, patients)]
            for weight in _PATIENT_WEIGHTS
        ]
        self._places = np.digitize(scores, (_SCORES[1:] + _SCORES[:-1]) / 2).astype(np.uint8)
        fitted = [self._fit(places, weights) for places in self._places]
        self._curves, logs = (np.stack(part) for part in zip(*fitted, strict=True))
        self._weights = softmax(logs)

    @property
    def chances(self) -> np.ndarray:
        """That each object is a parasite."""
        curves = np.einsum("wc,wcs->ws", self._weights, self._curves)
        chances = np.take_along_axis(curves, self._places, axis=1).sum(axis=0)
        return np.where(np.isnan(self._verdicts), chances, self._verdicts)

    def draws(self, count: int) -> Iterator[np.ndarray]:
        """Equally likely truths, each as the positions of all parasites."""
        random, is_open = np.random.default_rng(0), np.isnan(self._verdicts)
        marked, confirmed = np.flatnonzero((self._verdicts == 1) & ~self._is_chosen), self._verdicts == 1
        for drawn in random.choice(self._weights.size, count, p=self._weights.ravel()):
            way, curve = np.unravel_index(drawn, self._weights.shape)
            places = self._places[way]
            guessed = np.flatnonzero(is_open & (random.random(len(places)) < self._curves[way, curve][places])).tolist()
            # The curve already counts a marked parasite, which therefore takes the place of the most alike guess.
            for place in places[marked[: len(guessed)]].astype(int):
                guessed.pop(np.abs(places[guessed] - place).argmin())
            yield np.union1d(np.flatnonzero(confirmed), np.array(guessed, int))

    def _fit(self, places: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Every curve's chance at each of the `_SCORES`, and the logarithm of its weight."""
        counts = np.bincount(places, weights, minlength=len(_SCORES))
        # Smoothed, and never fewer at a lower score.
        objects = np.maximum.accumulate(gaussian_filter1d(counts + 0.1, 1.5)[::-1])[::-1]
        mode, spread, purity, ceiling, hidden = (axis[..., None] for axis in np.ix_(*_AXES))
        parasites = (
            purity * np.interp(mode, _SCORES, objects) * np.exp(-(((_SCORES - mode).clip(max=0) / spread) ** 2) / 2)
        )
        rising = np.minimum(parasites / objects, ceiling)
        floor = (rising @ counts / counts.sum())[..., None] * hidden / (1 - hidden)
        curves = np.maximum(rising, floor.clip(1e-9, 0.5)).astype(np.float32).reshape(-1, len(_SCORES))
        found, cleared = (
            np.bincount(places[self._is_chosen & (self._verdicts == verdict)], minlength=len(_SCORES))
            for verdict in (1, 0)
        )
        return curves, _PRIOR + np.log(curves) @ found + np.log1p(-curves) @ cleared


def share_called(
    truths: Sequence[np.ndarray], is_called: np.ndarray, patients: pd.Series, weights: np.ndarray | None = None
) -> Estimate:
    """The sensitivity. Its interval allows for the unjudged objects, and for chance among patients and parasites."""
    random, (owners, names), shares, resampled = np.random.default_rng(0), pd.factorize(patients), [], []
    for truth in filter(len, truths):
        own = np.ones(len(truth)) if weights is None else weights[truth]
        shares.append(np.average(is_called[truth], weights=own))
        varied = own * random.exponential(size=(_RESAMPLES, len(names)))[:, owners[truth]]
        varied *= len(truth) / varied.sum(axis=1, keepdims=True)
        resampled.append(random.beta(varied @ is_called[truth] + 0.5, varied @ ~is_called[truth] + 0.5))
    return estimate(float(np.median(shares)), *np.quantile(resampled, [0.025, 0.975]))


def _loads(probabilities: np.ndarray, patients: pd.Series) -> np.ndarray:
    """The logarithm of how many more suspects each object's patient has than the batch, for their number of cells."""
    own, usual = pd.Series(probabilities).groupby(patients.to_numpy()), probabilities.mean()
    return np.log((own.transform("sum") + 1) / (usual * own.transform("size") + 1)).to_numpy()
