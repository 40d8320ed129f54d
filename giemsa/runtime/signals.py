"""Signals that ask a job to stop. This module is light, so that they are caught from the first moment."""

import signal
import threading
from collections.abc import Callable
from types import FrameType

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]

Handler = Callable[[int, FrameType | None], object] | int | None


class Interrupted(BaseException):
    """The job stopped for a signal, at a point from which the same command resumes it."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = signal.Signals(number)


def stop_now(number: int, frame: FrameType | None) -> None:
    raise Interrupted(number)


def handle_stop_signals(handler: Handler) -> Callable[[], None]:
    """Install `handler`, and return the function that puts the earlier ones back."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in STOP_SIGNALS if on_main_thread}

    def restore() -> None:
        for number, previous in earlier.items():
            signal.signal(number, previous)

    return restore
