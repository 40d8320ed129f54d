"""95% intervals from resampling patients, whose cells are not independent."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.stats import norm

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 2_000_000

# `value`, `low` and `high`; None where the data cannot give one.
Estimate = dict[str, float | None]
# From sample weights (resamples x samples) to one value for each resample, by name.
Statistics = Callable[[np.ndarray], dict[str, np.ndarray]]


def units_of(patients: pd.Series) -> np.ndarray:
    """Number the patients. A sample with no known patient stands alone."""
    numbers = pd.factorize(patients, sort=True)[0]
    return np.unique(np.where(patients == "", -1 - np.arange(len(patients)), numbers), return_inverse=True)[1]


def resampled(statistics: Statistics, units: np.ndarray) -> dict[str, Estimate]:
    n_units = units.max() + 1
    random = np.random.default_rng(0)
    at_once = max(1, _WEIGHTS_AT_ONCE // len(units))
    chunks = []
    with np.errstate(divide="ignore", invalid="ignore"):
        values = statistics(np.ones((1, len(units))))
        for start in range(0, RESAMPLES, at_once):
            draws = random.integers(n_units, size=(min(at_once, RESAMPLES - start), n_units))
            counts = np.stack([np.bincount(draw, minlength=n_units) for draw in draws]).astype(float)
            chunks.append(statistics(counts[:, units]))
    estimates = {}
    for name, value in values.items():
        spread = np.concatenate([chunk[name] for chunk in chunks])
        spread = spread[np.isfinite(spread)]
        # One patient tells nothing about the next.
        low, high = np.percentile(spread, [2.5, 97.5]) if n_units > 1 and len(spread) else (np.nan, np.nan)
        estimates[name] = estimate(value[0], np.minimum(low, value[0]), np.maximum(high, value[0]))
    return estimates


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
