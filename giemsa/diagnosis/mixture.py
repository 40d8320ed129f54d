"""The model of a slide's scores: a tail of healthy objects, and a share of objects that score as parasites do.

Some of that share may be lookalikes, which no score tells from parasites. Every unknown is a grid, and a likelihood is
a table with the axes depth, reach, share and median:

- The strengths of the healthy objects are normally distributed. Their standard deviation is the `reach`, and their mean
  is `depth` times that.
- A `share` of the chances holds a parasite or a lookalike, and those have a `median` strength.
"""

from functools import lru_cache

import numpy as np
from scipy.special import ndtr, softmax

from giemsa.fields.sensitivity import Expectation
from giemsa.fields.tally import LEVELS

DEPTHS = np.arange(-4, 1.1, 0.2)
REACHES = np.geomspace(1.1, 6, 11)
SHARES = np.geomspace(4e-6, 1, 56)
MEDIANS = np.arange(-4.5, 12, 1.25)
# The hypotheses on a patient, of which the first is that they are healthy.
PARASITAEMIAS = np.append(0, SHARES)
# Axes: parasitaemia, and share of lookalikes. It gives the place in SHARES of both together.
BOTH = np.abs(np.log((PARASITAEMIAS[:, None] + SHARES)[..., None] / SHARES)).argmin(axis=2)
# No slide follows these curves exactly, so each count is negative binomial, with this shape.
SHAPE = 16
# The chance that a slide is not as it is expected to be.
_OTHERWISE = 0.12
# Parasites that are hard to see score more alike. Between these medians their spread grows from this to the usual.
_FAINT_MEDIANS, _FAINT_SPREAD = (2, 5), 2.5
_NEGLIGIBLE = -60


class Mixture:
    """For a model whose parasites' strengths have this standard deviation on one slide."""

    def __init__(self, spread: float) -> None:
        spreads = np.interp(MEDIANS, _FAINT_MEDIANS, (min(spread, _FAINT_SPREAD), spread))
        self.parasites = shares_by_level(MEDIANS, spreads[:, None])
        healthy = shares_by_level(np.outer(DEPTHS, REACHES), REACHES[:, None])[:, :, None, None]
        shares = SHARES[:, None, None]
        # The objects that one chance gives at each level, which is a fifth axis.
        self.rates = ((1 - shares) * healthy + shares * self.parasites + 1e-12).astype(np.float32)


mixture_of = lru_cache(maxsize=2)(Mixture)


def shares_by_level(medians: np.ndarray, spread: float | np.ndarray) -> np.ndarray:
    """Of normally distributed strengths. The levels are one more axis."""
    return -np.diff(ndtr((medians[..., None] - np.arange(LEVELS)) / spread), append=0)


def likelihoods_of(counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Of each row of `counts` under each of the `means`, whose last axis is the level. Each row's highest is 1."""
    flat = means.reshape(-1, means.shape[-1])
    damped = np.log1p(flat / SHAPE)
    logs = counts.astype(np.float32) @ (np.log(flat) - damped).T - damped @ np.full(flat.shape[1], SHAPE, np.float32)
    # The floor keeps them clear of denormal numbers, which are very slow on a CPU.
    logs = np.maximum(logs - logs.max(axis=-1, keepdims=True), _NEGLIGIBLE)
    return np.exp(logs).reshape(*counts.shape[:-1], *means.shape[:-1])


def median_weights(expectation: Expectation, lowest: float = -np.inf) -> np.ndarray:
    """How likely each of `MEDIANS` is, if it is known to be no lower than the `lowest`."""
    means = np.clip([[expectation.mean], [expectation.otherwise]], MEDIANS[0], MEDIANS[-1])
    logs = np.where(lowest <= MEDIANS, -(((MEDIANS - means) / expectation.deviation) ** 2) / 2, -np.inf)
    return softmax(logs + np.log([[1 - _OTHERWISE], [_OTHERWISE]])).sum(axis=0)
