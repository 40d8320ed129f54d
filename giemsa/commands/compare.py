"""`giemsa compare`."""

from pathlib import Path

import pandas as pd

from giemsa.cache import key_of
from giemsa.callbacks import Wandb
from giemsa.commands.arguments import Arguments
from giemsa.commands.run_folder import RunFolder
from giemsa.console import say
from giemsa.evaluation.comparison import compare, headline_of
from giemsa.evaluation.metrics import HEADLINE_METRICS
from giemsa.evaluation.pooling import pooled_runs
from giemsa.files import write_csv, write_json
from giemsa.report import plots, style
from giemsa.report.page import render
from giemsa.report.verdict import METRIC_TITLES, with_interval
from giemsa.run_files import RunFiles

_ROWS_ON_THE_PAGE = 20


def run(command: str, flags: list[str]) -> None:
    parser = Arguments(command)
    parser.add_argument("runs", nargs="+", type=lambda text: Path(text).expanduser())
    parser.add_argument("--run_dir")
    parser.add_argument("--wandb.mode", dest="mode", choices=["offline", "online", "disabled"], default="offline")
    parser.add_argument("--wandb.project", dest="project")
    parser.add_argument("--wandb.entity", dest="entity")
    options = parser.parse_intermixed_args(flags)
    models = pooled_runs(options.runs)
    identity = {"runs": key_of(sorted(str(run.resolve()) for run in options.runs))}
    files = RunFiles(Path(options.run_dir or f"runs/compare-{identity['runs'][:8]}").expanduser())
    folder = RunFolder(files, command)
    with folder.held():
        folder.require_same(identity)
        folder.begin(identity, afresh=True)
        comparison, always_wrong = compare(models)
        write_json(files.comparison, comparison)
        write_csv(files.always_wrong, always_wrong)
        write_csv(files.predictions, pd.concat([model.table.assign(model=model.name) for model in models]))
        roc = files.plots / "roc.png"
        style.save(
            plots.roc(
                {model.name: model.table for model in models if model.classes == models[0].classes}, models[0].classes
            ),
            roc,
        )
        headline = headline_of(comparison)
        render(
            "comparison.html",
            files.report,
            headline=headline,
            comparison=comparison,
            roc=roc,
            paired_metrics=HEADLINE_METRICS,
            always_wrong=always_wrong.head(_ROWS_ON_THE_PAGE).to_dict("records"),
        )
        rows = [
            {"model": name, "n": entry["test"]["n"], "metric": metric, **entry["test"][metric]}
            for name, entry in comparison["models"].items()
            for metric in METRIC_TITLES
        ]
        wandb = Wandb(options.mode, options.project, options.entity)
        wandb.start(files, {})
        wandb.log_tables_and_plots({"comparison": pd.DataFrame(rows)}, {"plots/roc": roc})
        wandb.finish()
        folder.finish()
    say("\n".join(["", *comparison["caveats"], headline]))
    for name, entry in comparison["models"].items():
        test = entry["test"]
        say(
            f"  {name}: accuracy {with_interval(test['accuracy'], 'accuracy')}, "
            f"ROC AUC {with_interval(test['roc_auc'])}"
        )
    say(f"Report: {files.report}")
