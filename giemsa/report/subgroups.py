"""The table, the plot and the findings of `--data.subgroups`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from giemsa.evaluation.intervals import Estimate, estimate
from giemsa.evaluation.subgroups import Subgroup
from giemsa.files import read_json
from giemsa.report.page import render
from giemsa.report.results import Figure, Results, Section
from giemsa.report.tables import Table, rows_of
from giemsa.report.wording import format_estimate, format_number, metric_title
from giemsa.runs.files import RunFiles

_MOST_PLOTTED, _MOST_FINDINGS, _FEWEST_FOR_A_FINDING = 40, 3, 10
_LOWER_IS_BETTER = ("false_alarms", "false_alarms_a_field", "inconclusive")


def write_subgroups(files: RunFiles, subgroups: list[Subgroup], metrics: Sequence[str]) -> None:
    from giemsa.report import plots, style

    shown = [name for name in metrics if any(_value_of(group, name) is not None for group in subgroups)]
    files.write(_path_in(files), {"shown": shown, "subgroups": subgroups})
    if shown:
        unknown = dict.fromkeys(shown, estimate(np.nan, np.nan, np.nan))
        rows = {f"{one['column']}: {one['value']}": unknown | one["estimates"] for one in subgroups[:_MOST_PLOTTED]}
        style.save_all(files, files.plots, {"subgroups": plots.forest([("With 95% interval", rows)], shown)})


def show_subgroups(results: Results, files: RunFiles) -> None:
    """Add them after the first section, if the run has any."""
    if not _path_in(files).exists():
        return
    stored = read_json(_path_in(files))
    subgroups, shown = stored["subgroups"], stored["shown"]
    results.tables.append(subgroups_table(subgroups, shown))
    if (plot := files.plots / "subgroups.png").exists():
        caption = f"The first {_MOST_PLOTTED} subgroups." if len(subgroups) > _MOST_PLOTTED else "Each subgroup."
        results.figures.append(Figure("subgroups", plot, caption, section="subgroups", wide=True))
    overall = results.metrics.get("test") or next(iter(results.metrics.values()))
    results.verdict.findings += find_weak_subgroups(subgroups, shown, overall)
    results.sections.insert(
        1, Section("subgroups", "Subgroups", partial(render, "giemsa.report", "subgroups.html", results=results))
    )
    results.closing_lines.append(f"Each subgroup: {files.tables / 'subgroups.csv'}")


def subgroups_table(subgroups: Sequence[Subgroup], shown: Sequence[str]) -> Table:
    rows = rows_of(
        {"column": group["column"], "subgroup": group["value"], **group["counts"], **group["estimates"]}
        for group in subgroups
    )
    hidden = [name for group in subgroups for name in group["estimates"] if name not in shown]
    hidden += [name for name in ("patients",) if name in rows and not rows[name].any()]
    titles = {name: name[0].upper() + name[1:] for group in subgroups for name in group["counts"]} | {"n": "n"}
    return Table("subgroups", rows, section="subgroups", titles=titles, hidden=tuple(dict.fromkeys(hidden)))


def find_weak_subgroups(
    subgroups: Sequence[Subgroup], metrics: Sequence[str], overall: Mapping[str, Estimate]
) -> list[str]:
    """Those whose whole interval is worse than the figure for all, with the widest gaps first."""
    findings = []
    for group in subgroups:
        sizes = [size for name, size in group["counts"].items() if name.startswith("labelled ")]
        # A mean over some of the classes cannot be set against one over all.
        compared = ["accuracy"] if len(sizes) > 2 and not all(sizes) else metrics
        gaps = {name: _gap(group["estimates"].get(name), overall.get(name), name) for name in compared}
        if gaps and gaps[name := max(gaps, key=gaps.__getitem__)] > 0 and group["counts"]["n"] >= _FEWEST_FOR_A_FINDING:
            sentence = (
                f"The model does worse in the subgroup “{group['column']}: {group['value']}”. {metric_title(name)}: "
                f"{format_estimate(group['estimates'][name], name)}, against "
                f"{format_number(overall[name]['value'], name)} for all."
            )
            findings.append((gaps[name], sentence))
    return [sentence for _, sentence in sorted(findings, reverse=True)[:_MOST_FINDINGS]]


def _gap(own: Estimate | None, overall: Estimate | None, metric: str) -> float:
    """From the better end of the interval to the overall figure, as a share of the larger."""
    if not own or not overall or own["low"] is None or own["high"] is None or overall["value"] is None:
        return 0.0
    worse, better = (overall["value"], own["low"]) if metric in _LOWER_IS_BETTER else (own["high"], overall["value"])
    return 1 - worse / better if better else 0.0


def _value_of(group: Subgroup, metric: str) -> float | None:
    return group["estimates"].get(metric, {}).get("value")


def _path_in(files: RunFiles) -> Path:
    return files.root / "subgroups.json"
