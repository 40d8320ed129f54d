"""Batches of one fixed shape, whose content depends on the seed and the epoch alone."""

import atexit
import math
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from giemsa.batches import DRAWS, Batch
from giemsa.runtime.signals import STOP_SIGNALS


class Loader(Protocol):
    def __iter__(self) -> Iterator[Batch]: ...

    def __len__(self) -> int: ...


class RowReader(Protocol):
    """From rows of the samples table, and in training their random draws, to the model's inputs by name."""

    def __call__(self, rows: np.ndarray, draws: Tensor | None) -> Mapping[str, Tensor | np.ndarray]: ...


@dataclass
class Position:
    """The next training batch."""

    epoch: int = 0
    batch: int = 0


@dataclass
class RankShard(Dataset[Batch]):
    """One rank's share of each global batch.

    The last batch is filled up with samples of weight 0. So every rank takes the same steps, XLA compiles one
    shape, and still each sample counts once.
    """

    read: RowReader
    labels: np.ndarray
    rows: np.ndarray
    batch_size: int
    rank: int = 0
    world_size: int = 1
    seed: int | None = None  # None keeps the order, for scoring.
    epoch: int = 0

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / self.batch_size)

    @cached_property
    def order(self) -> np.ndarray:
        if self.seed is None:
            return self.rows
        return np.random.default_rng([self.seed, self.epoch]).permutation(self.rows)

    def __getitem__(self, index: int) -> Batch:
        size = min(self.batch_size, len(self.rows))
        share = math.ceil(size / self.world_size)
        slots = np.arange(self.rank * share, (self.rank + 1) * share)
        n_real = min(size, len(self.rows) - index * size)
        rows = self.order[(index * size + slots) % len(self.rows)]
        batch = {
            "row": torch.from_numpy(rows),
            "label": torch.from_numpy(self.labels[rows]),
            "weight": torch.from_numpy((slots < n_real).astype(np.float32)),
        }
        if self.seed is not None:
            random = np.random.default_rng([self.seed, self.epoch, index + 1])
            batch["draws"] = torch.from_numpy(random.random((size, DRAWS), dtype=np.float32)[slots % size])
            # Gradients are averaged over ranks; this makes that the mean over the global batch.
            batch["scale"] = torch.tensor(self.world_size / n_real)
        return cast(Batch, {**batch, **self.read(rows, batch.get("draws"))})


class ResumableLoader:
    """An iterable over a `RankShard` that starts each pass where its data module says."""

    def __init__(self, next_pass: Callable[[], tuple[RankShard, int]], num_workers: int, pin_memory: bool) -> None:
        self.next_pass, self.num_workers, self.pin_memory = next_pass, num_workers, pin_memory

    @property
    def dataset(self) -> RankShard:
        return self.next_pass()[0]

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Batch]:
        dataset, start = self.next_pass()
        loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=range(start, len(dataset)),
            num_workers=self.num_workers,
            pin_memory=self.pin_memory,
            worker_init_fn=_leave_signals_to_the_trainer,
        )
        yield from _read_with_workers(loader) if self.num_workers else loader


class Chained:
    """The batches of several loaders, one after the other."""

    def __init__(self, *loaders: Loader) -> None:
        self.loaders = loaders

    def __len__(self) -> int:
        return sum(map(len, self.loaders))

    def __iter__(self) -> Iterator[Batch]:
        return chain.from_iterable(self.loaders)


def _read_with_workers(loader: DataLoader[Batch]) -> Iterator[Batch]:
    with _signals_held_back():
        batches = iter(loader)
    # Python ends leftover workers with SIGTERM, which these ignore, and would then wait for ever.
    shut_down = batches._shutdown_workers  # type: ignore[attr-defined]
    atexit.register(shut_down)
    try:
        yield from batches
    finally:
        atexit.unregister(shut_down)
        shut_down()


@contextmanager
def _signals_held_back() -> Iterator[None]:
    """Workers that are started meanwhile inherit this, so no signal kills one before it can ignore it."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _leave_signals_to_the_trainer(worker: int) -> None:
    """SLURM signals every process of a job, and the trainer needs its workers until it has saved."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
