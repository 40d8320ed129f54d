"""What of a run folder may leave the machine: its results, less what identifies anyone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from giemsa import checkpoint as checkpoints
from giemsa.run_files import RunFiles, csv_if_there, json_if_there

MOST_ROWS = 10_000
_MOST_CASES = 32
# Of predictions.csv; a table's rows and an image's name or patient stay out.
_ANONYMOUS_COLUMNS = r"^(split|label|probability.*|prediction|refer)$"


@dataclass
class SharedResults:
    files: RunFiles
    include_private: bool

    def estimates(self) -> list[dict[str, Any]]:
        return [
            {"split": split, "metric": name, **estimate}
            for split, values in json_if_there(self.files.metrics).items()
            for name, estimate in values.items()
            if isinstance(estimate, dict) and set(estimate) == {"value", "low", "high"}
        ]

    def tables(self) -> dict[str, pd.DataFrame]:
        models = [
            {"model": row["model"], "variant": row["variant"], "roc_auc": row["test"]["roc_auc"]["value"]}
            for row in json_if_there(self.files.models)
        ]
        methods = [{"method": name, **row} for name, row in json_if_there(self.files.faithfulness).items()]
        return {
            "metrics": pd.DataFrame(self.estimates()),
            "models": pd.DataFrame(models),
            "importance": csv_if_there(self.files.importance),
            "faithfulness_table": pd.json_normalize(methods),
            "predictions": self._predictions(),
        }

    def plots(self) -> dict[str, Path]:
        from giemsa.report.figures import figures_of

        figures = [figure for figure in figures_of(self.files) if self.include_private or not figure.private]
        return {f"plots/{figure.path.stem}": figure.path for figure in figures}

    def cases(self) -> dict[str, list[tuple[Path, str]]]:
        """Pictures with their captions, by kind. Those of a table show one patient's row, and are private."""
        cases = csv_if_there(self.files.cases)
        if cases.empty or not (self._of_images or self.include_private):
            return {}
        pictures: dict[str, list[tuple[Path, str]]] = {}
        for case in cases.groupby("outcome").head(_MOST_CASES // cases["outcome"].nunique()).itertuples():
            caption = f"{case.case}: {case.outcome}" + (f", {case.id}" if self.include_private else "")
            for kind, path in self.files.pictures_of(str(case.case)).items():
                pictures.setdefault(f"explanations/{kind or 'patient'}", []).append((path, caption))
        return pictures

    def checkpoint(self) -> checkpoints.Checkpoint:
        best = checkpoints.load(self.files.best)
        return best if self.include_private else checkpoints.public(best)

    @property
    def _of_images(self) -> bool:
        return json_if_there(self.files.summary)["unit"] == "image"

    def _predictions(self) -> pd.DataFrame:
        if self.include_private:
            return csv_if_there(self.files.predictions)
        if not self._of_images:
            return pd.DataFrame()
        anonymous = csv_if_there(self.files.predictions).filter(regex=_ANONYMOUS_COLUMNS)
        # Sorted, since the order of the files could identify a row.
        return anonymous.sample(min(len(anonymous), MOST_ROWS), random_state=0).sort_values(list(anonymous))
