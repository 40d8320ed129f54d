"""The LightningModule for images with one label each."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from giemsa.batches import ImageBatch, Outputs, to_images
from giemsa.errors import UserError, format_list
from giemsa.evaluation.image_domain import ImageDomain, measure_images, sample_rows
from giemsa.fields.classifier import ClassNames, CropClassifier, healthy_class
from giemsa.fields.crops import PlainCrops
from giemsa.fields.objects import RED_CELL
from giemsa.fields.scorer import FieldScorer
from giemsa.fields.screening import Screening
from giemsa.fields.thin import ThinFilm, find_thin_objects
from giemsa.inputs import CellTrainingData, ImageInputs
from giemsa.lightning_modules.base import Classifier
from giemsa.lightning_modules.images.model import ImageModel
from giemsa.runtime import hardware
from giemsa.runtime.modes import forward_only

# In a field, a cell that is less suspect than this in one orientation is not scored in the others.
_PLAINLY_HEALTHY = 0.05


class ImageClassifier(ImageModel, Classifier):
    """Gives a single cell, or a whole field, one label."""

    job = "giemsa.jobs.cells.job.CellsJob"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.domain = ImageDomain()
        # The backbone after the cut. The job sets it while batches carry cached features.
        self.after_cut: Callable[[Tensor], Tensor] | None = None

    @property
    def inputs(self) -> ImageInputs:
        return ImageInputs(tuple(self.classes), self.provenance, self.image_size)

    def learn_about(self, training: CellTrainingData) -> None:  # type: ignore[override]
        super().learn_about(training)
        sampled = sample_rows(training.train_rows, training.seed)
        measured = measure_images(training.pixels, training.sizes, sampled)
        self.domain.add_contents(measured, training.labels[sampled])
        if self.domain.laboratories:
            self.adapt_domain(training)
        else:
            self.domain.add_laboratory(measured)

    def adapt_domain(self, training: CellTrainingData) -> None:
        """Take in the look of another laboratory, from all of its images: a few local patients do not span it.

        No label is read, and no call changes.
        """
        rows = sample_rows(np.arange(len(training.samples)), training.seed)
        self.domain.add_laboratory(measure_images(training.pixels, training.sizes, rows))

    def predict_step(self, batch: ImageBatch, batch_idx: int = 0) -> Outputs:
        # Always fp32, so that a checkpoint's results do not depend on the hardware that it runs on.
        with forward_only(self.device), hardware.autocast(self.device, None):
            network, views = self.network, self._views(to_images(batch["pixels"]))
            pooled = network.backbone(network.normalised(torch.cat(views)))
            outputs = {"logits": network.classify(pooled), "embedding": network.embed(pooled)}
            return {name: values.unflatten(0, (len(views), -1)).mean(dim=0) for name, values in outputs.items()}

    def field_scorer(self) -> FieldScorer:
        """For thin smears. Its logits are calibrated as they are for single cells."""
        if not self.domain.takes_cells:
            raise UserError("This model gives a whole field one label, and diagnose needs a model that calls cells.")
        if (healthy := healthy_class(self.classes)) is None:
            raise UserError(
                f"diagnose needs a model with a class of uninfected cells, and this one has "
                f"{format_list(self.classes)}."
            )
        order = sorted(range(len(self.classes)), key=lambda index: self.classes[index] != healthy)
        shifts = self.decision.shifts(len(order)).tolist()

        def calibrated(images: Tensor) -> list[Tensor]:
            return [(self.decision.scale * self.network(images) + images.new_tensor(shifts))[:, order]]

        names = ClassNames([self.classes[index] for index in order], predicted="stage" if len(order) > 2 else None)
        screening = Screening(flips_floor=logit(min(_PLAINLY_HEALTHY, self.operating_point.decision.threshold / 10)))
        return FieldScorer(
            ThinFilm(),
            [RED_CELL],
            partial(find_thin_objects, device=self.device, spots=False),
            partial(PlainCrops, domain=self.domain, size=self.image_size),
            CropClassifier(calibrated, names, self.image_size, self.device, self.test_time_flips, screening=screening),
        )

    def own_state(self) -> dict[str, Any]:
        return super().own_state() | {"domain": asdict(self.domain)}

    def restore_own_state(self, state: dict[str, Any]) -> None:
        super().restore_own_state(state)
        self.domain = ImageDomain(**deepcopy(state["domain"]))

    def _logits(self, batch: ImageBatch) -> Tensor:
        if "features" not in batch:
            return super()._logits(batch)
        assert self.after_cut is not None
        return self.network.classify(self.after_cut(batch["features"]))
