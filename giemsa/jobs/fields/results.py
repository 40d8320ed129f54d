"""What the results of every model for whole fields show: its sources, and what adapting it changed."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from giemsa.files import read_csv, read_json
from giemsa.jobs import classification
from giemsa.jobs.cells.results import extend_results
from giemsa.jobs.classification.tables import counts_table
from giemsa.jobs.classification.verdict import about_held_out
from giemsa.jobs.fields.measures import COMPARED_SENSITIVITY
from giemsa.jobs.fields.preview import LEGEND
from giemsa.report.page import render
from giemsa.report.results import Figure, Results, Section, Verdict
from giemsa.report.subgroups import show_subgroups
from giemsa.report.tables import Table, rows_of
from giemsa.runs.files import RunFiles

# By group (local or earlier), then by moment (before or after), then by metric.
Adaptation = dict[str, dict[str, dict[str, float]]]

_SOURCE_TITLES = {"not_found": "Missed by the finder", "lost_by_shortcut": "Lost by the screening"}
_GROUPS = {"local": "This laboratory, held out", "earlier": "Earlier laboratories"}
_AT_EQUAL = "_at_equal_sensitivity"
# In average precision, which one cell moves by a few hundredths where few are infected.
_SMALLEST_GAIN, _SMALLEST_LOSS = 0.02, 0.05


class FieldsFiles(RunFiles):
    def __init__(self, root: Path | str) -> None:
        super().__init__(root)
        self.sources, self.details = self.root / "sources.csv", self.root / "fields.json"


class FieldsSummary(TypedDict):
    sources: list[str]
    prevalence: float | None
    # The classes that the scored fields lack, and for which cut-out or remembered objects stand in.
    stand_ins: list[str]
    finds_white_cells: bool
    subtypes: dict[str, list[dict[str, Any]]]
    adaptation: Adaptation
    previews: dict[str, str]


def add_sections(results: Results, files: FieldsFiles, evidence: str, objects: str) -> None:
    """`evidence` is the template of the main section, and `objects` the heading of their counts."""
    summary, details, sources = read_json(files.summary), read_json(files.details), read_csv(files.sources)
    extend_results(results, summary, files)
    sources = sources[["source", *sources.columns.drop("source")]].replace({"patients": {0: np.nan}})
    results.tables += [
        counts_table(summary),
        Table("sources", sources, titles=_SOURCE_TITLES, formats={"patients": ",.0f"}),
        *(_adaptation_table(group, moments) for group, moments in details["adaptation"].items()),
    ]
    for kind, entries in details["subtypes"].items():
        titles = {"name": f"Labelled {kind}", "n": objects, "right": "Named rightly"}
        results.tables.append(
            Table(kind, rows_of(entries), section="subtypes", titles=titles, formats={"right": ".1%"})
        )
    results.figures += [
        Figure(Path(path).stem, files.root / path, f"{name}. {LEGEND}", section="boxes")
        for path, name in details["previews"].items()
    ]
    values = {"results": results, "summary": summary, "details": details}
    page = partial(render, __package__, **values)
    results.sections.insert(0, Section("evidence", "Evidence", partial(page, evidence)))
    results.sections += [
        Section("sources", "Sources", partial(page, "sources.html")),
        Section("method", "Data and method", partial(render, classification.__name__, "method.html", **values)),
    ]
    if details["adaptation"]:
        results.sections.insert(0, Section("adaptation", "Before and after", partial(page, "adaptation.html")))
        results.closing_lines = results.verdict.findings[:1]
        results.shared_summary["adaptation"] = details["adaptation"]
    results.closing_lines.append(f"Each source: {files.sources}")
    results.verdict.findings[:0] = about_held_out(summary)
    show_subgroups(results, files)


def judge_adaptation(adaptation: Adaptation, verdict: Verdict, rate: str, per: str) -> None:
    """Add to the verdict what adapting changed. `rate` names the false alarms, and `per` says what they count in."""
    gains = {
        group: moments["after"]["average_precision"] - moments["before"]["average_precision"]
        for group, moments in adaptation.items()
        if "average_precision" in moments["after"]
    }
    if "local" not in adaptation:
        return
    before, after = (adaptation["local"][moment] for moment in ("before", "after"))
    name = rate + _AT_EQUAL if "local" in gains else rate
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


def _adaptation_table(group: str, moments: Mapping[str, Mapping[str, float]]) -> Table:
    rows = pd.DataFrame(
        {
            "metric": name.removesuffix(_AT_EQUAL),
            "at_sensitivity": COMPARED_SENSITIVITY if name.endswith(_AT_EQUAL) else None,
            "before": moments["before"].get(name),
            "after": after,
        }
        for name, after in moments["after"].items()
    )
    titles = {"metric": _GROUPS[group], "at_sensitivity": "At a sensitivity of"}
    return Table(f"adaptation-{group}", rows, section="adaptation", titles=titles, formats={"at_sensitivity": ".0%"})
