"""The classifier for the cells of whole fields."""

from copy import deepcopy
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from giemsa.batches import FieldBatch, Outputs, to_images
from giemsa.checkpoint import KEY, Checkpoint
from giemsa.class_names import SUBTYPES
from giemsa.errors import UserError
from giemsa.evaluation.laboratories import Laboratory
from giemsa.evaluation.shortcut import Shortcut
from giemsa.inputs import FieldInputs, ImageTrainingData, Memory, TrainingData
from giemsa.lightning_modules.fields.restaining import Restainer
from giemsa.lightning_modules.fields.screen import Screen
from giemsa.lightning_modules.images.batch_norm import training_batch_norm
from giemsa.lightning_modules.images.classifier import ImageClassifier, orientations
from giemsa.lightning_modules.images.network import HEAD_WIDTH
from giemsa.runtime import hardware
from giemsa.runtime.modes import forward_only

# A stage or species with fewer training cells is not named.
_FEWEST_EXAMPLES = 3
# A small network that starts from nothing learns at this many times the rate of the pretrained one.
FAST_RATE = 4
_OWN_SETTINGS = ("prevalence", "least_sensitivity", "label_noise")


class Start(NamedTuple):
    """It keeps the model that it holds out of its owner's weights."""

    model: "FieldClassifier"


