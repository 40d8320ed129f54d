"""How strongly a model scores parasites, and how that varies between slides and laboratories, and with clarity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

# What a halving of each part of `giemsa.fields.clarity.CLARITY` costs a model that never saw a camera's faults.
UNMEASURED_COSTS = (3.5, 1.7, 3.0, 0.8)
USUAL_SPREAD, _SPREADS = 2.3, (1.2, 3.0)
# As a number of parasites.
_WEIGHT_OF_THE_USUAL = 10
# Standard deviations of the median strength: between the slides of a laboratory, and between those that it learned.
_BETWEEN_SLIDES, _BETWEEN_LEARNED = 1.3, 1.0
# The share of the median strength that is left in another laboratory, and a standard deviation around that. A model
# that learned the parasites of one laboratory alone can be blind in the next.
_ELSEWHERE_AFTER_ONE, _ELSEWHERE_AFTER_SEVERAL = (0.2, 2.3), (0.5, 0.9)
# The standard deviation of a cost, as a share of it.
_DOUBT_OF_A_COST = 0.3


@dataclass
class Parasites:
    """The median strength, in clear photographs, of a `number` of validation parasites on so many `slides`."""

    median: float
    number: int
    slides: int = 1


class Measured(NamedTuple):
    """The same as a review found it on so many `slides`, with its standard deviation."""

    median: float
    deviation: float
    slides: int


class Expectation(NamedTuple):
    """The median strength of one slide's parasites is normally distributed, with this mean and standard deviation.

    A slide that only looks as it should, or has a fault that nothing measures, has the mean `otherwise`.
    """

    mean: float
    deviation: float
    otherwise: float


@dataclass(frozen=True)
class Sensitivity:
    """The strengths of one slide's parasites are taken to be normally distributed.

    Args:
        median: That of all validation parasites, had their photographs been clear.
        spread: Their standard deviation.
        laboratories: How many laboratories' parasites the model learned in whole fields.
        costs: How much strength they lose with each halving of the sharpness, resolution, colour and exposure.
    """

    median: float = 0.0
    spread: float = USUAL_SPREAD
    laboratories: int = 0
    costs: list[float] = field(default_factory=lambda: [*UNMEASURED_COSTS])

    @classmethod
    def of(cls, strengths: ArrayLike, **others: Any) -> Self:
        """From those of the validation parasites. Quartiles give the spread, since some were never scored."""
        lower, median, upper = np.quantile(np.asarray(strengths), [0.25, 0.5, 0.75])
        spread = np.average([(upper - lower) / 1.35, USUAL_SPREAD], weights=[np.size(strengths), _WEIGHT_OF_THE_USUAL])
        return cls(float(median), float(np.clip(spread, *_SPREADS)), **others)

    def expect(self, local: Sequence[Parasites], cost: float, reviewed: Measured | None = None) -> Expectation:
        """For a slide whose lack of clarity has this `cost`. Its laboratory may have `local` or `reviewed` ones."""
        kept, deviation = _ELSEWHERE_AFTER_SEVERAL if self.laboratories > 1 else _ELSEWHERE_AFTER_ONE
        mean = elsewhere = min(kept * self.median, self.median)
        if local:
            means = [self.median, *(parasites.median for parasites in local)]
            errors = (self.spread**2 / own.number + _BETWEEN_SLIDES**2 / own.slides for own in local)
            weights = 1 / np.array([_BETWEEN_LEARNED**2, *errors])
            mean, deviation = float(np.average(means, weights=weights)), weights.sum() ** -0.5
        if reviewed is not None:
            weights = 1 / np.array([deviation**2, reviewed.deviation**2 + _BETWEEN_SLIDES**2 / reviewed.slides])
            mean, deviation = float(np.average([mean, reviewed.median], weights=weights)), weights.sum() ** -0.5
            elsewhere = min(elsewhere, mean)
        return Expectation(
            mean - cost, math.hypot(deviation, _BETWEEN_SLIDES, _DOUBT_OF_A_COST * cost), elsewhere - cost
        )
