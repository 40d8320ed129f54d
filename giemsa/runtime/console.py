"""Messages and progress: bars on a terminal, and a line now and then in a log file."""

import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import Progress as RichProgress

T = TypeVar("T")

SECONDS_BETWEEN_LOG_LINES = 30

_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str = "") -> None:
    _console.print(message)


def mute(muted: bool) -> None:
    """Silence this process, as every rank but the first does."""
    _console.quiet = muted


class Progress:
    """The progress of one long step."""

    def __init__(self, description: str, total: float, done: int = 0) -> None:
        self.description, self.total, self.done = description, total, float(done)
        self._last_line = time.monotonic()
        self._bar = RichProgress(console=_console, transient=True) if _console.is_terminal else None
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
