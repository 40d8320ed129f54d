"""A patient's result, and what limits it, in words."""

import pandas as pd

from giemsa.diagnosis.false_alarms import Basis
from giemsa.diagnosis.result import Outcome, Reason
from giemsa.errors import format_list
from giemsa.fields.film import Film, two_figures
from giemsa.report.wording import format_count

_REVIEW = "review the suspect cells in the report"
_REASONS = {
    Reason.NO_FIELD: "No field could be counted; fields.csv says why. Photograph the slide again.",
    Reason.CONFIRMED: "The review confirmed {confirmed}.",
    Reason.MAY_BE_BLIND: "No cell was called, but the cells are unlike the model's training data, so it may miss their "
    "parasites. Have a microscopist read the slide, or adapt the model to this laboratory.",
    Reason.FALSE_ALARMS_UNKNOWN: "False alarms could explain the count, since {unknown}. To settle it, give healthy "
    f"slides from this laboratory as --data.controls, or {_REVIEW}.",
    Reason.SUSPICIOUS: "The count is higher than on most healthy slides, though false alarms could explain it. "
    f"To settle it, {_REVIEW}.",
    Reason.LIMIT_TOO_HIGH: f"Even a heavy infection could go unnoticed here. Add fields and controls, or {_REVIEW}.",
    Reason.NO_DENOMINATOR: "Too little was called to detect an infection.",
    Reason.NONE_CALLED: "The model called no cell.",
    Reason.ALL_REJECTED: "Every cell that the model called was reviewed.",
    Reason.WITHIN_FALSE_ALARMS: "The count is within what false alarms give on healthy slides.",
    Reason.REJECTED_SO_FAR: "The count is above that of healthy slides, but every cell reviewed so far was false. "
    "Review the rest.",
    Reason.ONE_FIELD: "The count is high in one field only, as a drying or stain artefact can make it. "
    f"Add fields, or {_REVIEW}.",
    Reason.ABOVE_FALSE_ALARMS: "The count is above what false alarms give on healthy slides.",
}
_WHY_UNKNOWN = {
    Basis.UNKNOWN_LABORATORY: "the false-alarm rate of this laboratory is unknown",
    Basis.OWN_CONTROLS: "the only controls are this patient's own photographs",
    Basis.CONTROLS_CALLED: "the model calls most of the controls' healthy cells infected",
    Basis.UNLIKE_CONTROLS: "this slide is stained or lit unlike every control",
}


def describe_reason(reason: Reason, basis: Basis, counts: pd.Series, film: Film, finds_white_cells: bool) -> str:
    """The column `reason` of patients.csv."""
    confirmed = format_count(counts["confirmed"], "infected cell")
    sentence = _REASONS[reason].format(confirmed=confirmed, unknown=_WHY_UNKNOWN.get(basis))
    if counts["fields"] and not counts[film.denominator]:
        cause = "No white cell was found" if finds_white_cells else "This model cannot find white cells"
        return f"{sentence} {cause}, so there is no density and no limit of detection."
    return f"{sentence} {film.shortfall(counts)}".strip()


def describe_patient(patient: pd.Series, film: Film) -> str:
    """The result and its main figure, from a row of patients.csv."""
    if patient["result"] == Outcome.INCONCLUSIVE:
        return f"Inconclusive. {film.describe_count(patient) if patient['fields'] else 'No field could be counted'}."
    if patient["result"] == Outcome.DETECTED:
        return f"Detected. {film.describe_density(patient)} {film.shortfall(patient)}".strip()
    missed = f"An infection below {two_figures(patient['detection_limit'])} parasites a microlitre could be missed."
    return f"Not detected. {missed} {film.shortfall(patient)}".strip()


def about_photographs(patients: pd.DataFrame, fields: pd.DataFrame, controls: pd.DataFrame) -> list[str]:
    """The caveats on what was given."""
    caveats = []
    for table, sentence in (
        (fields, "The model was trained or tuned on {}, so these results flatter it, and are not scored."),
        (controls, "The model was trained or tuned on the controls {}, so their false alarms may be too few."),
    ):
        if seen := sorted(set(table["patient"][table["trained_on"]])):
            caveats.append(sentence.format(format_list(seen)))
    if len(unlike := patients["patient"][patients["unlike_training"]]):
        caveats.append(
            f"The cells of {format_list(unlike, 3)} are unlike the model's training data. Its sensitivity on "
            "them is unvalidated, so it may miss more than the limits of detection say."
        )
    if unknown := int((~fields["has_patient"]).sum()):
        caveats.append(
            f"No patient is known for {format_count(unknown, 'photograph')}, so each is reported by itself. "
            "To pool a patient's photographs, put them in a folder of their own, or give a manifest."
        )
    for table, noun in ((fields, "photograph"), (controls, "control photograph")):
        if len(aside := table[~table["used"]]):
            listed = format_list((f"{name} ({reason})" for name, reason in aside[["id", "reason"]].to_numpy()), 5, "; ")
            caveats.append(f"Set aside, {len(aside):,} of {format_count(len(table), noun)}: {listed}.")
    return caveats
