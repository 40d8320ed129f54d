"""From a patient's counts to a result."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from giemsa.evaluation.intervals import Estimate, share_estimate
from giemsa.evaluation.laboratories import CELL_COLOUR, LOOK, Laboratory, laboratory_of
from giemsa.evaluation.parasitaemia import (
    NO_FALSE_ALARMS,
    RED_CELLS_A_MICROLITRE,
    WHITE_CELLS_A_MICROLITRE,
    Controls,
    Counting,
    Rate,
    white_cells_needed,
    widened_by_white_cells,
)
from giemsa.jobs.diagnosis.counts import CONFIRMED, REJECTED
from giemsa.report.wording import format_count

DETECTED, NOT_DETECTED, INCONCLUSIVE = "detected", "not detected", "inconclusive"
# Hardly any infection is heavier than this share of red cells, so a higher limit of detection rules out nothing.
_HIGHEST_USEFUL_LIMIT = 0.2
# A count that so few healthy slides reach is not called healthy before someone has looked.
_SUSPICIOUS_CHANCE = 0.1
# Slides of one laboratory differ from the nearest control by less than this factor in each colour.
_STAIN_TOLERANCE = 1.6
_COUNTS = ["places", "called", "infected", CONFIRMED, REJECTED]
_REVIEW = "review the suspect cells in the report"
_ONE_FIELD = (
    f"The count is high in one field only, as a drying or stain artefact can make it. Add fields, or {_REVIEW}."
)
_MAY_BE_BLIND = (
    "No cell was called, but the cells are unlike the model's training data, so it may miss their parasites. "
    "Have a microscopist read the slide, or adapt the model to this laboratory."
)


@dataclass(frozen=True)
class Counts:
    """Of one patient. `places` are the red cells of a thin film. `called` is the model's own count.

    `infected` is that count after the review.
    """

    places: int
    called: int
    infected: int
    confirmed: int
    rejected: int


@dataclass(frozen=True)
class Diagnosis:
    """The figures are shares of the places, or NaN where the counts cannot give them."""

    result: str
    reason: str
    parasitaemia: float = np.nan
    low: float = np.nan
    high: float = np.nan
    detection_limit: float = np.nan


def diagnose(counts: Counts, false_alarms: Rate | str, sensitivity: Rate) -> Diagnosis:
    """Where no false-alarm rate is known, `false_alarms` says why."""
    if not counts.places:
        return Diagnosis(INCONCLUSIVE, "No field could be counted; fields.csv says why. Photograph the slide again.")
    exact = Counting(counts.places, NO_FALSE_ALARMS, sensitivity)
    # Whatever the false alarms, the confirmed cells are infected, and at most those not rejected are.
    floor, ceiling = exact.lowest(counts.confirmed), exact.highest(counts.infected)
    if counts.infected == counts.confirmed:
        result = DETECTED if counts.confirmed else NOT_DETECTED
        reason = "Every cell that the model called was reviewed." if counts.called else "The model called no cell."
        # Without a review, a few calls would have passed as false alarms.
        judged = exact if counts.called or isinstance(false_alarms, str) else replace(exact, false_alarms=false_alarms)
        diagnosis = Diagnosis(result, reason, exact.estimate(counts.infected), floor, ceiling, judged.detection_limit())
    elif isinstance(false_alarms, str):
        reason = f"False alarms could explain the count, since {false_alarms}. To settle it, give healthy slides "
        reason += f"from this laboratory as --data.controls, or {_REVIEW}."
        diagnosis = Diagnosis(INCONCLUSIVE, reason, low=floor, high=ceiling)
    else:
        diagnosis = _against_controls(counts, replace(exact, false_alarms=false_alarms))
        low, high = np.clip([diagnosis.low, diagnosis.high], floor, ceiling)
        likely = counts.infected
        if counts.rejected:
            # This slide has false alarms of its own, and its unjudged cells are less suspect than those judged.
            low, precision = floor, counts.confirmed / (counts.confirmed + counts.rejected)
            likely = counts.confirmed + round(precision * (counts.infected - counts.confirmed))
        fewest, most = exact.estimate(counts.confirmed), exact.estimate(likely)
        parasitaemia = float(np.clip(diagnosis.parasitaemia, fewest, most))
        diagnosis = replace(
            diagnosis, parasitaemia=parasitaemia, low=min(low, parasitaemia), high=max(high, parasitaemia)
        )
    if counts.confirmed:
        return replace(
            diagnosis,
            result=DETECTED,
            reason=f"The review confirmed {format_count(counts.confirmed, 'infected cell')}.",
        )
    if diagnosis.result == NOT_DETECTED and diagnosis.detection_limit > _HIGHEST_USEFUL_LIMIT:
        reason = f"Even a heavy infection could go unnoticed here. Add fields and controls, or {_REVIEW}."
        return replace(diagnosis, result=INCONCLUSIVE, reason=reason)
    return diagnosis


def _against_controls(counts: Counts, counting: Counting) -> Diagnosis:
    """The controls were not reviewed, so they are compared with the model's own count."""
    called, low = counts.called, counting.lowest(counts.called)
    figures = counting.estimate(called), low, counting.highest(called), counting.detection_limit()
    if low == 0 and counting.chance_if_healthy(counts.infected) < _SUSPICIOUS_CHANCE:
        reason = "The count is higher than on most healthy slides, though false alarms could explain it."
        return Diagnosis(INCONCLUSIVE, f"{reason} To settle it, {_REVIEW}.", *figures)
    if low == 0:
        return Diagnosis(NOT_DETECTED, "The count is within what false alarms give on healthy slides.", *figures)
    if counts.rejected and not counts.confirmed:
        reason = "The count is above that of healthy slides, but every cell reviewed so far was false. Review the rest."
        return Diagnosis(INCONCLUSIVE, reason, figures[0], 0.0, *figures[2:])
    return Diagnosis(DETECTED, "The count is above what false alarms give on healthy slides.", *figures)


