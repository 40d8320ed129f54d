"""How well each parasitaemia explains one slide's scores, and the verdicts on them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import expit, gammainc, logit

from giemsa.diagnosis.mixture import BOTH, MEDIANS, SHARES, Mixture, likelihoods_of, median_weights
from giemsa.fields.sensitivity import Expectation
from giemsa.fields.tally import LEVELS

# How many times as likely as none the likeliest parasitaemia must be.
CONVINCING, SUSPICIOUS = 30, 4
# The interval holds every parasitaemia that is less likely than the likeliest by no more than this factor.
INTERVAL = 20
# A reviewer rejects this share of the real parasites, and confirms nothing else.
DOUBTED = 0.05
# Any number of fainter parasites would pass for a dirty slide, and the reverse.
_FAINTEST_MEDIAN = 0.0
# Below this median, some of a slide's parasites may not show at all. This is how likely it is that they put the
# parasitaemia no step higher in `SHARES`, or one, or more.
_PLAIN_MEDIAN, _UNSEEN = 3.5, (0.55, 0.2, 0.1, 0.07, 0.05, 0.03)
# The parts of a share that may be real parasites, and the place among them of each pair in `BOTH`.
_REAL = np.append(0, expit(np.arange(-12, 5, 0.5)))
_REAL_OF_BOTH = np.pad(
    np.abs(logit(_REAL[1:]) - np.log(SHARES[:, None] / SHARES)[..., None]).argmin(axis=2) + 1, ((1, 0), (0, 0))
)
_FINE_SHARES = np.append(0, np.geomspace(SHARES[0], 1, 2000))
_NO_VERDICTS = np.zeros(LEVELS + 1, int)


@dataclass(frozen=True)
class Expected:
    """What is known before a slide is read.

    Args:
        mixture: The model of its scores.
        parasites: How strongly its parasites would score.
        healthy: How likely each kind of healthy slide is.
        proven: The same, without the false alarms that are only feared, or were seen only beside real parasites.
    """

    mixture: Mixture
    parasites: Expectation
    healthy: np.ndarray
    proven: np.ndarray

    @cached_property
    def medians(self) -> np.ndarray:
        return median_weights(self.parasites)

    @cached_property
    def visible_medians(self) -> np.ndarray:
        return visible_medians(self.parasites)


@dataclass(frozen=True)
class Review:
    """The verdicts at each level, after those on objects that are too faint to have one.

    A reviewer goes down from the strongest object, and has judged all from the level `complete_from` on.
    """

    confirmed: np.ndarray = field(default_factory=_NO_VERDICTS.copy)
    rejected: np.ndarray = field(default_factory=_NO_VERDICTS.copy)
    complete_from: int = LEVELS


@dataclass(frozen=True)
class Evidence:
    """All that a result depends on. Each field has its `chances`, and a row of `counts` of the objects by level."""

    chances: np.ndarray
    counts: np.ndarray
    expected: Expected
    review: Review = field(default_factory=Review)

    @cached_property
    def table(self) -> np.ndarray:
        """The likelihood of the counts, on the mixture's four axes."""
        return likelihoods_of(self.counts.sum(axis=0), int(self.chances.sum()) * self.expected.mixture.rates)

    @cached_property
    def likelihoods(self) -> np.ndarray:
        """Of each of `PARASITAEMIAS`."""
        return _over(self._visible, self.expected.healthy)

    @cached_property
    def kinds(self) -> np.ndarray:
        """How likely each kind of healthy slide is to lie beneath whatever parasites this one has."""
        return self.expected.healthy * np.einsum(
            "drpl,p->drl", self._visible, self.likelihoods / self.likelihoods.max()
        )

    @property
    def is_convincing(self) -> bool:
        return bool(is_above(self.likelihoods, CONVINCING))

    @property
    def is_in_separate_fields(self) -> bool:
        """Whether it is suspicious without its most suspect field, which a drying or stain artefact may have filled."""
        others = np.arange(len(self.chances)) != most_suspect(self.counts)
        rest = Evidence(self.chances[others], self.counts[others], self.expected)
        return bool(others.any() and is_above(rest.likelihoods, SUSPICIOUS))

    @cached_property
    def is_suspicious(self) -> bool:
        return bool(
            is_above(np.array([self.likelihoods, _over(self._visible, self.expected.proven)]), SUSPICIOUS).any()
        )

    @cached_property
    def estimate(self) -> tuple[float, float, float]:
        """The likeliest parasitaemia and its interval, as shares of the chances."""
        # The middle of the peak, which may be flat. It is 0 where none is about as likely.
        best = np.sqrt(np.prod(_span(self.likelihoods, np.exp(0.5))))
        best = max(best, self.review.confirmed.sum() / self.chances.sum())
        low, high = _span(self.likelihoods, INTERVAL)
        # The lower end does not count on parasites that are too faint to show, unless someone saw such ones.
        if not self.review.confirmed[0]:
            low *= self._fitted(self.expected.visible_medians) @ self.expected.mixture.parasites.sum(axis=1)
        return float(best), float(min(best, low)), float(max(best, high, _span(self._with_unseen(), INTERVAL)[1]))

    def _fitted(self, medians: np.ndarray) -> np.ndarray:
        """Their weights, given the counts."""
        weights = medians * np.einsum("drsm,dr->m", self.table, self.expected.healthy.sum(axis=2))
        return weights / weights.sum()

    def _with_unseen(self) -> np.ndarray:
        """The likelihoods if the parasites may be faint, or partly invisible. They only raise the interval."""
        medians, healthy = self.expected.medians, self.expected.healthy
        likelihoods = _over(self._by_hypothesis(medians), healthy)
        with_unseen = np.convolve(np.pad(likelihoods, (len(_UNSEEN) - 1, 0), "edge"), _UNSEEN, "valid")
        return likelihoods + (with_unseen - likelihoods) * self._fitted(medians)[MEDIANS < _PLAIN_MEDIAN].sum()

    @cached_property
    def _visible(self) -> np.ndarray:
        return self._by_hypothesis(self.expected.visible_medians)

    def _by_hypothesis(self, medians: np.ndarray) -> np.ndarray:
        """The likelihood of the counts and the verdicts. Axes: depth, reach, parasitaemia and share of lookalikes."""
        mixture, confirmed, rejected = self.expected.mixture, self.review.confirmed, self.review.rejected
        if not (confirmed.any() or rejected.any()):
            return (self.table @ medians.astype(np.float32))[:, :, BOTH]
        depth, reach, share, median = possible = np.nonzero((self.table > 1e-15) & (medians > 1e-9))
        logs = np.log(self.table[possible] * medians[median])[:, None] + np.zeros(len(_REAL))
        for level in np.flatnonzero((confirmed + rejected)[1:]):
            alike = SHARES[share] * mixture.parasites[median, level] / mixture.rates[..., level][possible]
            chance = np.outer((1 - DOUBTED) * alike, _REAL).astype(np.float32)
            logs += confirmed[level + 1] * np.log(chance + 1e-30) + rejected[level + 1] * np.log1p(-chance)
        if confirmed[0]:
            # Nobody picks such faint objects at random, so they show only that there are at least so many.
            faint = np.outer(self.chances.sum() * SHARES, np.abs(1 - mixture.parasites.sum(axis=1)))
            logs += np.log(gammainc(confirmed[0], faint[..., None] * _REAL) + 1e-300)[share, median]
        table = np.zeros((*self.table.shape[:-1], len(_REAL)))
        np.add.at(table, (depth, reach, share), np.exp(logs - logs.max()))
        return table[:, :, BOTH, _REAL_OF_BOTH]


def visible_medians(parasites: Expectation) -> np.ndarray:
    return median_weights(parasites, _FAINTEST_MEDIAN)


def is_above(likelihoods: np.ndarray, ratio: float) -> np.ndarray:
    """Whether some parasitaemia is so many times as likely as none."""
    return likelihoods.max(axis=-1) >= ratio * likelihoods[..., 0]


def most_suspect(counts: np.ndarray) -> np.ndarray:
    """Of the fields, which are the last axis but one."""
    return (counts @ (np.arange(LEVELS) + 0.5).clip(max=6) ** 3).argmax(axis=-1)


def _over(hypotheses: np.ndarray, healthy: np.ndarray) -> np.ndarray:
    """The mean over the kinds of healthy slide."""
    return np.einsum("drpl,drl->p", hypotheses, healthy)


def _span(likelihoods: np.ndarray, factor: float) -> np.ndarray:
    """The lowest and the highest parasitaemia within this factor of the likeliest."""
    logs = np.log(likelihoods + 1e-300)
    fine = np.append(logs[0], PchipInterpolator(np.log(SHARES), logs[1:])(np.log(_FINE_SHARES[1:])))
    return _FINE_SHARES[fine >= fine.max() - np.log(factor)][[0, -1]]
