"""What turns a scorer's raw scores into calls, and how far those calls can be trusted."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from giemsa.evaluation.decision import Decision, to_logits
from giemsa.evaluation.parasitaemia import Rate, sensitivity_from
from giemsa.fields.laboratories import Laboratory
from giemsa.fields.objects import WHITE_CELL
from giemsa.fields.screening import Screening


@dataclass(frozen=True)
class OperatingPoint:
    """All of it is fitted on validation data, and stored with the model.

    Args:
        decision: The calibration and the threshold.
        screening: Which cells the large network may be spared.
        white_cell_floor: The finder's score from which a white cell counts; None if none was ever validated.
        found: How many of the `infected` validation objects were called.
        borrows_sensitivity: Those objects were cut-out or remembered ones, and not the laboratory's own.
        laboratories: The look of each that the model knows, and its false alarms there.
    """

    decision: Decision = field(default_factory=Decision)
    screening: Screening = field(default_factory=Screening)
    white_cell_floor: float | None = None
    found: int = 0
    infected: int = 0
    borrows_sensitivity: bool = False
    laboratories: list[Laboratory] = field(default_factory=list)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "decision": Decision(**stored["decision"]),
            "screening": Screening(**stored["screening"]),
            "laboratories": [Laboratory(**laboratory) for laboratory in stored["laboratories"]],
        }
        return cls(**stored | parts)

    def to_stored(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def sensitivity(self) -> Rate:
        """On a new slide."""
        return sensitivity_from(self.found, self.infected)

    def probabilities(self, objects: pd.DataFrame) -> np.ndarray:
        """Of infection; NaN for an object that was not scored."""
        return self.decision.probabilities(to_logits(objects["log_odds"]))[:, 1]

    def counts(self, objects: pd.DataFrame) -> np.ndarray:
        """Whether each is real enough to be counted. Only a white cell may not be."""
        floor = np.inf if self.white_cell_floor is None else self.white_cell_floor
        return ((objects["kind"] != WHITE_CELL) | (objects["score"] >= floor)).to_numpy()