class Film(Protocol):
    is_thick: bool
    finds_white_cells: bool


class FalseAlarms:
    """The false-alarm rate for each patient: that of the controls, or else of the model's own validation patients."""

    def __init__(self, fields: pd.DataFrame, laboratories: Sequence[Laboratory] = ()) -> None:
        """`fields` are the controls' fields that count."""
        self._laboratories, self._rates_by_laboratory = laboratories, dict[int, Rate]()
        # The patients who were judged without controls, against validation patients of their laboratory.
        self.judged_by_validation: list[str] = []
        self.fields, by_patient = fields, fields.groupby("patient")
        self.slides = by_patient[["places", "called"]].sum().join(by_patient[CELL_COLOUR].median())
        alarms, cells = self.slides["called"].to_numpy(), self.slides["places"].to_numpy()
        self._controls = Controls(alarms, cells, bool(fields["has_patient"].all()))
        self._of_all = self._controls.false_alarms()

    def outliers(self) -> list[str]:
        """The controls with so many more calls than the others that they may be infected."""
        rates = self.slides["called"] / self.slides["places"]
        return [str(name) for name, rate in rates.items() if rate > 0.02 + 5 * rates.drop(name).median()]

    def rate_for(self, fields: pd.DataFrame) -> Rate | str:
        """For the patient of these fields, or why there is none."""
        if self.slides.empty:
            return self._from_validation(fields)
        # Nobody is their own control.
        own = self.slides.index.isin(self.fields["patient"][self.fields["picture"].isin(fields["picture"])])
        if own.all():
            return "the only controls are this patient's own photographs"
        if self._of_all.quantile(0.5) > 0.5:
            return "the model calls most of the controls' healthy cells infected"
        ratios = (self.slides.loc[~own, CELL_COLOUR] + 1) / (fields[CELL_COLOUR].median() + 1)
        if np.abs(np.log(ratios)).max(axis=1).min() > np.log(_STAIN_TOLERANCE):
            return "this slide is stained or lit unlike every control"
        return self._controls.false_alarms(own) if own.any() else self._of_all

    def _from_validation(self, fields: pd.DataFrame) -> Rate | str:
        if (laboratory := laboratory_of(fields[LOOK].median().to_numpy(), self._laboratories)) is None:
            return "the false-alarm rate of this laboratory is unknown"
        if id(laboratory) not in self._rates_by_laboratory:
            self._rates_by_laboratory[id(laboratory)] = laboratory.false_alarms()
        self.judged_by_validation.append(fields["patient"].iloc[0])
        return self._rates_by_laboratory[id(laboratory)]


