"""The part of a run that a clinical journal asks for: its file, its plot, and its tables and sections."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from giemsa.datamodules.tables.clinical_table import ClinicalTable
from giemsa.evaluation.clinical_value import clinical_value
from giemsa.evaluation.odds_ratios import odds_ratios
from giemsa.evaluation.predictions import called
from giemsa.evaluation.records import Summary
from giemsa.files import read_json
from giemsa.jobs.classification.figures import existing_figures
from giemsa.jobs.classification.verdict import class_in_words
from giemsa.jobs.clinical.plots import decision_curves
from giemsa.report.page import render
from giemsa.report.results import Results, Section
from giemsa.report.style import save_all
from giemsa.report.tables import Table
from giemsa.runs.files import RunFiles, json_if_there

_PLOTS = {
    "decision-curve": (
        "clinical-value",
        "Net benefit of treating each patient whose probability reaches the threshold, with its 95% interval.",
    )
}
_TEXT_COLUMNS = ("class", "measure", "column", "contrast", "note")


def write_results(files: RunFiles, data: ClinicalTable, predictions: pd.DataFrame, summary: Summary) -> None:
    """Odds ratios need training rows. Other data lacks them, and an ensemble's members each have their own."""
    classes, prevalence, train = summary["classes"], summary.get("prevalence"), data.rows("train")
    value = clinical_value(called(predictions).query("split == 'test'"), classes, prevalence)
    tables = {"clinical-value": value.measures, "decision-curve": value.decision_curve}
    content: dict[str, Any] = {"stated_prevalence": prevalence, "odds_method": "", "odds_caveats": []}
    if len(train) and "ensemble" not in summary:
        patients = data.samples["patient"].iloc[train]
        ratios = odds_ratios(data.columns, data.values[train], data.class_indices()[train], patients, classes)
        tables["odds-ratios"] = ratios.table
        content |= {"odds_method": ratios.method, "odds_caveats": ratios.caveats}
        content["names_categories"] = any(column.kind == "category" for column in data.columns)
    files.write(_file(files), content | {"tables": {name: _to_json(rows) for name, rows in tables.items()}})
    titles = {name: class_in_words(name, summary) for name in classes}
    save_all(files, files.plots, {"decision-curve": decision_curves(value.decision_curve, titles)})


def add_results(results: Results, files: RunFiles, summary: Summary) -> None:
    if not (stored := json_if_there(_file(files))):
        return
    # A category's text is the user's, and may name a place or a person.
    private = {"odds-ratios"} if stored.get("names_categories") else set()
    results.tables += [
        Table(name, _from_json(columns), private=name in private, most_rows=10**6)
        for name, columns in stored["tables"].items()
    ]
    is_wide = len(summary["classes"]) > 2
    results.figures += [replace(figure, wide=is_wide) for figure in existing_figures(files.plots, _PLOTS)]
    page = partial(
        render,
        __package__,
        results=results,
        stored=stored,
        in_words={name: class_in_words(name, summary) for name in summary["classes"]},
        estimate=_format_estimate,
    )
    results.sections += [
        Section("clinical-value", "Clinical value", partial(page, "clinical_value.html")),
        Section("odds-ratios", "Odds ratios", partial(page, "odds_ratios.html")),
    ]


def describe_methods(files: RunFiles) -> dict[str, str]:
    stored = read_json(_file(files))
    stated = stored["stated_prevalence"]
    prevalence = "the prevalence of the test set" if stated is None else f"a prevalence of {100 * stated:.4g}%"
    return {
        "clinical value": f"Predictive values and net benefit [@decision_curve] were computed at {prevalence}. The "
        "intervals of likelihood ratios were no narrower than Koopman's score interval [@koopman]. The calibration "
        "slope came from a logistic regression of the outcome on the predicted log-odds, and the intercept from one "
        "with the log-odds as an offset.",
        "odds ratios": stored["odds_method"],
    }


def _file(files: RunFiles) -> Path:
    return files.root / "clinical_value.json"


def _format_estimate(numbers: Sequence[float], style: str) -> tuple[str, str]:
    """The value, and its interval if it has one."""

    def write(number: float) -> str:
        if np.isinf(number):
            return "∞" if number > 0 else "-∞"
        return "–" if np.isnan(number) else format(number, f"z{style}").removesuffix(".")

    value, *ends = numbers
    return write(value), "" if np.isnan(ends).any() else " to ".join(map(write, ends))


def _to_json(table: pd.DataFrame) -> dict[str, list[Any]]:
    """JSON has no word for an infinite number, so that is written as text."""
    return table.astype(object).where(table.notna(), None).replace({np.inf: "inf", -np.inf: "-inf"}).to_dict("list")


def _from_json(columns: dict[str, list[Any]]) -> pd.DataFrame:
    return pd.DataFrame(columns).astype({name: float for name in columns if name not in _TEXT_COLUMNS})
