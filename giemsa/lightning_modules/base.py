"""What every model declares, and what makes its checkpoint the whole model."""

import io
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from giemsa import checkpoint as checkpoints
from giemsa.batches import Outputs
from giemsa.checkpoint import Checkpoint
from giemsa.errors import UserError, format_list
from giemsa.evaluation.decision import Decision
from giemsa.inputs import Inputs, TrainingData
from giemsa.lightning_modules import averaging
from giemsa.lightning_modules.epoch_metrics import ValidationScores
from giemsa.lightning_modules.trainer_checks import refuse_unsupported
from giemsa.migration import migrate_checkpoint
from giemsa.runs.provenance import Provenance, provenance_of
from giemsa.runs.settings import Settings
from giemsa.runtime.lightning_internals import is_logging_step
from giemsa.runtime.ranks import gather_from_ranks


class Model(LightningModule, ABC):
    """A model that declares what it needs, and carries its settings and the record of its data."""

    # The import path of its `giemsa.jobs.base.Job`.
    job: ClassVar[str]
    # The same for data that `is_reviewed`.
    reviewed_job: ClassVar[str]
    # The logged metric that chooses the best epoch; with None it is the last one.
    monitor: str | None = "val_loss"
    mode: Literal["min", "max"] = "min"
    # Other metrics that it logs and that could choose it, each with its mode.
    metric_modes: ClassVar[Mapping[str, str]] = {}
    # Trainer settings that it cannot do without, and the sentence that explains them.
    trainer_arguments: ClassVar[Mapping[str, str | int]] = {}
    trainer_arguments_reason: ClassVar[str] = ""
    # With nothing to save between steps, a signal stops it at once.
    trains_in_one_step: ClassVar[bool] = False
    # Its arguments that may change when it is fine-tuned. All others are fixed by its weights.
    training_settings: ClassVar[tuple[str, ...]] = ()
    # Its arguments that only its own optimiser reads.
    optimizer_settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        super().__init__()
        self.classes: list[str] = []
        self.provenance: Provenance | None = None
        # The settings that `test`, `predict` and `explain` start from, and those of them that are not shared.
        self.run_config: Settings = {}
        self.private_config: Settings = {}
        # For `configure_optimizers`, where the user gives no rate. Stages set it to their first one's.
        self.default_lr = 1e-3
        self.is_trained = False
        # Training samples that SHAP and LIME compare with.
        self.background: Tensor | None = None
        # Counts and test metrics, for the model card.
        self.card: dict[str, Any] = {}
        # False while a callback measures the test, so that there is one set of figures.
        self.logs_test_scores = True
        self._is_prepared = False

    @property
    def title(self) -> str:
        """A few words that name the model."""
        return type(self).__name__

    @property
    def inputs(self) -> Inputs:
        """What a data module must know of this model."""
        return Inputs(tuple(self.classes), self.provenance)

    @property
    def settings(self) -> Settings:
        """Its arguments in plain types, for a run that has no config."""
        return dict(self.hparams)

    @property
    def fingerprint(self) -> str:
        """The same for models that make the same predictions."""
        return checkpoints.fingerprint_of(self.to_checkpoint())

    @property
    def mark(self) -> str:
        """A short form of that for a table, which no spreadsheet takes for a number."""
        return f"m{self.fingerprint[:7]}"

    def gives_way_to(self, trained: type) -> bool:
        """Whether a model of the class `trained` keeps that class when a preset that names this one fine-tunes it."""
        return type(self) in trained.__mro__[1:]

    def ensemble_task(self) -> dict[str, object]:
        """What it must have in common with the other members of an ensemble, starting with its kind."""
        raise UserError(f"The calls of a {type(self).__name__} cannot be averaged, so it cannot be in an ensemble.")

    @abstractmethod
    def predict_step(self, batch: Any, batch_idx: int = 0) -> Outputs:
        """Outputs in full precision with one entry for each sample, which the job turns into rows."""

    def test_step(self, batch: Any, batch_idx: int) -> Outputs:
        return self.predict_step(batch, batch_idx)

    def learn_about(self, training: Any) -> None:
        """Take from its data module's `TrainingData` what training needs, and build the network for it."""

    def own_state(self) -> dict[str, Any]:
        """What the subclass needs beyond its weights, in plain types and tensors."""
        return {}

    def restore_own_state(self, state: dict[str, Any]) -> None:
        """The reverse of `own_state`. It runs before the weights are loaded."""

    def finetuned_backbone(self) -> nn.Module:
        """The part of which stages freeze and unfreeze layers."""
        raise UserError(f"{type(self).__name__} has no backbone to fine-tune. Use one preset, or set no stages.")

    def prepare_to_learn(self, training: TrainingData) -> None:
        """Once for each fit, however often it is called."""
        if not self._is_prepared:
            self.learn_about(training)
            self.classes, self._is_prepared = list(training.classes), True
            self.remember(training)
        self.card = {}

    def remember(self, training: TrainingData) -> None:
        """Add the training and validation samples to those that the model may not be tested on."""
        earlier = self.provenance or Provenance(is_partial=self.is_trained)
        learned = earlier.after_learning_from(training.samples, training.signatures, training.path)
        self.provenance = replace(learned, data_settings=training.settings)

    def check_trainer(self, trainer: Trainer) -> None:
        """Refuse the settings and callbacks that this model cannot be trained with."""
        refuse_unsupported(trainer, type(self).__name__ if self.trains_in_one_step else None)

    def configure_callbacks(self) -> Sequence[Callback] | Callback:
        # The only hook that comes before the callbacks' own `setup`, where some of them would crash.
        if self.trainer.state.fn == "fit":
            self.check_trainer(self.trainer)
        # By name, since the callbacks lie above the models.
        return pkgutil.resolve_name("giemsa.callbacks.tracking.missing_callbacks")(self.trainer)

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.check_trainer(self.trainer)
            self.prepare_to_learn(self.trainer.datamodule.training_data())  # type: ignore[attr-defined]
            averaging.start_averaging(self.trainer)
        for logger in self.trainer.loggers if self.trainer.enable_autolog_hparams and stage != "predict" else ():
            logger.log_hyperparams(self.run_config or self.settings)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if is_logging_step(self.trainer) and self.trainer.optimizers:
            self.log("lr_step", float(self.trainer.optimizers[0].param_groups[0]["lr"]))

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if is_logging_step(self.trainer) and isinstance(outputs, Mapping) and "loss" in outputs:
            # Each rank's loss is scaled so that their mean is that of the global batch.
            loss = gather_from_ranks(self.trainer, outputs["loss"].float()).mean()
            self.log("train_loss_step", loss * self.trainer.accumulate_grad_batches)

    def on_validation_start(self) -> None:
        averaging.refresh_empty_average(self.trainer)

    def on_train_epoch_end(self) -> None:
        averaging.refresh_empty_average(self.trainer)

    def teardown(self, stage: str) -> None:
        self._is_prepared = False
        averaging.end_averaging(self.trainer)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        if isinstance(checkpoint_path, str | Path) and "://" not in str(checkpoint_path):
            # Lightning builds the model from the stored settings before any hook could migrate them.
            checkpoint = migrate_checkpoint(checkpoints.load(Path(checkpoint_path).expanduser()))
            torch.save(checkpoint, checkpoint_path := io.BytesIO())
            checkpoint_path.seek(0)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def to_checkpoint(self, weights: Mapping[str, Tensor] | None = None) -> Checkpoint:
        """The model without the trainer's state. Unlike the trainer's own saving, this needs no other rank."""
        checkpoint = {
            "state_dict": {name: tensor.cpu() for name, tensor in (weights or self.state_dict()).items()},
            "hyper_parameters": dict(self.hparams),
            "pytorch-lightning_version": version("lightning"),
        }
        self.on_save_checkpoint(checkpoint)
        return checkpoint

    def restore(self, checkpoint: Checkpoint) -> None:
        self.on_load_checkpoint(checkpoint)
        self.load_state_dict(checkpoint["state_dict"])

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        # Lightning asks no callback about a checkpoint that holds only weights.
        if "loops" in checkpoint and "callbacks" not in checkpoint:
            checkpoint["state_dict"] = averaging.validated_weights(self.trainer)
        checkpoint[checkpoints.KEY] = {
            "format_version": checkpoints.FORMAT_VERSION,
            "config": self.run_config,
            "classes": self.classes,
            "card": self.card,
            "model": self.own_state(),
            "private": {
                "provenance": vars(self.provenance) if self.provenance else None,
                "config": self.private_config,
                "background": self.background,
            },
        }

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        entry = migrate_checkpoint(checkpoint)[checkpoints.KEY]
        self.card, self.background = entry["card"], entry["private"].get("background")
        self.classes, self.provenance, self.is_trained = entry["classes"], provenance_of(checkpoint), True
        if not self.run_config:
            self.run_config, self.private_config = entry["config"], entry["private"].get("config", {})
        self.restore_own_state(entry["model"])