def diagnose_patients(fields: pd.DataFrame, false_alarms: FalseAlarms, sensitivity: Rate, film: Film) -> pd.DataFrame:
    """patients.csv. Shares are in percent, and the limit of detection is in parasites a microlitre."""
    rows = []
    for patient, own in fields.groupby("patient", sort=False):
        used, counts = own[own["used"]], Counts(*(int(own[name].sum()) for name in _COUNTS))
        rate = false_alarms.rate_for(used) if len(used) else ""
        diagnosis = diagnose(counts, rate, sensitivity)
        is_unlike = bool(used["unlike"].median() > 0.5)
        # A review of the called cells says that the model sees something on this slide.
        if is_unlike and not counts.called and isinstance(rate, str) and not counts.confirmed:
            diagnosis = Diagnosis(INCONCLUSIVE, _MAY_BE_BLIND)
        if diagnosis.result == DETECTED and not counts.confirmed and _rests_on_one_field(used, rate, sensitivity):
            diagnosis = replace(diagnosis, result=INCONCLUSIVE, reason=_ONE_FIELD, low=0.0)
        if film.is_thick:
            diagnosis = per_red_cell(diagnosis, counts, own, film.finds_white_cells)
        known = own.filter(like="known_").iloc[0]
        density = own["red_cells_per_microlitre"].fillna(RED_CELLS_A_MICROLITRE).iloc[0]
        rows.append(
            {
                "patient": patient,
                "fields": len(used),
                **{name: int(own[name].sum()) for name in ("red_cells", "white_cells", "infected")},
                **{
                    name: round(100 * asdict(diagnosis)[name], 6 if film.is_thick else 4)
                    for name in ("parasitaemia", "low", "high")
                },
                "per_microlitre": np.round(density * diagnosis.parasitaemia),
                "detection_limit": np.round(density * diagnosis.detection_limit),
                "result": diagnosis.result,
                "reason": diagnosis.reason,
                "fields_set_aside": len(own) - len(used),
                CONFIRMED: counts.confirmed,
                REJECTED: counts.rejected,
                "unlike_training": is_unlike,
                "known_result": _known_result(known),
                "known_parasitaemia": known.fillna(
                    {"known_parasitaemia": 100 * known["known_per_microlitre"] / density}
                )["known_parasitaemia"],
            }
        )
    return pd.DataFrame(rows).astype({"per_microlitre": "Int64", "detection_limit": "Int64"})


def per_red_cell(diagnosis: Diagnosis, counts: Counts, fields: pd.DataFrame, finds_white_cells: bool) -> Diagnosis:
    """From a thick film's shares of its places to shares of the red cells, by WHO's count of white cells."""
    white_cells = int(fields["white_cells"].sum())
    if not counts.places:
        return diagnosis
    if not white_cells:
        cause = "No white cell was found" if finds_white_cells else "This model cannot find white cells"
        # Without a limit of detection, "not detected" would say nothing.
        result = INCONCLUSIVE if diagnosis.result == NOT_DETECTED else diagnosis.result
        return Diagnosis(result, f"{diagnosis.reason} {cause}, so there is no density and no limit of detection.")
    white_density = fields["white_cells_per_microlitre"].fillna(WHITE_CELLS_A_MICROLITRE).iloc[0]
    red_density = fields["red_cells_per_microlitre"].fillna(RED_CELLS_A_MICROLITRE).iloc[0]
    figures = np.array([diagnosis.parasitaemia, diagnosis.low, diagnosis.high, diagnosis.detection_limit])
    share, low, high, limit = figures * counts.places * white_density / white_cells / red_density
    low, high = widened_by_white_cells(share, low, high, white_cells)
    reason, needed = diagnosis.reason, white_cells_needed(counts.infected)
    if white_cells < needed:
        reason += f" Too few white cells were counted: {white_cells:,}, where WHO asks for {needed}. Add fields."
    return Diagnosis(diagnosis.result, reason, share, low, high, limit)


def _rests_on_one_field(fields: pd.DataFrame, false_alarms: Rate | str, sensitivity: Rate) -> bool:
    """Whether the count is ordinary without the field that has the most calls."""
    rest = fields.drop(fields["called"].idxmax())
    if rest.empty or isinstance(false_alarms, str):
        return True
    counting = Counting(int(rest["places"].sum()), false_alarms, sensitivity)
    return counting.chance_if_healthy(int(rest["called"].sum())) >= _SUSPICIOUS_CHANCE


def _known_result(known: pd.Series) -> str:
    """A known count stands in for a result that is not given."""
    stated = known[["known_infected", "known_parasitaemia", "known_per_microlitre"]].dropna()
    return "" if stated.empty else "positive" if stated.iloc[0] > 0 else "negative"


def score_patients(patients: pd.DataFrame) -> dict[str, Estimate]:
    """Against the known results. An inconclusive patient counts as neither found nor cleared."""
    known = patients[patients["known_result"] != ""]
    ill, healthy = (known[known["known_result"] == result] for result in ("positive", "negative"))
    counted = ill[ill["known_parasitaemia"] > 0]
    outcomes = {
        "sensitivity": ill["result"] == DETECTED,
        "specificity": healthy["result"] == NOT_DETECTED,
        "inconclusive": known["result"] == INCONCLUSIVE,
        "counts_within_25": (counted["parasitaemia"] / counted["known_parasitaemia"] - 1).abs() <= 0.25,
    }
    return {name: share_estimate(hits) for name, hits in outcomes.items() if len(hits)}
