"""An optimiser and a scheduler of the user's choice, in place of the model's."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

from giemsa.callbacks.base import JobCallback, callbacks_of
from giemsa.callbacks.finetuning import StagedFinetuning
from giemsa.callbacks.monitor import Monitor, require_direction
from giemsa.callbacks.scores import EpochScores
from giemsa.callbacks.stages import Schedule, Stage, monitor_of
from giemsa.errors import UserError
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob, job_of
from giemsa.jobs.finishing import FinishingPlan
from giemsa.lightning_modules.base import Model
from giemsa.runs.settings import Settings, flatten
from giemsa.runtime.console import say

_WRONG_ARGUMENTS = (TypeError, ValueError, KeyError, RuntimeError, AttributeError)


class Optimization(JobCallback):
    """Replaces the model's optimiser, or adds a scheduler, or both. With stages, each one starts them afresh.

    Args:
        optimizer: A class, or a `functools.partial` of one. Without an `lr` it gets the model's or the stages'.
        lr_scheduler: The same for a scheduler, which steps once an epoch. It replaces the stages' schedules.
    """

    def __init__(
        self,
        optimizer: Callable[..., Optimizer] | None = None,
        lr_scheduler: Callable[..., LRScheduler] | None = None,
    ) -> None:
        self.optimizer = None if optimizer is None else partial(optimizer)
        self.lr_scheduler = None if lr_scheduler is None else partial(lr_scheduler)
        self._scores = EpochScores()
        self._plateaus: list[tuple[LRSchedulerConfig, int]] = []

    def check(self, job: AnyJob, purpose: Purpose) -> None:
        if not (purpose.learns and (self.optimizer or self.lr_scheduler)):
            return
        model, stages = job.model, _stages_of(job.trainer)
        if model.trains_in_one_step:
            raise UserError(f"{type(model).__name__} is fitted in one step, and takes no optimizer or lr_scheduler.")
        optimizer = self._create_optimizer(model, stages) if self.optimizer else AdamW(model.parameters())
        if self.lr_scheduler is not None:
            self._try_scheduler(model, optimizer, stages)
        for name in model.optimizer_settings if self.optimizer else ():
            if value := getattr(model, name):
                say(f"The optimizer replaces the model's own, so model.{name} ({value}) gives way to optimizer.{name}.")
        # Lightning looks for this method before any `setup`.
        self._replace_configure_optimizers(model)

    def shaping_settings(self) -> Settings:
        chosen = {"optimizer": self.optimizer, "lr_scheduler": self.lr_scheduler}
        return flatten({name: factory and _describe(factory) for name, factory in chosen.items()})

    def add_step(self, plan: FinishingPlan) -> None:
        plan.training.scheduler = _describe(self.lr_scheduler)["class_path"] if self.lr_scheduler else ""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and (self.optimizer or self.lr_scheduler):
            self._replace_configure_optimizers(job_of(trainer).model)
            for finetuning in callbacks_of(trainer, StagedFinetuning):
                finetuning.lr_scheduler = self.lr_scheduler

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning steps these after the epoch's checkpoint, and not at all in a resumed epoch, so they are taken over.
        configs = trainer.lr_scheduler_configs if pl_module.automatic_optimization else []
        self._plateaus = [(one, one.frequency) for one in configs if one.reduce_on_plateau and one.interval == "epoch"]
        for config, _ in self._plateaus:
            config.frequency = sys.maxsize

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._scores.after_validation(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = self._scores.finish_epoch(trainer)
        for config, frequency in self._plateaus:
            assert config.monitor is not None
            if config.strict:
                self._scores.require(config.monitor, scores, "The scheduler", not trainer.enable_validation)
            if config.monitor in scores and (trainer.current_epoch + 1) % frequency == 0:
                pl_module.lr_scheduler_step(config.scheduler, scores[config.monitor])

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.optimizer or self.lr_scheduler:
            vars(pl_module).pop("configure_optimizers", None)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._scores)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._scores = EpochScores(**state_dict)

    def _replace_configure_optimizers(self, model: Model) -> None:
        # As LightningCLI does, but not before it is called: the network is built once the classes are known.
        model.configure_optimizers = partial(self._configure_optimizers, model)  # type: ignore[method-assign]

    def _configure_optimizers(self, model: Model) -> Any:
        stages = _stages_of(model.trainer)
        optimizer = self._create_optimizer(model, stages) if self.optimizer else type(model).configure_optimizers(model)
        if self.lr_scheduler is None:
            return optimizer
        if not isinstance(optimizer, Optimizer):
            raise UserError(
                f"{type(model).__name__}.configure_optimizers gives more than an optimiser, so it cannot take "
                "--lr_scheduler alone. Give --optimizer too."
            )
        if stages:
            return optimizer
        scheduler = self.lr_scheduler(optimizer)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "monitor": monitor_of(scheduler, model)},
        }

    def _create_optimizer(self, model: Model, stages: list[Stage]) -> Optimizer:
        assert self.optimizer is not None
        given, models = self.optimizer.keywords.get("lr"), getattr(model, "lr", None)
        if None not in (given, models) and given != models:
            raise UserError(f"--optimizer.lr is {given} and --model.lr is {models}. Give only one of them.")
        rate = given or models or (stages[0].lr if stages else None)
        # A function of the user's own chooses its own rate.
        settings = {"lr": rate} if rate is not None and isinstance(self.optimizer.func, type) else {}
        try:
            return self.optimizer(model.parameters(), **settings)
        except _WRONG_ARGUMENTS as error:
            raise UserError(f"The optimizer cannot be built: {error}") from error

    def _try_scheduler(self, model: Model, optimizer: Optimizer, stages: list[Stage]) -> None:
        assert self.lr_scheduler is not None
        try:
            scheduler = self.lr_scheduler(optimizer)
            Schedule(scheduler).after_epoch({})
        except _WRONG_ARGUMENTS as error:
            raise UserError(f"The lr_scheduler cannot be built: {error}") from error
        if isinstance(scheduler, OneCycleLR):
            raise UserError("An lr_scheduler steps once an epoch. For OneCycleLR, give a stage `schedule: one_cycle`.")
        if isinstance(scheduler, ReduceLROnPlateau) and (name := monitor_of(scheduler, model)):
            require_direction(model, Monitor(name, scheduler.mode), "The lr_scheduler")


def _stages_of(trainer: Trainer) -> list[Stage]:
    return [stage for finetuning in callbacks_of(trainer, StagedFinetuning) for stage in finetuning.stages]


def _describe(factory: partial[Any]) -> Settings:
    """Without the addresses of functions, which change with every process."""
    settings = {"class_path": factory.func, **factory.keywords}
    return {name: getattr(value, "__qualname__", value) for name, value in settings.items()}
