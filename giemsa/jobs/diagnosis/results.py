"""The patients' results, as the console, the report and the loggers show them."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from markupsafe import Markup

from giemsa.class_names import SUBTYPES
from giemsa.diagnosis.result import Outcome
from giemsa.diagnosis.wording import describe_patient, name_samples
from giemsa.fields.film import Film
from giemsa.files import read_csv, read_json
from giemsa.jobs.diagnosis.batch import describe_batch
from giemsa.jobs.diagnosis.boxes import about_boxes
from giemsa.jobs.diagnosis.files import DiagnosisFiles, DiagnosisSummary
from giemsa.jobs.review import PictureBudget
from giemsa.report.page import render
from giemsa.report.results import Results, Section, Verdict
from giemsa.report.subgroups import show_subgroups
from giemsa.report.wording import format_count
from giemsa.runs.files import json_if_there, read_own_columns

_PATIENTS_ON_THE_CONSOLE, _PATIENTS_ON_THE_FIRST_SCREEN = 20, 12
_ABOUT_SCORES = "The scores are by patient, against the manifest's results. Inconclusive counts as wrong."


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
            Section("patients", "Patients", partial(_render_patients, files, patients, film)),
            Section(
                "method", "How to read this", partial(render, __package__, "method.html", summary=summary, film=film)
            ),
        ],
        closing_lines=[*lines, *summary["about_the_review"], f"All patients: {files.patients}", *about_boxes(files)],
        lead=partial(_render_lead, patients, summary, totals),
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
    findings += summary["about_the_review"]
    if not summary["controls"]:
        return [*findings, "Healthy slides from this laboratory, as --data.controls, would narrow the intervals."]
    called = film.describe_rates(*summary["false_alarms"])
    return [*findings, f"In {format_count(summary['controls'], 'healthy control')}, the model called {called}."]


def _render_lead(patients: pd.DataFrame, summary: DiagnosisSummary, totals: Mapping[str, int]) -> Markup:
    placed = patients[["name", "result"]].assign(place=range(len(patients)))
    attention = pd.concat([placed[placed["result"] == result] for result in (Outcome.INCONCLUSIVE, Outcome.DETECTED)])
    photographs = format_count(totals["fields"] + totals["fields_set_aside"], "photograph")
    return render(
        __package__,
        "lead.html",
        summary=summary,
        counted=f"{photographs} of {format_count(totals['patients'], 'patient')}",
        attention=attention.to_dict("records"),
        most=_PATIENTS_ON_THE_FIRST_SCREEN,
    )


def _render_patients(files: DiagnosisFiles, patients: pd.DataFrame, film: Film) -> Markup:
    budget = PictureBudget(files.root)
    batch = describe_batch(files, patients, film, budget)
    return render(
        __package__,
        "patients.html",
        patients=patients.to_dict("records"),
        results=list(Outcome),
        film=film,
        batch=batch,
        subtypes=SUBTYPES,
        links_pictures=budget.linked > 0,
    )
