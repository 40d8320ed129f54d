"""What a model knows of each laboratory, and whether a slide looks like one of its own, or like the controls."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from giemsa.fields.sensitivity import Parasites
from giemsa.fields.tally import Tally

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
    """The range of each part of `LOOK`, and what its validation fields showed.

    Args:
        low: With `high`, the range.
        slides: The healthy objects of all its people without malaria, and apart from those, of all the others.
        parasites: How its own scored, if it had any.
        names_gametocytes: The model told its gametocytes from its other parasites.
    """

    low: list[float]
    high: list[float]
    slides: list[Tally] = field(default_factory=list)
    parasites: Parasites | None = None
    names_gametocytes: bool = False

    @classmethod
    def around(cls, looks: pd.DataFrame) -> Self:
        return cls(*looks.reindex(columns=LOOK).astype(float).quantile([0.02, 0.98]).to_numpy().tolist())

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "slides": [Tally(**tally) for tally in stored["slides"]],
            "parasites": stored["parasites"] and Parasites(**stored["parasites"]),
        }
        return cls(**stored | parts)

    def fits(self, look: np.ndarray) -> bool:
        """Whether its camera, magnification, light and stain are those of a field."""
        return bool((self.excess(look) <= _SAME_LABORATORY).all())

    def excess(self, look: np.ndarray) -> np.ndarray:
        """The factor by which each part of a look lies outside the range; NaN where either does not have it."""
        return np.maximum((np.array(self.low) + 1) / (look + 1), (look + 1) / (np.array(self.high) + 1))


def count_distinct(laboratories: Sequence[Laboratory]) -> int:
    """Those with whole fields. Several sources with one look are one laboratory."""
    middles = [np.mean([one.low, one.high], axis=0) for one in laboratories]
    return sum(
        one.fits(middle) and not any(earlier.fits(middle) for earlier in laboratories[:place])
        for place, (one, middle) in enumerate(zip(laboratories, middles, strict=True))
    )


def is_unlike(look: np.ndarray, laboratories: Sequence[Laboratory]) -> bool:
    """Whether no laboratory whose whole fields the model learned from has a stain like this."""
    return not any((one.excess(look)[-len(_STAIN) :] <= _SIMILAR_STAIN).all() for one in laboratories)


def resembles_a_control(look: pd.Series, controls: pd.DataFrame) -> bool:
    """By the colour of the cells, which every kind of model measures."""
    ratios = (controls[CELL_COLOUR] + 1) / (look[CELL_COLOUR] + 1)
    return bool(np.abs(np.log(ratios)).max(axis=1).min() <= np.log(_LIKE_A_CONTROL))
