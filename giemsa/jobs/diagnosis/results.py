"""The patients' results, as the console, the report and the loggers show them."""

from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np
import pandas as pd
from markupsafe import Markup

from giemsa.diagnosis.counts import CONFIRMED, REJECTED
from giemsa.diagnosis.result import Outcome
from giemsa.diagnosis.wording import describe_patient, name_samples
from giemsa.fields.film import Film
from giemsa.files import read_csv, read_json
from giemsa.jobs.review import PictureBudget
from giemsa.report.page import render
from giemsa.report.results import Results, Section, Verdict
from giemsa.report.subgroups import show_subgroups
from giemsa.report.wording import format_count
from giemsa.runs.files import RunFiles, json_if_there, read_own_columns

_PATIENTS_ON_THE_CONSOLE = 20
_ABOUT_SCORES = "The scores are by patient, against the manifest's results. Inconclusive counts as wrong."


class DiagnosisFiles(RunFiles):
    def __init__(self, root: Path | str) -> None:
        super().__init__(root)
        self.objects, self.fields = self.root / "objects.csv", self.root / "fields.csv"
        self.controls, self.suspects = self.root / "controls.csv", self.root / "suspects.csv"

    @property
    def pictures(self) -> Path:
        return self.root / "pictures"

    @property
    def lasting(self) -> tuple[Path, ...]:
        """A picture is drawn once, and removed when no page shows it any more."""
        return (*super().lasting, self.pictures)


class DiagnosisSummary(TypedDict):
    model: str
    # Of the photographs, their calls and the corrections, so that a browser keeps each report's review apart.
    review_key: str
    controls: int
    # Patients whose slides look like those that the model was validated on.
    from_known_laboratories: int
    # The lowest, the median and the highest share of a control's cells that were called infected.
    false_alarms: list[float]
    caveats: list[str]
    hardware: str


def read_results(files: DiagnosisFiles, film: Film) -> Results:
    summary: DiagnosisSummary = read_json(files.summary)
    patients, metrics = read_own_columns(files, files.patients), json_if_there(files.metrics)
    words = [describe_patient(patient, film) for _, patient in patients.iterrows()]
    patients = patients.assign(words=words, name=name_samples(patients))
    # Those who need attention come first, and within a result the higher counts.
    share = patients["infected"] / patients[film.denominator].clip(lower=1)
    patients = patients.iloc[np.lexsort((-share, patients["result"].map(list(Outcome).index)))]
    tally = patients["result"].value_counts().reindex([*map(str, Outcome)], fill_value=0)
    totals = {
        "patients": patients["patient"].nunique(),
        **tally,
        **patients[["fields", "fields_set_aside", "red_cells"]].sum(),
    }
    # The headline describes a single patient.
    shown = patients.head(_PATIENTS_ON_THE_CONSOLE if len(patients) > 1 else 0)
    advice = (" " + shown["reason"]).where(shown["result"] == Outcome.INCONCLUSIVE, "")
    lines = ("  " + shown["name"] + ": " + shown["words"] + advice).tolist()
    results = Results(
        Verdict(_headline(patients, tally), summary["caveats"], _findings(summary, film, bool(metrics))),
        read_csv(files.objects),
        patients.drop(columns=["words", "name"]),
        metrics,
        subtitle=f"{film.name.capitalize()} smears, read by {summary['model']}. Ranges are meant as 95% intervals.",
        totals={name.replace(" ", "_"): int(total) for name, total in totals.items()},
        sections=[
            Section("patients", "Patients", partial(_render_patients, files, patients, summary, film)),
            Section(
                "method", "How to read this", partial(render, __package__, "method.html", summary=summary, film=film)
            ),
        ],
        closing_lines=[*lines, f"All patients: {files.patients}"],
    )
    show_subgroups(results, files)
    return results


def _headline(patients: pd.DataFrame, tally: pd.Series) -> str:
    if len(patients) == 1:
        return f"{patients['name'].iloc[0]}: {patients['words'].iloc[0]}"
    unit = "patients" if patients["patient"].is_unique else "samples"
    found = f"Malaria parasites were detected in {tally[Outcome.DETECTED]:,} of {len(patients):,} {unit}"
    if not (undecided := tally[Outcome.INCONCLUSIVE]):
        return f"{found}."
    return f"{found}; {undecided:,} {'is' if undecided == 1 else 'are'} inconclusive."


def _findings(summary: DiagnosisSummary, film: Film, is_scored: bool) -> list[str]:
    findings = [_ABOUT_SCORES] if is_scored else []
    if known := summary["from_known_laboratories"]:
        findings.append(
            f"The photographs of {format_count(known, 'patient')} look like those of a laboratory that the model was "
            "validated in, so its false alarms and its sensitivity there are used."
        )
    if not summary["controls"]:
        return [*findings, "Healthy slides from this laboratory, as --data.controls, would narrow the intervals."]
    called = film.describe_rates(*summary["false_alarms"])
    return [*findings, f"In {format_count(summary['controls'], 'healthy control')}, the model called {called}."]


def _render_patients(files: DiagnosisFiles, patients: pd.DataFrame, summary: DiagnosisSummary, film: Film) -> Markup:
    budget, suspects, fields = (
        PictureBudget(files.root),
        read_csv(files.suspects),
        read_own_columns(files, files.fields),
    )
    labels = {CONFIRMED: "infected", REJECTED: "uninfected"}
    judged = suspects[suspects["review"] != ""].itertuples()
    earlier = [[cell.field, str(cell.x), str(cell.y), labels[cell.review]] for cell in judged]
    # The suspect cells come first, and in the patients' order, since they matter most where the page travels alone.
    place = {name: number for number, name in enumerate(patients["name"])}
    by_patient = {}
    for name, table in (("suspects", suspects), ("fields", fields)):
        table = table.assign(name=name_samples(table)).sort_values(
            "name", key=lambda names: names.map(place), kind="stable"
        )
        table["picture"] = [budget.address_of(picture) for picture in table["picture"]]
        by_patient[name] = {patient: rows.to_dict("records") for patient, rows in table.groupby("name")}
    return render(
        __package__,
        "patients.html",
        patients=patients.to_dict("records"),
        results=list(Outcome),
        film=film,
        review_key=summary["review_key"],
        earlier_corrections=earlier,
        links_pictures=budget.linked > 0,
        **by_patient,
    )
