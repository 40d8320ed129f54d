"""How each film's threshold is chosen on validation objects, and the sentence that says so in a paper."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations.meanings import INFECTED
from giemsa.evaluation.decision import Decision, DecisionSettings, threshold_for

_TOLERATED_FALSE_ALARMS = 0.002
# About where the threshold falls, in the network's own log-odds, when whole fields set it.
_USUAL_LOG_ODDS = 2.0


class ThresholdRule(Protocol):
    def choose(self, found: pd.DataFrame, infected: int, settings: DecisionSettings, plain: float) -> float:
        """`found` has each object's `probability`, and the finder missed the rest of the `infected` ones.

        `plain` is the threshold that any classifier would get for these settings.
        """

    def describe(self, decision: Decision, settings: DecisionSettings) -> str | None:
        """None where it left the plain threshold."""


@dataclass(frozen=True)
class LeastSensitivity:
    """The plain threshold is lowered until it finds this `share` of the infected cells."""

    share: float
    prevalence: float

    def choose(self, found: pd.DataFrame, infected: int, settings: DecisionSettings, plain: float) -> float:
        return min(plain, self._highest(found)) if self._applies(settings) else plain

    def describe(self, decision: Decision, settings: DecisionSettings) -> str | None:
        if not self._applies(settings):
            return None
        plain = {"balanced": "that of Youden's index [@youden]", None: 0.5}.get(settings.threshold, settings.threshold)  # type: ignore[arg-type]
        return (
            f"The decision threshold was {decision.threshold:.3g}: the lower of {plain} and one meant to find "
            f"{100 * self.share:g}% of the infected validation cells."
        )

    def _applies(self, settings: DecisionSettings) -> bool:
        return settings.target_sensitivity is None and self.share > 0

    def _highest(self, cells: pd.DataFrame) -> float:
        """It is lower still where curated cells stand in for the infected ones."""
        probability, infected = cells["probability"].to_numpy(), (cells["label"] == INFECTED).to_numpy()
        in_field, highest = cells["in_field"].to_numpy(), threshold_for(probability, infected, self.share)
        if in_field[infected].all():
            return highest
        # A field's own parasites are harder to see, by how much is unknown. Only the false alarms can be measured.
        if len(healthy := np.sort(probability[in_field & ~infected])[::-1]):
            tolerated = int(_TOLERATED_FALSE_ALARMS * len(healthy))
            lowest = np.nextafter(np.float32(healthy[max(tolerated - 1, 0) : tolerated + 1].mean()), 1)
            # A cell that is no more suspect than one drawn at random is never called.
            return float(min(highest, max(lowest, self.prevalence)))
        lower = threshold_for(probability, infected, 1 - (1 - self.share) / 3)
        return float(probability[cells["log_odds"] >= _USUAL_LOG_ODDS].min(initial=lower))


class UnbiasedCount:
    """Unless the settings give another, the threshold calls as many objects as are infected."""

    def choose(self, found: pd.DataFrame, infected: int, settings: DecisionSettings, plain: float) -> float:
        probability, is_infected = found["probability"].to_numpy(), (found["label"] == INFECTED).to_numpy()
        if settings.target_sensitivity is not None:
            return threshold_for(
                probability, is_infected, min(settings.target_sensitivity * infected / is_infected.sum(), 1)
            )
        return break_even(probability, infected) if self._applies(settings) else plain

    def describe(self, decision: Decision, settings: DecisionSettings) -> str | None:
        if not self._applies(settings):
            return None
        return (
            f"The decision threshold was {decision.threshold:.3g}, at which as many validation parasites were called "
            "as were boxed."
        )

    def _applies(self, settings: DecisionSettings) -> bool:
        return settings.target_sensitivity is None and settings.threshold in (None, "balanced")


def break_even(scores: np.ndarray, count: int) -> float:
    """The threshold that calls `count` objects, so that false alarms and misses cancel in a count."""
    ranked = np.append(np.sort(scores)[::-1], 0)
    place = min(count, len(scores))
    return float((ranked[max(place - 1, 0)] + ranked[place]) / 2)
