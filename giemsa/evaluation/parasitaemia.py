"""From a count of cells called infected to a parasitaemia, allowing for false alarms and missed parasites.

A slide's count is binomial, with the chance `p * sensitivity + (1 - p) * false alarms` for a parasitaemia `p`.
Both rates vary from slide to slide, so each is a distribution, and every probability here is a mean over both.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import bdtr, bdtrc, expit, gammaincinv, log_expit, softmax
from scipy.stats import norm

# WHO's assumption, where the patient's own count is unknown.
RED_CELLS_A_MICROLITRE = 5_000_000
# In each tail of the interval. A patient is `detected` where the interval leaves out 0.
TAIL = 0.025
POWER = 0.95
# The log-odds of a false alarm, from 1 in 160,000 cells to nearly all of them.
_LOG_ODDS = np.arange(-12, 5, 0.08)
# Their standard deviation between slides. Before any control is seen, it is near 0.7: a factor of 2 either way.
_SPREADS = np.geomspace(0.2, 3, 16)
_SPREAD_PRIOR = norm.logpdf(np.log(_SPREADS), math.log(0.7), 0.5)
# How much a model's sensitivity may differ from that on its validation cells, in log-odds.
_SENSITIVITY_SPREAD = 0.8
_NEGLIGIBLE = 1e-6


class Figures(NamedTuple):
    """A parasitaemia with its interval, and the limit of detection. Each is NaN where the counts cannot give it."""

    parasitaemia: float = np.nan
    low: float = np.nan
    high: float = np.nan
    detection_limit: float = np.nan


@dataclass(frozen=True)
class Rate:
    """A rate that is known only as a distribution: ascending values, and weights that sum to 1."""

    values: np.ndarray
    weights: np.ndarray

    def quantile(self, share: float) -> float:
        return float(self.values[np.searchsorted(np.cumsum(self.weights), share)])


NO_FALSE_ALARMS = Rate(np.zeros(1), np.ones(1))


def sensitivity_from(found: int, infected: int) -> Rate:
    """The sensitivity on a new slide, given that on validation cells."""
    hits, misses = found + 0.5, infected - found + 0.5
    spread = math.sqrt(1 / hits + 1 / misses + _SENSITIVITY_SPREAD**2)
    steps = np.linspace(-3, 3, 9)
    return Rate(expit(math.log(hits / misses) + spread * steps), softmax(-(steps**2) / 2))


class Controls:
    """The false alarms on healthy slides. Their log-odds are taken to be normal, with unknown mean and spread."""

    def __init__(self, alarms: np.ndarray, cells: np.ndarray, separate_patients: bool = True) -> None:
        # Axes: the spread, the mean, and a slide's own log-odds.
        self._slides = softmax(-(((_LOG_ODDS - _LOG_ODDS[:, None]) / _SPREADS[:, None, None]) ** 2) / 2, axis=2)
        fits = softmax(np.outer(log_expit(_LOG_ODDS), alarms) + np.outer(log_expit(-_LOG_ODDS), cells - alarms), axis=0)
        self._log_likelihoods = np.log(self._slides @ fits + 1e-300)
        self._separate_patients = separate_patients

    def false_alarms(self, without: np.ndarray | None = None) -> Rate:
        """The false-alarm rate of one more healthy slide. `without` masks controls to leave out."""
        used = self._log_likelihoods if without is None else self._log_likelihoods[..., ~without]
        # Flat in the rate's square root: after no false alarm in n cells, one in 2n is expected, not none.
        prior = _SPREAD_PRIOR[:, None] + (log_expit(_LOG_ODDS) + log_expit(-_LOG_ODDS)) / 2
        weights = np.einsum("sm,smr->r", softmax(prior + used.sum(axis=2)), self._slides)
        if not self._separate_patients:
            # They may all show one slide, which may differ from the laboratory's mean as much as the next one does.
            another = np.einsum("s,smr->mr", softmax(_SPREAD_PRIOR), self._slides)
            weights = weights @ another @ another
        kept = weights > _NEGLIGIBLE
        return Rate(expit(_LOG_ODDS[kept]), weights[kept] / weights[kept].sum())


@dataclass(frozen=True)
class Counting:
    """How many of `cells` red cells are called infected, at a given parasitaemia. All are shares, not percent."""

    cells: int
    false_alarms: Rate
    sensitivity: Rate

    def estimate(self, called: int) -> float:
        """Rogan and Gladen's correction, with the median rates, within the interval."""
        false_alarms, sensitivity = self.false_alarms.quantile(0.5), self.sensitivity.quantile(0.5)
        corrected = (called / self.cells - false_alarms) / max(sensitivity - false_alarms, _NEGLIGIBLE)
        return min(max(corrected, self.lowest(called)), self.highest(called))

    def lowest(self, called: int) -> float:
        """The lowest parasitaemia that could give so many calls. It is 0 where false alarms alone could."""
        return _crossing(lambda share: self._at_least(called, share) - TAIL)

    def highest(self, called: int) -> float:
        """The highest parasitaemia that could give so few. It is never below that of no calls by a perfect reader."""
        highest = _crossing(lambda share: TAIL - self._mean(bdtr(called, self.cells, self._chances(share))))
        return max(highest, 1 - TAIL ** (1 / self.cells))

    def chance_if_healthy(self, called: int) -> float:
        """How often false alarms alone give at least so many calls."""
        return self._at_least(called, 0)

    def detection_limit(self) -> float:
        """The lowest parasitaemia whose count would, 95 times in 100, be more than false alarms explain."""
        fewest, most = 1, self.cells + 1
        while fewest < most:
            middle = (fewest + most) // 2
            fewest, most = (fewest, middle) if self.chance_if_healthy(middle) < TAIL else (middle + 1, most)
        return _crossing(lambda share: self._at_least(fewest, share) - POWER)

    def _at_least(self, called: int, share: float) -> float:
        return self._mean(bdtrc(called - 1, self.cells, self._chances(share))) if called else 1.0

    def _chances(self, share: float) -> np.ndarray:
        return share * self.sensitivity.values[:, None] + (1 - share) * self.false_alarms.values

    def _mean(self, probabilities: np.ndarray) -> float:
        return float(self.sensitivity.weights @ probabilities @ self.false_alarms.weights)


def widened_by_white_cells(density: float, low: float, high: float, white_cells: int) -> tuple[float, float]:
    """Add the Poisson error of the white cells to a density's interval. Independent errors add in squares."""
    fewest, most = gammaincinv(white_cells, TAIL), gammaincinv(white_cells + 1, 1 - TAIL)
    if not density > 0:
        return low * white_cells / most, high * white_cells / fewest
    with np.errstate(divide="ignore"):
        down = np.hypot(np.log(np.divide(density, low)), np.log(most / white_cells))
    up = np.hypot(np.log(high / density), np.log(white_cells / fewest))
    return float(density * np.exp(-down)), float(density * np.exp(up))


def _crossing(rising: Callable[[float], float]) -> float:
    """Where on 0..1 a rising function reaches 0; an end, if it does not."""
    if rising(0) >= 0:
        return 0.0
    return 1.0 if rising(1) <= 0 else float(brentq(rising, 0, 1, xtol=1e-7, rtol=1e-4))
