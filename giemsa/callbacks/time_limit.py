"""The trainer's `max_time`, as a pause. Lightning's Timer would end the run, and again at once on every resume."""

import time

from lightning import Trainer
from lightning.pytorch.callbacks import Timer

from giemsa.runtime.lightning_internals import checks_every_step, swap_duration
from giemsa.runtime.trainers import callbacks_of


class TimeLimit:
    """It takes the Timers' durations while it runs, and each run starts with the whole of them."""

    def __init__(self) -> None:
        self._durations: list[tuple[Timer, float]] = []
        self._started = 0.0

    def take_over(self, trainer: Trainer) -> None:
        self.hand_back()
        for timer in callbacks_of(trainer, Timer):
            if (duration := swap_duration(timer, None)) is not None:
                self._durations.append((timer, duration))

    def start(self) -> None:
        self._started = time.monotonic()

    def is_over(self, at_epoch_end: bool) -> bool:
        elapsed = time.monotonic() - self._started
        return any(elapsed >= limit for timer, limit in self._durations if at_epoch_end or checks_every_step(timer))

    def hand_back(self) -> None:
        for timer, duration in self._durations:
            swap_duration(timer, duration)
        self._durations = []
