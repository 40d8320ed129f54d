"""The files of a run folder. Callbacks write them; the report, W&B and `compare` read them."""

from pathlib import Path
from typing import Any

import pandas as pd

from giemsa.files import read_csv, read_json


class RunFiles:
    def __init__(self, root: Path | str) -> None:
        self.root = root = Path(root)
        self.state = root / "run.json"
        self.config = root / "config.yaml"
        self.splits = root / "splits.csv"
        self.history = root / "history.csv"
        self.checkpoints = root / "checkpoints"
        self.best = self.checkpoints / "best.ckpt"
        self.last = self.checkpoints / "last.ckpt"
        self.predictions = root / "predictions.csv"
        self.metrics = root / "metrics.json"
        self.summary = root / "summary.json"
        self.patients = root / "patients.csv"
        self.review = root / "review.csv"
        self.embedding = root / "embedding.csv"
        self.models = root / "models.json"
        self.comparison = root / "comparison.json"
        self.always_wrong = root / "always_wrong.csv"
        self.plots = root / "plots"
        self.explanations = root / "explanations"
        self.cases = self.explanations / "cases.csv"
        self.case_scores = self.explanations / "scores.csv"
        self.methods = self.explanations / "methods.json"
        self.faithfulness = self.explanations / "faithfulness.json"
        self.checks = self.explanations / "checks.json"
        self.importance = self.explanations / "importance.csv"
        self.explanation_error = self.explanations / "error.txt"
        self.report = root / "report.html"
        self.wandb = root / "wandb"

    def pictures_of(self, case: str) -> dict[str, Path]:
        """An explained image's pictures by method, or under an empty name the one of a table's row."""
        paths = (*self.explanations.glob(f"{case}-*.png"), *self.explanations.glob(f"{case}.png"))
        return {path.stem.removeprefix(case).lstrip("-"): path for path in paths}

    def existing(self) -> list[Path]:
        """Those that are there, directly in the folder."""
        return [
            path for path in vars(self).values() if path.parent == self.root and path != self.root and path.exists()
        ]


def json_if_there(path: Path) -> Any:
    return read_json(path) if path.exists() else {}


def csv_if_there(path: Path) -> pd.DataFrame:
    return read_csv(path) if path.exists() else pd.DataFrame()
