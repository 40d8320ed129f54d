"""What turns a scorer's raw scores into calls, and how far those calls can be trusted."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit, ndtri

from giemsa.evaluation.decision import Decision, to_logits
from giemsa.fields.laboratories import Laboratory
from giemsa.fields.objects import WHITE_CELL
from giemsa.fields.screening import Screening
from giemsa.fields.sensitivity import USUAL_SPREAD, Sensitivity

_FAINTEST = 0.05


@dataclass(frozen=True)
class OperatingPoint:
    """All of it is fitted on validation data, and stored with the model.

    Args:
        decision: The calibration and the threshold.
        screening: Which cells the large network may be spared.
        white_cell_floor: The finder's score from which a white cell counts; None if none was ever validated.
        found: How many of the `infected` validation objects were called.
        borrows_sensitivity: Those objects were cut-out or remembered ones, and not the laboratory's own.
        laboratories: The look of each that the model knows, and how its healthy objects and its parasites scored.
        faintest: The probability from which an object is evidence.
        sensitivity: How strongly parasites score, and how that varies.
    """

    decision: Decision = field(default_factory=Decision)
    screening: Screening = field(default_factory=Screening)
    white_cell_floor: float | None = None
    found: int = 0
    infected: int = 0
    borrows_sensitivity: bool = False
    laboratories: list[Laboratory] = field(default_factory=list)
    faintest: float = _FAINTEST
    sensitivity: Sensitivity = field(default_factory=Sensitivity)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "decision": Decision(**stored["decision"]),
            "screening": Screening(**stored["screening"]),
            "laboratories": [*map(Laboratory.from_stored, stored["laboratories"])],
            "sensitivity": Sensitivity(**stored["sensitivity"]),
        }
        return cls(**stored | parts)

    @classmethod
    def from_counts(cls, decision: Decision, found: int, infected: int, **others: Any) -> Self:
        """For a model of which it is known only that its threshold `found` so many of the `infected` objects."""
        point = cls(decision, found=found, infected=infected, **others)
        median = point.strengths(decision.threshold) + USUAL_SPREAD * ndtri((found + 0.5) / (infected + 1))
        return replace(point, sensitivity=Sensitivity(float(median)))

    def to_stored(self) -> dict[str, Any]:
        return asdict(self)

    def probabilities(self, objects: pd.DataFrame) -> np.ndarray:
        """Of infection; NaN for an object that was not scored."""
        return self.decision.probabilities(to_logits(objects["log_odds"]))[:, 1]

    def strengths(self, probabilities: ArrayLike) -> np.ndarray:
        return strengths_of(probabilities, self.faintest)

    def counts(self, objects: pd.DataFrame) -> np.ndarray:
        """Whether each is real enough to be counted. Only a white cell may not be."""
        floor = np.inf if self.white_cell_floor is None else self.white_cell_floor
        return ((objects["kind"] != WHITE_CELL) | (objects["score"] >= floor)).to_numpy()


def strengths_of(probabilities: ArrayLike, faintest: float) -> np.ndarray:
    """In log-odds above the faintest object that is evidence."""
    return logit(np.asarray(probabilities, float).clip(1e-9, 1 - 1e-9)) - logit(faintest)


def faintest_of(decision: Decision, prevalence: float | None) -> float:
    """Three times the odds of the `prevalence` that a model is calibrated for, or else its threshold.

    A thick smear has none. Its doubtful objects grow in number with its parasites, so they are no healthy tail.
    """
    if prevalence is None:
        return float(np.clip(decision.threshold, _FAINTEST, 0.5))
    return 3 * prevalence / (1 + 2 * prevalence) if decision.calibrated else _FAINTEST
