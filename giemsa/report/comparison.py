"""The files and the page of a comparison."""

from collections.abc import Sequence

import pandas as pd

from giemsa.evaluation.comparison import compare, headline_of
from giemsa.evaluation.metrics import HEADLINE_METRICS
from giemsa.evaluation.pooling import Pooled
from giemsa.report import plots, style
from giemsa.report.page import render
from giemsa.report.results import Figure, Results, Table, Verdict
from giemsa.report.wording import METRIC_TITLES, format_estimate
from giemsa.runs.files import RunFiles

_ROWS_ON_THE_PAGE = 20


def write_comparison(files: RunFiles, models: Sequence[Pooled]) -> Results:
    comparison, always_wrong = compare(models)
    predictions = pd.concat([model.table.assign(model=model.name) for model in models])
    files.write(files.comparison, comparison)
    files.write(files.always_wrong, always_wrong)
    files.write(files.predictions, predictions)
    classes, roc = models[0].classes, Figure("roc", files.plots / "roc.png", "ROC curves.", private=False)
    tables = {model.name: model.table for model in models if model.classes == classes}
    files.write(roc.path, style.to_png(plots.roc(tables, classes)))
    headline, tests = headline_of(comparison), {name: entry["test"] for name, entry in comparison["models"].items()}
    page = render(
        "giemsa.report",
        "comparison.html",
        headline=headline,
        comparison=comparison,
        roc=roc.path,
        metrics=METRIC_TITLES,
        paired_metrics=HEADLINE_METRICS,
        always_wrong=always_wrong.head(_ROWS_ON_THE_PAGE).to_dict("records"),
    )
    files.write(files.report, page)
    findings = [
        f"{name}: accuracy {format_estimate(test['accuracy'], 'accuracy')}, ROC AUC {format_estimate(test['roc_auc'])}"
        for name, test in tests.items()
    ]
    rows = [
        {"model": name, "n": test["n"], "metric": metric, **test[metric]}
        for name, test in tests.items()
        for metric in METRIC_TITLES
    ]
    return Results(
        Verdict(headline, comparison["caveats"], findings),
        predictions,
        figures=[roc],
        tables=[Table("comparison", pd.DataFrame(rows), private=False)],
    )
