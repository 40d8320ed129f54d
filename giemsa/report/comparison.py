"""The files and the page of a comparison."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from giemsa.evaluation.comparison import Comparison, compare, headline_of
from giemsa.evaluation.pooling import Pooled, configs_of
from giemsa.evaluation.yardsticks import Detections
from giemsa.report import plots, style
from giemsa.report.comparison_methods import describe_comparison
from giemsa.report.comparison_tables import list_tables, metrics_of
from giemsa.report.page import render, render_report, save_tables
from giemsa.report.results import Figure, Results, Section, Verdict
from giemsa.report.subgroups import find_weak_subgroups
from giemsa.report.wording import format_estimate, format_number
from giemsa.runs.files import RunFiles

_SECTIONS = {
    "metrics": "Metrics",
    "differences": "Paired differences",
    "settings": "Settings that differ",
    "folds": "Each fold",
    "seeds": "Each seed",
    "subgroups": "Subgroups",
    "errors": "Wrong in every model",
}
_SPLITS = {
    True: "The split varied with the seed too.",
    False: "The split was the same for every seed.",
    None: "These runs do not record whether the models' training splits varied too.",
}
_MOST_MATRICES, _MOST_SUBGROUPS = 6, 40


def write_comparison(files: RunFiles, pools: Sequence[Pooled]) -> Results:
    configs = configs_of(pools)
    comparison = compare(configs)
    predictions = pd.concat([pooled.yardstick.predictions(pooled.table).assign(model=pooled.name) for pooled in pools])
    files.write(files.comparison, comparison.to_json())
    files.write(files.always_wrong, comparison.always_wrong)
    files.write(files.predictions, predictions)
    results = Results(
        Verdict(headline_of(comparison), comparison.caveats, _findings(comparison)),
        predictions,
        subtitle="Test predictions only. The folds of one config are pooled, and its seeds are averaged. Ranges are "
        "95% intervals from resampling patients.",
        figures=_draw_figures(files, comparison),
        tables=list_tables(comparison),
        methods=describe_comparison(configs, has_differences=bool(comparison.differences)),
    )
    values = {"results": results, "comparison": comparison, "configs": configs, "tests": comparison.tests}
    page = partial(render, __package__, "comparison.html", metrics=metrics_of(comparison), splits=_SPLITS, **values)
    results.sections = [
        Section(anchor, title, partial(page, section=anchor), is_open=anchor in ("differences", "settings"))
        for anchor, title in _SECTIONS.items()
    ]
    save_tables(files, results)
    if results.methods is not None:
        results.methods.save(files)
    files.write(files.report, render_report(results, "giemsa comparison"))
    return results


def _findings(comparison: Comparison) -> list[str]:
    findings, yardstick = [], comparison.yardstick
    lead, share = yardstick.lead, yardstick.share
    for name, test in comparison.tests.items():
        finding = (
            f"{name}: {share} {format_estimate(test[share], share)}, "
            f"{yardstick.lead_name} {format_estimate(test[lead])}."
        )
        seeds = comparison.seeds.get(name)
        if (spread := (seeds or comparison.models[name]).get("spread")) and spread[lead]["n"] > 1:
            sd, lowest, highest = (format_number(spread[lead][key]) for key in ("sd", "lowest", "highest"))
            finding += f" By {'seed' if seeds else 'fold'}, it runs from {lowest} to {highest} (SD {sd})."
        findings.append(f"{finding} {_SPLITS[seeds['split_varies']]}" if seeds else finding)
        if not seeds:
            weak = find_weak_subgroups(comparison.models[name].get("subgroups", ()), yardstick.headline, test)
            findings += [f"{name}: {sentence}" for sentence in weak]
    return findings


def _draw_figures(files: RunFiles, comparison: Comparison) -> list[Figure]:
    configs, classes = comparison.configs, comparison.configs[0].classes
    pools = [pooled for config in configs if config.classes == classes for pooled in config.seeds]
    shown = (comparison.yardstick.lead, comparison.yardstick.share)
    drawn, figures = (_detections if isinstance(comparison.yardstick, Detections) else _calls)(files, pools)
    folds = [
        (config.name, {run.fold_name: run.test for run in pooled.runs} | {"All, pooled": pooled.test})
        for config in configs
        for pooled in config.seeds
        if len(pooled.runs) > 1
    ]
    if folds:
        drawn["folds"] = plots.forest(folds, shown)
        caption = "Each fold, with its 95% interval. A model with several seeds has a mark for each."
        # It can name sites.
        figures.append(Figure("folds", files.plots / "folds.png", caption, section="folds", wide=True))
    subgroups = [
        (config.name, {f"{one['column']}: {one['value']}": one["estimates"] for one in groups[:_MOST_SUBGROUPS]})
        for config in configs
        for pooled in config.seeds
        if (groups := comparison.models[pooled.name].get("subgroups"))
    ]
    if subgroups:
        drawn["subgroups"] = plots.forest(subgroups, shown)
        caption = f"Each subgroup, up to the first {_MOST_SUBGROUPS}, with its 95% interval."
        figures.append(Figure("subgroups", files.plots / "subgroups.png", caption, section="subgroups", wide=True))
    style.save_all(files, files.plots, drawn)
    return figures


def _calls(files: RunFiles, pools: Sequence[Pooled]) -> tuple[dict[str, Any], list[Figure]]:
    classes = pools[0].classes
    caption = "ROC curves."
    if len(classes) > 2:
        caption = "ROC curves of each class against the rest."
        if len(pools) > 1:
            caption = "ROC curves over all classes at once. Their areas differ from the table's means of the classes."
    drawn = {"roc": plots.roc({pooled.name: pooled.table for pooled in pools}, classes)}
    figures = [Figure("roc", files.plots / "roc.png", caption, private=False, section="metrics")]
    if len(pools) <= _MOST_MATRICES:
        drawn["confusion"] = plots.confusions({pooled.name: pooled.test["confusion"] for pooled in pools}, classes)
        caption = "Calls against labels. The shade is the share of each row."
        figures.append(Figure("confusion", files.plots / "confusion.png", caption, False, "metrics", len(pools) > 1))
    return drawn, figures


def _detections(files: RunFiles, pools: Sequence[Pooled]) -> tuple[dict[str, Any], list[Figure]]:
    drawn = plots.detection({pooled.name: pooled.yardstick.predictions(pooled.table) for pooled in pools})
    caption = "Precision against sensitivity. A parasite that was never proposed stays missed."
    return {"detection": drawn}, [Figure("detection", files.plots / "detection.png", caption, False, "metrics")]
