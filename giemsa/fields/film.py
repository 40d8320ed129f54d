"""What differs between kinds of smear, so that nothing else has to ask which one it has."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from giemsa.evaluation.parasitaemia import Figures
from giemsa.fields.clarity import measure_clarity
from giemsa.fields.objects import RED_CELL, centres, diameters


class Film(ABC):
    """A film owns its matching, its units and its denominator, and the words for them.

    `counts` is a patient's row of patients.csv, or as much of it as is known: `fields`, `red_cells`, `white_cells`
    and `infected` always.
    """

    name: ClassVar[str]
    # The cells that parasites are counted against: their column, and how many a microlitre WHO assumes.
    denominator: ClassVar[str]
    denominator_a_microlitre: ClassVar[int]
    # Its parasitaemia is given in percent, with so many decimals.
    decimals: ClassVar[int]
    # The subtypes of which patients.csv gives each patient's commonest.
    summarised: ClassVar[tuple[str, ...]] = ()
    # From these on, more of each part of `giemsa.fields.clarity.CLARITY` shows no more parasites.
    enough_clarity: ClassVar[tuple[float, ...]] = (0.6, 38, 0.065, 14)
    # For each parasite that annotators mark, they are as likely to have missed any of these numbers.
    unmarked: ClassVar[tuple[float, ...]] = (0.02, 0.1, 0.25, 0.5)
    # How much the number of a healthy slide's calls varies between slides and laboratories, against a thin smear's.
    variation: ClassVar[float] = 1
    # The most that one slide's stronger parasites differ in strength, as a standard deviation.
    widest_spread: ClassVar[float] = np.inf
    # Whether `not detected` takes healthy slides of the patient's own laboratory.
    needs_controls: ClassVar[bool] = False
    # As many chances as anyone could be asked to photograph; and the share of them that a healthy slide's calls
    # seldom exceed.
    most_chances: ClassVar[int] = 20_000
    many_calls: ClassVar[float] = 0.02
    # For the report: what marks the objects in a field's picture, and what found them.
    legend: ClassVar[str]
    finder_sentence: ClassVar[str]

    @abstractmethod
    def prepare(self, photograph: np.ndarray) -> Any:
        """What its finder and its cropper take. It needs none of a model's weights, so a loader's worker can do it."""

    def prepare_again(self, photograph: np.ndarray, look: np.ndarray) -> Any:
        """For the cropper alone, once it was scored with this look."""
        return self.prepare(photograph)

    @abstractmethod
    def match(self, annotated: pd.DataFrame, objects: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
        """For each annotated object, the position of the found one that is taken for it, or -1."""

    @abstractmethod
    def chances(self, fields: pd.DataFrame) -> pd.Series:
        """How many chances the model had to call an object, in each of these fields with their counts."""

    @abstractmethod
    def per_red_cell(self, figures: Figures, counts: pd.Series) -> Figures:
        """From shares of the `chances` to shares of the red cells. `counts` also has the cells a microlitre."""

    @abstractmethod
    def describe_count(self, counts: pd.Series) -> str:
        """What was counted, such as "Infected: 3; red cells: 900"."""

    @abstractmethod
    def describe_density(self, counts: pd.Series) -> str:
        """A detected patient's figures, in a sentence."""

    @abstractmethod
    def describe_rates(self, lowest: float, median: float, highest: float) -> str:
        """What a model called, from the shares of the `chances` on several slides."""

    def clarity(self, field: Any, objects: pd.DataFrame) -> np.ndarray:
        """Of what `prepare` gave, in which these objects were found. By default, that around the red cells."""
        red = objects[objects["kind"] == RED_CELL]
        return measure_clarity(field, centres(red), float(np.median(diameters(red))))

    def are_misread(self, fields: pd.DataFrame) -> pd.Series:
        """Which of one sample's fields the others show to be read at a wrong magnification.

        They have their look and their `white_cells`.
        """
        return pd.Series(False, fields.index)

    def settle(self, objects: pd.DataFrame) -> pd.DataFrame:
        """One field's objects, after each was scored alone. A film may weigh them against each other."""
        return objects

    def shortfall(self, counts: pd.Series) -> str:
        """A sentence, if less was read than WHO asks for. `counts` has the `result`."""
        return ""


def two_figures(value: float) -> str:
    """Which is all that a count supports."""
    return f"{float(f'{value:.2g}'):,.10g}"
