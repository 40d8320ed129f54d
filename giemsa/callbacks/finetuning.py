"""Freezing and unfreezing, with stages as data."""

import gc
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from giemsa.callbacks.context import callbacks_of
from giemsa.callbacks.feature_cache import FeatureCache
from giemsa.errors import UserError
from giemsa.lightning_modules import ImageClassifier
from giemsa.lightning_modules.backbones import require_module

_WARM_UP_SHARE = 0.15
_SMALLEST_IMPROVEMENT = 1e-4


@dataclass
class Stage:
    """One stage of training. It starts at its own rate, with fresh optimiser and scheduler state.

    Args:
        epochs: How long it lasts at most.
        lr: Its learning rate; the peak, for `one_cycle`.
        unfreeze: Modules of the backbone that train beside the head, or `all`.
        schedule: How the rate changes within the stage.
        patience: End the stage after this many epochs without a better validation loss.
    """

    epochs: int
    lr: float
    unfreeze: Literal["all"] | list[str] = field(default_factory=list)
    schedule: Literal["plateau", "one_cycle", "constant"] = "plateau"
    patience: int | None = None


@dataclass
class _Progress:
    stage: int = 0
    first_epoch: int = 0
    best_loss: float = math.inf
    epochs_since_best: int = 0
    rate_factor: float = 1.0


