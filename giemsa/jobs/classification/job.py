"""Calibrating on validation data, testing once, and showing what came out."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from torch import Tensor

from giemsa.batches import Outputs
from giemsa.datamodules.base import SampleDataModule
from giemsa.errors import UserError
from giemsa.evaluation.decision import DecisionSettings, fit_decision
from giemsa.evaluation.metrics import HEADLINE_METRICS, measure, measure_splits
from giemsa.evaluation.patients import per_patient
from giemsa.evaluation.predictions import Reason, called, predictions_table
from giemsa.evaluation.records import SplitMetrics, Summary
from giemsa.files import read_json
from giemsa.inputs import Purpose
from giemsa.jobs.base import Job, Rows
from giemsa.jobs.classification.figures import draw_figures, list_figures
from giemsa.jobs.classification.tables import list_tables
from giemsa.jobs.classification.verdict import verdict_of
from giemsa.jobs.subgroups import extras_beside
from giemsa.lightning_modules.base import Classifier
from giemsa.report.page import render
from giemsa.report.results import Results, Section
from giemsa.report.subgroups import show_subgroups
from giemsa.report.wording import METRIC_TITLES
from giemsa.runs.files import csv_if_there, json_if_there, read_own_columns
from giemsa.runtime.ranks import describe_hardware

C = TypeVar("C", bound=Classifier)
D = TypeVar("D", bound=SampleDataModule)

_LEARNED_FROM_CONFOUNDED = (
    "In this model's training data, the site or period nearly decided the label. It may have learned those, and not "
    "the disease."
)


@dataclass
class Evaluated:
    """A classifier's calls before they are written. `predictions` is indexed by row of the samples table."""

    purpose: Purpose
    rows: Mapping[str, Rows]
    predictions: pd.DataFrame
    summary: Summary


