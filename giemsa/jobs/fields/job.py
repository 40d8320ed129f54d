"""The job of a model for whole fields: its scorer's objects are set against the annotations, as its film says."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from torch import Tensor

from giemsa.batches import Outputs
from giemsa.datamodules.fields.annotated_fields import AnnotatedFields
from giemsa.datamodules.fields.annotations.meanings import INFECTED
from giemsa.datamodules.fields.sources import Origin
from giemsa.errors import UserError
from giemsa.evaluation.decision import DecisionSettings, fit_decision, to_logits
from giemsa.evaluation.records import Summary
from giemsa.explain.settings import ExplanationSettings, ImageExplanationSettings
from giemsa.fields.clarity import CLARITY
from giemsa.fields.operating_point import OperatingPoint, faintest_of
from giemsa.inputs import Purpose
from giemsa.jobs import methods
from giemsa.jobs.base import Job, Rows
from giemsa.jobs.cells import explanations
from giemsa.jobs.cells.results import extend_results
from giemsa.jobs.classification.results import read_classifier_results
from giemsa.jobs.classification.summary import card_of, summarise
from giemsa.jobs.fields.hard_cells import find_hard_rows
from giemsa.jobs.fields.measures import measure_subtype
from giemsa.jobs.fields.presumed_cells import presume_labels
from giemsa.jobs.fields.preview import LEGEND, write_previews
from giemsa.jobs.fields.results import Adaptation, FieldsFiles, FieldsSummary
from giemsa.jobs.fields.thresholds import ThresholdRule
from giemsa.jobs.fields.validation import with_validation
from giemsa.jobs.scoring import score_batches
from giemsa.lightning_modules.fields.field_model import FieldModel
from giemsa.report.results import Results
from giemsa.runtime.ranks import ALONE

F = TypeVar("F", bound=FieldModel)
# The log-odds of an annotated object that the finder missed.
NOT_FOUND = -1e4
_OF_A_FIELD = ["picture", "picture_id", "patient", "split", "source", "origin", "in_field"]


class FieldsJob(Job[F, AnnotatedFields]):
    """Each film's job says how objects are matched, called and measured. This one fits and stores the operating point.

    A table of `objects` has a row for each that was scored or annotated. It has the scorer's columns, the `label`,
    whether the finder `found` it, and the columns of its field that `scored_fields` gives.
    """

    explanation_settings = ImageExplanationSettings
    files_class = FieldsFiles
    files: FieldsFiles

    @property
    @abstractmethod
    def threshold_rule(self) -> ThresholdRule: ...

    @abstractmethod
    def match(self, rows: Mapping[str, Rows]) -> pd.DataFrame:
        """The objects, from what the scorer gave."""

    @abstractmethod
    def representative(self, objects: pd.DataFrame) -> pd.DataFrame:
        """Of one split's objects, those that stand for the film's scored kind in whole fields."""

    @abstractmethod
    def complete(self, point: OperatingPoint, validation: pd.DataFrame) -> OperatingPoint:
        """With what else the film fits on the validation objects, once the threshold is set."""

    @abstractmethod
    def call(self, objects: pd.DataFrame, point: OperatingPoint) -> pd.DataFrame:
        """The objects with their `probability` and `prediction`."""

    @abstractmethod
    def with_chances(self, fields: pd.DataFrame, candidates: pd.DataFrame) -> pd.DataFrame:
        """Each field with the `chances` that the model had to raise a false alarm in it."""

    @abstractmethod
    def candidates(self, calls: pd.DataFrame) -> pd.DataFrame:
        """Those that lie in whole fields and may be infected, marked or not."""

    @abstractmethod
    def compare(self, calls: pd.DataFrame, fields: pd.DataFrame, is_remembered: bool) -> dict[str, float]:
        """One model's figures on the new or the remembered data, for a comparison of two; none if it lacks them."""

    @abstractmethod
    def write(self, calls: pd.DataFrame, fields: pd.DataFrame, summary: Summary, purpose: Purpose) -> dict[str, Any]:
        """Write the predictions and, where there are labels, all that is measured on them. Returns the metrics."""

    @abstractmethod
    def measured_results(self) -> Results:
        """Those of a run that had labels."""

    @property
    def prevalence(self) -> float | None:
        """The share of infected objects that probabilities hold for, if it is not that of the validation fields."""
        return None

    @property
    def subtype_columns(self) -> list[str]:
        """Of predictions.csv: the labelled and the called name of each kind that was learned."""
        return [name for kind in self.model.learned_subtypes for name in (kind, f"{kind}_called")]

    def describe_intervals(self, samples: pd.DataFrame, unit: str, summary: Summary, metrics: dict[str, Any]) -> str:
        return methods.describe_intervals(samples, unit, summary, metrics)

    def for_the_threshold(self, found: pd.DataFrame) -> pd.DataFrame:
        """Of the calibrated validation objects, those that the threshold is set on."""
        return found

    def rows(self, samples: Tensor, outputs: Outputs) -> dict[str, Rows]:
        return {name: Rows(samples, values) for name, values in outputs.items()}

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        model, objects, fields = self.model, self.match(rows), self.scored_fields(rows)
        if purpose.learns:
            self.fit_operating_point(*of_split("val", objects, fields), settings)
        calls, summary = self.call(objects, model.operating_point), self.summarise(purpose)
        metrics = self.write(calls, fields, summary, purpose)
        if purpose.needs_labels:
            self.write_details(calls, self._adaptation(*of_split("val", calls, fields)) if purpose.learns else {})
        if purpose.learns:
            self.save_model(card_of(summary, metrics))

    def summarise(self, purpose: Purpose) -> Summary:
        summary, taught = (
            summarise(self, purpose),
            self.data.unboxed["source"].filter(self.data.presumed.get(INFECTED, [])),
        )
        summary["caveats"] += [
            f"Nothing was learned from {source.name}, since too few of its cells scored clearly as parasites."
            for source in self.data.sources
            if source.origin is Origin.UNLABELLED and source.name not in set(taught)
        ]
        return summary

    def save_model(self, card: dict[str, Any]) -> None:
        self.model.memory, self.model.card = self.data.choose_memory(), self.model.card | card
        self.files.save_checkpoint(self.files.best, self.model.to_checkpoint())

    def write_details(self, calls: pd.DataFrame, adaptation: Adaptation) -> None:
        shown = calls[calls["split"] == calls["split"].min()]
        details: FieldsSummary = {
            "sources": self.data.describe()[: len(self.data.sources)],
            "prevalence": self.prevalence,
            "stand_ins": sorted(set(_stand_ins(self.representative(shown))["label"])),
            "finds_white_cells": self.model.operating_point.white_cell_floor is not None,
            "subtypes": {kind: measure_subtype(shown, kind) for kind in self.model.learned_subtypes},
            "adaptation": adaptation,
            "previews": write_previews(self.files, self.data),
        }
        self.files.write(self.files.details, details)

    def results(self) -> Results:
        return (
            self.measured_results()
            if self.files.metrics.exists()
            else read_classifier_results(self.files, extend_results)
        )

    def before_epoch(self) -> None:
        is_ready = self.trainer.current_epoch >= self.data.labelled_epochs(self.trainer.max_epochs or 0)
        if is_ready and not self.data.presumed and len(self.data.unlabelled_cells()):
            self.data.presumed = presume_labels(self.model, self.data, None)

    def after_epoch(self) -> None:
        self.data.hard_rows = find_hard_rows(self.model, self.data)

    def preview(self) -> list[str]:
        drawn = write_previews(self.files, self.data)
        return [f"Look at the {len(drawn)} fields in {self.files.root / 'boxes'}. {LEGEND}"] if drawn else []

    def needs_offline(self) -> list[str]:
        return self.model.needs_offline()

    def check_explanations(self, settings: ExplanationSettings) -> None:
        super().check_explanations(settings)
        explanations.check_settings(settings, self.model)

    @classmethod
    def prepare_to_share(cls, model: F) -> list[str]:
        return [
            "For each laboratory, the range of its fields' colours and sizes, and how its validation objects scored, "
            "summed over its patients."
        ]

    def scored_fields(self, rows: Mapping[str, Rows]) -> pd.DataFrame:
        """The photographs that were scored, each indexed by the row of its first sample."""
        samples = self.data.samples.iloc[rows["fields"].samples.numpy() if "fields" in rows else []]
        clarity = np.reshape([one.clarity for one in rows["fields"].values] if len(samples) else [], (-1, len(CLARITY)))
        return samples[_OF_A_FIELD].assign(unit=self.data.units(samples), **dict(zip(CLARITY, clarity.T, strict=True)))

    def each_field(self, rows: Mapping[str, Rows]) -> Iterator[tuple[pd.Series, pd.DataFrame]]:
        """Each of those, with the objects that the scorer gave for it."""
        for place, (_, field) in enumerate(self.scored_fields(rows).iterrows()):
            objects = rows["fields"].values[place].objects
            yield field, objects.rename(columns={kind: f"{kind}_called" for kind in self.model.subtypes})

    def score_alone(self, model: FieldModel, rows: np.ndarray) -> Mapping[str, Rows]:
        """A few more samples, on this rank alone."""
        return score_batches(self, model, self.data.scoring_loader(rows, ALONE)).own()

    def fit_operating_point(self, objects: pd.DataFrame, fields: pd.DataFrame, settings: DecisionSettings) -> None:
        """On the validation objects, and the fields that they lie in. The credits of a starting model carry over."""
        start = self.model.starting_model
        self.model.card = {"credits": start.card["credits"]} if start and "credits" in start.card else {}
        found, infected = self.representative(objects[objects["found"]]), self.representative(objects)
        labels, infected = (found["label"] == INFECTED).to_numpy(dtype=int), infected[infected["label"] == INFECTED]
        if not labels.any():
            raise UserError(
                "The finder missed every infected validation object. Look at the boxes with giemsa check; "
                "a model that learns its own finder may need to train for longer."
            )
        point = OperatingPoint(fit_decision(to_logits(found["log_odds"]), labels, settings, self.prevalence))
        found = self.for_the_threshold(found.assign(probability=point.probabilities(found)))
        threshold = self.threshold_rule.choose(found, len(infected), settings, point.decision.threshold)
        point = self.complete(OperatingPoint(replace(point.decision, threshold=threshold)), objects)
        calls = self.call(objects, point)
        self.model.operating_point = replace(
            point,
            found=int((calls["prediction"][infected.index] == INFECTED).sum()),
            infected=len(infected),
            borrows_sensitivity=len(_stand_ins(infected)) > 0,
            faintest=faintest_of(point.decision, self.prevalence),
        )
        candidates = self.candidates(calls)
        self.model.operating_point = with_validation(
            self.model, self.data, candidates, self.with_chances(fields, candidates), calls.loc[infected.index]
        )

    def _adaptation(self, calls: pd.DataFrame, fields: pd.DataFrame) -> Adaptation:
        """The model before and after, on the held-out new data and on what it remembered."""
        if (start := self.model.starting_model) is None:
            return {}
        before = self.call(self.match(self.score_alone(start, self.data.rows("val"))), start.operating_point)
        return {
            group: {"before": self.compare(before, fields, is_remembered), "after": after}
            for group, is_remembered in (("local", False), ("earlier", True))
            if (after := self.compare(calls, fields, is_remembered))
        }


def of_split(split: str, objects: pd.DataFrame, fields: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return objects[objects["split"] == split], fields[fields["split"] == split]


def _stand_ins(objects: pd.DataFrame) -> pd.DataFrame:
    return objects[~objects["in_field"] | (objects["origin"] == Origin.REMEMBERED)]
