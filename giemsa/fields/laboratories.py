"""What a model knows of each laboratory, and whether a slide looks like one of its own, or like the controls."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from giemsa.evaluation.parasitaemia import Controls, Rate

CELL_COLOUR = ["red", "green", "blue"]
_GLASS, _SIZES = ["glass_red", "glass_green", "glass_blue"], ["cell_width", "long_side", "short_side"]
# Two figures of the stain's hue and one of its strength, each of the order of 100.
_STAIN = ["red_hue", "blue_hue", "strength"]
# A field's look. Cut-outs have only the colour of their typical cell.
LOOK = [*CELL_COLOUR, *_GLASS, *_SIZES, *_STAIN]
# How far beyond a laboratory's range each may lie, as a factor, in one of its own fields; and in a similar stain.
_SIMILAR_STAIN = [1.1, 1.1, 1.5]
_SAME_LABORATORY = np.array([*[1.12] * 6, 1.15, 1.0, 1.0, *_SIMILAR_STAIN])
# Slides of one laboratory differ from the nearest control by less than this factor in each colour.
_LIKE_A_CONTROL = 1.6


@dataclass
class Laboratory:
    """The range of each part of `LOOK`. Each validation patient gave `alarms` on so many healthy `cells`."""

    low: list[float]
    high: list[float]
    alarms: list[int] = field(default_factory=list)
    cells: list[int] = field(default_factory=list)
    # False where fields stood in for patients, and may all show one slide.
    has_patients: bool = True
    # In a shared model, in place of the patients' counts: the values and weights of the rate that they give.
    rate: list[list[float]] = field(default_factory=list)

    @classmethod
    def around(cls, looks: pd.DataFrame) -> Self:
        return cls(*looks.reindex(columns=LOOK).astype(float).quantile([0.02, 0.98]).to_numpy().tolist())

    def false_alarms(self) -> Rate:
        if self.rate:
            return Rate(*np.array(self.rate))
        return Controls(np.array(self.alarms), np.array(self.cells), self.has_patients).false_alarms()

    def without_patients(self) -> Self:
        if not self.cells:
            return self
        rate = self.false_alarms()
        return replace(self, alarms=[], cells=[], rate=[rate.values.tolist(), rate.weights.tolist()])

    def excess(self, look: np.ndarray) -> np.ndarray:
        """The factor by which each part of a look lies outside the range; NaN where either does not have it."""
        return np.maximum((np.array(self.low) + 1) / (look + 1), (look + 1) / (np.array(self.high) + 1))


def laboratory_of(look: np.ndarray, laboratories: Sequence[Laboratory]) -> int | None:
    """The position of the latest whose camera, magnification, light and stain fit, and whose false alarms are known."""
    measured = ((position, one) for position, one in enumerate(laboratories) if one.cells or one.rate)
    return max((position for position, one in measured if (one.excess(look) <= _SAME_LABORATORY).all()), default=None)


def is_unlike(look: np.ndarray, laboratories: Sequence[Laboratory]) -> bool:
    """Whether no laboratory whose whole fields the model learned from has a stain like this."""
    return not any((one.excess(look)[-len(_STAIN) :] <= _SIMILAR_STAIN).all() for one in laboratories)


def resembles_a_control(look: pd.Series, controls: pd.DataFrame) -> bool:
    """By the colour of the cells, which every kind of model measures."""
    ratios = (controls[CELL_COLOUR] + 1) / (look[CELL_COLOUR] + 1)
    return bool(np.abs(np.log(ratios)).max(axis=1).min() <= np.log(_LIKE_A_CONTROL))
