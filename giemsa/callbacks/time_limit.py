"""The trainer's `max_time`, as a pause. Lightning's Timer would end the run, and again at once on every resume."""

import time

from lightning import Trainer
from lightning.pytorch.callbacks import Timer

from giemsa.runtime.trainers import callbacks_of


class TimeLimit:
    """It takes the Timers' durations while it runs, and each run starts with the whole of them."""

    def __init__(self) -> None:
        self._durations: list[tuple[Timer, float]] = []
        self._started = 0.0

    def take_over(self, trainer: Trainer) -> None:
        self.hand_back()
        self._durations = [
            (timer, timer._duration) for timer in callbacks_of(trainer, Timer) if timer._duration is not None
        ]
        for timer, _ in self._durations:
            timer._duration = None

    def start(self) -> None:
        self._started = time.monotonic()

    def is_over(self, at_epoch_end: bool) -> bool:
        elapsed = time.monotonic() - self._started
        return any(elapsed >= limit for timer, limit in self._durations if at_epoch_end or timer._interval == "step")

    def hand_back(self) -> None:
        for timer, duration in self._durations:
            timer._duration = duration
        self._durations = []
