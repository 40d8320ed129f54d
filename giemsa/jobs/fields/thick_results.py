"""The results of a model for thick smears."""

import pandas as pd

from giemsa.evaluation.records import SplitMetrics, Summary
from giemsa.fields.objects import PARASITE
from giemsa.files import read_csv, read_json
from giemsa.jobs.classification.figures import by_split, existing_figures, list_figures
from giemsa.jobs.fields.results import FieldsFiles, FieldsSummary, add_sections, judge_adaptation
from giemsa.jobs.fields.thick_measures import COUNTED_FROM, SOURCE_METRICS, is_counted_well
from giemsa.report.results import Results, Verdict
from giemsa.report.tables import Table
from giemsa.report.wording import format_count, format_number
from giemsa.runs.files import csv_if_there, read_own_columns

_METRICS = (*SOURCE_METRICS, "precision", "counts_within_25", "species_by_slide")
_PLOTS = {"detection": ("evidence", "Precision against sensitivity. A parasite that was never proposed stays missed.")}


def draw_plots(files: FieldsFiles, objects: pd.DataFrame) -> None:
    from giemsa.report import plots, style

    figures = {"detection": plots.detection(by_split(objects[objects["kind"] == PARASITE]))}
    if "train_loss" in (history := csv_if_there(files.history)):
        figures["history"] = plots.history(history)
    style.save_all(files, files.plots, figures)


def read_results(files: FieldsFiles) -> Results:
    summary: Summary = read_json(files.summary)
    details: FieldsSummary = read_json(files.details)
    metrics = {split: SplitMetrics.from_json(entry) for split, entry in read_json(files.metrics).items()}
    slides, split = read_csv(files.patients), min(metrics)
    measured = [
        name for name in _METRICS if any(part.estimates[name]["value"] is not None for part in metrics.values())
    ]
    results = Results(
        _verdict(summary, details, metrics[split], slides[slides["split"] == split], split),
        read_own_columns(files, files.predictions),
        slides,
        {name: {metric: part.estimates[metric] for metric in measured} for name, part in metrics.items()},
        SOURCE_METRICS,
        f"Thick smears, read by {summary['model']}. A parasite is found if a called centre lies in its box. "
        "Ranges are 95% intervals from resampling patients.",
        existing_figures(files.plots, _PLOTS) + list_figures(files),
    )
    add_sections(results, files, "thick.html", "Parasites")
    results.tables.append(
        Table("slides", slides, titles={"false_alarms": "False alarms", "species_called": "Called species"})
    )
    return results


def _verdict(
    summary: Summary, details: FieldsSummary, scores: SplitMetrics, slides: pd.DataFrame, split: str
) -> Verdict:
    (_, alarms), (missed, found) = scores.confusion
    fields = format_count(scores.n, "held-out field" if split == "val" else "test field")
    rate = format_number(scores.estimates["false_alarms_a_field"]["value"], "false_alarms_a_field")
    verdict = Verdict(
        f"In {fields}, the model found {found:,} of {format_count(found + missed, 'boxed parasite')}, "
        f"with {rate} false alarms a field.",
        list(summary["caveats"]),
    )
    judge_adaptation(details["adaptation"], verdict, "false_alarms_a_field", "in each held-out field")
    if split == "val":
        verdict.caveats.append(
            "These fields also set the threshold, so the figures at that threshold flatter it a little."
        )
    if not (slides["boxed"] == 0).any():
        verdict.caveats.append("No scored patient is free of parasites, so the specificity by patient is unmeasured.")
    if details["finds_white_cells"] is False:
        verdict.caveats.append(
            "Too few white cells were boxed or learned, so this model finds none, and diagnose gives no density."
        )
    counted = is_counted_well(slides)
    verdict.findings += [
        f"The count is within 25% on {counted.sum()} of the {format_count(len(counted), 'slide')} with "
        f"{COUNTED_FROM} or more parasites.",
        f"Its {format_count(alarms, 'false alarm')} include any true parasite that has no box.",
    ]
    return verdict
