"""The last lines of a command."""

from giemsa.report.results import Results
from giemsa.report.wording import format_estimate, metric_title
from giemsa.runs.files import RunFiles
from giemsa.runtime.console import say


def say_results(results: Results | None, files: RunFiles) -> None:
    """`results` is None on all ranks but the first, and for a run that was not evaluated."""
    if results is None:
        return
    figures = [
        f"  {metric_title(name):<21} {format_estimate(estimate, name)}"
        for name, estimate in results.headline_figures.items()
    ]
    details = [*figures, *results.closing_lines] or [f"Predictions: {files.predictions}"]
    lines = [*results.verdict.caveats, results.verdict.headline, *details]
    say("\n".join(["", *lines, f"Report: {files.report}"]))
