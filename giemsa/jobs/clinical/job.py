"""The job of the clinical ensembles."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from giemsa.datamodules.tables.clinical_table import ClinicalTable
from giemsa.errors import UserError
from giemsa.evaluation.decision import DecisionSettings
from giemsa.evaluation.records import Summary
from giemsa.explain.settings import ExplanationSettings, TableExplanationSettings
from giemsa.export.card import clinical_card
from giemsa.inputs import Purpose
from giemsa.jobs.base import Export, Rows
from giemsa.jobs.classification.figures import existing_figures
from giemsa.jobs.classification.gallery import list_cases, load_gallery
from giemsa.jobs.classification.job import ClassificationJob, Evaluated
from giemsa.jobs.classification.verdict import class_in_words
from giemsa.jobs.clinical import details, explanations, journal, patient_pages
from giemsa.jobs.clinical.methods import describe_clinical
from giemsa.jobs.clinical.sharing import prepare_to_share
from giemsa.jobs.methods import Procedure
from giemsa.lightning_modules.tables.ensembles import ClinicalEnsembles
from giemsa.lightning_modules.tables.models import TITLES
from giemsa.report.methods import Methods
from giemsa.report.page import render
from giemsa.report.results import Figure, Results, Section
from giemsa.report.tables import Table, rows_of
from giemsa.runs.files import csv_if_there, json_if_there
from giemsa.runtime import cache

STUDY_METRICS = ("roc_auc", "accuracy", "balanced_accuracy", "mcc", "kappa", "precision", "sensitivity", "f1")
_PLOTS = {
    "models-roc": ("models", "The tuned models on the test rows. With more than two classes, a curve pools them all."),
    "models-confusion": ("models", "Each model's calls on the test rows, by its own likeliest class."),
    "correlations": ("training", "Correlations in the training rows."),
    "class-counts": ("training", "Classes before and after balancing, which is done inside each training fold."),
}
_EXPLANATION_PLOTS = {
    "shap-winner": ("importance", "SHAP for the chosen model: how far each column moves the probabilities."),
    "permutation": ("importance", "Permutation importance on held-out rows."),
}


class ClinicalJob(ClassificationJob[ClinicalEnsembles, ClinicalTable]):
    explanation_settings = TableExplanationSettings
    patient_columns: ClassVar[Mapping[str, str]] = {
        "cells": "rows",
        "called_infected": "called_positive",
        "labelled_infected": "labelled_positive",
        "share_infected": "share_positive",
    }

    @property
    def takes_prevalence(self) -> bool:
        return True

    def check_training(self, settings: DecisionSettings) -> None:
        super().check_training(settings)
        if "catboost" in self.model.models:  # It can save its model only as a file.
            cache.require_writable(cache.cache_root())

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        super().evaluate(rows, purpose, replace(settings, shift_each_class=True))
        if not purpose.needs_labels and 0 < len(rows["logits"].samples) <= patient_pages.MOST_PATIENTS:
            patient_pages.write_pages(self.files, self.model, self.data, self.called_samples())

    def scored_samples(self, rows: Mapping[str, Rows], purpose: Purpose) -> tuple[pd.DataFrame, np.ndarray]:
        """After fit, the winner's out-of-fold predictions on the training rows serve as validation data."""
        samples, logits = super().scored_samples(rows, purpose)
        if not purpose.learns:
            return samples, logits
        validation = self.data.samples.iloc[self.data.rows("train")].assign(split="val")
        return pd.concat([validation, samples]), np.concatenate([self.model.out_of_fold_logits.numpy(), logits])

    def add_details(self, evaluated: Evaluated) -> None:
        details.add_details(self.files, self.model, self.data, evaluated)

    def write_calls(self, predictions: pd.DataFrame, summary: Summary, purpose: Purpose) -> dict[str, Any]:
        if metrics := super().write_calls(predictions, summary, purpose):
            journal.write_results(self.files, self.data, predictions, summary)
        return metrics

    def extend_results(self, results: Results, summary: Summary) -> None:
        journal.add_results(results, self.files, summary)
        files, models = self.files, json_if_there(self.files.models)
        results.figures += existing_figures(files.plots, _PLOTS)
        results.figures += existing_figures(files.explanations, _EXPLANATION_PLOTS)
        results.figures += [
            Figure(path.stem, path, "SHAP, in this model's own probability.", False, "other-models", wide=True)
            for name in TITLES
            if (path := files.explanations / f"shap-{name}.png").exists()
        ]
        results.figures += [
            Figure(path.stem, path, "SHAP for one class. Each dot is a row.", False, "each-class", wide=True)
            for path in sorted(files.explanations.glob("shap-class-*.png"))
        ]
        # Each shows one patient's row.
        results.cases = list_cases(files, private=True)
        scores = rows_of(
            {"model": row["model"], "variant": row["variant"], "chosen": row["winner"], "cv_auc": row.get("cv_auc")}
            | {name: row["test"][name] for name in STUDY_METRICS}
            for row in models
        )
        results.tables += [
            Table("models", scores, private=False, titles={"cv_auc": "CV AUC"}, highlight="chosen"),
            Table("importance", csv_if_there(files.importance), private=False),
        ]
        page = partial(
            render,
            __package__,
            results=results,
            models=models,
            load_gallery=partial(load_gallery, files),
            in_words={name: class_in_words(name, summary) for name in summary["classes"]},
        )
        results.sections += [
            Section("models", "All models, side by side", partial(page, "models.html")),
            Section("explanations", "What the model relies on", partial(page, "importance.html")),
            Section("gallery", "Single patients", partial(page, "patients.html")),
        ]
        patient_pages.show_pages(files, results)

    def export(self, int8: bool) -> Export:
        from giemsa.export.clinical_steps import checked_export

        if int8:
            raise UserError("--int8 shrinks an image network. A clinical model has nothing to quantise: leave it out.")
        model = self.model
        onnx, checks = checked_export(model)
        card = clinical_card(model.title, model.classes, model.decision, model.card, checks, model.columns)
        return Export(onnx, card, checks)

    @classmethod
    def prepare_to_share(cls, model: ClinicalEnsembles) -> list[str]:
        return prepare_to_share(model)

    def describe_methods(self, procedure: Procedure) -> Methods:
        return describe_clinical(self.trainer, self.model, self.data, self.files, procedure)

    def check_explanations(self, settings: ExplanationSettings) -> None:
        super().check_explanations(settings)
        assert isinstance(settings, TableExplanationSettings)
        explanations.check_settings(settings, self.data)

    def explain(self, settings: ExplanationSettings) -> None:
        assert isinstance(settings, TableExplanationSettings)
        explanations.explain_table(self.model, self.data, self.files, self.explainable_predictions(), settings)