class StagedFinetuning(Callback):
    """Trains the head and chosen parts of the backbone, stage by stage. What is frozen stays bit-identical.

    Args:
        stages: The stages, in order.
        merge_stages: Train the last stage's layers for all the epochs, at the first stage's rate.
        plateau_factor: On a plateau the rate is multiplied by this.
        plateau_patience: Epochs without a better validation loss that make a plateau.
        min_lr: The floor of the plateau schedule.
        freeze_batchnorm: Keep BatchNorm's statistics fixed in the layers that train, too.
        feature_cache: Compute what crosses the frozen cut once, where that gives the same training.
    """

    def __init__(
        self,
        stages: list[Stage] | None = None,
        merge_stages: bool = False,
        plateau_factor: float = 0.1,
        plateau_patience: int = 2,
        min_lr: float = 1e-7,
        freeze_batchnorm: bool = False,
        feature_cache: bool = True,
    ) -> None:
        stages = stages or []
        if any(stage.epochs < 1 or not stage.lr > 0 for stage in stages) or plateau_patience < 1:
            raise UserError("Each stage needs 1 epoch or more and a rate above 0, and plateau_patience is 1 or more.")
        if merge_stages and stages:
            stages = [replace(stages[-1], epochs=sum(stage.epochs for stage in stages), lr=stages[0].lr)]
        self.stages, self.freeze_batchnorm = stages, freeze_batchnorm
        self.plateau_factor, self.plateau_patience, self.min_lr = plateau_factor, plateau_patience, min_lr
        self.feature_cache = FeatureCache() if feature_cache else None
        self.progress = _Progress()
        # The stage of the epoch that runs or has just run, counted from 1.
        self.stage_number = 1
        self._applied: int | None = None

    def trained_modules(self, model: ImageClassifier) -> list[list[nn.Module]]:
        """The parts of the backbone that each stage trains."""
        backbone = model.network.backbone
        return [
            [backbone]
            if stage.unfreeze == "all"
            else [require_module(backbone, name, "A stage") for name in stage.unfreeze]
            for stage in self.stages
        ]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and self.stages and not isinstance(pl_module, ImageClassifier):
            raise UserError("Fine-tuning stages are for image models. Use one preset, or set finetuning.stages to [].")

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.stages:
            return
        for stopper in callbacks_of(trainer, EarlyStopping):
            # At the epoch's end it would come after this callback, too late to end only the stage.
            stopper._check_on_train_epoch_end = False
        self._applied = None
        self._limit_epochs(trainer)
        # Here and not later, since a loader may read ahead before training starts.
        if not self._finished:
            self._enter_stage(trainer, pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.stages:
            self._set_modes(pl_module)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.stages:
            return
        self._enter_stage(trainer, pl_module)
        self._set_modes(pl_module)
        if trainer.current_epoch == self.progress.first_epoch:
            trainer.optimizers[0].state.clear()

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if not self.stages:
            return
        stage = self.stages[self.progress.stage]
        peak = stage.lr * (pl_module.lr / self.stages[0].lr if pl_module.lr else 1)
        rate = max(peak * self.progress.rate_factor, min(self.min_lr, peak))
        if stage.schedule == "one_cycle":
            epochs = (
                trainer.current_epoch - self.progress.first_epoch + (batch_idx + 0.5) / trainer.num_training_batches
            )
            rate = peak * _one_cycle(epochs / stage.epochs)
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = rate

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.stages:
            return
        progress, stage = self.progress, self.stages[self.progress.stage]
        if (loss := trainer.callback_metrics.get("val_loss")) is not None:
            improved = float(loss) < progress.best_loss - _SMALLEST_IMPROVEMENT
            progress.best_loss = float(loss) if improved else progress.best_loss
            progress.epochs_since_best = 0 if improved else progress.epochs_since_best + 1
            if stage.schedule == "plateau" and not improved and progress.epochs_since_best % self.plateau_patience == 0:
                progress.rate_factor *= self.plateau_factor
        out_of_patience = stage.patience is not None and progress.epochs_since_best >= max(stage.patience, 1)
        next_epoch = trainer.current_epoch + 1
        if _take_over_early_stop(trainer) or out_of_patience or next_epoch - progress.first_epoch >= stage.epochs:
            self.progress = _Progress(progress.stage + 1, next_epoch)
            self._limit_epochs(trainer)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.progress)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.progress = _Progress(**state_dict)

    @property
    def _finished(self) -> bool:
        return self.progress.stage >= len(self.stages)

    def _limit_epochs(self, trainer: Trainer) -> None:
        planned = self.progress.first_epoch + sum(stage.epochs for stage in self.stages[self.progress.stage :])
        limit = trainer.max_epochs
        trainer.fit_loop.max_epochs = planned if limit is None or limit < 0 else min(limit, planned)

    def _enter_stage(self, trainer: Trainer, model: Any) -> None:
        index = self.progress.stage
        if self._applied == index:
            return
        self._applied, self.stage_number = index, index + 1
        trained = self.trained_modules(model)
        model.network.backbone.requires_grad_(False)
        for module in trained[index]:
            module.requires_grad_(True)
        model.zero_grad()
        if self.feature_cache:
            self.feature_cache.serve(trainer, model, trained, index)
        if isinstance(trainer.strategy, DDPStrategy):
            # DDP synchronises only what trained when it wrapped the model, so it must wrap it again.
            trainer.strategy.model = model
            gc.collect()
            trainer.strategy.configure_ddp()

    def _set_modes(self, model: Any) -> None:
        model.train()
        model.network.backbone.eval()
        for module in self.trained_modules(model)[self.progress.stage]:
            module.train()
        if self.freeze_batchnorm:
            for module in model.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()


def _one_cycle(done: float) -> float:
    """The share of the peak rate: a cosine up from a twenty-fifth, then a cosine down to nothing."""
    if done < _WARM_UP_SHARE:
        return 0.04 + 0.96 * math.sin(math.pi / 2 * done / _WARM_UP_SHARE) ** 2
    return math.cos(math.pi / 2 * (done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE)) ** 2


def _take_over_early_stop(trainer: Trainer) -> bool:
    """Whether Lightning's EarlyStopping asks for a stop. It ends the stage, and starts afresh in the next."""
    stoppers = [stopper for stopper in callbacks_of(trainer, EarlyStopping) if stopper.stopping_reason_message]
    if not (trainer.should_stop and stoppers):
        return False
    trainer.should_stop = False
    for stopper in stoppers:
        stopper.wait_count, stopper.stopping_reason_message = 0, None
        stopper.best_score = stopper.best_score.new_tensor(math.inf if stopper.mode == "min" else -math.inf)
    return True
