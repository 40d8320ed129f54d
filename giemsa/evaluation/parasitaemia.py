"""The figures of a parasite count."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

# WHO's assumption, where the patient's own count is unknown.
RED_CELLS_A_MICROLITRE = 5_000_000
_TAIL = 0.025


class Figures(NamedTuple):
    """A parasitaemia with its interval, and the limit of detection. Each is NaN where the counts cannot give it."""

    parasitaemia: float = np.nan
    low: float = np.nan
    high: float = np.nan
    detection_limit: float = np.nan


def widened_by_white_cells(density: float, low: float, high: float, white_cells: int) -> tuple[float, float]:
    """Add the Poisson error of the white cells to a density's interval. Independent errors add in squares."""
    fewest, most = gammaincinv(white_cells, _TAIL), gammaincinv(white_cells + 1, 1 - _TAIL)
    if not density > 0:
        return low * white_cells / most, high * white_cells / fewest
    with np.errstate(divide="ignore"):
        down = np.hypot(np.log(np.divide(density, low)), np.log(most / white_cells))
    up = np.hypot(np.log(high / density), np.log(white_cells / fewest))
    return float(density * np.exp(-down)), float(density * np.exp(up))
