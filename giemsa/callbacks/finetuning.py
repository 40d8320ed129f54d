"""Freezing and unfreezing, with stages as data."""

import gc
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.lr_scheduler import LRScheduler

from giemsa.callbacks.base import JobCallback, callbacks_of
from giemsa.callbacks.scores import EpochScores, Scores
from giemsa.callbacks.stages import FreshOptimizer, Schedule, Stage, monitor_of, one_cycle, plateau
from giemsa.errors import UserError
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob, job_of
from giemsa.jobs.finishing import FinishingPlan
from giemsa.lightning_modules.averaging import restart_averaging
from giemsa.lightning_modules.base import Model, require_module
from giemsa.runs.settings import Settings, flatten
from giemsa.runtime.console import say
from giemsa.runtime.lightning_internals import check_after_validation
from giemsa.runtime.trainers import is_dev_run


@dataclass
class _Progress:
    """How far the current stage has come. Its scheduler is rebuilt from this on a resume."""

    stage: int = 0
    first_epoch: int = 0
    # Format 1 did not count them.
    steps: int | None = 0
    epochs: list[Scores] = field(default_factory=list)


class StagedFinetuning(JobCallback):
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
        if not 0 < plateau_factor <= 1:
            raise UserError("--finetuning.plateau_factor must be above 0, and 1 at most.")
        # The feature cache changes the speed only.
        self._shaping = {
            "stages": [asdict(stage) for stage in stages] or None,
            "merge_stages": merge_stages,
            "plateau_factor": plateau_factor,
            "plateau_patience": plateau_patience,
            "min_lr": min_lr,
            "freeze_batchnorm": freeze_batchnorm,
        }
        if merge_stages and stages:
            stages = [replace(stages[-1], epochs=sum(stage.epochs for stage in stages), lr=stages[0].lr)]
        self.stages, self.freeze_batchnorm, self.feature_cache = stages, freeze_batchnorm, feature_cache
        self.plateau_factor, self.plateau_patience, self.min_lr = plateau_factor, plateau_patience, min_lr
        self.progress = _Progress()
        self._schedule = Schedule()
        # `Optimization` sets it, in place of the stages' own schedules.
        self.lr_scheduler: Callable[..., LRScheduler] | None = None
        self._optimizer: FreshOptimizer | None = None
        self._entered: int | None = None
        self._cache_lines: list[str] = []
        self._scores = EpochScores()
        self._last_step = 0

    def trained_modules(self, model: Model) -> list[list[nn.Module]]:
        """The parts of the backbone that each stage trains."""
        return [
            [model.finetuned_backbone()]
            if stage.unfreeze == "all"
            else [require_module(model.finetuned_backbone(), name, "A stage") for name in stage.unfreeze]
            for stage in self.stages
        ]

    def check(self, job: AnyJob, purpose: Purpose) -> None:
        if purpose.learns and self.stages:
            job.model.finetuned_backbone()
            self.trained_modules(job.model)
            if job.trainer.min_epochs or job.trainer.min_steps:
                raise UserError(
                    "The stages say how long to train, not min_epochs or min_steps. Use a stage's patience."
                )
            if (job.trainer.max_epochs or 0) > (planned := sum(stage.epochs for stage in self.stages)):
                say(f"The stages end after {planned} epochs, before max_epochs. For more, lengthen finetuning.stages.")
        elif purpose.learns and job.trainer.max_epochs == -1 and job.trainer.max_steps < 0:
            raise UserError("Nothing says how long to train. Give finetuning.stages or --trainer.max_epochs.")

    def shaping_settings(self) -> Settings:
        return flatten(self._shaping, "finetuning")

    def add_step(self, plan: FinishingPlan) -> None:
        plan.training.stages = self.stages
        plan.training.freezes_batchnorm = self.freeze_batchnorm and bool(self.stages)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and self.stages:
            job_of(trainer).model.default_lr = self.stages[0].lr
            if trainer.global_step == 0:
                self.progress, self._scores = _Progress(), EpochScores()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.stages:
            return
        if len(trainer.optimizers) != 1 or trainer.lr_scheduler_configs:
            raise UserError(
                f"Stages set the rate of one optimiser, so {type(pl_module).__name__}.configure_optimizers must give "
                "only that. Give its scheduler as --lr_scheduler, or set --finetuning.stages null."
            )
        for stopper in callbacks_of(trainer, EarlyStopping):
            # At the epoch's end it would come after this callback, too late to end only the stage.
            check_after_validation(stopper)
        # Before a resume restores the optimiser, with the rates of its moment.
        self._optimizer, self._entered = FreshOptimizer(trainer.optimizers[0]), None
        self._limit_epochs(trainer)
        # Here and not later, since a loader may read ahead before training starts.
        if not self._finished:
            self._enter_stage(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.stages:
            self._set_modes(trainer)
            self._start_schedule(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.stages:
            self._enter_stage(trainer)
            self._set_modes(trainer)
            if trainer.current_epoch == self.progress.first_epoch:
                assert self._optimizer is not None
                self._optimizer.reset_state()
                restart_averaging(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self.stages:
            pl_module.log(
                "stage", float(self.progress.stage + 1), on_step=False, on_epoch=True, reduce_fx="max", batch_size=1
            )

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self.stages and trainer.global_step > self._last_step:
            self._last_step, self.progress.steps = trainer.global_step, (self.progress.steps or 0) + 1
            self._schedule.after_step()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._scores.after_validation(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.stages:
            return
        progress, model = self.progress, job_of(trainer).model
        progress.epochs.append(scores := self._scores.finish_epoch(trainer))
        if self._schedule.monitor is not None:
            self._scores.require(self._schedule.monitor, scores, "The scheduler")
        self._schedule.after_epoch(scores)
        next_epoch = trainer.current_epoch + 1
        stage = self.stages[progress.stage]
        is_complete = next_epoch - progress.first_epoch >= stage.epochs
        if _take_over_early_stop(trainer) or stage.is_out_of_patience(model, progress.epochs) or is_complete:
            self.progress = _Progress(progress.stage + 1, next_epoch)
            self._limit_epochs(trainer)
            if not self._finished:
                self._start_schedule(trainer)

    def state_dict(self) -> dict[str, Any]:
        return {"progress": asdict(self.progress), "scores": asdict(self._scores)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.progress, self._scores = _Progress(**state_dict["progress"]), EpochScores(**state_dict["scores"])

    @property
    def _finished(self) -> bool:
        return self.progress.stage >= len(self.stages)

    def _limit_epochs(self, trainer: Trainer) -> None:
        planned = self.progress.first_epoch + sum(stage.epochs for stage in self.stages[self.progress.stage :])
        limit = trainer.max_epochs
        trainer.fit_loop.max_epochs = planned if limit is None or limit < 0 else min(limit, planned)

    def _start_schedule(self, trainer: Trainer) -> None:
        """Give the optimiser the stage's rates and a fresh scheduler, and bring that to where the stage stands."""
        progress, optimizer, model = self.progress, trainer.optimizers[0], job_of(trainer).model
        stage = self.stages[progress.stage]
        steps_an_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        assert self._optimizer is not None
        self._optimizer.reset_rates(stage, self.stages[0])
        self._schedule = Schedule()
        if self.lr_scheduler is not None:
            scheduler = self.lr_scheduler(optimizer)
            self._schedule = Schedule(scheduler, monitor=monitor_of(scheduler, model))
        elif stage.schedule == "one_cycle":
            self._schedule = one_cycle(optimizer, stage.epochs * steps_an_epoch)
        elif stage.schedule == "plateau" and self.plateau_factor < 1:
            self._schedule = plateau(optimizer, model, self.plateau_factor, self.plateau_patience, self.min_lr)
        if progress.steps is None:
            progress.steps = trainer.global_step - progress.first_epoch * steps_an_epoch
        for _ in range(progress.steps):
            self._schedule.after_step()
        for scores in progress.epochs:
            self._schedule.after_epoch(scores)
        self._last_step = trainer.global_step

    def _enter_stage(self, trainer: Trainer) -> None:
        index, job = self.progress.stage, job_of(trainer)
        if self._entered == index:
            return
        self._entered, trained = index, self.trained_modules(job.model)
        job.model.finetuned_backbone().requires_grad_(False)
        for module in trained[index]:
            module.requires_grad_(True)
        job.model.zero_grad()
        # The cache would take in every image, those of the test too.
        caches = self.feature_cache and not is_dev_run(trainer)
        if caches and (lines := job.enter_stage(trained, index)) != self._cache_lines:
            say("\n".join(lines))
            self._cache_lines = lines
        if isinstance(trainer.strategy, DDPStrategy):
            # DDP synchronises only what trained when it wrapped the model, so it must wrap it again.
            trainer.strategy.model = job.model
            gc.collect()
            trainer.strategy.configure_ddp()

    def _set_modes(self, trainer: Trainer) -> None:
        model = job_of(trainer).model
        model.train()
        model.finetuned_backbone().eval()
        for module in self.trained_modules(model)[self.progress.stage]:
            module.train()
        if self.freeze_batchnorm:
            for module in model.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()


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
