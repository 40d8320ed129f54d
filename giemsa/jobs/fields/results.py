"""The results of a model for whole fields, led by its false alarms and not by its accuracy."""

from functools import partial
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotated_fields import CLASSES
from giemsa.evaluation.records import SplitMetrics, Summary
from giemsa.files import read_csv, read_json
from giemsa.jobs import classification
from giemsa.jobs.cells.results import extend_results
from giemsa.jobs.classification.figures import by_split, draw_figures, existing_figures, list_figures
from giemsa.jobs.classification.verdict import about_held_out
from giemsa.jobs.fields.measures import CELLS_READ, COMPARED_SENSITIVITY
from giemsa.jobs.fields.preview import LEGEND
from giemsa.jobs.fields.tables import list_tables
from giemsa.report.page import render
from giemsa.report.results import Figure, Results, Section, Verdict
from giemsa.report.subgroups import show_subgroups
from giemsa.report.wording import format_count, format_number
from giemsa.runs.files import RunFiles, csv_if_there, read_own_columns

_HEADLINE = ("false_alarms", "sensitivity", "detection_limit", "average_precision")
_METRICS = (*_HEADLINE, "precision", "specificity", "roc_auc", "calibration_error")
_PLOTS = {"false-alarms": ("evidence", "What each threshold gains in sensitivity and costs in false alarms.")}
_EXAMPLES_A_CLASS = 8
_FEW_INFECTED = 30
# In average precision, which one cell moves by a few hundredths where few are infected.
_SMALLEST_GAIN, _SMALLEST_LOSS = 0.02, 0.05


class FieldsFiles(RunFiles):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.sources, self.details = root / "sources.csv", root / "fields.json"


class FieldsSummary(TypedDict):
    sources: list[str]
    # For thin smears. Cut-out or remembered cells stand in for the classes that the scored fields lack.
    prevalence: NotRequired[float]
    stand_ins: NotRequired[list[str]]
    # For thick smears.
    finds_white_cells: NotRequired[bool]
    subtypes: dict[str, list[dict[str, Any]]]
    # By cells (local or earlier), then by moment (before or after), then by metric.
    adaptation: dict[str, dict[str, dict[str, float]]]
    previews: dict[str, str]


def draw_plots(files: RunFiles, scored: pd.DataFrame, pixels: np.ndarray, metrics: dict[str, Any]) -> None:
    from giemsa.report import plots, style

    draw_figures(files, scored, pd.DataFrame(), CLASSES, metrics)
    shuffled = scored.sample(frac=1, random_state=0)
    examples = {name: pixels[shuffled.index[shuffled["label"] == name][:_EXAMPLES_A_CLASS]] for name in CLASSES}
    figures = {"samples": plots.examples(examples), "false-alarms": plots.false_alarms(by_split(scored), CLASSES)}
    style.save_all(files, files.plots, figures)


def read_results(files: FieldsFiles) -> Results:
    summary: Summary = read_json(files.summary)
    details: FieldsSummary = read_json(files.details)
    metrics = {split: SplitMetrics.from_json(entry) for split, entry in read_json(files.metrics).items()}
    sources, split = read_csv(files.sources), min(metrics)
    results = Results(
        _verdict(summary, details, metrics[split], sources, split),
        read_own_columns(files, files.predictions),
        csv_if_there(files.patients),
        {name: {metric: part.estimates[metric] for metric in _METRICS} for name, part in metrics.items()},
        _HEADLINE,
        f"{summary['model']}, on the cells that giemsa's finder finds. Ranges are 95% intervals from resampling "
        f"patients. The limit of detection is in parasites a microlitre, for {CELLS_READ:,} red cells.",
        existing_figures(files.plots, _PLOTS) + [figure for figure in list_figures(files) if figure.name != "roc"],
    )
    add_sections(results, files, "evidence.html")
    return results


def add_sections(results: Results, files: FieldsFiles, evidence: str) -> None:
    """`evidence` is the template of the main section."""
    summary, details, sources = read_json(files.summary), read_json(files.details), read_csv(files.sources)
    extend_results(results, summary, files)
    results.tables += list_tables(summary, details, sources, results.patients)
    results.figures += [
        Figure(Path(path).stem, files.root / path, f"{name}. {LEGEND}", section="boxes")
        for path, name in details["previews"].items()
    ]
    values = {"results": results, "summary": summary, "details": details}
    page = partial(render, __package__, **values)
    results.sections[:0] = [
        *[Section("adaptation", "Before and after", partial(page, "adaptation.html"))] * bool(details["adaptation"]),
        Section("evidence", "Evidence", partial(page, evidence)),
    ]
    results.sections += [
        Section("sources", "Sources", partial(page, "sources.html")),
        Section("method", "Data and method", partial(render, classification.__name__, "method.html", **values)),
    ]
    if details["adaptation"]:
        results.closing_lines = results.verdict.findings[:1]
        results.shared_summary["adaptation"] = details["adaptation"]
    results.closing_lines.append(f"Each source: {files.sources}")
    results.verdict.findings[:0] = about_held_out(summary)
    show_subgroups(results, files)


