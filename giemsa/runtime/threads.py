"""Work that runs ahead in threads. It suits decoding and drawing, which release the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from giemsa.runtime.workers import usable_cores

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 6


def spare_threads(device: torch.device) -> int:
    """A CPU that runs the networks itself has none."""
    return 0 if device.type == "cpu" else min(usable_cores(), _MOST_THREADS)


def map_ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """In order. Unlike an executor's `map`, it holds no more results than there are threads."""
    if not threads:
        yield from map(function, items)
        return
    ahead: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as executor:
        for item in items:
            ahead.append(executor.submit(function, item))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
