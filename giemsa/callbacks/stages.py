"""A stage of training, and the torch scheduler that moves its learning rate."""

import math
import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Literal

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

from giemsa.callbacks.scores import Scores
from giemsa.errors import format_series
from giemsa.lightning_modules.base import Model
from giemsa.report.wording import format_count

SMALLEST_IMPROVEMENT = 1e-4
_WARM_UP_SHARE = 0.15
_SCHEDULES = {
    "one_cycle": "a one-cycle schedule [@one_cycle] and a peak learning rate of {:.3g}",
    "plateau": "an initial learning rate of {:.3g}",
    "constant": "a learning rate of {:.3g}",
}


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

    def describe(self, rates: Sequence[float], lr: float, scheduler: str) -> str:
        """For a methods paragraph, given the rate of each epoch that ran, and any scheduler that replaced its own."""
        schedule = _SCHEDULES[self.schedule].format(lr)
        if scheduler:
            schedule = f"an initial learning rate of {lr:.3g} under {scheduler}"
        elif self.schedule == "plateau" and len(set(rates)) > 1:
            schedule += f" that fell on plateaus to {rates[-1]:.3g}"
        planned = f" (of {self.epochs} planned)" if len(rates) < self.epochs else ""
        layers = "all layers" if self.unfreeze == "all" else format_series(["the head", *self.unfreeze])
        return f"{format_count(len(rates), 'epoch')}{planned} of {layers}, with {schedule}"

    def is_out_of_patience(self, model: Model, epochs: list[Scores]) -> bool:
        if self.patience is None:
            return False
        monitor, sign = progress_metric(model), 1 if model.mode == "min" else -1
        best, epochs_since_best = math.inf, 0
        for loss in (sign * scores[monitor] for scores in epochs if monitor in scores):
            if loss < best - SMALLEST_IMPROVEMENT:
                best, epochs_since_best = loss, 0
            else:
                epochs_since_best += 1
        return epochs_since_best >= max(self.patience, 1)


@dataclass
class Schedule:
    """A scheduler with its pace: `ticks_a_step` of its steps for each of the optimiser's, or with 0 one an epoch."""

    scheduler: LRScheduler | None = None
    ticks_a_step: int = 0
    # The score in which a plateau is looked for.
    monitor: str | None = None

    def after_step(self) -> None:
        for _ in range(self.ticks_a_step):
            self._tick()

    def after_epoch(self, scores: Scores) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            # An epoch may have had no validation.
            if self.monitor in scores:
                self.scheduler.step(scores[self.monitor])
        elif not self.ticks_a_step:
            self._tick()

    def _tick(self) -> None:
        if self.scheduler is not None:
            # A resumed stage repeats its scheduler's steps, without the optimiser's.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
                self.scheduler.step()


def progress_metric(model: Model) -> str:
    """What shows a plateau, also for a model that keeps its last epoch."""
    return model.monitor or "val_loss"


def monitor_of(scheduler: LRScheduler, model: Model) -> str | None:
    """LightningCLI's ReduceLROnPlateau names a metric. torch's own follows the model's."""
    return getattr(scheduler, "monitor", progress_metric(model)) if isinstance(scheduler, ReduceLROnPlateau) else None


def plateau(optimizer: Optimizer, model: Model, factor: float, patience: int, min_lr: float) -> Schedule:
    # torch waits one epoch longer than its patience.
    scheduler = ReduceLROnPlateau(
        optimizer,
        model.mode,
        factor,
        patience=patience - 1,
        threshold=SMALLEST_IMPROVEMENT,
        threshold_mode="abs",
        min_lr=min_lr,
        eps=0,
    )
    return Schedule(scheduler, monitor=progress_metric(model))


class FreshOptimizer:
    """An optimiser's settings and state as it was built, which each stage starts from."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._groups = [{name: group[name] for name in group.keys() - {"params"}} for group in optimizer.param_groups]
        # Adagrad, for one, has a state before its first step.
        self._state = {weights: deepcopy(state) for weights, state in optimizer.state.items()}

    def reset_state(self) -> None:
        self._optimizer.state.clear()
        self._optimizer.state.update({weights: deepcopy(state) for weights, state in self._state.items()})

    def reset_rates(self, stage: Stage, first: Stage) -> None:
        """The rate that a group was built with is its rate in the first stage, and scales the others."""
        for group, built in zip(self._optimizer.param_groups, self._groups, strict=True):
            rate = stage.lr * (built["lr"] / first.lr)
            group.update(built, lr=rate, initial_lr=rate)


def one_cycle(optimizer: Optimizer, steps: int) -> Schedule:
    """It ticks twice a step, so that each step has the rate at its middle, and not even the last has a rate of 0."""
    ticks = 2 * steps + 1
    scheduler = OneCycleLR(
        optimizer,
        [group["lr"] for group in optimizer.param_groups],
        total_steps=ticks,
        pct_start=(_WARM_UP_SHARE * (ticks - 1) + 1) / ticks,
        cycle_momentum=False,
        final_div_factor=math.inf,
    )
    Schedule(scheduler, ticks_a_step=1).after_step()
    return Schedule(scheduler, ticks_a_step=2)
