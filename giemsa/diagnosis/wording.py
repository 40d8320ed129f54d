"""A patient's result, and what limits it, in words."""

import pandas as pd

from giemsa.diagnosis.expectations import Setting
from giemsa.diagnosis.result import RULED_OUT, Outcome, Reason, Result
from giemsa.diagnosis.survey import Survey
from giemsa.errors import format_list
from giemsa.fields.film import Film, two_figures
from giemsa.fields.unjudged import about_too_few
from giemsa.report.wording import format_count

_REVIEW = "review the suspect cells in the report"
_AN_INFECTION = f"an infection of {RULED_OUT:.0%}"
_REASONS = {
    Reason.NO_FIELD: "No field could be counted; fields.csv says why. Photograph the slide again.",
    Reason.CONFIRMED: "The review confirmed {confirmed}.",
    Reason.SEEN_ASIDE: "The review confirmed a parasite in a field that is set aside, which the figures leave out.",
    Reason.CONVINCING: "Several fields hold objects that score as parasites do, and as healthy slides do not.",
    Reason.ONE_FIELD: "The evidence of parasites rests on one field, which a drying or stain artefact could give. "
    f"To settle it, photograph more fields, or {_REVIEW}.",
    Reason.SUSPICIOUS: f"Some objects score higher than on most healthy slides. To settle it, {_REVIEW}.",
    Reason.NO_DENOMINATOR: "No infection shows.",
    Reason.NO_CONTROLS: "Any calls here may be false alarms, but this kind of smear is cleared only beside healthy "
    f"ones. To settle it, {_REVIEW}, or give slides of other people without malaria, stained and lit as this one is, "
    "as --data.controls.",
    Reason.RULED_OUT: f"Nothing is suspicious, and the slide could have shown {_AN_INFECTION}.",
    Reason.TOO_FEW_FIELDS: f"No infection shows, but too little was seen to rule out {_AN_INFECTION}. "
    "To settle it, photograph {more}.",
    Reason.UNCLEAR: f"No infection shows, but {_AN_INFECTION} could be missed in photographs like these.",
    Reason.NEEDS_REVIEW: f"The model alone cannot rule out {_AN_INFECTION} on this slide. To settle it, {_REVIEW}.",
    Reason.MAY_BE_BLIND: "No infection shows, but the model is not known to see this laboratory's parasites. "
    "Have a microscopist read the slide, or adapt the model to this laboratory.",
}
_ADVICE = {
    "sharpness": "The photographs are soft. Focus again, and hold the camera still.",
    "resolution": "The photographs are small or compressed. Use the originals, not a messenger's copies, or zoom in.",
    "colour": "The photographs have little colour. Take them in colour, and check the stain.",
    "exposure": "The photographs are too dark, too bright or grainy. Set the light so that the glass is light grey.",
}


def describe_reason(result: Result, setting: Setting, counts: pd.Series, film: Film, finds_white_cells: bool) -> str:
    """The column `reason` of patients.csv."""
    confirmed, more = (
        format_count(counts["confirmed"], "infected cell"),
        format_count(result.more_fields or 0, "more field"),
    )
    sentences = [_REASONS[result.reason].format(confirmed=confirmed, more=more), _ADVICE.get(setting.fault or "")]
    if counts["fields"] and not counts[film.denominator]:
        cause = "No white cell was found" if finds_white_cells else "This model cannot find white cells"
        sentences.append(f"{cause}, so there is no density and no limit of detection.")
    return " ".join(filter(None, [*sentences, film.shortfall(counts)]))


def describe_patient(patient: pd.Series, film: Film) -> str:
    """The result and its main figure, from a row of patients.csv."""
    if patient["result"] == Outcome.NOT_DETECTED:
        missed = f"An infection below {two_figures(patient['detection_limit'])} parasites a microlitre could be missed."
        return f"Not detected. {missed} {film.shortfall(patient)}".strip()
    if patient["result"] == Outcome.DETECTED and patient["parasitaemia"] == 0:
        return "Detected. The parasites are too few to count."
    if not patient["fields"]:
        return f"{patient['result'].capitalize()}. There is no count."
    if patient["result"] == Outcome.DETECTED:
        sexual = patient["gametocytes"]
        apart = f"That density leaves out {format_count(int(sexual), 'gametocyte')}." if sexual > 0 else ""
        return " ".join(filter(None, ["Detected.", film.describe_density(patient), apart, film.shortfall(patient)]))
    density = film.describe_density(patient) if patient["parasitaemia"] > 0 else ""
    return f"Inconclusive. {film.describe_count(patient)}." + (density and f" If it is infected: {density}")


def about_survey(survey: Survey) -> list[str]:
    if survey.sensitivity is not None:
        share, low, high = (f"{part:.0%}" for part in survey.sensitivity.values())
        return [
            f"By the review, the model calls {share} ({low} to {high}) of the parasites in these photographs. "
            "The parasitaemias allow for that."
        ]
    if not survey.surveyed + survey.confirmed:
        return []
    return [f"The model's sensitivity here is not yet measured. {about_too_few(survey.surveyed, survey.confirmed)}"]


def name_samples(table: pd.DataFrame) -> pd.Series:
    """Each row's patient, and their sample if they have several."""
    samples = table["sample"].fillna("").astype(str) if "sample" in table else pd.Series("", table.index)
    return table["patient"].mask(samples != "", table["patient"] + ", " + samples)


def about_photographs(patients: pd.DataFrame, fields: pd.DataFrame, controls: pd.DataFrame) -> list[str]:
    """The caveats on what was given."""
    caveats = []
    for table, sentence in (
        (fields, "The model was trained or tuned on {}, so these results flatter it, and are not scored."),
        (controls, "The model was trained or tuned on the controls {}, so their false alarms may be too few."),
    ):
        if seen := sorted(set(table["patient"][table["trained_on"]])):
            caveats.append(sentence.format(format_list(seen)))
    if len(unlike := patients["patient"][patients["unlike_training"]].unique()):
        caveats.append(
            f"The cells of {format_list(unlike, 3)} are unlike the model's training data. Its sensitivity on them "
            "is unvalidated, and is taken to be as it has been in other new laboratories."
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
