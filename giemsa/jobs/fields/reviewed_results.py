"""The results of a model that was adapted from a review."""

from functools import partial
from typing import TypedDict

import pandas as pd

from giemsa.datamodules.fields.annotations.meanings import INFECTED, UNINFECTED
from giemsa.evaluation.intervals import Estimate
from giemsa.files import read_csv, read_json
from giemsa.jobs.cells.results import extend_results
from giemsa.jobs.classification.tables import counts_table
from giemsa.jobs.fields.results import FieldsFiles
from giemsa.report.page import render
from giemsa.report.results import Results, Section, Verdict
from giemsa.report.wording import format_count


class ReviewFigures(TypedDict):
    """fields.json. `before` and `after` are empty if `too_few` says why."""

    sources: list[str]
    presumed: dict[str, int]
    too_few: str
    before: dict[str, Estimate]
    after: dict[str, Estimate]


def read_results(files: FieldsFiles) -> Results:
    summary, figures = read_json(files.summary), read_json(files.details)
    results = Results(
        _verdict(figures, summary["caveats"]),
        read_csv(files.predictions),
        pd.DataFrame(),
        {"val": figures["after"]} if figures["after"] else {},
        subtitle=f"{summary['model']}, adapted from a review. Ranges are meant as 95% intervals.",
        tables=[counts_table(summary)],
    )
    page = partial(render, __package__, "reviewed.html", results=results, figures=figures)
    results.sections.append(Section("adaptation", "Before and after", page))
    extend_results(results, summary, files)
    results.closing_lines = results.verdict.findings[:1]
    return results


def _verdict(figures: ReviewFigures, caveats: list[str]) -> Verdict:
    presumed = (
        f"Beside the verdicts, it learned from {format_count(figures['presumed'].get(INFECTED, 0), 'cell')} presumed "
        f"infected and {figures['presumed'].get(UNINFECTED, 0):,} presumed healthy."
    )
    if figures["too_few"]:
        cause = f"The verdicts are too few to measure it. {figures['too_few']} Only held-out parasites count here."
        return Verdict("The model is adapted, and its sensitivity is unmeasured.", [cause, *caveats], [presumed])
    (found, alarms), (was_found, were_alarms) = (
        [estimate["value"] for estimate in figures[moment].values()] for moment in ("after", "before")
    )
    among = "for each 1,000 healthy cells" if "false_alarms" in figures["after"] else "a field"
    return Verdict(
        f"In held-out patients, the model finds an estimated {found:.0%} of the parasites, with {alarms:.1f} false "
        f"alarms {among}.",
        caveats,
        [f"Before it was adapted, it found {was_found:.0%}, with {were_alarms:.1f} false alarms.", presumed],
    )