class FieldClassifier(ImageClassifier):
    """Calls cells in the standard stain, and names their stage and species where its data did.

    Args:
        prevalence: The share of infected red cells that the probabilities are calibrated for.
        least_sensitivity: The threshold is lowered, if need be, to find this share of the infected validation cells.
        label_noise: The share of labels that are taken to be wrong. It limits what one such cell can teach.
    """

    job = "giemsa.jobs.fields.job.FieldsJob"
    # The loss on a few infected validation cells is too noisy to choose an epoch by.
    monitor = None
    # A model of single cells can be adapted to whole fields, which changes its class.
    training_settings = (*ImageClassifier.training_settings, *_OWN_SETTINGS, "class_path")
    augmenter_class = Restainer

    def __init__(
        self, prevalence: float = 0.01, least_sensitivity: float = 0.85, label_noise: float = 0.02, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not (0 < prevalence < 1 and 0 <= least_sensitivity <= 1 and 0 <= label_noise < 0.5):
            raise UserError(
                "--model.prevalence and least_sensitivity lie between 0 and 1, and label_noise from 0 to below 0.5."
            )
        self.prevalence, self.least_sensitivity, self.label_noise = map(
            float, (prevalence, least_sensitivity, label_noise)
        )
        self.hparams.update({name: getattr(self, name) for name in _OWN_SETTINGS})
        self.shortcut = Shortcut()
        self.laboratories: list[Laboratory] = []
        # The stages and the species that it has learned.
        self.subtypes: dict[str, list[str]] = {kind: [] for kind in SUBTYPES}
        self.memory: Memory | None = None
        # While it is adapted, the model that it started from.
        self.start: Start | None = None

    @property
    def inputs(self) -> FieldInputs:
        return FieldInputs(tuple(self.classes), self.provenance, self.image_size, self.memory)

    def ensemble_task(self) -> dict[str, object]:
        return super().ensemble_task() | {"prevalence": self.prevalence}

    def prepare_to_learn(self, training: TrainingData) -> None:
        if not self._is_prepared:
            # First, so that the copy holds no earlier one.
            self.start = None
            self.start = Start(deepcopy(self).cpu().eval()) if self.is_trained else None
        super().prepare_to_learn(training)

    def learn_about(self, training: ImageTrainingData) -> None:
        super().learn_about(training)
        self.shortcut = Shortcut()
        for kind, names in SUBTYPES.items():
            counts = training.samples[kind].iloc[training.train_rows].value_counts()
            known = {*self.subtypes[kind], *counts.index[counts >= _FEWEST_EXAMPLES]}
            self.subtypes[kind] = [name for name in names if name in known] if len(known - {""}) > 1 else []

    def learn_domain(self, training: ImageTrainingData) -> None:
        """Standard crops all look alike, so the job notes the look of the fields in `laboratories`."""

    def training_step(self, batch: FieldBatch, batch_idx: int) -> Tensor:  # type: ignore[override]
        with hardware.autocast(self.device, None):
            images = self.augmenter(to_images(batch["pixels"]), batch["draws"])
        with training_batch_norm(self.trainer):
            pooled, screened = self.network.backbone(self.network.normalised(images)), self.screen(images)
        logits = self.network.classify(pooled)
        losses = self._losses(logits, batch["label"])
        self._training_loss.add(losses, batch["weight"])
        # The small network learns from the large one, since it must pass on what that would call, rightly or not.
        suspicion = logits.detach().softmax(dim=1)[:, 1]
        losses = losses + functional.binary_cross_entropy_with_logits(screened, suspicion, reduction="none")
        parts = self.subtype_head(self.network.embed(pooled)).float().split([*map(len, SUBTYPES.values())], dim=1)
        for part, labels in zip(parts, batch["subtypes"].unbind(dim=1), strict=True):
            losses = losses + functional.cross_entropy(part, labels, ignore_index=-1, reduction="none")
        return (losses * batch["weight"]).sum() * batch["scale"]

    def parameter_groups(self) -> list[dict[str, Any]]:
        others = [weights for name, weights in self.named_parameters() if not name.startswith("screen.")]
        return [
            {"params": others},
            {"params": self.screen.parameters(), "lr": FAST_RATE * (self.lr or self.default_lr)},
        ]

    def predict_step(self, batch: FieldBatch, batch_idx: int = 0) -> Outputs:  # type: ignore[override]
        with forward_only(self.device), hardware.autocast(self.device, None):
            images = to_images(batch["pixels"])
            views = orientations(images) if self.test_time_flips else [images]
            log_odds, subtypes = (part.unflatten(0, (len(views), -1)) for part in self.read_cells(torch.cat(views)))
            return {
                "logits": functional.pad(log_odds.mean(dim=0)[:, None], (1, 0)),
                "first_view": log_odds[0],
                "screened": self.screen(images),
                "subtypes": subtypes[0],
            }

    def read_cells(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The large network's log-odds of infection, and its scores for all stages and species."""
        pooled = self.network.backbone(self.network.normalised(images))
        return self.network.classify(pooled)[:, 1], self.subtype_head(self.network.embed(pooled))

    def read_orientations(self, images: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        """The same, with the mean of four orientations for the cells whose first one reaches `floor`."""
        log_odds, subtypes = self.read_cells(images)
        if self.test_time_flips and (doubtful := log_odds >= floor).any():
            others = self.read_cells(torch.cat(orientations(images[doubtful])[1:]))[0].view(3, -1)
            log_odds[doubtful] = (log_odds[doubtful] + others.sum(dim=0)) / 4
        return log_odds.cpu(), subtypes.cpu()

    def name_subtypes(self, scores: Tensor) -> dict[str, list[str]]:
        """Each cell's likeliest stage and species, of those that were learned."""
        named = {}
        for (kind, names), part in zip(SUBTYPES.items(), scores.split([*map(len, SUBTYPES.values())], 1), strict=True):
            if known := self.subtypes[kind]:
                named[kind] = [known[index] for index in part[:, [*map(names.index, known)]].argmax(dim=1).tolist()]
        return named

    def restore(self, checkpoint: Checkpoint) -> None:
        if "shortcut" in checkpoint[KEY]["model"]:
            return super().restore(checkpoint)
        self.on_load_checkpoint(checkpoint)
        if len(self.classes) != 2 or not self.domain.takes_cells:
            raise UserError("Only a model of single cells, infected or not, can be adapted to whole fields.")
        self.load_state_dict(self.state_dict() | checkpoint["state_dict"])

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY]["private"]["memory"] = self.memory

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_load_checkpoint(checkpoint)
        self.memory = checkpoint[KEY]["private"].get("memory")

    def own_state(self) -> dict[str, Any]:
        laboratories = [asdict(laboratory) for laboratory in self.laboratories]
        return super().own_state() | {
            "shortcut": asdict(self.shortcut),
            "laboratories": laboratories,
            "subtypes": self.subtypes,
        }

    def restore_own_state(self, state: dict[str, Any]) -> None:
        super().restore_own_state(state)
        if "shortcut" in state:
            self.shortcut, self.subtypes = Shortcut(**state["shortcut"]), deepcopy(state["subtypes"])
            self.laboratories = [Laboratory(**laboratory) for laboratory in state["laboratories"]]

    def _create_network(self, n_classes: int, weights: str | None) -> None:
        super()._create_network(n_classes, weights)
        if not hasattr(self, "screen"):
            self.screen, self.subtype_head = Screen(), nn.Linear(HEAD_WIDTH, sum(map(len, SUBTYPES.values())))

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        believed = (1 - 2 * self.label_noise) * logits.float().softmax(dim=1) + self.label_noise
        return super()._losses(believed.log() if self.label_noise else logits, labels)
