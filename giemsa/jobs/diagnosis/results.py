"""The patients' results, as the console, the report and the loggers show them."""

from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

import pandas as pd
from markupsafe import Markup

from giemsa.evaluation.parasitaemia import PLACES_A_THICK_FIELD, white_cells_needed
from giemsa.files import read_csv, read_json
from giemsa.jobs.diagnosis.counts import CONFIRMED, REJECTED
from giemsa.jobs.diagnosis.patients import DETECTED, INCONCLUSIVE, NOT_DETECTED
from giemsa.jobs.review import PictureBudget
from giemsa.report.page import render
from giemsa.report.results import Results, Section, Verdict
from giemsa.report.subgroups import show_subgroups
from giemsa.report.wording import format_count
from giemsa.runs.files import RunFiles, json_if_there, read_own_columns

# In the order of the page: those who need attention first, and within a result the higher counts.
RESULTS = (DETECTED, INCONCLUSIVE, NOT_DETECTED)
_PATIENTS_ON_THE_CONSOLE = 20


class DiagnosisFiles(RunFiles):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.objects, self.fields = root / "objects.csv", root / "fields.csv"
        self.controls, self.suspects = root / "controls.csv", root / "suspects.csv"


class DiagnosisSummary(TypedDict):
    model: str
    # Of the photographs, their calls and the corrections, so that a browser keeps each report's review apart.
    review_key: str
    sensitivity: float
    is_thick: NotRequired[bool]
    controls: int
    # Patients whose false-alarm rate is that of the model's validation patients.
    judged_by_validation: NotRequired[int]
    # The lowest, the median and the highest share of a control's cells that were called infected.
    false_alarms: list[float]
    caveats: list[str]
    hardware: str


def read_results(files: DiagnosisFiles) -> Results:
    summary: DiagnosisSummary = read_json(files.summary)
    patients, metrics = read_own_columns(files, files.patients), json_if_there(files.metrics)
    is_thick = summary.get("is_thick", False)
    describe = describe_thick_film if is_thick else describe_patient
    patients = patients.assign(words=[describe(patient) for _, patient in patients.iterrows()])
    places = PLACES_A_THICK_FIELD * patients["fields"] if is_thick else patients["red_cells"]
    urgency = patients["result"].map(RESULTS.index) - (patients["infected"] / places).fillna(0) / 2
    reader = "Thick smears, read by" if is_thick else "Thin smears, read by giemsa's cell finder and"
    patients = patients.loc[urgency.sort_values(kind="stable").index]
    tally = patients["result"].value_counts().reindex(RESULTS, fill_value=0)
    totals = {"patients": len(patients), **tally, **patients[["fields", "fields_set_aside", "red_cells"]].sum()}
    # The headline describes a single patient.
    shown = patients.head(_PATIENTS_ON_THE_CONSOLE if len(patients) > 1 else 0)
    lines = [f"  {patient}: {words}" for patient, words in zip(shown["patient"], shown["words"], strict=True)]
    results = Results(
        Verdict(_headline(patients, tally), summary["caveats"], _findings(summary, bool(metrics))),
        read_csv(files.objects),
        patients.drop(columns="words"),
        metrics,
        subtitle=f"{reader} {summary['model']}. Ranges are 95% intervals.",
        totals={name.replace(" ", "_"): int(total) for name, total in totals.items()},
        sections=[
            Section("patients", "Patients", partial(_render_patients, files, patients, summary)),
            Section("method", "How to read this", partial(render, __package__, "method.html", summary=summary)),
        ],
        closing_lines=[*lines, f"All patients: {files.patients}"],
    )
    show_subgroups(results, files)
    return results


def describe_patient(patient: pd.Series) -> str:
    """The result and its main figure, in a sentence."""
    limit = patient["detection_limit"]
    if patient["result"] == NOT_DETECTED:
        return f"Not detected. An infection below {_round(limit)} parasites a microlitre could be missed."
    if patient["result"] == INCONCLUSIVE:
        called = f"{patient['infected']:,} of {patient['red_cells']:,} red cells look infected."
        return f"Inconclusive. {called if patient['red_cells'] else 'No field could be counted.'}"
    span = f"{_round(patient['low'])}% to {_round(patient['high'])}%"
    if pd.isna(patient["parasitaemia"]):
        return f"Detected. The parasitaemia lies from {span}; review the other suspect cells to narrow that."
    return (
        f"Detected. The parasitaemia is {_round(patient['parasitaemia'])}% ({span}), "
        f"or about {_round(patient['per_microlitre'])} parasites a microlitre."
    )


