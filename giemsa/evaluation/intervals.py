"""95% intervals from resampling patients, whose cells are not independent."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.sparse import csr_array
from scipy.stats import norm

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 800_000

# `value`, `low` and `high`; None where the data cannot give one.
Estimate = dict[str, float | None]
# From sample weights (resamples x samples) to one value for each resample, by name.
Statistics = Callable[[np.ndarray], dict[str, np.ndarray]]


def units_of(patients: pd.Series) -> np.ndarray:
    """Number the patients. A sample with no known patient stands alone."""
    numbers = pd.factorize(patients, sort=True)[0]
    return np.unique(np.where(patients == "", -1 - np.arange(len(patients)), numbers), return_inverse=True)[1]


def resampled(statistics: Statistics, units: np.ndarray) -> dict[str, Estimate]:
    return {
        name: estimate(*percentile_interval(np.where(np.isfinite(values), values, np.nan)))
        for name, values in resample(statistics, units).items()
    }


def resample(statistics: Statistics, units: np.ndarray) -> dict[str, np.ndarray]:
    """Each statistic of the data itself, followed by those of the resamples."""
    n_units = units.max() + 1
    random = np.random.default_rng(0)
    at_once = max(1, _WEIGHTS_AT_ONCE // len(units))
    with np.errstate(divide="ignore", invalid="ignore"):
        chunks = [statistics(np.ones((1, len(units))))]
        # One patient tells nothing about the next.
        for start in range(0, RESAMPLES if n_units > 1 else 0, at_once):
            draws = random.integers(n_units, size=(min(at_once, RESAMPLES - start), n_units))
            counts = np.stack([np.bincount(draw, minlength=n_units) for draw in draws]).astype(float)
            chunks.append(statistics(counts[:, units]))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def percentile_interval(values: np.ndarray) -> np.ndarray:
    """Value, low and high from one statistic of `resample`. Infinite resamples count, and undefined ones do not."""
    value, spread = values[0], values[1:][~np.isnan(values[1:])]
    if not len(spread):
        return np.array([value, np.nan, np.nan])
    # NumPy cannot interpolate between infinities.
    ends = np.percentile(spread.clip(-1e300, 1e300), [2.5, 97.5])
    low, high = np.where(np.abs(ends) > 1e200, np.copysign(np.inf, ends), ends)
    return np.array([value, np.minimum(low, value), np.maximum(high, value)])


def summing(group_of: np.ndarray, n_groups: int, values: np.ndarray | None = None) -> csr_array:
    """The matrix that sums sample weights by group."""
    n = len(group_of)
    matrix = csr_array((np.ones(n) if values is None else values, (np.arange(n), group_of)), shape=(n, n_groups))
    matrix.eliminate_zeros()
    return matrix


def mean_of(values: np.ndarray, units: np.ndarray) -> Estimate:
    return resampled(lambda weights: {"mean": weights @ values / weights.sum(axis=1)}, units)["mean"]


def estimate(value: float, low: float, high: float) -> Estimate:
    numbers = {"value": value, "low": low, "high": high}
    return {name: float(number) if np.isfinite(number) else None for name, number in numbers.items()}


def share_estimate(hits: pd.Series) -> Estimate:
    """The share of independent trials that are true."""
    if hits.empty:
        return estimate(np.nan, np.nan, np.nan)
    return estimate(hits.mean(), *map(float, wilson(np.array(hits.sum()), np.array(len(hits)))))


def wilson(hits: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The interval of a share of independent trials."""
    z = norm.ppf(0.975)
    centre = (hits + z**2 / 2) / (total + z**2)
    margin = z * np.sqrt(hits * (total - hits) / total + z**2 / 4) / (total + z**2)
    return (centre - margin).clip(0, 1), (centre + margin).clip(0, 1)


def koopman(hits: float, total: float, other_hits: float, other_total: float) -> tuple[float, float]:
    """The score interval of the ratio of two shares of independent trials. It needs no correction for a zero."""
    if not (total and other_total and hits + other_hits):
        return np.nan, np.nan

    def score(log_ratio: float, z: float) -> float:
        ratio = np.exp(log_ratio)
        # The likeliest second share, given the ratio, is the smaller root of a quadratic.
        first, second = ratio * (total + other_hits), hits + other_total
        root = np.sqrt((first - second) ** 2 + 4 * ratio * (total - hits) * (other_total - other_hits))
        other = 2 * (hits + other_hits) / (first + second + root)
        variance = ratio * other * (1 - ratio * other) / total + ratio**2 * other * (1 - other) / other_total
        return hits / total - ratio * other_hits / other_total - z * np.sqrt(max(variance, 0))

    z = norm.ppf(0.975)
    # Where all trials are hits, the observed ratio is a root too, so each search keeps to one side of it.
    observed = np.log(max(hits, 1e-9) * other_total / (max(other_hits, 1e-9) * total))
    low = np.exp(brentq(score, -50, observed - 1e-7, args=(z,))) if hits else 0.0
    high = np.exp(brentq(score, observed + 1e-7, 50, args=(-z,))) if other_hits else np.inf
    return float(low), float(high)
