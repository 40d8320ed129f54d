"""A stage of training, and the torch scheduler that moves its learning rate."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Literal

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

SMALLEST_IMPROVEMENT = 1e-4
_WARM_UP_SHARE = 0.15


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
class Schedule:
    """A scheduler with its pace: `ticks_a_step` of its steps for each of the optimiser's, or with 0 one an epoch."""

    scheduler: LRScheduler | None = None
    ticks_a_step: int = 0

    def after_step(self) -> None:
        for _ in range(self.ticks_a_step):
            self._tick()

    def after_epoch(self, monitored: float | None) -> None:
        """`monitored` is None after an epoch without validation."""
        if isinstance(self.scheduler, ReduceLROnPlateau):
            if monitored is not None:
                self.scheduler.step(monitored)
        elif not self.ticks_a_step:
            self._tick()

    def _tick(self) -> None:
        if self.scheduler is not None:
            # A resumed stage repeats its scheduler's steps, without the optimiser's.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
                self.scheduler.step()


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
