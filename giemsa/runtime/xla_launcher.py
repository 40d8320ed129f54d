"""Starting XLA's ranks, and ending them together.

torch-xla runs each rank in a thread of a pooled process, and then waits for all of them. A thread gets no signals,
and when one rank fails the others wait for it in a collective for ever. So the pool is watched from outside.
"""

import copy
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, NamedTuple

from lightning.fabric.utilities import move_data_to_device

from giemsa.runtime.lightning_internals import Work, interrupt, output_for_launcher
from giemsa.runtime.signals import STOP_SIGNALS, Interrupted, handle_stop_signals, relay_to_threads

_SECONDS_BETWEEN_LOOKS = 0.2
# After ranks have agreed to stop, the first may still be closing its loggers.
_SECONDS_TO_CLOSE = 120


class RankFailed(RuntimeError):
    """It holds a rank's traceback, or says how its process died."""


class _Started:
    """A rank's first report."""


class _Failure(NamedTuple):
    error: BaseException
    traceback: str


class Supervisor:
    """The launching process's side. The ranks are forked, so they find it as `current`."""

    current: "Supervisor"

    def __init__(self, work: Work) -> None:
        # The ranks inherit the work. Pickling it would open a file for each tensor, and refuse a local function.
        self.work, self.reports = work, multiprocessing.get_context("fork").SimpleQueue()
        # A rank waits for this, since a process that dies before it has been seen leaves no exit code to read.
        self.seen = multiprocessing.get_context("fork").Semaphore(0)
        self._pid, self._signal, self._is_impatient = os.getpid(), 0, False
        self._bystanders = set(multiprocessing.active_children())
        self._processes: set[BaseProcess] = set()
        self._pool_error: Exception | None = None

    def run(self) -> Any:
        """The first rank's output, or the first error of any."""
        Supervisor.current = self
        restore_handlers = handle_stop_signals(self._on_signal)
        # Not an executor's thread, since a process that is forked from one fails as it exits.
        pool = threading.Thread(target=self._run_pool)
        pool.start()
        try:
            return self._watch(pool)
        finally:
            while pool.is_alive():
                self._send_to_all(signal.SIGKILL)
                pool.join(_SECONDS_BETWEEN_LOOKS)
            restore_handlers()
            self.reports.close()
            del Supervisor.current

    def _run_pool(self) -> None:
        try:
            from torch_xla.distributed import xla_multiprocessing

            xla_multiprocessing.spawn(_run_rank, start_method="fork")
        except Exception as error:
            self._pool_error = error

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # The pool's processes inherit this handler.
        if os.getpid() != self._pid:
            relay_to_threads(number, frame)
        else:
            self._is_impatient |= number == self._signal == signal.SIGINT
            self._signal = self._signal or number

    def _watch(self, pool: threading.Thread) -> Any:
        output, stop, deadline = None, None, float("inf")
        while True:
            # Both before the reports are read, so that no last report is missed.
            is_done = not pool.is_alive()
            exit_codes = {code for process in self._find_processes() if (code := process.exitcode)}
            while not self.reports.empty():
                report = pickle.loads(self.reports.get())
                if isinstance(report, _Started):
                    self._find_processes()
                    self.seen.release()
                elif not isinstance(report, _Failure):
                    output = report
                elif isinstance(report.error, Interrupted):
                    stop, deadline = report.error, min(deadline, time.monotonic() + _SECONDS_TO_CLOSE)
                else:
                    raise report.error from RankFailed(report.traceback)
            if output is not None and (is_done or exit_codes):
                return output
            if stop and (is_done or exit_codes or time.monotonic() > deadline):
                raise stop
            if exit_codes or self._is_impatient:
                raise self._cause_of_death(exit_codes)
            if is_done:
                raise self._pool_error or RankFailed("The ranks ended without a result.")
            if self._signal:
                # Again and again, since a rank may not have started yet, or may just be leaving training.
                self._send_to_all(self._signal)
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _cause_of_death(self, exit_codes: set[int]) -> BaseException:
        # Once one process has died, the pool itself sends SIGTERM to the others.
        codes = sorted(exit_codes, key=lambda code: (-code in STOP_SIGNALS, -code == signal.SIGTERM))
        if not codes or -codes[0] in STOP_SIGNALS:
            return Interrupted(self._signal or -codes[0])
        how = f"was killed by {signal.Signals(-codes[0]).name}" if codes[0] < 0 else f"exited with status {codes[0]}"
        return RankFailed(f"A rank's process {how}, so the others were stopped.")

    def _find_processes(self) -> set[BaseProcess]:
        self._processes |= set(multiprocessing.active_children()) - self._bystanders
        return self._processes

    def _send_to_all(self, number: int) -> None:
        for process in self._find_processes():
            if process.pid is not None and process.is_alive():
                with suppress(ProcessLookupError):
                    os.kill(process.pid, number)


def _run_rank(rank: int) -> None:
    supervisor, trainer = Supervisor.current, None
    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    supervisor.reports.put(pickle.dumps(_Started()))
    supervisor.seen.acquire()
    try:
        # A copy for each rank, since two may share a process.
        trainer, function, args, kwargs = copy.deepcopy(supervisor.work)
        results = function(*args, **kwargs)
        if rank == 0:
            output = output_for_launcher(trainer, results)
            supervisor.reports.put(pickle.dumps(move_data_to_device(output, "cpu")))
    except BaseException as error:
        failure = _Failure(_picklable(error), f"On rank {rank}:\n{traceback.format_exc()}")
        try:
            # Lightning would call `on_exception` and close the loggers only in the launching process.
            if trainer is not None and rank == 0:
                interrupt(trainer, error)
        finally:
            supervisor.reports.put(pickle.dumps(failure))


def _picklable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:  # An exception's own class may raise anything here.
        return RankFailed(f"{type(error).__name__}: {error}")


def _exit_with_launcher() -> None:
    """After `kill -9` of the command, its ranks would go on holding the TPU and the run folder."""
    if (launcher := multiprocessing.parent_process()) is not None:
        launcher.join()
        os._exit(1)
