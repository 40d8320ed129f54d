"""Figures of finished NIH runs that need the list of flagged cells (Fuhad et al. 2020), which runs never see."""

import argparse
from pathlib import Path

import pandas as pd

from giemsa.evaluation.metrics import measure
from giemsa.evaluation.patients import likely_mislabelled
from giemsa.files import read_csv
from giemsa.report.verdict import with_interval

CLASSES = ["Uninfected", "Parasitized"]


def is_flagged(table: pd.DataFrame, flagged: Path) -> pd.Series:
    return table["id"].str.rpartition("/")[2].isin(flagged.read_text().split())


def test_rows(*runs: Path) -> pd.DataFrame:
    return pd.concat([read_csv(run / "predictions.csv") for run in runs], ignore_index=True).query("split == 'test'")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="one run, or the folds to pool")
    parser.add_argument("--flagged", type=Path, required=True, help="a file name a line")
    options = parser.parse_args()
    table = test_rows(*options.runs)
    flagged = is_flagged(table, options.flagged)
    for title, rows in (("All cells", table), ("Without the flagged cells", table[~flagged])):
        metrics = measure(rows, CLASSES)
        print(f"{title} ({len(rows):,}, {metrics['patients']} patients): accuracy {metrics['accuracy']['value']:.2%}")
        for name in (
            "accuracy",
            "sensitivity",
            "specificity",
            "roc_auc",
            "calibration_error",
            "coverage",
            "accuracy_not_referred",
        ):
            print(f"  {name}: {with_interval(metrics[name], name)}")
    hits = is_flagged(likely_mislabelled(table, CLASSES), options.flagged)
    print(f"Review list: {len(hits)} cells, {hits.mean():.1%} of them flagged ({flagged.mean():.1%} of all cells are).")
    print(f"  It holds {hits.sum() / flagged.sum():.1%} of the flagged cells; {hits[:50].sum()} of its first 50 are.")


if __name__ == "__main__":
    main()