def _verdict(
    summary: Summary, details: FieldsSummary, scores: SplitMetrics, sources: pd.DataFrame, split: str
) -> Verdict:
    (cleared, alarms), (missed, found) = scores.confusion
    parts = []
    if cleared + alarms:
        rate = format_number(scores.estimates["false_alarms"]["value"], "false_alarms")
        parts.append(f"raised {rate} false alarms for each 1,000 healthy cells")
    if found + missed:
        parts.append(f"found {found / (found + missed):.0%} of the infected cells")
    where = "held-out cells" if split == "val" else "test cells"
    verdict = Verdict(f"On {scores.n:,} {where}, the model {' and '.join(parts)}.", list(summary["caveats"]))
    if (auc := scores.estimates["roc_auc"])["value"] is not None and (auc["low"] or auc["value"]) <= 0.5:
        verdict.headline, verdict.doubtful = f"The model is not shown to beat chance. {verdict.headline}", True
    judge_adaptation(details["adaptation"], verdict, "false_alarms", "for each 1,000 held-out healthy cells")
    verdict.findings.append(
        f"It found {found:,} of {format_count(found + missed, 'infected cell')}, and called {alarms:,} of "
        f"{cleared + alarms:,} healthy ones infected. A cell that the finder misses counts as missed."
    )
    if split == "val":
        verdict.caveats.append(
            "These cells also set the threshold, so the figures at that threshold flatter it a little."
        )
    for label in details["stand_ins"]:
        verdict.caveats.append(
            f"The scored fields hold too few {label} cells, so cut-out or remembered ones stand in. "
            f"The {'sensitivity' if label == CLASSES[1] else 'false-alarm rate'} in whole fields is unmeasured."
        )
    if 0 < found + missed < _FEW_INFECTED:
        verdict.caveats.append(f"The sensitivity rests on only {format_count(found + missed, 'infected cell')}.")
    if scores.patients == 1:
        verdict.caveats.append("One patient was scored, which gives no interval and says little about others.")
    own = sources[sources["split"] == split]
    hits = int(((own["sensitivity"] * own["infected"]).round() + own["lost_by_shortcut"]).sum())
    if hits and "ensemble" not in summary:
        verdict.findings.append(
            f"The shortcut that makes diagnose fast lost {own['lost_by_shortcut'].sum():,} of the {hits:,} infected "
            "cells that the whole model finds, over all sources. The figures include that loss."
        )
    return verdict


def judge_adaptation(adaptation: dict[str, dict[str, dict[str, float]]], verdict: Verdict, rate: str, per: str) -> None:
    """Add to the verdict what adapting changed. `rate` names the false alarms, and `per` says what they count in."""
    gains = {
        group: moments["after"]["average_precision"] - moments["before"]["average_precision"]
        for group, moments in adaptation.items()
        if "average_precision" in moments["after"]
    }
    if "local" not in adaptation:
        return
    before, after = (adaptation["local"][moment] for moment in ("before", "after"))
    name = f"{rate}_at_equal_sensitivity" if "local" in gains else rate
    # A model that cannot reach the sensitivity has no such figure.
    was, now = before.get(name, np.inf), after.get(name, np.inf)
    change = " to ".join(f"{value:.1f}" if np.isfinite(value) else "(sensitivity out of reach)" for value in (was, now))
    verdict.findings.append(
        f"At a sensitivity of {COMPARED_SENSITIVITY:.0%}, the false alarms {per} went from {change}. The average "
        f"precision went from {before['average_precision']:.3f} to {after['average_precision']:.3f}."
        if "local" in gains
        else f"The false alarms {per} went from {change}."
    )
    gain = gains.get("local", 0)
    if now >= was and gain < _SMALLEST_GAIN:
        is_worse = gain < -_SMALLEST_LOSS if "local" in gains else now > was
        advice = (
            "It made the model worse, so use the one that you started from, with --data.controls."
            if is_worse
            else "Still use the new model here, since it has this laboratory's threshold and false alarms."
        )
        verdict.caveats.insert(0, f"Adapting did not help to rank the held-out cells. {advice}")
    if gains.get("earlier", 0) < -_SMALLEST_LOSS:
        verdict.caveats.append("The model has become worse in earlier laboratories. Use it for this one only.")
