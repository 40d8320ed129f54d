"""What to expect of one patient's slide: from the model's laboratories, the controls, and the slide's own clarity."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from giemsa.diagnosis.evidence import Evidence, Expected, visible_medians
from giemsa.diagnosis.healthy_slides import NO_SLIDE, expect_healthy, weigh_slide
from giemsa.diagnosis.mixture import mixture_of
from giemsa.diagnosis.survey import Survey
from giemsa.fields.clarity import CLARITY, halvings
from giemsa.fields.film import Film
from giemsa.fields.laboratories import CELL_COLOUR, LOOK, count_distinct, resembles_a_control
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.tally import LEVEL_COLUMNS, Tally
from giemsa.spelling import patient_key

# Photographs are called unclear when one part of their clarity is halved so many times, and that costs so much.
_HALVINGS, _COST = 0.4, 0.4
_NO_SURVEY = Survey()


class Setting(NamedTuple):
    """`fault` is the part of the `CLARITY` that is most worth mending, if any is.

    It `has_controls` if some are other people's, and look like this slide.
    """

    expected: Expected
    is_known_laboratory: bool
    names_gametocytes: bool
    fault: str | None
    has_controls: bool


class Expectations:
    """Of one model. It keeps what it has worked out for the laboratories that the model knows."""

    def __init__(self, point: OperatingPoint, film: Film) -> None:
        self._point, self.film = point, film
        self._mixture = mixture_of(min(point.sensitivity.spread, film.widest_spread))
        self._lookalikes = visible_medians(point.sensitivity.expect([], 0))
        self._slides = [[(self.weigh(tally), tally) for tally in own.slides] for own in point.laboratories]
        self._learned = count_distinct(point.laboratories)

    def weigh(self, tally: Tally) -> np.ndarray:
        return weigh_slide(tally, self._mixture, self._lookalikes, self.film.unmarked, self.film.variation)

    def setting_of(self, fields: pd.DataFrame, controls: "Controls", survey: Survey = _NO_SURVEY) -> Setting:
        """For the patient whose used fields these are."""
        point, look = self._point, fields[LOOK].median()
        own = tuple(place for place, one in enumerate(point.laboratories) if one.slides and one.fits(look.to_numpy()))
        laboratories = [point.laboratories[place] for place in own]
        shares = fields["chances"].to_numpy() / max(fields["chances"].sum(), 1)
        lacking = shares @ halvings(fields[list(CLARITY)].to_numpy(float), self.film.enough_clarity)
        costs = lacking * point.sensitivity.costs
        local = [one.parasites for one in laboratories if one.parasites]
        is_surveyed = survey.slides is not None and resembles_a_control(look, survey.slides)
        parasites = point.sensitivity.expect(local, costs.sum(), survey.parasites if is_surveyed else None)
        others = controls.other_than(fields)
        is_alike = bool(others) and resembles_a_control(look, controls.slides.iloc[list(others)])
        worth = costs * (lacking >= _HALVINGS)
        return Setting(
            Expected(self._mixture, parasites, *controls.healthy(own, others, is_alike)),
            bool(own),
            any(one.names_gametocytes for one in laboratories),
            CLARITY[worth.argmax()] if worth.max() >= _COST else None,
            is_alike,
        )

    def healthy(self, own: tuple[int, ...], here: np.ndarray, elsewhere: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`Expected.healthy` and `proven` in the model's `own` laboratories, given the weighed controls."""

        def expect(is_proven: bool) -> np.ndarray:
            each = [
                sum((weighed for weighed, tally in slides if not (is_proven and tally.parasites)), NO_SLIDE)
                for slides in self._slides
            ]
            others = [one for place, one in enumerate([*each, elsewhere]) if place not in own and one.any()]
            learned = None if own or is_proven else self._learned
            return expect_healthy(sum((each[place] for place in own), here), others, learned, self.film.variation)

        return expect(False), expect(True)


class Controls:
    """The slides of people without malaria. Photographs whose patients are unknown may all show one slide."""

    def __init__(self, fields: pd.DataFrame, expectations: Expectations) -> None:
        """`fields` are those that count."""
        self._names = fields["patient"].where(fields["has_patient"], "")
        self._fields, by_name = fields, fields.groupby(self._names)
        self.slides = by_name[["chances", *LEVEL_COLUMNS]].sum().join(by_name[CELL_COLOUR].median())
        self._keys = self.slides.index.map(patient_key)
        tallies = (Tally(slide[LEVEL_COLUMNS].tolist(), int(slide["chances"])) for _, slide in self.slides.iterrows())
        self._weighed, self._expectations = [*map(expectations.weigh, tallies)], expectations
        by_patient = fields.groupby("patient")[["called", "chances"]].sum()
        # The share of each control's chances that the model called.
        self.shares = by_patient["called"] / by_patient["chances"]
        self.healthy = lru_cache(maxsize=16)(self._healthy)

    def other_than(self, fields: pd.DataFrame) -> tuple[int, ...]:
        """Nobody is their own control, whether they are known by their id or by a photograph."""
        is_own = self.slides.index.isin(self._names[self._fields["picture"].isin(fields["picture"])])
        is_own |= self._keys.isin(fields["patient"][fields["has_patient"]].map(patient_key))
        return tuple(np.flatnonzero(~is_own).tolist())

    @property
    def outliers(self) -> list[str]:
        """Those who may be infected: they would be `detected` as patients, or far more is called than is usual."""
        many, alone, names = self._expectations.film.many_calls, Controls(self._fields[:0], self._expectations), []
        for name, own in self._fields.groupby("patient"):
            usual = min(self.shares.drop(name).median(), many) if len(self.shares) > 1 else 0
            expected = self._expectations.setting_of(own, alone).expected
            evidence = Evidence(own["chances"].to_numpy(), own[LEVEL_COLUMNS].to_numpy(), expected)
            if self.shares[name] > many + 5 * usual or evidence.is_convincing:
                names.append(str(name))
        return names

    def _healthy(self, own: tuple[int, ...], others: tuple[int, ...], is_alike: bool) -> tuple[np.ndarray, np.ndarray]:
        """Controls of another stain or light count as another laboratory."""
        weighed = sum((self._weighed[place] for place in others), NO_SLIDE)
        return self._expectations.healthy(own, *((weighed, NO_SLIDE) if is_alike else (NO_SLIDE, weighed)))