class ClassificationJob(Job[C, D]):
    """One call for each sample."""

    # Columns of patients.csv that this job calls otherwise.
    patient_columns: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def add_details(self, evaluated: Evaluated) -> None:
        """Refer or withhold calls, extend the summary, and write the job's own files and plots."""

    @abstractmethod
    def extend_results(self, results: Results, summary: Summary) -> None:
        """Add the job's own findings, figures, tables and sections."""

    def rows(self, samples: Tensor, outputs: Outputs) -> dict[str, Rows]:
        return {"logits": Rows(samples, outputs["logits"])}

    def scored_samples(self, rows: Mapping[str, Rows], purpose: Purpose) -> tuple[pd.DataFrame, np.ndarray]:
        """The samples with their logits."""
        return self.data.samples.iloc[rows["logits"].samples.numpy()], rows["logits"].values.numpy()

    def can_be_called(self, rows: np.ndarray) -> np.ndarray:
        """Which of these samples will get a call. No other may shape the calibration."""
        return np.ones(len(rows), dtype=bool)

    def check_training(self, settings: DecisionSettings) -> None:
        has_threshold = settings.target_sensitivity is not None or settings.threshold not in (0.5, "balanced")
        if len(self.data.classes) > 2 and has_threshold:
            raise UserError("A threshold or target sensitivity needs two classes; with more, the likeliest is called.")

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        files, model, data = self.files, self.model, self.data
        samples, logits = self.scored_samples(rows, purpose)
        if not np.isfinite(logits).all():
            raise UserError("The model's outputs are not finite: its training diverged. Train with a lower rate.")
        validation = (samples["split"] == "val").to_numpy() & purpose.needs_labels
        if validation.any():
            validation[validation] = self.can_be_called(samples.index[validation].to_numpy())
            model.decision = fit_decision(logits[validation], data.class_indices()[samples.index[validation]], settings)
        predictions, summary = predictions_table(samples, logits, model.classes, model.decision), self._summary(purpose)
        summary["prevalence"] = settings.prevalence
        self.add_details(Evaluated(purpose, rows, predictions, summary))
        metrics, calls = self.write_calls(predictions, summary, purpose), called(predictions)
        if metrics and validation.any():
            if not purpose.learns:
                model.remember(data.training_data())
            model.card = {
                "counts": summary["counts"],
                "unit": summary["unit"],
                "synthetic": summary["synthetic"],
                "split_by": summary["split_by"],
                "confounded": summary.get("confounded", False),
                "merged_classes": summary.get("merged_classes", {}),
                "metrics": metrics,
                "target": summary.get("target"),
                "confident_positives": _count_confident_positives(calls[calls["split"] == "val"], model.classes),
            }
            files.save_checkpoint(files.best, model.to_checkpoint())

    def call_as_member(self, rows: Mapping[str, Rows], purpose: Purpose) -> tuple[pd.DataFrame, Summary]:
        samples, logits = self.scored_samples(rows, purpose)
        predictions = predictions_table(samples, logits, self.model.classes, self.model.decision)
        summary = self._summary(purpose)
        # As for new samples, which get the model's guards and none of the files about the model itself.
        self.add_details(Evaluated(Purpose.PREDICT, rows, predictions, summary))
        return predictions, summary

    def write_calls(self, predictions: pd.DataFrame, summary: Summary, purpose: Purpose) -> dict[str, Any]:
        files, model = self.files, self.model
        calls = called(predictions)
        if len(patients := per_patient(calls, model.classes)):
            files.write(files.patients, patients.rename(columns=self.patient_columns))
        extras = extras_beside(predictions, self.data.grouping)
        files.write(files.predictions, predictions.join(extras.columns))
        files.write(files.summary, summary | extras.names)
        if not purpose.needs_labels or "test" not in (metrics := measure_splits(calls, model.classes)):
            return {}
        files.write(files.metrics, metrics)
        draw_figures(files, calls, patients, model.classes, metrics)
        extras.measure(
            files, calls[calls["split"] == "test"], partial(measure, classes=model.classes), HEADLINE_METRICS
        )
        return metrics

    def results(self) -> Results:
        files = self.files
        summary: Summary = read_json(files.summary)
        metrics = {split: SplitMetrics.from_json(entry) for split, entry in json_if_there(files.metrics).items()}
        predictions = read_own_columns(files, files.predictions)
        target = f", predicting “{summary['target']}”" if summary.get("target") else ""
        method = [
            f"{summary['model']}{target}.",
            "Tested on other data, with the weights untouched." * bool(metrics and not summary["own_data"]),
            "Ranges are 95% intervals from resampling patients." * bool(metrics),
        ]
        results = Results(
            verdict_of(summary, metrics.get("test"), predictions),
            predictions,
            csv_if_there(files.patients),
            {split: {name: part.estimates[name] for name in METRIC_TITLES} for split, part in metrics.items()},
            HEADLINE_METRICS,
            " ".join(filter(None, method)),
            list_figures(files),
            tables=list_tables(summary, metrics.get("test")),
        )
        self.extend_results(results, summary)
        page = partial(render, __package__, results=results, summary=summary, metrics=metrics)
        results.sections.insert(0, Section("evidence", "Evidence", partial(page, "evidence.html")))
        results.sections.append(Section("method", "Data and method", partial(page, "method.html")))
        show_subgroups(results, files)
        return results

    def explainable_predictions(self) -> pd.DataFrame:
        calls = self.called_samples()
        return calls[calls["split"] != "val"]

    def called_samples(self) -> pd.DataFrame:
        """The calls that were written, indexed by row of the samples table."""
        predictions = read_own_columns(self.files, self.files.predictions)
        predictions.index = pd.Index(self.data.samples["id"]).get_indexer(predictions["id"])
        return called(predictions)

    def _summary(self, purpose: Purpose) -> Summary:
        model, data = self.model, self.data
        counts, caveats = data.counts(), list(data.caveats)
        if model.card.get("synthetic") and not data.synthetic:
            caveats.insert(0, "The model was trained on synthetic data. Its calls say nothing about real patients.")
        if not model.card and not purpose.learns and not model.decision.calibrated:
            caveats.append("This checkpoint was never calibrated. A finished run's model is its best.ckpt.")
        if data.own_split and (shift := self._changed_test_classes(counts)):
            caveats.append(shift)
        summary: Summary = {
            "purpose": purpose.value,
            "model": model.title,
            "classes": model.classes,
            "unit": data.unit,
            "synthetic": data.synthetic,
            "own_data": purpose.learns or data.own_split,
            "split_by": "patient" if data.by_patient else "image",
            "data_fingerprint": data.fingerprint(*data.identifying),
            "decision": asdict(model.decision),
            "counts": {
                "columns": counts.columns.tolist(),
                "rows": dict(zip(counts.index, counts.to_numpy().tolist(), strict=True)),
            },
            "caveats": caveats,
            "notes": list(data.notes),
            "hardware": describe_hardware(self.trainer),
        }
        if data.grouping.is_confounded if purpose.learns else model.card.get("confounded"):
            summary["confounded"] = True
            caveats += [] if data.grouping.is_confounded else [_LEARNED_FROM_CONFOUNDED]
        held_out = data.grouping.held_out
        if held_out is not None:
            summary["held_out"] = held_out.phrase
        if summary["own_data"] and (folds := held_out.folds if held_out else data.folds):
            summary["fold"], summary["folds"] = data.fold, folds
        return summary

    def _changed_test_classes(self, counts: pd.DataFrame) -> str | None:
        """Format 1 kept no test labels, so a change shows only in the sizes of the classes."""
        provenance, card = self.model.provenance, self.model.card
        if provenance is None or provenance.test_labels or not card:
            return None
        before, now = card["counts"]["rows"]["test"][1:], counts.loc["test"].tolist()[1:]
        return None if before == now else f"Test labels have changed: the classes had {before}, not {now}."


def _count_confident_positives(calls: pd.DataFrame, classes: list[str]) -> int:
    """The true calls of the last class that are not too uncertain."""
    is_true = (calls["label"] == classes[-1]) & (calls["prediction"] == classes[-1])
    return int((is_true & ~calls["reason"].str.startswith(Reason.UNCERTAIN)).sum())
