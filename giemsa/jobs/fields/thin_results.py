"""The results of a model for thin smears, led by its false alarms and not by its accuracy."""

from typing import Any

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotated_fields import CLASSES
from giemsa.evaluation.records import SplitMetrics, Summary
from giemsa.files import read_csv, read_json
from giemsa.jobs.classification.figures import by_split, draw_figures, existing_figures, list_figures
from giemsa.jobs.fields.results import FieldsFiles, FieldsSummary, add_sections, judge_adaptation
from giemsa.jobs.fields.thin_measures import CELLS_READ
from giemsa.report.results import Results, Verdict
from giemsa.report.wording import format_count, format_number
from giemsa.runs.files import RunFiles, csv_if_there, read_own_columns

_HEADLINE = ("false_alarms", "sensitivity", "detection_limit", "average_precision")
_METRICS = (*_HEADLINE, "precision", "specificity", "roc_auc", "calibration_error")
_PLOTS = {"false-alarms": ("evidence", "What each threshold gains in sensitivity and costs in false alarms.")}
_EXAMPLES_A_CLASS = 8
_FEW_INFECTED = 30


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
    add_sections(results, files, "thin.html", "Cells")
    return results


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
            f"The scored fields hold too few {label} cells, so cut-out, remembered or drawn ones stand in. "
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
            f"The screening that makes diagnose fast lost {own['lost_by_shortcut'].sum():,} of the {hits:,} infected "
            "cells that the whole model finds, over all sources. The figures include that loss."
        )
    return verdict
