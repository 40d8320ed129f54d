"""The job of an image classifier."""

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from giemsa.batches import Outputs
from giemsa.datamodules.images.cell_images import CellImages
from giemsa.datamodules.images.pictures import PictureDataModule
from giemsa.errors import UserError
from giemsa.evaluation.decision import Decision, DecisionSettings
from giemsa.evaluation.image_domain import measure_images
from giemsa.evaluation.predictions import called
from giemsa.evaluation.records import Summary
from giemsa.explain.settings import ExplanationSettings, ImageExplanationSettings
from giemsa.export.card import model_card
from giemsa.fields.classifier import healthy_class
from giemsa.fields.operating_point import OperatingPoint
from giemsa.inputs import Purpose
from giemsa.jobs.base import Export, Rows
from giemsa.jobs.cells import details, explanations, feature_cache, label_review
from giemsa.jobs.cells.methods import describe_cells
from giemsa.jobs.cells.results import extend_results
from giemsa.jobs.classification.job import ClassificationJob, Evaluated
from giemsa.jobs.methods import Procedure
from giemsa.lightning_modules.images.classifier import ImageClassifier
from giemsa.lightning_modules.images.model import ImageModel
from giemsa.report.methods import Methods
from giemsa.report.results import Results
from giemsa.runtime.console import say

# t-SNE is slow beyond this, and no clearer.
EMBEDDED_A_SPLIT = 1000


class CellsJob(ClassificationJob[ImageClassifier, CellImages]):
    explanation_settings = ImageExplanationSettings

    def rows(self, samples: Tensor, outputs: Outputs) -> dict[str, Rows]:
        embedded = torch.isin(samples, self._embedded_rows)
        return super().rows(samples, outputs) | {"embedding": Rows(samples[embedded], outputs["embedding"][embedded])}

    def can_be_called(self, rows: np.ndarray) -> np.ndarray:
        if not self.data.local_patients:
            return super().can_be_called(rows)
        are_cells = self.model.domain.screen(measure_images(self.data.pixels.array, self.data.sizes, rows))[0] == ""
        if not are_cells.any():
            raise UserError("The images of --data.local_patients are not of the kind that this model calls.")
        return are_cells

    def add_details(self, evaluated: Evaluated) -> None:
        if evaluated.purpose.learns:
            evaluated.summary["global_batch_size"] = self.data.batch_size * self.trainer.accumulate_grad_batches
        details.add_details(self.files, self.model, self.data, evaluated)
        calls = called(evaluated.predictions)
        if evaluated.purpose.learns:
            calls = pd.concat(
                [calls, label_review.call_training_cells(self.trainer, self.model, self.data, self.data.rows("train"))]
            )
        if evaluated.purpose.needs_labels and len(calls):
            label_review.write_review(self.files, self.model, self.data, calls)

    def after_calibration(self, validation: pd.DataFrame, settings: DecisionSettings) -> None:
        """The operating point in whole fields."""
        classes, threshold = self.model.classes, self.model.decision.threshold
        infected = validation[validation["label"] != healthy_class(classes)]
        is_found = infected["prediction"] != healthy_class(classes)
        # Far more of a field's cells are healthy than of a curated set's, so an uncertain call is mostly false.
        if len(classes) == 2 and settings.threshold is None and settings.target_sensitivity is None:
            threshold = max(threshold, settings.refer_below)
            is_found = infected["probability"] >= threshold
        self.model.operating_point = OperatingPoint.from_counts(
            Decision(threshold=threshold), int(is_found.sum()), len(infected), white_cell_floor=0.0
        )

    def extend_results(self, results: Results, summary: Summary) -> None:
        extend_results(results, summary, self.files)

    def describe_methods(self, procedure: Procedure) -> Methods:
        return describe_cells(self.trainer, self.model, self.data, self.files, procedure)

    def needs_offline(self) -> list[str]:
        return self.model.needs_offline()

    def describe_cache(self, trained: list[list[nn.Module]], precision: str) -> list[str]:
        return [feature_cache.describe_cache(self.model, self.data, trained, precision)]

    def enter_stage(self, trained: list[list[nn.Module]], stage: int) -> list[str]:
        return [feature_cache.serve_stage(self.trainer, self.model, self.data, trained, stage)]

    def check_explanations(self, settings: ExplanationSettings) -> None:
        super().check_explanations(settings)
        explanations.check_settings(settings, self.model)

    def explain(self, settings: ExplanationSettings) -> None:
        data = self.data
        explanations.explain_images(
            self, self.explainable_predictions(), data.pixels.array, data.samples["digest"], settings
        )

    @classmethod
    def prepare_to_share(cls, model: ImageClassifier) -> list[str]:
        return ["The usual ranges of the training images' brightness, stain and texture, for each laboratory."]

    def export(self, int8: bool) -> Export:
        return export_network(self.model, self.data, int8)

    @cached_property
    def _embedded_rows(self) -> Tensor:
        random = np.random.default_rng(self.data.seed)
        chosen = [random.permutation(self.data.rows(split))[:EMBEDDED_A_SPLIT] for split in ("val", "test")]
        return torch.from_numpy(np.concatenate(chosen))


def export_network(model: ImageModel, data: PictureDataModule, int8: bool, input_note: str = "") -> Export:
    """`input_note` is for the model card, where the network does not take images as they are."""
    from giemsa.export.steps import checked_export

    if int8:
        data.load(model.inputs, Purpose.TEST)
        if not (len(data.rows("train")) and len(data.rows("val"))):
            raise UserError(
                "--int8 needs the run's training and validation images, and this checkpoint's data lacks them."
            )
    say("Exporting")
    onnx, checks = checked_export(model, data if int8 else None)
    return Export(onnx, model_card(model.title, model.classes, model.decision, model.card, checks, input_note), checks)
