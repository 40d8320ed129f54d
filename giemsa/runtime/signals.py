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


# Python runs handlers on the main thread alone, so those of other threads wait here for `relay_to_threads`.
_thread_handlers: dict[threading.Thread, Handler] = {}
_notified_threads: set[threading.Thread] = set()


def handle_stop_signals(handler: Handler) -> Callable[[], None]:
    """Install `handler`, and return the function that puts the earlier ones back.

    From another thread than the main one, it takes effect if the main thread has installed `relay_to_threads`.
    """
    if (thread := threading.current_thread()) is not threading.main_thread():
        return _handle_for_thread(thread, handler)
    earlier = {number: signal.signal(number, handler) for number in STOP_SIGNALS}

    def restore() -> None:
        for number, previous in earlier.items():
            signal.signal(number, previous)

    return restore


def relay_to_threads(number: int, frame: FrameType | None) -> None:
    """The handler of a process whose work is done in threads. Unless they note the signal, it ends the process.

    Each thread is told once, since one Ctrl-C arrives both from the terminal and from the launcher.
    """
    handlers = {thread: handler for thread, handler in _thread_handlers.copy().items() if callable(handler)}
    if not handlers:
        _die_of(number)
    try:
        for thread in handlers.keys() - _notified_threads:
            _notified_threads.add(thread)
            handlers[thread](number, frame)
    except Interrupted:
        _die_of(number)


def _handle_for_thread(thread: threading.Thread, handler: Handler) -> Callable[[], None]:
    earlier = _thread_handlers.get(thread)
    _thread_handlers[thread] = handler
    _notified_threads.discard(thread)

    def restore() -> None:
        if earlier is None:
            _thread_handlers.pop(thread, None)
        else:
            _thread_handlers[thread] = earlier

    return restore


def _die_of(number: int) -> None:
    """An exception would not do: it leaves the other threads running."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
