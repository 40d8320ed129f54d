"""What the models of single images and of whole fields share: one network for small pictures, and its training."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from huggingface_hub.constants import HF_HUB_CACHE
from torch import Tensor, nn

from giemsa.batches import ImageBatch, orientations, to_images
from giemsa.checkpoint import Checkpoint
from giemsa.errors import UserError
from giemsa.evaluation.decision import Decision
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.scorer import FieldScorer
from giemsa.inputs import ImageTrainingData, TrainingData
from giemsa.lightning_modules.base import Model
from giemsa.lightning_modules.epoch_metrics import VALIDATION_MODES, TrainingLoss, ValidationScores
from giemsa.lightning_modules.images.augmentation import Augmentation, Augmenter
from giemsa.lightning_modules.images.backbones import (
    PRETRAINED,
    BackboneConfig,
    config_of,
    create_backbone,
    name_without_path,
    normalisation_of,
    require_known,
)
from giemsa.lightning_modules.images.batch_norm import prepare_batch_norm, training_batch_norm
from giemsa.lightning_modules.images.network import Network
from giemsa.lightning_modules.images.pixel_coverage import require_full_coverage
from giemsa.lightning_modules.images.pooling import Pooling, require_trained_with
from giemsa.lightning_modules.losses import SampleLoss
from giemsa.runs.settings import Settings
from giemsa.runtime import hardware
from giemsa.runtime.lightning_internals import can_stop_early, has_trainer

BACKGROUND_IMAGES = 50
MAX_IMAGE_SIZE = 2048


class ImageModel(Model):
    """A timm backbone under the study's head: average pool, dense 1024, ReLU, dropout, output.

    Args:
        backbone: A timm model, with the name of its weights after a dot if not the default ones. `hf-hub:OWNER/NAME`
            takes one from the Hugging Face hub, and `local-dir:FOLDER` one that timm has saved.
        weights: `pretrained`, a file of backbone weights, or `none`.
        image_size: Images are resized to this many pixels a side, without cropping.
        drop_layers: Modules of the backbone to leave out, such as its last stage.
        dropout: Dropout in the head.
        lr: The learning rate; 0.001 by default. With stages it replaces the first one's, and scales the others.
        weight_decay: AdamW's weight decay; with 0 it is Adam.
        class_weights: `balanced` makes each class count equally in the loss.
        augmentation: How training images are varied.
        test_time_flips: Predict from the mean of four orientations of each image.
        loss: A module that is called with logits and class indices; by default CrossEntropyLoss.
        pooling: `max` keeps each feature's strongest response, for findings that fill little of the image.
    """

    decision: Decision
    training_settings: ClassVar[tuple[str, ...]] = (
        "dropout",
        "lr",
        "weight_decay",
        "class_weights",
        "augmentation",
        "test_time_flips",
        "loss",
    )
    optimizer_settings = ("weight_decay",)
    metric_modes: ClassVar[Mapping[str, str]] = {**VALIDATION_MODES, "train_loss": "min"}
    augmenter_class: ClassVar[type[Augmenter]] = Augmenter

    def __init__(
        self,
        backbone: str = "resnet18",
        weights: str | None = PRETRAINED,
        image_size: int = 224,
        drop_layers: list[str] | None = None,
        dropout: float = 0.5,
        lr: float | None = None,
        weight_decay: float = 0.0,
        class_weights: Literal["none", "balanced"] = "none",
        augmentation: Augmentation | dict[str, Any] | None = None,
        test_time_flips: bool = False,
        loss: nn.Module | None = None,
        pooling: Pooling = "average",
    ) -> None:
        super().__init__()
        require_known(backbone)
        if not (16 <= image_size <= MAX_IMAGE_SIZE and 0 <= dropout < 1):
            raise UserError(f"--model.image_size must be 16 to {MAX_IMAGE_SIZE}, and --model.dropout 0 to below 1.")
        self.backbone_name, self.image_size, self.drop_layers = backbone, int(image_size), list(drop_layers or [])
        self.weights = None if weights is None or str(weights).lower() == "none" else str(weights)
        self.dropout, self.lr, self.weight_decay = float(dropout), lr and float(lr), float(weight_decay)
        self.class_weights, self.test_time_flips = class_weights, test_time_flips
        self.pooling = pooling
        settings = (
            Augmentation.from_dict(augmentation) if isinstance(augmentation, dict) else augmentation or Augmentation()
        )
        self.augmenter = self.augmenter_class(settings, self.image_size)
        # Plain types only, so that the checkpoint loads without pickle; and no path, so that it can be shared.
        self.save_hyperparameters(
            {
                "backbone": backbone,
                "weights": None,
                "image_size": self.image_size,
                "drop_layers": self.drop_layers,
                "dropout": self.dropout,
                "lr": self.lr,
                "weight_decay": self.weight_decay,
                "class_weights": class_weights,
                "augmentation": asdict(settings),
                "test_time_flips": test_time_flips,
                "pooling": pooling,
            },
            logger=False,
        )
        self.network: Network
        # What rebuilds a backbone that timm does not know by its name alone.
        self.backbone_config: BackboneConfig | None = None
        # One for each class, or None if they count alike. As a buffer it would be averaged and broadcast.
        self.loss_weights: Tensor | None = None
        self.sample_loss = SampleLoss(loss)
        # How it calls the objects of a whole field. Its job fits it, once the model is trained.
        self.operating_point = OperatingPoint()
        self._training_loss, self._validation_scores = TrainingLoss(), ValidationScores()
        self._seed = 0

    @property
    def title(self) -> str:
        without = f" without {', '.join(self.drop_layers)}" if self.drop_layers else ""
        pooled = " with max pooling" if self.pooling == "max" else ""
        return f"{self.backbone_name}{without} at {self.image_size} px{pooled}"

    @property
    def settings(self) -> Settings:
        # The loss is not among the hyperparameters, so that the checkpoint opens without its class.
        return {**super().settings, "loss": self.sample_loss.description}

    @abstractmethod
    def field_scorer(self) -> FieldScorer:
        """What scores photographs with its weights, on the device that it is on now."""

    def describe_scoring(self) -> list[str]:
        """For a methods paragraph: what sets its scoring of photographs apart."""
        return []

    def needs_offline(self) -> list[str]:
        """What it must be able to read, without a network, to be built."""
        downloads = (
            self.weights == PRETRAINED and not self.is_trained and not self.backbone_name.startswith("local-dir:")
        )
        return [f"the weights in {HF_HUB_CACHE}"] if downloads else []

    def finetuned_backbone(self) -> nn.Module:
        return self.network.backbone

    def build(self, n_classes: int, weights: str | None) -> None:
        """Create the network, unless there is one for this many classes. A trained backbone is kept."""
        is_new = not hasattr(self, "network")
        self._create_network(n_classes, weights)
        if is_new:
            create = partial(
                create_backbone, self.backbone_name, None, drop_layers=self.drop_layers, config=self.backbone_config
            )
            require_full_coverage(self.network.backbone, self.image_size, create)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        prepare_batch_norm(self.trainer)

    def prepare_to_learn(self, training: TrainingData) -> None:
        super().prepare_to_learn(training)
        self.operating_point = OperatingPoint()

    def learn_about(self, training: ImageTrainingData) -> None:
        # Seeded here, so that the head does not depend on what was built or drawn before.
        torch.manual_seed(training.seed)
        self._seed = training.seed
        self.build(len(training.classes), self.weights)
        rows = np.random.default_rng(training.seed).permutation(training.train_rows)
        self.background = torch.from_numpy(np.array(training.pixels[rows[:BACKGROUND_IMAGES]]))
        counts = torch.from_numpy(np.bincount(training.labels[rows])).float()
        self.loss_weights = counts.mean() / counts if self.class_weights == "balanced" else None
        self.sample_loss.prepare(len(training.classes))

    def forward(self, images: Tensor) -> Tensor:
        """Uncalibrated logits of images on 0..1, N x 3 x image_size x image_size."""
        views = self._views(images)
        return self.network(torch.cat(views)).unflatten(0, (len(views), -1)).mean(dim=0)

    def on_train_batch_start(self, batch: ImageBatch, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        # Dropout then depends on the position alone, so a resumed run repeats an unbroken one.
        seed = hash((self._seed, self.current_epoch, batch_idx, self.global_rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def training_step(self, batch: ImageBatch, batch_idx: int) -> Tensor:
        with training_batch_norm(self.trainer):
            losses = self._reported_losses(self._logits(batch), batch)
        return (losses * batch["weight"]).sum() * batch["scale"]

    def on_train_batch_end(self, outputs: Any, batch: ImageBatch, batch_idx: int) -> None:
        super().on_train_batch_end(outputs, batch, batch_idx)
        trainer = self.trainer
        # Not at the epoch's end, where the callbacks come before the model and would miss it.
        is_cut_short = (trainer.should_stop and can_stop_early(trainer)) or trainer.global_step == trainer.max_steps
        if is_cut_short or batch_idx + 1 >= trainer.num_training_batches:
            self.log(
                "train_loss", self._training_loss.finish_epoch(trainer), on_step=False, on_epoch=True, batch_size=1
            )

    def validation_step(self, batch: ImageBatch, batch_idx: int) -> None:
        logits = self._logits(batch)
        self._validation_scores.add(logits, self._losses(logits, batch["label"]), batch["label"], batch["weight"])

    def on_validation_epoch_end(self) -> None:
        self.log_dict(self._validation_scores.finish_epoch(self.trainer))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.parameters()}]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Frozen parameters have no gradient and are skipped, so one optimiser serves every stage.
        fused = self.device.type in ("cpu", "cuda") and not self.trainer.gradient_clip_val
        return torch.optim.AdamW(
            self.parameter_groups(), self.lr or self.default_lr, weight_decay=self.weight_decay, fused=fused or None
        )

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_save_checkpoint(checkpoint)
        # Only the trainer's own saving runs on all ranks.
        if "loops" in checkpoint and self.trainer.training:
            self._training_loss.save(self.trainer, checkpoint)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        require_trained_with(self.pooling, checkpoint["hyper_parameters"])
        super().on_load_checkpoint(checkpoint)
        if has_trainer(self):
            self._training_loss.restore(self.trainer, checkpoint)

    def own_state(self) -> dict[str, Any]:
        # Not a user's subclass that only trains otherwise, since the people who use the model may lack it.
        scorer_class = next(kind for kind in type(self).__mro__ if "field_scorer" in vars(kind))
        return {
            "scorer_class": f"{scorer_class.__module__}.{scorer_class.__name__}",
            "operating_point": self.operating_point.to_stored(),
            "backbone": self.backbone_config,
            "loss_weights": None if self.loss_weights is None else self.loss_weights.cpu(),
        }

    def restore_own_state(self, state: dict[str, Any]) -> None:
        self.operating_point = OperatingPoint.from_stored(state["operating_point"])
        self.backbone_config = state.get("backbone")
        self.loss_weights = state.get("loss_weights", self.loss_weights)
        self.sample_loss.prepare(len(self.classes))
        # Without the check of the image size, which a trained model can no longer change.
        self._create_network(len(self.classes), weights=None)

    def _create_network(self, n_classes: int, weights: str | None) -> None:
        if not hasattr(self, "network"):
            self.backbone_config = config = self.backbone_config or config_of(self.backbone_name)
            backbone = create_backbone(self.backbone_name, weights, self.image_size, self.drop_layers, config)
            self.backbone_name = self.hparams["backbone"] = name_without_path(self.backbone_name, config)
        elif self.network.head[-1].out_features != (1 if n_classes == 2 else n_classes):
            backbone = self.network.backbone
        else:
            return
        normalisation = normalisation_of(backbone)
        self.network = Network(backbone, normalisation, self.image_size, n_classes, self.dropout, self.pooling)

    def _views(self, images: Tensor) -> list[Tensor]:
        return orientations(images) if self.test_time_flips else [images]

    def _images(self, batch: ImageBatch) -> Tensor:
        """In training, they are augmented."""
        with hardware.autocast(self.device, None):
            images = to_images(batch["pixels"])
            return self.augmenter(images, batch["draws"]) if "draws" in batch else images

    def _logits(self, batch: ImageBatch) -> Tensor:
        return self.network(self._images(batch))

    def _reported_losses(self, logits: Tensor, batch: ImageBatch) -> Tensor:
        """Each training sample's loss, which also goes into `train_loss`."""
        losses = self._losses(logits, batch["label"])
        self._training_loss.add(losses, batch["weight"])
        return losses

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = self.sample_loss(logits, labels)
        if self.loss_weights is None:
            return losses
        self.loss_weights = self.loss_weights.to(labels.device)
        return losses * self.loss_weights[labels]
