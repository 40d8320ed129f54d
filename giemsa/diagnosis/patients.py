"""The table of patients: the evidence, the result and the figures of each of their samples."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from giemsa.diagnosis.counts import CONFIRMED, REJECTED, SAMPLE
from giemsa.diagnosis.evidence import Evidence, Review
from giemsa.diagnosis.expectations import Setting
from giemsa.diagnosis.result import RULED_OUT, Outcome, Slide, decide
from giemsa.diagnosis.wording import describe_reason
from giemsa.evaluation.intervals import Estimate, share_estimate
from giemsa.evaluation.parasitaemia import RED_CELLS_A_MICROLITRE, Figures
from giemsa.fields.film import Film
from giemsa.fields.scorer import FieldScorer
from giemsa.fields.tally import LEVEL_COLUMNS, LEVELS

_SUMMED = ["red_cells", "white_cells", "infected", CONFIRMED, REJECTED, "chances"]
_WHOLE_NUMBERS = ["per_microlitre", "detection_limit", "asexual", "gametocytes"]


def diagnose_patients(
    fields: pd.DataFrame,
    objects: pd.DataFrame,
    setting_of: Callable[[pd.DataFrame], Setting],
    scorer: FieldScorer,
    finds_white_cells: bool,
) -> tuple[pd.DataFrame, int]:
    """patients.csv, and how many of its rows come from a laboratory that the model was validated in."""
    rows, known, of_field = [], 0, objects.groupby("row").indices
    for (patient, sample), own in fields.groupby(SAMPLE, sort=False):
        setting = setting_of(own[own["used"]])
        found = objects.iloc[[place for row in own.index for place in of_field.get(row, ())]]
        row = {"patient": patient, "sample": sample} | _diagnose(own, found, setting, scorer, finds_white_cells)
        rows.append(row)
        known += setting.is_known_laboratory
    patients = pd.DataFrame(rows).astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64"))
    return patients if fields["sample"].ne("").any() else patients.drop(columns="sample"), known


def _diagnose(
    fields: pd.DataFrame, objects: pd.DataFrame, setting: Setting, scorer: FieldScorer, finds_white_cells: bool
) -> dict[str, object]:
    """Shares are in percent, and the limit of detection is in parasites a microlitre."""
    used, film, infected = fields[fields["used"]], scorer.film, objects[objects["infected"]]
    counts = _counts_of(fields, film)
    evidence = Evidence(used["chances"].to_numpy(), used[LEVEL_COLUMNS].to_numpy(), setting.expected, _review(objects))
    a_chance = film.per_red_cell(Figures(1, 1, 1, 1), counts).detection_limit if len(used) else np.nan
    is_unclear, is_seen_aside = setting.fault is not None, fields["confirmed_aside"].any()
    lacks_controls = film.needs_controls and not setting.has_controls
    result = decide(Slide(evidence, RULED_OUT / a_chance, film.most_chances, is_unclear, is_seen_aside, lacks_controls))
    counts["result"] = result.outcome.value
    figures, density = film.per_red_cell(result.figures, counts), counts["red_cells_per_microlitre"]
    gametocytes = _count_gametocytes(infected, setting.names_gametocytes)
    asexual_share = 1 - np.nan_to_num(gametocytes) / max(len(infected), 1)
    named = _named_counts(infected, scorer)
    row = {
        **counts[["fields", "red_cells", "white_cells", "infected"]],
        **{
            name: round(100 * np.minimum(getattr(figures, name), 1), film.decimals)
            for name in ("parasitaemia", "low", "high")
        },
        "per_microlitre": np.round(density * figures.parasitaemia * asexual_share),
        "detection_limit": np.round(density * figures.detection_limit),
        "result": result.outcome.value,
        "reason": describe_reason(result, setting, counts, film, finds_white_cells),
        "fields_set_aside": len(fields) - len(used),
        **counts[[CONFIRMED, REJECTED]],
        "unlike_training": bool(used["unlike"].median() > 0.5),
        "known_result": _known_result(fields.iloc[0]),
        "known_parasitaemia": fields["known_parasitaemia"]
        .fillna(100 * fields["known_per_microlitre"] / density)
        .iloc[0],
        "stages": named.get("stage", ""),
        "trained_on": fields["trained_on"].any(),
    }
    if row["stages"] and not setting.names_gametocytes and infected["reviewed_stage"].eq("").any():
        row["stages"] += " (unvalidated)"
    for kind in film.summarised:
        row[f"{kind}_counts"] = named.get(kind, "")
        row[kind] = row[f"{kind}_counts"].partition(":")[0] if result.outcome is Outcome.DETECTED else ""
    return row | {"asexual": len(infected) - gametocytes, "gametocytes": gametocytes}


def _counts_of(fields: pd.DataFrame, film: Film) -> pd.Series:
    used = fields[fields["used"]]
    counts = pd.Series({"fields": len(used), **{name: int(used[name].sum()) for name in _SUMMED}}, dtype=object)
    counts["misread"] = int(fields["misread"].sum())
    for name, density in {"red_cells": RED_CELLS_A_MICROLITRE, film.denominator: film.denominator_a_microlitre}.items():
        counts[f"{name}_per_microlitre"] = fields[f"{name}_per_microlitre"].fillna(density).iloc[0]
    return counts


def _review(objects: pd.DataFrame) -> Review:
    levels, verdicts = objects["level"].to_numpy(), objects["review"].to_numpy()
    if (is_open := ~np.isin(verdicts, (CONFIRMED, REJECTED))).all():
        return Review()
    confirmed, rejected = (
        np.bincount(levels[verdicts == one] + 1, minlength=LEVELS + 1) for one in (CONFIRMED, REJECTED)
    )
    return Review(confirmed, rejected, int(levels[is_open].max(initial=-1)) + 1)


def _count_gametocytes(infected: pd.DataFrame, is_validated: bool) -> float:
    """Those that a reviewer named, and the model's own where it is known to name them well. NaN if neither did."""
    stages = infected["reviewed_stage"]
    if is_validated:
        stages = stages.where(stages != "", infected["stage"])
    return float(stages.eq("gametocyte").sum()) if is_validated or stages.ne("").any() else np.nan


def _named_counts(infected: pd.DataFrame, scorer: FieldScorer) -> dict[str | None, str]:
    """Such as "ring: 3; schizont: 1", under the kind of subtype that the model's calls name."""
    names = scorer.classifier.names
    counts = infected["prediction"][~infected["prediction"].isin(["", names.classes[0]])].value_counts()
    return {names.predicted: "; ".join(f"{name}: {count}" for name, count in counts.items())}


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
