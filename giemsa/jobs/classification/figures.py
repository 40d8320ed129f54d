"""The plots that every classifier has."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from giemsa.report.results import Figure
from giemsa.report.wording import SPLIT_TITLES
from giemsa.runs.files import RunFiles, csv_if_there

# Each figure's section of the report and its caption, by name, in the order of the page.
Captions = Mapping[str, tuple[str, str]]

_CAPTIONS: Captions = {
    "confusion": ("evidence", "Calls against labels. The shade is the share of each row."),
    "roc": ("evidence", "ROC curves: what each threshold gains in sensitivity and costs in specificity."),
    "precision-recall": ("evidence", "Precision against sensitivity."),
    "reliability": (
        "evidence",
        "Calibration: probabilities can be taken at face value where points lie on the diagonal.",
    ),
    "history": ("training", "The losses and the validation accuracy after each epoch."),
    "patient-errors": ("errors", "The test patients with the highest share of wrong calls, with 95% intervals."),
}
_WIDE = ("confusion", "models-confusion", "faithfulness", "shap-winner", "samples", "history", "embedding")
_NAMING_PATIENTS = ("patient-errors",)


def list_figures(files: RunFiles) -> list[Figure]:
    return existing_figures(files.plots, _CAPTIONS)


def existing_figures(folder: Path, captions: Captions) -> list[Figure]:
    return [
        Figure(name, path, caption, private=name in _NAMING_PATIENTS, section=section, wide=name in _WIDE)
        for name, (section, caption) in captions.items()
        if (path := folder / f"{name}.png").exists()
    ]


def by_split(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The test and validation rows, under the names that a legend gives them."""
    return {title: part for split, title in SPLIT_TITLES.items() if len(part := table[table["split"] == split])}


def draw_figures(
    files: RunFiles, calls: pd.DataFrame, patients: pd.DataFrame, classes: Sequence[str], metrics: dict[str, Any]
) -> None:
    # Imported late: Matplotlib takes a second that a config error should not wait for.
    from giemsa.report import plots, style

    tables = by_split(calls)
    by_class = tables if len(classes) == 2 else {"test": tables["test"]}
    figures = {
        "confusion": plots.confusions({SPLIT_TITLES[split]: metrics[split]["confusion"] for split in metrics}, classes),
        "roc": plots.roc(by_class, classes),
        "precision-recall": plots.precision_recall(by_class, classes),
        "reliability": plots.reliability(tables, classes),
    }
    if "train_loss" in (history := csv_if_there(files.history)):
        figures["history"] = plots.history(history)
    if len(patients) and len(tested := patients[patients["split"] == "test"]) and tested["cells"].max() > 1:
        figures["patient-errors"] = plots.patient_errors(tested)
    style.save_all(files, files.plots, figures)
