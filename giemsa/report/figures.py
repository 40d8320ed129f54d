"""Which plots a run has, where they go in the report, and what they show."""

from dataclasses import dataclass
from pathlib import Path

from giemsa.files import read_csv, read_json
from giemsa.report import plots
from giemsa.report.style import save
from giemsa.run_files import RunFiles, csv_if_there, json_if_there

SPLIT_TITLES = {"test": "test", "val": "validation"}
# Name, section, caption; in the order of the page.
_CAPTIONS = [
    ("confusion", "evidence", "Calls against labels. The shade is the share of each row."),
    ("roc", "evidence", "ROC curves: what each threshold gains in sensitivity and costs in specificity."),
    ("precision-recall", "evidence", "Precision against sensitivity."),
    (
        "reliability",
        "evidence",
        "Calibration: probabilities can be taken at face value where points lie on the diagonal.",
    ),
    ("batch-accuracy", "evidence", "How accuracy varies from batch to batch."),
    ("models-roc", "models", "The tuned models on the test rows."),
    ("models-confusion", "models", "Each model's calls on the test rows, at its own probability of 0.5."),
    ("patient-errors", "errors", "The test patients with the most errors. One bad slide stands out here."),
    ("faithfulness", "faithfulness", "The mean probability as pixels are removed or restored in each map's order."),
    (
        "shap-winner",
        "importance",
        "SHAP for the chosen model. Each dot is a row; contributions sum to its probability.",
    ),
    ("permutation", "importance", "Permutation importance on held-out rows."),
    ("samples", "training", "Examples of each class."),
    ("history", "training", "Training. A dotted line marks a new stage."),
    ("embedding", "training", "The head's 1,024 features in two dimensions."),
    ("correlations", "training", "Correlations in the training rows."),
    ("class-counts", "training", "Classes before and after balancing, which is done inside each training fold."),
]
_WIDE = ("confusion", "models-confusion", "faithfulness", "shap-winner", "samples", "history", "embedding")


@dataclass
class FigureFile:
    path: Path
    section: str
    caption: str

    @property
    def private(self) -> bool:
        """Whether it names patients."""
        return self.path.stem == "patient-errors"

    @property
    def wide(self) -> bool:
        return self.path.stem in _WIDE or self.section == "other-models"


def figures_of(files: RunFiles) -> list[FigureFile]:
    found = {path.stem: path for folder in (files.plots, files.explanations) for path in sorted(folder.glob("*.png"))}
    figures = [FigureFile(found.pop(name), section, caption) for name, section, caption in _CAPTIONS if name in found]
    others = [path for name, path in found.items() if name.startswith("shap-")]
    return figures + [FigureFile(path, "other-models", "SHAP, in this model's own probability.") for path in others]


def draw_figures(files: RunFiles) -> None:
    """Draw the plots that come from the run's tables."""
    metrics, summary = json_if_there(files.metrics), read_json(files.summary)
    if not metrics:
        return
    classes, predictions = summary["classes"], read_csv(files.predictions)
    tables = {SPLIT_TITLES[split]: predictions[predictions["split"] == split] for split in metrics}
    by_class = tables if len(classes) == 2 else {"test": tables["test"]}
    figures = {
        "confusion": plots.confusions({SPLIT_TITLES[split]: metrics[split]["confusion"] for split in metrics}, classes),
        "roc": plots.roc(by_class, classes),
        "precision-recall": plots.precision_recall(by_class, classes),
        "reliability": plots.reliability(tables, classes),
    }
    if summary["unit"] == "image":
        figures["batch-accuracy"] = plots.batch_accuracy(tables, summary["batch_size"])
    if "train_loss" in (history := csv_if_there(files.history)):
        figures["history"] = plots.history(history)
    if len(embedding := csv_if_there(files.embedding)):
        parts = {SPLIT_TITLES[str(split)]: part for split, part in embedding.groupby("split")}
        figures["embedding"] = plots.embeddings(parts, classes)
    if len(patients := csv_if_there(files.patients)) and patients["cells"].max() > 1:
        figures["patient-errors"] = plots.patient_errors(patients[patients["split"] == "test"])
    for name, figure in figures.items():
        save(figure, files.plots / f"{name}.png")
