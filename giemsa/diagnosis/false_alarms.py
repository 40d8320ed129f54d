"""Which false-alarm rate holds for a patient: that of the controls, or else of the model's validation patients."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import pandas as pd

from giemsa.evaluation.parasitaemia import Controls, Rate
from giemsa.fields.laboratories import CELL_COLOUR, LOOK, Laboratory, laboratory_of, resembles_a_control


class Basis(Enum):
    """Where a rate comes from, or why there is none."""

    CONTROLS = auto()
    VALIDATION = auto()
    UNKNOWN_LABORATORY = auto()
    OWN_CONTROLS = auto()
    CONTROLS_CALLED = auto()
    UNLIKE_CONTROLS = auto()


class Background(NamedTuple):
    basis: Basis
    rate: Rate | None = None


class FalseAlarms:
    def __init__(self, controls: pd.DataFrame, laboratories: Sequence[Laboratory]) -> None:
        """`controls` are their fields that count."""
        self._fields, self._laboratories, by_patient = controls, laboratories, controls.groupby("patient")
        self._slides = by_patient[["chances", "called"]].sum().join(by_patient[CELL_COLOUR].median())
        # The share of each control's chances that the model called.
        self.shares = self._slides["called"] / self._slides["chances"]
        alarms, chances = self._slides["called"].to_numpy(), self._slides["chances"].to_numpy()
        self._controls = Controls(alarms, chances, bool(controls["has_patient"].all()))
        self._of_all = self._controls.false_alarms()
        self._of_laboratory = cache(lambda position: laboratories[position].false_alarms())

    def outliers(self) -> list[str]:
        """The controls with so many more calls than the others that they may be infected."""
        return [str(name) for name, share in self.shares.items() if share > 0.02 + 5 * self.shares.drop(name).median()]

    def background_of(self, fields: pd.DataFrame) -> Background:
        """For the patient whose fields these are."""
        look = fields[LOOK].median()
        if self._slides.empty:
            if (position := laboratory_of(look.to_numpy(), self._laboratories)) is None:
                return Background(Basis.UNKNOWN_LABORATORY)
            return Background(Basis.VALIDATION, self._of_laboratory(position))
        # Nobody is their own control.
        own = self._slides.index.isin(self._fields["patient"][self._fields["picture"].isin(fields["picture"])])
        if own.all():
            return Background(Basis.OWN_CONTROLS)
        if self._of_all.quantile(0.5) > 0.5:
            return Background(Basis.CONTROLS_CALLED)
        if not resembles_a_control(look, self._slides[~own]):
            return Background(Basis.UNLIKE_CONTROLS)
        return Background(Basis.CONTROLS, self._controls.false_alarms(own) if own.any() else self._of_all)
