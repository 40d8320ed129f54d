"""Spreading independent work over the CPU cores that this process may use."""

import gc
import importlib
import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import joblib

from giemsa.runtime.signals import STOP_SIGNALS

# Each worker takes about 200 MB, and more of them find too little to do.
_MOST_WORKERS = 16
_IDLE_SECONDS = 10


def usable_cores() -> int:
    """The fewest that the CPU affinity, the container, SLURM and OMP_NUM_THREADS allow."""
    from_slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    stated = (from_slurm, os.environ.get("OMP_NUM_THREADS", "").split(",")[0])
    return min(joblib.cpu_count(), _MOST_WORKERS, *(int(limit) for limit in stated if limit.isdecimal() and int(limit)))


def run_in_processes(tasks: Iterable[Any], modules: tuple[str, ...]) -> Iterator[Any]:
    """The results of `joblib.delayed` calls, in order. Each has one thread; with one core, they run in this process.

    A new worker begins by importing `modules`.
    """
    with joblib.parallel_config(
        "loky",
        inner_max_num_threads=1,
        idle_worker_timeout=_IDLE_SECONDS,
        initializer=_start_worker,
        initargs=(modules, os.getpid()),
    ):
        # Without `max_nbytes`, joblib would pass large arrays of patients' values through temporary files.
        return joblib.Parallel(usable_cores(), return_as="generator", batch_size=1, max_nbytes=None)(tasks)


def _start_worker(modules: tuple[str, ...], parent: int) -> None:
    # A terminal and SLURM signal every process of a job. The parent decides when to stop, and then ends these.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()
    gc.disable()
    for name in modules:
        importlib.import_module(name)
    # A worker collects garbage every second, and would go through all that was imported each time.
    gc.freeze()
    gc.enable()


def _exit_after(parent: int) -> None:
    """A parent that is killed cannot end its workers, and they would wait for it for ever."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