def describe_thick_film(patient: pd.Series) -> str:
    if not patient["fields"]:
        return describe_patient(patient)
    needed = white_cells_needed(patient["infected"])
    few = f" Only {patient['white_cells']:,} of {needed} white cells were counted." * (patient["white_cells"] < needed)
    if patient["result"] == NOT_DETECTED:
        return describe_patient(patient) + few
    called = f"{format_count(patient['infected'], 'parasite')} in {format_count(patient['fields'], 'field')}"
    if patient["result"] == INCONCLUSIVE:
        return f"Inconclusive. The model called {called}."
    species = f" Most look like P. {patient['species']}." if isinstance(patient["species"], str) else ""
    if pd.isna(patient["per_microlitre"]):
        return f"Detected. There are {called}, and no density can be given.{species}"
    low, high = (_round(patient[end] * patient["per_microlitre"] / patient["parasitaemia"]) for end in ("low", "high"))
    return (
        f"Detected. About {_round(patient['per_microlitre'])} parasites a microlitre ({low} to {high}).{species}{few}"
    )


def _round(value: float) -> str:
    """Two figures, which is all that a count supports."""
    return f"{float(f'{value:.2g}'):,.10g}"


def _headline(patients: pd.DataFrame, tally: pd.Series) -> str:
    if len(patients) == 1:
        return f"{patients['patient'].iloc[0]}: {patients['words'].iloc[0]}"
    inconclusive = f"; {tally[INCONCLUSIVE]:,} {'is' if tally[INCONCLUSIVE] == 1 else 'are'} inconclusive"
    found = f"Malaria parasites were detected in {tally[DETECTED]:,} of {len(patients):,} patients"
    return f"{found}{inconclusive * bool(tally[INCONCLUSIVE])}."


def _findings(summary: DiagnosisSummary, is_scored: bool) -> list[str]:
    scores = ["The scores are by patient, against the manifest's results. Inconclusive counts as wrong."] * is_scored
    if judged := summary.get("judged_by_validation"):
        return [
            *scores,
            f"The photographs of {format_count(judged, 'patient')} look like those of a laboratory that the model was "
            "validated in, so they are judged against its false alarms there. Any others need --data.controls.",
        ]
    if not summary["controls"]:
        return [*scores, "There are no healthy controls, so only a review can show that a patient is infected."]
    lowest, median, highest = summary["false_alarms"]
    called = f"{lowest:.1%} to {highest:.1%} of the red cells infected (median {median:.1%})"
    if summary.get("is_thick"):
        called = f"{lowest * PLACES_A_THICK_FIELD:.1f} to {highest * PLACES_A_THICK_FIELD:.1f} parasites a field"
    return [
        *scores,
        f"In {format_count(summary['controls'], 'healthy control')}, the model called {called}. "
        "Each patient's count is judged against that spread.",
    ]


def _render_patients(files: DiagnosisFiles, patients: pd.DataFrame, summary: DiagnosisSummary) -> Markup:
    budget, suspects, fields = (
        PictureBudget(files.root),
        read_csv(files.suspects),
        read_own_columns(files, files.fields),
    )
    labels = {CONFIRMED: "infected", REJECTED: "uninfected"}
    judged = suspects[suspects["review"] != ""].itertuples()
    earlier = [[cell.field, str(cell.x), str(cell.y), labels[cell.review]] for cell in judged]
    # The suspect cells come first, and in the patients' order, since they matter most where the page travels alone.
    place = pd.Series(range(len(patients)), index=patients["patient"])
    by_patient = {}
    for name, table in (("suspects", suspects), ("fields", fields)):
        table = table.sort_values("patient", key=lambda names: names.map(place), kind="stable")
        table["picture"] = [budget.address_of(picture) for picture in table["picture"]]
        by_patient[name] = {patient: rows.to_dict("records") for patient, rows in table.groupby("patient")}
    return render(
        __package__,
        "patients.html",
        patients=patients.to_dict("records"),
        results=RESULTS,
        is_thick=summary.get("is_thick", False),
        review_key=summary["review_key"],
        earlier_corrections=earlier,
        links_pictures=budget.linked > 0,
        **by_patient,
    )
