"""The tables of docs/results.md, from the run folders that results.py makes."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from giemsa.evaluation.comparison import paired_differences
from giemsa.evaluation.intervals import Estimate
from giemsa.evaluation.metrics import measure
from giemsa.evaluation.patients import likely_mislabelled
from giemsa.evaluation.yardsticks import Calls
from giemsa.files import read_csv
from giemsa.runs.files import RunFiles, json_if_there

Table = list[list[str]]

CLASSES = ["Uninfected", "Parasitized"]
UNMEASURED = "unmeasured"
_BESIDE = ("Accuracy", "Without the flagged cells", "Errors on flagged cells", "Change in accuracy, points")
# What the image study reports for each preset's backbone.
STUDY = {
    "inception_resnet_v2": "accuracy 97.6 to 97.8%",
    "xception": "accuracy 97.6 to 97.8%",
    "resnet18": "F1 96.33%",
    "inceptionv3": "F1 95.21%",
    "vgg19": "F1 94.76%",
    "mobilenetv2": "F1 92.5%",
    "vit": "accuracy 50%",
}


def percent(estimate: Estimate, digits: int = 1) -> str:
    return f"{estimate['value']:.{digits}%} ({100 * estimate['low']:.1f} to {100 * estimate['high']:.1f})"


def decimal(estimate: Estimate) -> str:
    return "{value:.3f} ({low:.3f} to {high:.3f})".format(**estimate)


@dataclass
class Results:
    runs: Path
    # Only these tables see the list; the runs never do.
    flagged: set[str]

    def unseen_patients(self) -> Table:
        columns = []
        for names in (["cells"], [f"fold-{fold}" for fold in range(5)]):
            if (cells := self._cells(*names)) is None:
                columns.append({})
                continue
            metrics = measure(cells, CLASSES)
            doubted = cells["flagged"][likely_mislabelled(cells, CLASSES).index]
            columns.append(
                {
                    "Test cells, patients": f"{metrics['n']:,}, {metrics['patients']}",
                    "Accuracy, without the flagged cells": self._unflagged_accuracy(cells, digits=2),
                    **{
                        name.capitalize(): percent(metrics[name]) for name in ("accuracy", "sensitivity", "specificity")
                    },
                    "ROC AUC": decimal(metrics["roc_auc"]),
                    "Calibration error": decimal(metrics["calibration_error"]),
                    "Not referred": percent(metrics["coverage"]),
                    "Accuracy of those": percent(metrics["accuracy_not_referred"]),
                    "Cells on the review list": f"{len(doubted):,}",
                    "Share of the list that is flagged": f"{doubted.mean():.0%}",
                    "Share of the flagged cells on it": f"{doubted.sum() / cells['flagged'].sum():.0%}",
                }
            )
        titles = max(columns, key=len) or ["Accuracy"]
        rows = [[title, *(column.get(title, UNMEASURED) for column in columns)] for title in titles]
        return [["", "One split", "Five folds pooled"], *rows]

    def another_laboratory(self) -> Table:
        table = [["", "Test cells", "ROC AUC", "Sensitivity", "Specificity"]]
        for title, name in (
            ("Weights and threshold untouched", "lahore"),
            ("Recalibrated, `--data.local_patients 20`", "lahore-recalibrated"),
        ):
            table.append([title])
            if test := self._metrics(name).get("test"):
                table[-1] += [str(test["n"]), decimal(test["roc_auc"])]
                table[-1] += [percent(test["sensitivity"]), percent(test["specificity"])]
        return _filled(table)

    def stages(self) -> Table:
        table = [["Class", "Test cells", "Precision", "Recall"]]
        if not (test := self._metrics("stages").get("test")):
            return _filled([*table, ["All"]])
        for name, figures in sorted(test["per_class"].items(), key=lambda entry: -entry[1]["n"]):
            table.append(
                [name, str(figures["n"]), *(f"{figures[key]['value']:.2f}" for key in ("precision", "recall"))]
            )
        return [*table, ["All", str(test["n"]), "", f"accuracy {percent(test['accuracy'])}"]]

    def explanations(self) -> Table:
        measured = json_if_there(RunFiles(self.runs / "cells").faithfulness)
        table = [["Map", "Deletion AUC ↓", "Insertion AUC ↑", "Average Drop ↓"]]
        for name, title in (("gradcam", "Grad-CAM"), ("shap", "SHAP"), ("lime", "LIME"), ("random", "Random")):
            table.append([title])
            for score in ("deletion_auc", "insertion_auc", "average_drop") if measured else ():
                low, high = measured[name]["intervals"][score]
                table[-1].append(decimal({"value": measured[name][score], "low": low, "high": high}))
        return _filled(table)

    def study(self) -> Table:
        table = [["Preset", "Published", "Accuracy", "F1", "Accuracy without the flagged cells", "Best epoch"]]
        for name, published in (STUDY | {"cells": "–"}).items():
            table.append([f"`{name}`", published])
            if (cells := self._cells(name)) is not None:
                metrics = measure(cells, CLASSES)
                table[-1] += [percent(metrics["accuracy"]), percent(metrics["f1"])]
                table[-1] += [self._unflagged_accuracy(cells), self._best_epoch(name)]
        return _filled(table)

    def ablations(self) -> Table:
        table = [["`inception_resnet_v2`", "Published", *_BESIDE]]
        for title, name, published in (
            ("Two stages, split by patient", "inception_resnet_v2", "–"),
            ("Two stages, split by image", "by-image", "97.7%"),
            ("One stage, split by patient", "one-stage", "96.5%, by image"),
        ):
            table.append([title, published, *self._beside(name, "inception_resnet_v2")])
        return _filled(table)

    def reasons(self) -> Table:
        table = [["Preset", "Changed", *_BESIDE]]
        for preset, title, name in (
            ("inception_resnet_v2", "Half the training patients", "half-the-patients"),
            ("inception_resnet_v2", "BatchNorm's statistics frozen in stage 2", "frozen-batchnorm"),
            ("mobilenetv2", "The last 7 of 17 blocks unfrozen, not 2", "deeper"),
        ):
            table.append([f"`{preset}`", title, *self._beside(name, preset)])
        return _filled(table)

    def _beside(self, name: str, reference: str) -> list[str]:
        if (cells := self._cells(name)) is None:
            return []
        errors = cells[cells["label"] != cells["prediction"]]
        return [
            percent(measure(cells, CLASSES)["accuracy"]),
            self._unflagged_accuracy(cells),
            f"{errors['flagged'].sum()} of {len(errors)}",
            self._change(name, reference),
        ]

    def _metrics(self, name: str) -> dict:
        return json_if_there(RunFiles(self.runs / name).metrics)

    def _cells(self, *names: str) -> pd.DataFrame | None:
        """The runs' test predictions, with file names for ids."""
        if not all(map(self._metrics, names)):
            return None
        cells = pd.concat([read_csv(RunFiles(self.runs / name).predictions) for name in names]).query("split == 'test'")
        files = cells["id"].str.rpartition("/")[2]
        return cells.assign(id=files, flagged=files.isin(self.flagged)).sort_values("id", ignore_index=True)

    def _unflagged_accuracy(self, cells: pd.DataFrame, digits: int = 1) -> str:
        return percent(measure(cells[~cells["flagged"]], CLASSES)["accuracy"], digits)

    def _best_epoch(self, name: str) -> str:
        history = read_csv(RunFiles(self.runs / name).history)
        return f"{history['val_loss'].idxmin() + 1} of {len(history)}"

    def _change(self, name: str, reference: str) -> str:
        """Of accuracy, paired on the same test cells."""
        cells, others = self._cells(name), self._cells(reference)
        if name == reference or cells is None or others is None:
            return "–"
        if not cells["id"].equals(others["id"]):
            return "other test cells"
        change = paired_differences([cells], [others], Calls(CLASSES))["accuracy"]
        return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * change[key] for key in ("value", "low", "high")))


def _filled(table: Table) -> Table:
    return [(row + [UNMEASURED] + [""] * len(table[0]))[: len(table[0])] for row in table]
