"""What spares the large network most of its work in `diagnose`. Both steps are fitted on validation cells."""

from dataclasses import dataclass

import numpy as np

# The share of the infected cells that the whole model finds, which the shortcut may lose in any source.
_MOST_LOST = 0.01
# In log-odds: for other laboratories' parasites, and because the lowest of a few cells is not the lowest of many.
_SAFETY, _SAFETY_FOR_ONE_CELL = 0.5, 3.0
# The log-odds that stand for a cell that the small network passes over, before its own score is added.
_PASSED_OVER = -12.0


@dataclass(frozen=True)
class Shortcut:
    """Log-odds below which a cell does not reach the large network, and is not scored in further orientations."""

    screen_floor: float = -np.inf
    flips_floor: float = -np.inf

    def log_odds(self, screened: np.ndarray, first_view: np.ndarray, all_views: np.ndarray) -> np.ndarray:
        """What `diagnose` gives, from the scores of the small network and of the large one."""
        large = np.where(first_view >= self.flips_floor, all_views, first_view)
        return np.where(screened >= self.screen_floor, large, passed_over(screened))


def passed_over(screened: np.ndarray) -> np.ndarray:
    """Plainly healthy, and still in the small network's order."""
    return _PASSED_OVER + np.minimum(screened, 0)


def fit_shortcut(screened: np.ndarray, first_view: np.ndarray, sources: np.ndarray) -> Shortcut:
    """From the infected validation cells that the whole model finds. With none, nothing is spared."""
    if not len(sources):
        return Shortcut()

    def floor(scores: np.ndarray, lost: float) -> float:
        parts = (scores[sources == name] for name in set(sources))
        # A cell that is more likely infected than not always goes on.
        lowest = ((min(0.0, np.quantile(part, lost, method="lower")), len(part)) for part in parts)
        return float(min(score - _SAFETY - _SAFETY_FOR_ONE_CELL / np.sqrt(count) for score, count in lowest))

    return Shortcut(floor(screened, _MOST_LOST), floor(first_view, 0))
