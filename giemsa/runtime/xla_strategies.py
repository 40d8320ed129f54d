"""Lightning's XLA strategies, with mixed precision, seeded dropout, and ranks that may share a process."""

import os
import threading
from contextlib import AbstractContextManager
from functools import total_ordering
from numbers import Real
from types import MethodType
from typing import Any, Literal

import torch
from lightning import LightningModule
from lightning.pytorch.plugins import XLAPrecision
from lightning.pytorch.plugins.environments import XLAEnvironment
from lightning.pytorch.strategies import SingleDeviceXLAStrategy, Strategy, XLAStrategy
from lightning.pytorch.utilities import rank_zero_only

from giemsa.runtime import hardware
from giemsa.runtime.lightning_internals import StartsOwnRanks, Work
from giemsa.runtime.xla_launcher import Supervisor


class TpuPrecision(XLAPrecision):
    """Lightning's own bf16 on XLA rounds every tensor, the weights and the predictions too."""

    def __init__(self, precision: Literal["32-true", "bf16-mixed"] = "32-true") -> None:
        super().__init__()
        self.precision = precision

    def forward_context(self) -> AbstractContextManager[Any]:
        return hardware.autocast(torch.device("xla"), hardware.autocast_dtype(self.precision))


def _log_on_cpu(module: LightningModule, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
    """Lightning would put a number on the device, where XLA compiles anew when it is 0, 1 or equal to another."""
    if isinstance(value, Real):
        value = torch.tensor(float(value))
    type(module).log(module, name, value, *args, **kwargs)


class _XlaSteps(Strategy):
    def connect(self, model: LightningModule) -> None:
        super().connect(model)
        vars(model)["log"] = MethodType(_log_on_cpu, model)

    def teardown(self) -> None:
        if self.lightning_module is not None:
            vars(self.lightning_module).pop("log", None)
        super().teardown()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Pending work, such as an epoch's logging, would join the step's graph and have all of it compiled again.
        hardware.run_pending_work(self.root_device)
        self._seed_device(batch_idx)

    def validation_step(self, *args: Any, **kwargs: Any) -> Any:
        outputs = super().validation_step(*args, **kwargs)
        # On one core, all of the validation's batches would otherwise become one graph.
        hardware.run_pending_work(self.root_device)
        return outputs

    def _seed_device(self, batch_idx: int) -> None:
        """XLA has a generator for each device. torch's seed does not reach it, and all start alike."""
        import torch_xla

        assert self.lightning_module is not None
        seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        position = (seed, self.lightning_module.current_epoch, batch_idx, self.lightning_module.global_rank)
        torch_xla.manual_seed(hash(position) % 2**31, str(self.root_device))


class SingleTpuStrategy(_XlaSteps, SingleDeviceXLAStrategy):
    """One core of a TPU, in the calling process."""


class TpuStrategy(_XlaSteps, StartsOwnRanks, XLAStrategy):
    """All cores of one TPU VM."""

    def run_ranks(self, work: Work) -> Any:
        return Supervisor(work).run()

    def setup_distributed(self) -> None:
        self.cluster_environment = _PinnedRanks()
        RANK_OF_THREAD.assign(self.global_rank)
        rank_zero_only.rank = RANK_OF_THREAD  # type: ignore[attr-defined]


class _PinnedRanks(XLAEnvironment):
    """torch-xla tells the rank from the calling thread, and would give a loader's thread that of another core."""

    def __init__(self) -> None:
        super().__init__()
        self._global_rank, self._local_rank = super().global_rank(), super().local_rank()

    def global_rank(self) -> int:  # type: ignore[override]
        return self._global_rank

    def local_rank(self) -> int:  # type: ignore[override]
        return self._local_rank


@total_ordering
class _RankOfThread(threading.local):
    """Lightning keeps one rank for a process, which decides who logs. On a TPU v2 or v3 a process has two."""

    def __init__(self) -> None:
        self._rank: int | None = None

    def assign(self, rank: int) -> None:
        self._rank = rank
        _ranks_in_process.add(rank)

    def __index__(self) -> int:
        return min(_ranks_in_process) if self._rank is None else self._rank

    def __eq__(self, other: object) -> bool:
        return int(self) == other

    def __lt__(self, other: int) -> bool:
        return int(self) < other

    def __repr__(self) -> str:
        return str(int(self))


# A thread that is no rank, such as a logger's, counts as the first of its process.
_ranks_in_process: set[int] = set()
RANK_OF_THREAD = _RankOfThread()
