"""Calibrating on validation data, testing once, and showing what came out."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from torch import Tensor

from giemsa.batches import Outputs
from giemsa.datamodules.samples import SampleDataModule
from giemsa.errors import UserError
from giemsa.evaluation.decision import DecisionSettings, fit_decision, require_finite
from giemsa.evaluation.metrics import HEADLINE_METRICS, measure, measure_splits
from giemsa.evaluation.patients import per_patient
from giemsa.evaluation.predictions import called, predictions_table
from giemsa.evaluation.records import Summary
from giemsa.inputs import Purpose
from giemsa.jobs.base import Job, Rows
from giemsa.jobs.classification.figures import draw_figures
from giemsa.jobs.classification.results import read_classifier_results, written_calls
from giemsa.jobs.classification.summary import card_of, summarise
from giemsa.jobs.subgroups import extras_beside
from giemsa.lightning_modules.base import Classifier
from giemsa.report.results import Results

C = TypeVar("C", bound=Classifier)
D = TypeVar("D", bound=SampleDataModule)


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

    def after_calibration(self, validation: pd.DataFrame, settings: DecisionSettings) -> None:
        """Fit what else the model keeps of its calls on the validation samples."""

    def check_training(self, settings: DecisionSettings) -> None:
        has_threshold = settings.target_sensitivity is not None or settings.threshold not in (None, 0.5, "balanced")
        if len(self.data.classes) > 2 and has_threshold:
            raise UserError("A threshold or target sensitivity needs two classes; with more, the likeliest is called.")

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        files, model, data = self.files, self.model, self.data
        samples, logits = self.scored_samples(rows, purpose)
        require_finite(logits)
        validation = (samples["split"] == "val").to_numpy() & purpose.needs_labels
        if validation.any():
            validation[validation] = self.can_be_called(samples.index[validation].to_numpy())
            model.decision = fit_decision(logits[validation], data.class_indices()[samples.index[validation]], settings)
        predictions, summary = (
            predictions_table(samples, logits, model.classes, model.decision),
            summarise(self, purpose),
        )
        summary["prevalence"] = settings.prevalence
        self.add_details(Evaluated(purpose, rows, predictions, summary))
        metrics, calls = self.write_calls(predictions, summary, purpose), called(predictions)
        if metrics and validation.any():
            if not purpose.learns:
                model.remember(data.training_data())
            model.card = card_of(summary, metrics)
            self.after_calibration(calls[calls["split"] == "val"], settings)
            files.save_checkpoint(files.best, model.to_checkpoint())

    def call_as_member(self, rows: Mapping[str, Rows], purpose: Purpose) -> tuple[pd.DataFrame, Summary]:
        samples, logits = self.scored_samples(rows, purpose)
        predictions = predictions_table(samples, logits, self.model.classes, self.model.decision)
        summary = summarise(self, purpose)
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
        return read_classifier_results(self.files, lambda results, summary, _: self.extend_results(results, summary))

    def explainable_predictions(self) -> pd.DataFrame:
        calls = self.called_samples()
        return calls[calls["split"] != "val"]

    def called_samples(self) -> pd.DataFrame:
        return written_calls(self.files, self.data.samples)
