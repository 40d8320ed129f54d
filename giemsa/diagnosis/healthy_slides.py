"""What a healthy slide of one laboratory looks like, given those that were seen there and elsewhere.

Slides vary around their laboratory, and laboratories around the model. A kind of healthy slide is a depth, a reach and
a share of lookalikes, as `giemsa.diagnosis.mixture` names them, and those are the last three axes of every array here.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import softmax

from giemsa.diagnosis.mixture import BOTH, DEPTHS, PARASITAEMIAS, REACHES, SHARES, Mixture, likelihoods_of
from giemsa.fields.tally import Tally

_AXES = (DEPTHS, np.log(REACHES), np.log(SHARES))
# Standard deviations along those axes. That between slides is unknown, and is this times one of the factors.
_BETWEEN_LABORATORIES, _BETWEEN_SLIDES = np.array([0.7, 0.08, 0.7]), np.array([0.5, 0.07, 0.5])
_FACTORS = {0.6: 0.3, 1.0: 0.5, 2.0: 0.2}
# Calibration gives most models of whole fields about this reach. Any other is not ruled out.
_USUAL_REACH, _REACH_DEVIATION, _ANY_REACH = 2.0, 0.12, 0.003
# The shares of lookalikes follow a Lomax distribution, in which ten times as many are a hundred times as rare.
_USUAL_LOOKALIKES = 1.5e-5
_LOOKALIKES = -np.diff((1 + np.append(0, SHARES[1:]) / _USUAL_LOOKALIKES) ** -2, append=0)
# A model that learned from no laboratory's fields, one or two may take the next one's platelets, dirt or plain cells
# for parasites. These are the chances of that, and of each share of lookalikes if it does.
_FOOLED, _IF_FOOLED = {0: 0.97, 1: 0.8, 2: 0.2}, softmax(0.3 * np.log(SHARES))
_FLOOR = 1e-30
NO_SLIDE = np.zeros((len(_FACTORS), *map(len, _AXES)), np.float32)


def weigh_slide(
    tally: Tally, mixture: Mixture, medians: np.ndarray, unmarked: Sequence[float] = (0,), variation: float = 1
) -> np.ndarray:
    """The log-likelihood of each kind of laboratory, for each factor. Those of several slides add up.

    `medians` says how likely each median strength of a lookalike is. For each marked parasite, the annotators are as
    likely to have missed any of the `unmarked` numbers. The depth has this share of the usual `variation`.
    """
    is_known = ~np.isnan(counts := np.array(tally.counts, float))
    table = likelihoods_of(counts[is_known], tally.chances * mixture.rates[..., is_known]) @ medians
    missed = np.searchsorted(PARASITAEMIAS, np.minimum(np.multiply(unmarked, tally.parasites) / tally.chances, 1))
    slide = table[:, :, BOTH[missed]].mean(axis=2)
    slides = _BETWEEN_SLIDES * (variation, 1, 1)
    return np.log([_spread(slide, factor * slides) + _FLOOR for factor in _FACTORS]).astype(np.float32)


def expect_healthy(
    own: np.ndarray, others: Iterable[np.ndarray] = (), learned: int | None = None, variation: float = 1
) -> np.ndarray:
    """How likely each kind of healthy slide is, from the weighed slides of its `own` laboratory and of each other one.

    If the model did not learn from this laboratory, `learned` says from how many it did.
    """
    slides, laboratories = np.multiply([_BETWEEN_SLIDES, _BETWEEN_LABORATORIES], (variation, 1, 1))
    reaches = np.exp(-((np.log(REACHES / _USUAL_REACH) / _REACH_DEVIATION) ** 2) / 2) + _ANY_REACH
    model = np.ones((len(DEPTHS), 1, 1)) * reaches[:, None] * _LOOKALIKES
    for other in others:
        model = _normalised(model * _spread(_weights(other).sum(axis=0), laboratories))
    laboratory = _spread(model, laboratories, onwards=True)
    if learned in _FOOLED:
        laboratory += _FOOLED[learned] * (laboratory.sum(axis=2, keepdims=True) * _IF_FOOLED - laboratory)
    parts = zip(_FACTORS, _normalised(laboratory * _weights(own)), strict=True)
    return _normalised(np.sum([_spread(part, factor * slides, onwards=True) for factor, part in parts], 0))


def _weights(weighed: np.ndarray) -> np.ndarray:
    return softmax(weighed + np.log([*_FACTORS.values()])[:, None, None, None])


def _spread(values: np.ndarray, deviations: np.ndarray, onwards: bool = False) -> np.ndarray:
    """From a member's likelihood to its group's, or `onwards` from a group's weights to a member's."""
    for points, deviation in zip(_AXES, deviations, strict=True):
        kernel = softmax(-(((points - points[:, None]) / deviation) ** 2) / 2, axis=1)
        values = np.tensordot(values, kernel, (0, 0 if onwards else 1))
    return values


def _normalised(weights: np.ndarray) -> np.ndarray:
    return (weights := weights + _FLOOR * weights.max()) / weights.sum()
