"""The results that every classifier shows, read from its files."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from giemsa.evaluation.metrics import HEADLINE_METRICS
from giemsa.evaluation.predictions import called
from giemsa.evaluation.records import SplitMetrics, Summary
from giemsa.files import read_json
from giemsa.jobs.classification.figures import list_figures
from giemsa.jobs.classification.tables import list_tables
from giemsa.jobs.classification.verdict import verdict_of
from giemsa.report.page import render
from giemsa.report.results import Results, Section
from giemsa.report.subgroups import show_subgroups
from giemsa.report.wording import METRIC_TITLES
from giemsa.runs.files import RunFiles, csv_if_there, json_if_there, read_own_columns


def read_classifier_results(files: RunFiles, extend: Callable[[Results, Summary, RunFiles], None]) -> Results:
    """`extend` adds the job's own findings, figures, tables and sections."""
    summary: Summary = read_json(files.summary)
    metrics = {split: SplitMetrics.from_json(entry) for split, entry in json_if_there(files.metrics).items()}
    predictions = read_own_columns(files, files.predictions)
    target = f", predicting “{summary['target']}”" if summary.get("target") else ""
    method = [f"{summary['model']}{target}."]
    if metrics and not summary["own_data"]:
        method.append("Tested on other data, with the weights untouched.")
    if metrics:
        method.append("Ranges are 95% intervals from resampling patients.")
    results = Results(
        verdict_of(summary, metrics.get("test"), predictions),
        predictions,
        csv_if_there(files.patients),
        {split: {name: part.estimates[name] for name in METRIC_TITLES} for split, part in metrics.items()},
        HEADLINE_METRICS,
        " ".join(method),
        list_figures(files),
        tables=list_tables(summary, metrics.get("test")),
    )
    extend(results, summary, files)
    page = partial(render, __package__, results=results, summary=summary, metrics=metrics)
    results.sections.insert(0, Section("evidence", "Evidence", partial(page, "evidence.html")))
    results.sections.append(Section("method", "Data and method", partial(page, "method.html")))
    show_subgroups(results, files)
    return results


def written_calls(files: RunFiles, samples: pd.DataFrame) -> pd.DataFrame:
    """The calls that were written, indexed by row of the samples table."""
    predictions = read_own_columns(files, files.predictions)
    predictions.index = pd.Index(samples["id"]).get_indexer(predictions["id"])
    return called(predictions)
