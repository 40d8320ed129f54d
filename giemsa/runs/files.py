"""The files of a run folder. A job writes them; its results and `compare` are read from them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from giemsa import checkpoint as checkpoints
from giemsa.files import read_csv, read_json, replacing, write_csv, write_json, write_text
from giemsa.runs.ledger import Ledger


class RunFiles:
    """Whatever is written through this class is entered in the folder's ledger, and only that is ever removed."""

    def __init__(self, root: Path | str) -> None:
        self.root = root = Path(root)
        self.ledger = Ledger(root)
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
        self.scored_fields = root / "scored_fields.csv"
        self.review = root / "review.csv"
        self.embedding = root / "embedding.csv"
        self.models = root / "models.json"
        self.comparison = root / "comparison.json"
        self.always_wrong = root / "always_wrong.csv"
        self.plots = root / "plots"
        self.tables = root / "tables"
        self.explanations = root / "explanations"
        self.cases = self.explanations / "cases.csv"
        self.case_scores = self.explanations / "scores.csv"
        self.methods = self.explanations / "methods.json"
        self.faithfulness = self.explanations / "faithfulness.json"
        self.checks = self.explanations / "checks.json"
        self.importance = self.explanations / "importance.csv"
        self.explanation_error = self.explanations / "error.txt"
        self.methods_record = root / "methods.json"
        self.methods_text = root / "methods.txt"
        self.references = root / "references.bib"
        self.report = root / "report.html"
        self.wandb = root / "wandb"

    @property
    def lasting(self) -> tuple[Path, ...]:
        """What stays when the results are made anew."""
        return self.state, self.config, self.wandb

    def is_for_editing(self, path: Path) -> bool:
        """Whether users are meant to change it, so that a change must not stop the next run."""
        return False

    def write(self, path: Path, content: pd.DataFrame | str | bytes | Mapping[str, Any] | list[Any]) -> None:
        """Write a table as CSV, text or bytes as they are, and anything else as JSON."""
        guard = self.ledger.before_replacing
        if isinstance(content, pd.DataFrame):
            write_csv(path, content, guard)
        elif isinstance(content, str):
            write_text(path, content, guard)
        elif isinstance(content, bytes):
            with replacing(path, guard) as partial:
                partial.write_bytes(content)
        else:
            write_json(path, content, guard)

    def save_checkpoint(self, path: Path, checkpoint: checkpoints.Checkpoint) -> None:
        checkpoints.save(checkpoint, path, self.ledger.before_replacing)

    def remove_results(self, and_training: bool = False) -> None:
        """Remove what giemsa wrote after training, so that no new report shows an earlier one's files."""
        training = () if and_training else (self.splits, self.history, self.checkpoints)
        self.ledger.remove_own(self.root, spared={*self.lasting, *training})

    def pictures_of(self, case: str) -> dict[str, Path]:
        """An explained image's pictures by method, or under an empty name the one of a table's row."""
        paths = (*self.explanations.glob(f"{case}-*.png"), *self.explanations.glob(f"{case}.png"))
        return {path.stem.removeprefix(case).lstrip("-"): path for path in sorted(paths)}

    def existing(self) -> list[Path]:
        """Those that are there, directly in the folder."""
        paths = (path for path in vars(self).values() if isinstance(path, Path) and path != self.root)
        return [path for path in paths if path.parent == self.root and path.exists()]


def read_own_columns(files: RunFiles, path: Path, with_subgroups: bool = False) -> pd.DataFrame:
    """A table without the user's extra columns, which could pass for giemsa's own, and must not reach a logger."""
    summary = json_if_there(files.summary)
    subgroups = summary.get("subgroups", []) if with_subgroups else []
    return read_csv(path, set(summary.get("extras", ())) - set(subgroups), subgroups)


def json_if_there(path: Path) -> Any:
    return read_json(path) if path.exists() else {}


def csv_if_there(path: Path) -> pd.DataFrame:
    return read_csv(path) if path.exists() else pd.DataFrame()
