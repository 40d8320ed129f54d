"""The table of patients: each one's evidence, result and figures."""

import numpy as np
import pandas as pd

from giemsa.diagnosis.counts import CONFIRMED, REJECTED
from giemsa.diagnosis.false_alarms import Background, Basis, FalseAlarms
from giemsa.diagnosis.result import Count, Evidence, Outcome, decide
from giemsa.diagnosis.wording import describe_reason
from giemsa.evaluation.intervals import Estimate, share_estimate
from giemsa.evaluation.parasitaemia import RED_CELLS_A_MICROLITRE
from giemsa.fields.film import Film
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.scorer import FieldScorer

_SUMMED = ["red_cells", "white_cells", "infected", CONFIRMED, REJECTED, "chances"]


def diagnose_patients(
    fields: pd.DataFrame, objects: pd.DataFrame, false_alarms: FalseAlarms, scorer: FieldScorer, point: OperatingPoint
) -> tuple[pd.DataFrame, int]:
    """patients.csv, and how many of them were judged against the model's validation patients."""
    rows, judged_by_validation = [], 0
    for patient, own in fields.groupby("patient", sort=False):
        background = false_alarms.background_of(own[own["used"]])
        judged_by_validation += background.basis is Basis.VALIDATION
        rows.append({"patient": patient, **_diagnose_patient(own, background, scorer.film, point)})
    patients = pd.DataFrame(rows).astype({"per_microlitre": "Int64", "detection_limit": "Int64"})
    names = scorer.classifier.names
    named = objects[objects["infected"] & (objects["prediction"] != names.classes[0])]
    tallies = {
        patient: "; ".join(f"{name}: {count}" for name, count in calls.value_counts().items())
        for patient, calls in named.groupby("patient")["prediction"]
    }
    listed = {names.predicted: [tallies.get(patient, "") for patient in patients["patient"]]}
    patients.insert(len(patients.columns) - 1, "stages", listed.get("stage", ""))
    for kind in scorer.film.summarised:
        patients[f"{kind}_counts"] = listed.get(kind, "")
        commonest = patients[f"{kind}_counts"].str.partition(":")[0]
        patients[kind] = commonest.where(patients["result"] == Outcome.DETECTED, "")
    return patients, judged_by_validation


def _diagnose_patient(
    fields: pd.DataFrame, background: Background, film: Film, point: OperatingPoint
) -> dict[str, object]:
    """Shares are in percent, and the limit of detection is in parasites a microlitre."""
    used, known = fields[fields["used"]], fields.iloc[0]
    assumed = {"red_cells": RED_CELLS_A_MICROLITRE, film.denominator: film.denominator_a_microlitre}
    counts = pd.Series({"fields": len(used), **{name: int(used[name].sum()) for name in _SUMMED}}, dtype=object)
    for name, density in assumed.items():
        counts[f"{name}_per_microlitre"] = fields[f"{name}_per_microlitre"].fillna(density).iloc[0]
    evidence = Evidence(
        [Count(*field) for field in used[["chances", "called"]].to_numpy().tolist()],
        counts["infected"],
        counts[CONFIRMED],
        counts[REJECTED],
        point.sensitivity,
        background.rate,
        is_unlike=bool(used["unlike"].median() > 0.5),
        has_denominator=counts[film.denominator] > 0,
    )
    result = decide(evidence)
    figures, density = film.per_red_cell(result.figures, counts), counts["red_cells_per_microlitre"]
    return {
        **counts[["fields", "red_cells", "white_cells", "infected"]],
        **{name: round(100 * getattr(figures, name), film.decimals) for name in ("parasitaemia", "low", "high")},
        "per_microlitre": np.round(density * figures.parasitaemia),
        "detection_limit": np.round(density * figures.detection_limit),
        "result": result.outcome.value,
        "reason": describe_reason(result.reason, background.basis, counts, film, point.white_cell_floor is not None),
        "fields_set_aside": len(fields) - len(used),
        **counts[[CONFIRMED, REJECTED]],
        "unlike_training": evidence.is_unlike,
        "known_result": _known_result(known),
        "known_parasitaemia": fields["known_parasitaemia"]
        .fillna(100 * fields["known_per_microlitre"] / density)
        .iloc[0],
        "trained_on": fields["trained_on"].any(),
    }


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
        "sensitivity": ill["result"] == Outcome.DETECTED,
        "specificity": healthy["result"] == Outcome.NOT_DETECTED,
        "inconclusive": known["result"] == Outcome.INCONCLUSIVE,
        "counts_within_25": (counted["parasitaemia"] / counted["known_parasitaemia"] - 1).abs() <= 0.25,
    }
    return {name: share_estimate(hits) for name, hits in outcomes.items() if len(hits)}
