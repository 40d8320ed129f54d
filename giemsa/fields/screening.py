"""What spares the large network most of its work: a small one that screens every cell, and fewer orientations."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# The share of the infected cells that the whole model finds, which the screening may lose in any source.
_MOST_LOST = 0.01
# In log-odds: for other laboratories' parasites, and because the lowest of a few cells is not the lowest of many.
_SAFETY, _SAFETY_FOR_ONE_CELL = 0.5, 3.0
# The log-odds that stand for a cell that the small network passes over, before its own score is added.
_PASSED_OVER = -12.0


@dataclass(frozen=True)
class Screening:
    """Log-odds below which a cell does not reach the large network, and is not scored in further orientations."""

    screen_floor: float = -np.inf
    flips_floor: float = -np.inf

    @classmethod
    def fit(cls, hits: pd.DataFrame) -> Self:
        """From the infected validation cells that the whole model finds. With none, nothing is spared."""

        def floor(score: str, lost: float) -> float:
            by_source = hits.groupby("source")[score]
            # A cell that is more likely infected than not always goes on.
            lowest = by_source.quantile(lost, interpolation="lower").clip(upper=0)
            return float((lowest - _SAFETY - _SAFETY_FOR_ONE_CELL / np.sqrt(by_source.size())).min())

        return cls(floor("screened", _MOST_LOST), floor("first_view", 0)) if len(hits) else cls()

    def passes(self, screened: ArrayLike, is_top: ArrayLike) -> np.ndarray:
        """A field's most suspect few always go on, so that the review has something to show."""
        return np.greater_equal(screened, self.screen_floor) | np.asarray(is_top, dtype=bool)

    def log_odds(self, scores: pd.DataFrame) -> np.ndarray:
        """Of the scores that it lets be computed, each object's last. One that is passed over keeps its order."""
        large = np.where(scores["first_view"] >= self.flips_floor, scores["log_odds"], scores["first_view"])
        passed_over = _PASSED_OVER + np.minimum(scores["screened"], 0)
        return np.where(self.passes(scores["screened"], scores["is_top"]), large, passed_over)
