"""A patient's result, as a pure function of the evidence."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from giemsa.evaluation.parasitaemia import NO_FALSE_ALARMS, Counting, Figures, Rate

# Hardly any infection is heavier than this share, so a higher limit of detection rules out nothing.
_HIGHEST_USEFUL_LIMIT = 0.2
# A count that so few healthy slides reach is not called healthy before someone has looked.
_SUSPICIOUS_CHANCE = 0.1


class Outcome(StrEnum):
    """In the order in which patients need attention."""

    DETECTED = "detected"
    INCONCLUSIVE = "inconclusive"
    NOT_DETECTED = "not detected"


class Reason(Enum):
    NO_FIELD = auto()
    CONFIRMED = auto()
    MAY_BE_BLIND = auto()
    FALSE_ALARMS_UNKNOWN = auto()
    SUSPICIOUS = auto()
    LIMIT_TOO_HIGH = auto()
    NO_DENOMINATOR = auto()
    NONE_CALLED = auto()
    ALL_REJECTED = auto()
    WITHIN_FALSE_ALARMS = auto()
    REJECTED_SO_FAR = auto()
    ONE_FIELD = auto()
    ABOVE_FALSE_ALARMS = auto()


class Count(NamedTuple):
    """The model `called` so many of its `chances`, which in a thin film are the red cells."""

    chances: int
    called: int


@dataclass(frozen=True)
class Evidence:
    """All that a patient's result depends on.

    Args:
        fields: The model's own count in each field.
        infected: Their total after the review, in which so many objects were `confirmed`, and calls `rejected`.
        sensitivity: The share of the infected objects that the model calls.
        false_alarms: The share of its chances that it calls on a healthy slide like this; None if that is unknown.
        is_unlike: The slide does not look like those that the model learned from.
        has_denominator: Some of the cells that parasites are counted against were found.
    """

    fields: list[Count]
    infected: int
    confirmed: int
    rejected: int
    sensitivity: Rate
    false_alarms: Rate | None
    is_unlike: bool = False
    has_denominator: bool = True

    @cached_property
    def chances(self) -> int:
        return sum(field.chances for field in self.fields)

    @cached_property
    def called(self) -> int:
        return sum(field.called for field in self.fields)

    @cached_property
    def is_ordinary(self) -> bool:
        """Whether nothing is left of the count, or false alarms could explain it."""
        return not self.infected or self._counting.lowest(self.called) == 0

    @property
    def is_suspicious(self) -> bool:
        return self._counting.chance_if_healthy(self.infected) < _SUSPICIOUS_CHANCE

    @property
    def rests_on_one_field(self) -> bool:
        """Whether the count is unremarkable without the field that has the most calls."""
        busiest = max(self.fields, key=lambda field: field.called)
        rest = replace(self._counting, cells=self.chances - busiest.chances)
        return len(self.fields) == 1 or rest.chance_if_healthy(self.called - busiest.called) >= _SUSPICIOUS_CHANCE

    @cached_property
    def figures(self) -> Figures:
        """As shares of the chances."""
        exact, counting = replace(self._counting, false_alarms=NO_FALSE_ALARMS), self._counting
        # Whatever the false alarms, the confirmed cells are infected, and at most those not rejected are.
        floor, ceiling = exact.lowest(self.confirmed), exact.highest(self.infected)
        if self.infected == self.confirmed:
            # Without a review, a few calls would have passed as false alarms.
            limit = (exact if self.called else counting).detection_limit()
            return Figures(exact.estimate(self.infected), floor, ceiling, limit)
        if self.false_alarms is None:
            return Figures(low=floor, high=ceiling)
        # The controls were not reviewed, so they are compared with the model's own count.
        low, high = np.clip([counting.lowest(self.called), counting.highest(self.called)], floor, ceiling)
        likely = self.infected
        if self.rejected:
            # This slide has false alarms of its own, and its unjudged cells are less suspect than those judged.
            low, precision = floor, self.confirmed / (self.confirmed + self.rejected)
            likely = self.confirmed + round(precision * (self.infected - self.confirmed))
        share = float(np.clip(counting.estimate(self.called), exact.estimate(self.confirmed), exact.estimate(likely)))
        return Figures(share, min(low, share), max(high, share), counting.detection_limit())

    @property
    def _counting(self) -> Counting:
        return Counting(self.chances, self.false_alarms or NO_FALSE_ALARMS, self.sensitivity)


class Rule(NamedTuple):
    reason: Reason
    outcome: Outcome
    holds: Callable[[Evidence], object]
    figures: Callable[[Evidence], Figures] = lambda evidence: evidence.figures


class Result(NamedTuple):
    outcome: Outcome
    reason: Reason
    figures: Figures


# The first that holds gives the result, so each may assume that those above it do not.
RULES = (
    Rule(Reason.NO_FIELD, Outcome.INCONCLUSIVE, lambda slide: not slide.chances, lambda _: Figures()),
    Rule(Reason.CONFIRMED, Outcome.DETECTED, lambda slide: slide.confirmed),
    Rule(
        Reason.MAY_BE_BLIND,
        Outcome.INCONCLUSIVE,
        lambda slide: slide.is_unlike and not slide.called and slide.false_alarms is None,
        lambda _: Figures(),
    ),
    Rule(
        Reason.FALSE_ALARMS_UNKNOWN, Outcome.INCONCLUSIVE, lambda slide: slide.infected and slide.false_alarms is None
    ),
    Rule(Reason.SUSPICIOUS, Outcome.INCONCLUSIVE, lambda slide: slide.is_ordinary and slide.is_suspicious),
    Rule(
        Reason.LIMIT_TOO_HIGH,
        Outcome.INCONCLUSIVE,
        lambda slide: slide.is_ordinary and slide.figures.detection_limit > _HIGHEST_USEFUL_LIMIT,
    ),
    Rule(Reason.NO_DENOMINATOR, Outcome.INCONCLUSIVE, lambda slide: slide.is_ordinary and not slide.has_denominator),
    Rule(Reason.NONE_CALLED, Outcome.NOT_DETECTED, lambda slide: not slide.called),
    Rule(Reason.ALL_REJECTED, Outcome.NOT_DETECTED, lambda slide: not slide.infected),
    Rule(Reason.WITHIN_FALSE_ALARMS, Outcome.NOT_DETECTED, lambda slide: slide.is_ordinary),
    Rule(Reason.REJECTED_SO_FAR, Outcome.INCONCLUSIVE, lambda slide: slide.rejected),
    Rule(
        Reason.ONE_FIELD,
        Outcome.INCONCLUSIVE,
        lambda slide: slide.rests_on_one_field,
        lambda slide: slide.figures._replace(low=0.0),
    ),
    Rule(Reason.ABOVE_FALSE_ALARMS, Outcome.DETECTED, lambda _: True),
)


def decide(evidence: Evidence) -> Result:
    rule = next(rule for rule in RULES if rule.holds(evidence))
    return Result(rule.outcome, rule.reason, rule.figures(evidence))
