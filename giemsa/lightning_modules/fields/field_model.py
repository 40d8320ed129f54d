"""What the models of whole fields share, whatever their film."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from giemsa.batches import FieldBatch, Outputs, to_object_array
from giemsa.checkpoint import KEY, Checkpoint
from giemsa.class_names import SUBTYPES
from giemsa.errors import UserError
from giemsa.evaluation.decision import Decision
from giemsa.fields.classifier import ClassNames, CropClassifier
from giemsa.fields.film import Film
from giemsa.fields.scorer import FieldScorer
from giemsa.inputs import FieldInputs, ImageTrainingData, Memory, TrainingData
from giemsa.lightning_modules.fields.restaining import Restainer
from giemsa.lightning_modules.fields.screen import Screen
from giemsa.lightning_modules.images.batch_norm import training_batch_norm
from giemsa.lightning_modules.images.model import ImageModel
from giemsa.lightning_modules.images.network import HEAD_WIDTH

# A stage or species with fewer training cells is not named.
_FEWEST_EXAMPLES = 3
# A small network that starts from nothing learns at this many times the rate of the pretrained one.
FAST_RATE = 4
_LEAST_SUSPICION = 0.8
_SUBTYPE_COUNTS = [len(names) for names in SUBTYPES.values()]


class FieldModel(ImageModel):
    """Learns from the crops of objects, in the standard stain, and names their stage and species where its data did.

    Args:
        label_noise: The share of labels that are taken to be wrong. It limits what one such cell can teach.
    """

    film: Film
    # The import path of the `Examples` that it learns from.
    examples: ClassVar[str]
    # The kinds of object that it may learn to score.
    kinds: tuple[str, ...]
    # The loss on a few infected validation cells is too noisy to choose an epoch by.
    monitor = None
    training_settings: ClassVar[tuple[str, ...]] = (*ImageModel.training_settings, "label_noise")
    augmenter_class = Restainer

    def __init__(self, label_noise: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= label_noise < 0.5:
            raise UserError("--model.label_noise lies from 0 to below 0.5.")
        self.label_noise = self.hparams["label_noise"] = float(label_noise)
        # The stages and the species that it has learned.
        self.subtypes: dict[str, list[str]] = {kind: [] for kind in SUBTYPES}
        self.memory: Memory | None = None
        # In a list, which keeps it out of this model's weights.
        self._starting_models: list[FieldModel] = []
        self.is_starting_model = False

    @property
    def decision(self) -> Decision:
        return self.operating_point.decision

    @decision.setter
    def decision(self, decision: Decision) -> None:
        self.operating_point = replace(self.operating_point, decision=decision)

    @property
    def inputs(self) -> FieldInputs:
        return FieldInputs(
            tuple(self.classes), self.provenance, self.image_size, self.film, self.examples, self.kinds, self.memory
        )

    @property
    def starting_model(self) -> "FieldModel | None":
        """While it is adapted, the model as it was before."""
        return next(iter(self._starting_models), None)

    @property
    def learned_subtypes(self) -> dict[str, list[str]]:
        return {kind: names for kind, names in self.subtypes.items() if names}

    def evaluation_scorer(self) -> FieldScorer:
        """What scores annotated fields."""
        return self.field_scorer()

    def prepare_to_learn(self, training: TrainingData) -> None:
        if not self._is_prepared and self.is_trained:
            # First, so that the copy holds no earlier one.
            self._starting_models = []
            self._starting_models = [deepcopy(self).cpu().eval()]
            self._starting_models[0].is_starting_model = True
        super().prepare_to_learn(training)

    def learn_about(self, training: ImageTrainingData) -> None:
        super().learn_about(training)
        for kind, names in SUBTYPES.items():
            counts = training.samples[kind].iloc[training.train_rows].value_counts()
            known = {*self.subtypes[kind], *counts.index[counts >= _FEWEST_EXAMPLES]}
            self.subtypes[kind] = [name for name in names if name in known] if len(known - {""}) > 1 else []

    def training_step(self, batch: FieldBatch, batch_idx: int) -> Tensor:  # type: ignore[override]
        images = self._images(batch)
        with training_batch_norm(self.trainer):
            (logits, subtypes), screened = self._heads(images), self.screen(images)
        # The small network must pass on every parasite, and whatever the large one so much as doubts.
        doubt = (logits.detach()[:, 1] / 2 + 1).sigmoid()
        suspicion = torch.maximum(doubt, _LEAST_SUSPICION * batch["label"])
        losses = self._reported_losses(logits, batch)
        losses = losses + functional.binary_cross_entropy_with_logits(screened, suspicion, reduction="none")
        for part, labels in zip(subtypes, batch["subtypes"].unbind(dim=1), strict=True):
            losses = losses + functional.cross_entropy(part, labels, ignore_index=-1, reduction="none")
        return (losses * batch["weight"]).sum() * batch["scale"]

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Outputs:
        """A `ScoredField` for each photograph, or a row of scores for each cut-out."""
        scorer = self.evaluation_scorer()
        if "photographs" in batch:
            return {"fields": to_object_array(scorer.score([one.prepared for one in batch["photographs"]]))}
        return {"cut_outs": scorer.score_cut_outs(batch["pixels"].cpu().numpy()).to_records(index=False)}

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY]["private"]["memory"] = self.memory

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_load_checkpoint(checkpoint)
        self.memory = checkpoint[KEY]["private"].get("memory")

    def own_state(self) -> dict[str, Any]:
        return super().own_state() | {"film": self.film.name, "subtypes": self.subtypes}

    def restore_own_state(self, state: dict[str, Any]) -> None:
        if state.get("film") != self.film.name:
            raise UserError(f"This checkpoint is not for {self.film.name} smears. Train on them without --ckpt_path.")
        super().restore_own_state(state)
        self.subtypes = deepcopy(state["subtypes"])

    def crop_classifier(self, *predicted: str) -> CropClassifier:
        """A call gives the first of the `predicted` kinds of subtype that was learned. It has no screening."""
        learned = self.learned_subtypes

        def read(images: Tensor) -> list[Tensor]:
            logits, subtypes = self._heads(images)
            parts = dict(zip(SUBTYPES, subtypes, strict=True))
            return [logits, *(parts[kind][:, [*map(SUBTYPES[kind].index, learned[kind])]] for kind in learned)]

        names = ClassNames(self.classes, learned, next((kind for kind in predicted if kind in learned), None))
        return CropClassifier(read, names, self.image_size, self.device, self.test_time_flips)

    def _heads(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits of infection, and those of all stages and of all species."""
        pooled = self.network.backbone(self.network.normalised(images))
        logits = self.network.classify(pooled)
        return logits, self.subtype_head(self.network.embed(pooled)).float().split(_SUBTYPE_COUNTS, dim=1)

    def _create_network(self, n_classes: int, weights: str | None) -> None:
        super()._create_network(n_classes, weights)
        if not hasattr(self, "screen"):
            self.screen, self.subtype_head = Screen(), nn.Linear(HEAD_WIDTH, sum(_SUBTYPE_COUNTS))

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        believed = (1 - 2 * self.label_noise) * logits.float().softmax(dim=1) + self.label_noise
        return super()._losses(believed.log() if self.label_noise else logits, labels)
