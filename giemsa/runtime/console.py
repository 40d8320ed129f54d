"""Messages and progress: bars on a terminal, and a line now and then in a log file."""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import Progress as RichProgress

T = TypeVar("T")

SECONDS_BETWEEN_LOG_LINES = 30

_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_this_thread = threading.local()


def say(message: str = "") -> None:
    if not _is_thread_muted():
        _console.print(message)


def mute(muted: bool) -> None:
    """Silence this rank, as all but the first are. Under XLA a rank is a thread, and two may share a process."""
    if threading.current_thread() is threading.main_thread():
        _console.quiet = muted
    else:
        _this_thread.muted = muted


def _is_thread_muted() -> bool:
    return getattr(_this_thread, "muted", False)


class Progress:
    """The progress of one long step."""

    def __init__(self, description: str, total: float, done: int = 0) -> None:
        self.description, self.total, self.done = description, total, float(done)
        self._last_line = time.monotonic()
        shows_bar = _console.is_terminal and not _is_thread_muted()
        self._bar = RichProgress(console=_console, transient=True) if shows_bar else None
        if self._bar:
            self._task = self._bar.add_task(description, total=total, completed=done)
            self._bar.start()

    def advance(self, amount: float = 1) -> None:
        self.done += amount
        if self._bar:
            self._bar.update(self._task, completed=self.done)
        elif time.monotonic() - self._last_line > SECONDS_BETWEEN_LOG_LINES:
            say(f"{self.description}: {self.done / max(self.total, 1):.0%}")
            self._last_line = time.monotonic()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    with Progress(description, total) as progress:
        for item in items:
            yield item
            progress.advance()
