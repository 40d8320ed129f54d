"""The calibration slope and intercept of one class's probabilities, for all resamples at once."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from giemsa.evaluation.intervals import summing

# A probability of 0 or 1 has no log-odds.
_NEAREST_TO_CERTAIN = 1e-12
_MOST_LEVELS = 1000
_MOST_STEPS = 60


class CalibrationLine:
    """Logistic regressions of the outcome on the model's log-odds.

    The slope is that of the free regression. The intercept is calibration-in-the-large: it has the slope held at 1.
    """

    def __init__(self, probability: np.ndarray, positive: np.ndarray) -> None:
        log_odds = logit(probability.clip(_NEAREST_TO_CERTAIN, 1 - _NEAREST_TO_CERTAIN))
        levels, level_of = np.unique(log_odds, return_inverse=True)
        if len(levels) > _MOST_LEVELS:
            # Rows with nearly equal log-odds are taken together, which keeps a large table's resamples quick.
            level_of = np.unique(pd.cut(log_odds, _MOST_LEVELS, labels=False), return_inverse=True)[1]
            levels = np.bincount(level_of, log_odds) / np.bincount(level_of)
        self.levels = levels
        self.counter = summing(level_of + len(levels) * positive, 2 * len(levels))

    def fit(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        negatives, positives = np.hsplit(weights @ self.counter, 2)
        return {
            "calibration_slope": _slopes(self.levels, negatives, positives),
            "calibration_intercept": _intercepts(self.levels, negatives, positives),
        }


def _intercepts(levels: np.ndarray, negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    has_both = negatives.any(axis=1) & positives.any(axis=1)
    totals, events = (negatives + positives)[has_both], positives[has_both].sum(axis=1)
    shift = np.zeros(len(totals))
    for _ in range(_MOST_STEPS):
        fitted = expit(levels + shift[:, None])
        expected = totals * fitted
        # Far from the answer, a whole step of Newton's method would overshoot it.
        step = ((events - expected.sum(axis=1)) / (expected * (1 - fitted)).sum(axis=1)).clip(-1, 1)
        shift += step
        if not (np.abs(step) > 1e-6).any():
            break
    intercepts = np.full(len(negatives), np.nan)
    intercepts[has_both] = shift
    return intercepts


def _slopes(levels: np.ndarray, negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """Infinite where a threshold parts the classes, and undefined with one class or one probability."""
    lowest, highest = (
        [reduce(np.where(counts > 0, levels, none), axis=1) for counts in (negatives, positives)]
        for reduce, none in ((np.min, np.inf), (np.max, -np.inf))
    )
    rises, falls = highest[0] <= lowest[1], highest[1] <= lowest[0]
    slopes = np.select([rises & falls, rises, falls], [np.nan, np.inf, -np.inf], 0.0)
    offsets, centred = np.zeros(len(slopes)), levels - levels.mean()
    active = np.flatnonzero(~rises & ~falls)
    for _ in range(_MOST_STEPS):
        totals = negatives[active] + positives[active]
        fitted = expit(offsets[active, None] + slopes[active, None] * centred)
        residuals, variances = positives[active] - totals * fitted, totals * fitted * (1 - fitted)
        mean = variances @ centred / variances.sum(axis=1)
        deviations = centred - mean[:, None]
        step = (residuals * deviations).sum(axis=1) / (variances * deviations**2).sum(axis=1)
        offsets[active] += residuals.sum(axis=1) / variances.sum(axis=1) - step * mean
        slopes[active] += step
        if not len(active := active[np.abs(step) > 1e-6 * (1 + np.abs(slopes[active]))]):
            break
    slopes[active] = np.nan
    return slopes
