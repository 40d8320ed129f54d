"""What a job hands to the console, the report and the loggers, which show those of any job in the same way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from giemsa.evaluation.intervals import Estimate
from giemsa.report.methods import Methods
from giemsa.report.tables import Table


@dataclass
class Verdict:
    """A run's findings in plain words. Caveats limit what the figures mean, and are shown beside the headline.

    They can name files and patients, so a verdict is private.
    """

    headline: str
    caveats: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    doubtful: bool = False


@dataclass
class Figure:
    """A PNG file, with its SVG beside it if it is a plot.

    Unless `private` is False, it leaves the machine only when the user asks.
    """

    name: str
    path: Path
    caption: str
    private: bool = True
    section: str = ""
    wide: bool = False
    # The id of the one sample that it shows. That is private even where the picture is not.
    sample: str = ""

    @property
    def svg_address(self) -> str:
        """Relative to the report; empty for a picture that is no plot."""
        svg = self.path.with_suffix(".svg")
        return f"{svg.parent.name}/{svg.name}" if svg.exists() else ""


@dataclass
class Section:
    """A part of the report. `render` gives its HTML, and is called only when the report is written.

    The page opens with its first section unfolded, and with those that say `is_open`.
    """

    anchor: str
    title: str
    render: Callable[[], Markup]
    is_open: bool = False


@dataclass
class Results:
    """One run's results.

    Args:
        verdict: What was found.
        predictions: The model's rows, any number for each sample. They are private.
        patients: A row for each patient. They are private.
        metrics: By split, then by name.
        headline_metrics: The test metrics that open the report; all of them by default.
        lead: What the report shows right under its headline. It is private.
        subtitle: The model and the method, in a line under the headline.
        figures: Those that name no section are shown at the end of the report.
        cases: Pictures of single samples, for the loggers. Those with one name form a gallery.
        tables: Those besides the metrics. Each is saved as a CSV file, and a section can show it.
        sections: The body of the report. Without any, it shows the metrics and the figures.
        closing_lines: For the console, under the headline and its metrics. They are private.
        totals: Counts over the whole run, which the loggers get beside the metrics.
        shared_summary: Further figures by name, in plain types, for the loggers' summary. They are not private.
        methods: The paragraph that ends the report. `finish_run` sets it.
    """

    verdict: Verdict
    predictions: pd.DataFrame
    patients: pd.DataFrame = field(default_factory=pd.DataFrame)
    metrics: Mapping[str, Mapping[str, Estimate]] = field(default_factory=dict)
    headline_metrics: tuple[str, ...] = ()
    subtitle: str = ""
    figures: list[Figure] = field(default_factory=list)
    cases: list[Figure] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    closing_lines: list[str] = field(default_factory=list)
    totals: Mapping[str, float] = field(default_factory=dict)
    shared_summary: dict[str, object] = field(default_factory=dict)
    methods: Methods | None = None
    lead: Callable[[], Markup] = Markup

    @property
    def headline_figures(self) -> dict[str, Estimate]:
        """Those of the test, or else of the one split that was scored."""
        scored = self.metrics.get("test") or next(iter(self.metrics.values()), {})
        return {name: scored[name] for name in self.headline_metrics or scored if name in scored}

    @property
    def metrics_table(self) -> Table:
        rows = [
            {"split": split, "metric": name, **estimate}
            for split, estimates in self.metrics.items()
            for name, estimate in estimates.items()
        ]
        return Table("metrics", pd.DataFrame(rows), private=False)

    def table(self, name: str) -> Table | None:
        return next((table for table in self.tables if table.name == name), None)

    def scalars(self) -> dict[str, float]:
        """The totals and the metrics as loggers take them, such as `test/roc_auc`."""
        return {f"totals/{name}": total for name, total in self.totals.items()} | {
            f"{split}/{name}": estimate["value"]
            for split, estimates in self.metrics.items()
            for name, estimate in estimates.items()
            if estimate["value"] is not None
        }
