"""Makes the runs of docs/clinical-results.md from the blood counts of Morang'a et al. 2020, and prints their table."""

import argparse
import contextlib
import io
from pathlib import Path

from giemsa import cli
from giemsa.files import read_json
from giemsa.report.wording import format_estimate

FOLDS = 5
DATA = ["--data.target", "Clinical_Diagnosis", "--data.features", "[wbc_count..RBC_dist_width_Percent]"]
TASKS = {
    "three-classes": [],
    "uncomplicated": [
        *("--data.classes", "[Non-malaria Infection, Uncomplicated Malaria]"),
        *("--data.positive_class", "Uncomplicated Malaria"),
    ],
}
# Navrongo has every severe case and no non-malarial one.
SITES = {"three-classes": ("Accra", "Kintampo"), "uncomplicated": ("Accra", "Kintampo", "Navrongo")}
METRICS = ("roc_auc", "accuracy", "sensitivity", "specificity")


def giemsa(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main([*map(str, arguments), "--wandb.mode", "disabled"])


def print_row(name: str, test: dict) -> None:
    figures = (format_estimate(test[metric], metric) for metric in METRICS)
    print(f"| {name} | {test['n']:,} | {' | '.join(figures)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/ghana"), help="a finished run in it is kept")
    options = parser.parse_args()
    print(f"| Test | n | {' | '.join(METRICS)} |")
    for task, classes in TASKS.items():
        fit = [
            "fit",
            "--config",
            "clinical",
            "--data.path",
            options.table,
            *DATA,
            *classes,
            "--explanations.samples",
            0,
        ]
        runs = options.out / task
        for fold in range(FOLDS):
            flags = ["--data.folds", FOLDS, "--data.fold", fold, "--data.subgroups", "location"]
            giemsa(*fit, *flags, "--run_dir", runs / "folds" / f"fold-{fold}")
        giemsa("compare", runs / "folds", "--run_dir", runs / "pooled")
        (pooled,) = read_json(runs / "pooled" / "comparison.json")["models"].values()
        print_row(f"{task}, {FOLDS} folds", pooled["test"])
        for site in SITES[task]:
            giemsa(*fit, "--data.hold_out", f"location={site}", "--run_dir", runs / site)
            print_row(f"{task}, {site} held out", read_json(runs / site / "metrics.json")["test"])


if __name__ == "__main__":
    main()
