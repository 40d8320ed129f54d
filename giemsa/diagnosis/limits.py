"""The limit of detection, found by adding parasites to simulated copies of a slide and judging each copy."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from giemsa.diagnosis.evidence import CONVINCING, DOUBTED, SUSPICIOUS, Evidence, Expected, is_above, most_suspect
from giemsa.diagnosis.mixture import BOTH, PARASITAEMIAS, SHAPE, SHARES, likelihoods_of

POWER = 0.95
# So many of the copies must be found, which leaves room for the error of the simulation.
_COPIES, _NEEDED = 256, 245
_LIMITS = np.geomspace(1e-4, 0.5, 63)
# For speed, copies are judged on a part of the grid: near the slide's own depth, and near the true share.
_DEPTHS_BELOW, _DEPTHS_ABOVE, _RAREST = 2, 4, 1e-4
_TRIED = np.array([0, 0.35, 0.6, 1, 1.7])
# More fields than this change nothing in the rule of separate fields.
_MOST_FIELDS = 16
# An interval that ends so many times as high as a usual slide's does so because of doubtful objects.
_DOUBTFUL = 3


def limit_of_detection(evidence: Evidence) -> float:
    """The lowest share of the chances that would be detected 95 times in 100; NaN if none would.

    That holds for parasites that score as expected. A slide's own may all be fainter, so where nothing is suspicious
    the limit is never below the upper end of the interval.
    """
    copies, judged = _Copies(evidence.expected, evidence.kinds), evidence.review.complete_from
    limit = _first(_LIMITS, lambda share: review_finds(evidence, share, judged) or copies.find(share, evidence.chances))
    return limit if evidence.is_suspicious else float(np.maximum(limit, evidence.estimate[2]))


def limit_before_reading(expected: Expected, chances: np.ndarray) -> float:
    """The same for a usual healthy slide whose fields have these chances."""
    copies = _Copies(expected, expected.healthy)
    return float(np.maximum(_first(_LIMITS, lambda share: copies.find(share, chances)), copies.highest(chances)))


def fields_needed(evidence: Evidence, share: float, most_chances: int) -> int | None:
    """How many more such fields would bring the limit down to this share, if any within `most_chances` would."""
    copies, fields, each = _Copies(evidence.expected, evidence.kinds), len(evidence.chances), evidence.chances.mean()

    def is_enough(total: float) -> bool:
        return copies.find(share, chances := np.full(int(total), each)) and copies.highest(chances) <= share

    # Then it is doubtful objects that keep the limit high, and more fields would bring more of them.
    if (high := evidence.estimate[2]) > max(share, _DOUBTFUL * copies.highest(evidence.chances)):
        return None
    fewest = max(fields + 1, fields * min(high / share, 2))
    total = _first(np.unique(np.geomspace(fewest, max(most_chances / each, 2 * fields), 15).round()), is_enough)
    return None if np.isnan(total) else int(total) - fields


def review_finds(evidence: Evidence, share: float, complete_from: int) -> bool:
    """Whether someone who judges every object from this level on would confirm a parasite."""
    judged = (1 - DOUBTED) * evidence.expected.mixture.parasites[:, complete_from:].sum(axis=1)
    return bool(evidence.expected.medians @ -np.expm1(-share * evidence.chances.sum() * judged) >= POWER)


class _Copies:
    """Healthy slides, with these weights of their `kinds`."""

    def __init__(self, expected: Expected, kinds: np.ndarray) -> None:
        mixture, visible, healthy = expected.mixture, expected.visible_medians, expected.healthy
        drawn = np.random.default_rng(0).permutation(_even_draws(kinds.ravel()))
        depth, reach, lookalikes = np.unravel_index(drawn, kinds.shape)
        self.healthy = mixture.rates[depth, reach, lookalikes, _even_draws(visible)]
        self._expected, self._parasites = expected, expected.medians @ mixture.parasites
        self._lookalikes = np.quantile(SHARES[lookalikes], 0.98)
        lowest, highest = np.quantile(depth, [0.1, 0.9]).astype(int)
        depths = slice(max(lowest - _DEPTHS_BELOW, 0), highest + _DEPTHS_ABOVE + 1)
        is_possible = healthy[depths].sum(axis=2) > _RAREST * healthy[depths].sum()
        self._kinds, self._medians = healthy[depths][is_possible], visible[visible > 0.005].astype(np.float32)
        self._rates = mixture.rates[depths][is_possible][:, :, visible > 0.005]

    def find(self, share: float, chances: np.ndarray) -> bool:
        """Whether enough are detected with this parasitaemia, and fields of these chances."""
        if len(chances) < 2:
            return False
        random, total = np.random.default_rng(0), float(chances.sum())
        means = total * (self.healthy + share * self._parasites)
        counts = random.poisson(means * random.gamma(SHAPE, 1 / SHAPE, means.shape))
        is_found = is_above(self._likelihoods(counts, total, share), CONVINCING)
        if is_found.sum() < _NEEDED:
            return False
        parts = np.bincount(np.arange(len(chances)) % _MOST_FIELDS, chances) / total
        fields = random.multinomial(counts, parts).transpose(0, 2, 1)
        rest = counts - fields[np.arange(_COPIES), most_suspect(fields)]
        is_found &= is_above(self._likelihoods(rest, total * float(1 - parts @ parts), share), SUSPICIOUS)
        return bool(is_found.sum() >= _NEEDED)

    def highest(self, chances: np.ndarray) -> float:
        """The upper end of a usual copy's interval."""
        return Evidence(chances, np.outer(chances, np.median(self.healthy, axis=0)), self._expected).estimate[2]

    def _likelihoods(self, counts: np.ndarray, chances: float, share: float) -> np.ndarray:
        """Of no parasitaemia, and of a few near the true `share`."""
        lowest, highest = np.searchsorted(SHARES, [0.3 / chances, 2 * (share + self._lookalikes)])
        kept = np.unique([0, *range(min(highest, len(SHARES) - 1), lowest, -2)])
        both = BOTH[np.searchsorted(PARASITAEMIAS, share * _TRIED)]
        # Axes: parasitaemia, share of lookalikes, and the kept share that is nearest to both together.
        is_nearest = np.eye(len(kept))[np.abs(both[..., None] - kept).argmin(axis=2)]
        weights = np.tensordot(self._kinds, is_nearest, (1, 1)).transpose(0, 2, 1).reshape(-1, len(_TRIED))
        table = likelihoods_of(counts, float(chances) * self._rates[:, kept])
        return (table.reshape(-1, len(self._medians)) @ self._medians).reshape(_COPIES, -1) @ weights


def _first(values: Sequence[float] | np.ndarray, holds: Callable[[float], bool]) -> float:
    """Of ascending values, for all above which it holds too; NaN if it never does."""
    place = bisect_left(values, True, key=holds)
    return float(values[place]) if place < len(values) else np.nan


def _even_draws(weights: np.ndarray) -> np.ndarray:
    """A place for each copy, in proportion to the weights."""
    return np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(_COPIES) + 0.5) / _COPIES)