class Classifier(Model):
    """A model whose `predict_step` gives `logits` (N x classes), and that carries their calibration."""

    def __init__(self) -> None:
        super().__init__()
        self.decision = Decision()
        self._test_scores = ValidationScores()

    def test_step(self, batch: Any, batch_idx: int) -> Outputs:
        outputs = super().test_step(batch, batch_idx)
        if self.logs_test_scores:
            self._test_scores.add(outputs["logits"], torch.zeros_like(batch["weight"]), batch["label"], batch["weight"])
        return outputs

    def on_test_epoch_end(self) -> None:
        if self.logs_test_scores:
            self.log_dict(self._test_scores.finish_test(self.trainer, self.decision))

    def ensemble_task(self) -> dict[str, object]:
        # Of two classes the order says which is positive. More than two are joined by their names.
        classes = self.classes if len(self.classes) == 2 else sorted(self.classes)
        return {"kind": self.job.rpartition(".")[2].removesuffix("Job"), "classes": classes}

    def prepare_to_learn(self, training: TrainingData) -> None:
        super().prepare_to_learn(training)
        self.decision = Decision()

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[checkpoints.KEY]["decision"] = asdict(self.decision)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.decision = Decision(**checkpoint[checkpoints.KEY]["decision"])
        super().on_load_checkpoint(checkpoint)


def require_module(backbone: nn.Module, name: str, setting: str) -> nn.Module:
    try:
        return backbone.get_submodule(name)
    except AttributeError as error:
        children = format_list((child for child, _ in backbone.named_children()), 30)
        raise UserError(f"{setting} names '{name}', which the backbone lacks. It has: {children}.") from error
