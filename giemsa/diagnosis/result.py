"""A patient's result, as a pure function of the evidence."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from giemsa.diagnosis import limits
from giemsa.diagnosis.evidence import Evidence
from giemsa.evaluation.parasitaemia import Figures

# `not detected` rules out an infection of this share of the red cells.
RULED_OUT = 0.01


class Outcome(StrEnum):
    """In the order in which patients need attention."""

    DETECTED = "detected"
    INCONCLUSIVE = "inconclusive"
    NOT_DETECTED = "not detected"


class Reason(Enum):
    NO_FIELD = auto()
    CONFIRMED = auto()
    SEEN_ASIDE = auto()
    CONVINCING = auto()
    ONE_FIELD = auto()
    SUSPICIOUS = auto()
    NO_DENOMINATOR = auto()
    NO_CONTROLS = auto()
    RULED_OUT = auto()
    TOO_FEW_FIELDS = auto()
    UNCLEAR = auto()
    NEEDS_REVIEW = auto()
    MAY_BE_BLIND = auto()


@dataclass(frozen=True)
class Slide:
    """The evidence, and what its film makes of it.

    Args:
        evidence: Its scores and verdicts.
        ruled_out: `RULED_OUT` as a share of its chances; NaN if none of the cells that they count against was found.
        most_chances: As many as anyone could be asked to photograph.
        is_unclear: Better photographs would show more.
        is_seen_aside: A parasite was confirmed in a field that could not be counted.
        lacks_controls: Its film is not cleared without the laboratory's own, and there are none.
    """

    evidence: Evidence
    ruled_out: float = RULED_OUT
    most_chances: int = 20_000
    is_unclear: bool = False
    is_seen_aside: bool = False
    lacks_controls: bool = False

    @cached_property
    def limit(self) -> float:
        return limits.limit_of_detection(self.evidence)

    @cached_property
    def fields_needed(self) -> int | None:
        return limits.fields_needed(self.evidence, self.ruled_out, self.most_chances)


class Rule(NamedTuple):
    reason: Reason
    outcome: Outcome
    holds: Callable[[Slide], object]


class Result(NamedTuple):
    """Its figures are shares of the chances."""

    outcome: Outcome
    reason: Reason
    figures: Figures
    more_fields: int | None = None


# The first that holds gives the result, so each may assume that those above it do not.
RULES = (
    Rule(Reason.CONFIRMED, Outcome.DETECTED, lambda slide: slide.evidence.review.confirmed.any()),
    Rule(Reason.SEEN_ASIDE, Outcome.DETECTED, lambda slide: slide.is_seen_aside),
    Rule(Reason.NO_FIELD, Outcome.INCONCLUSIVE, lambda slide: not slide.evidence.chances.any()),
    Rule(
        Reason.CONVINCING,
        Outcome.DETECTED,
        lambda slide: slide.evidence.is_convincing and slide.evidence.is_in_separate_fields,
    ),
    Rule(Reason.ONE_FIELD, Outcome.INCONCLUSIVE, lambda slide: slide.evidence.is_convincing),
    Rule(Reason.SUSPICIOUS, Outcome.INCONCLUSIVE, lambda slide: slide.evidence.is_suspicious),
    Rule(Reason.NO_DENOMINATOR, Outcome.INCONCLUSIVE, lambda slide: np.isnan(slide.ruled_out)),
    Rule(Reason.NO_CONTROLS, Outcome.INCONCLUSIVE, lambda slide: slide.lacks_controls),
    Rule(Reason.RULED_OUT, Outcome.NOT_DETECTED, lambda slide: slide.limit <= slide.ruled_out),
    Rule(Reason.TOO_FEW_FIELDS, Outcome.INCONCLUSIVE, lambda slide: slide.fields_needed),
    Rule(Reason.UNCLEAR, Outcome.INCONCLUSIVE, lambda slide: slide.is_unclear),
    Rule(
        Reason.NEEDS_REVIEW,
        Outcome.INCONCLUSIVE,
        lambda slide: limits.review_finds(slide.evidence, slide.ruled_out, complete_from=0),
    ),
    Rule(Reason.MAY_BE_BLIND, Outcome.INCONCLUSIVE, lambda _: True),
)


def decide(slide: Slide) -> Result:
    reason, outcome, _ = next(rule for rule in RULES if rule.holds(slide))
    if not slide.evidence.chances.any():
        return Result(outcome, reason, Figures())
    best, low, high = slide.evidence.estimate
    figures = Figures(best, low if outcome is Outcome.DETECTED else 0.0, high, slide.limit)
    return Result(outcome, reason, figures, slide.fields_needed if reason is Reason.TOO_FEW_FIELDS else None)
