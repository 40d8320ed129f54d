"""What our callbacks take from a trainer."""

from typing import Any, TypeVar

import torch
from lightning import Callback, Trainer
from lightning.pytorch.strategies import XLAStrategy
from torch import Tensor

from giemsa.run_files import RunFiles

C = TypeVar("C", bound=Callback)


def files_of(trainer: Trainer) -> RunFiles:
    # Not `log_dir`, which runs a collective and would hang rank-0-only code.
    return RunFiles(trainer.default_root_dir)


def data_of(trainer: Trainer) -> Any:
    return trainer.datamodule  # type: ignore[attr-defined]


def callbacks_of(trainer: Trainer, kind: type[C]) -> list[C]:
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]  # type: ignore[attr-defined]


# XLAStrategy knows its rank and device only until it tears down, which is before the post-fit hooks.
def is_first(trainer: Trainer) -> bool:
    if isinstance(trainer.strategy, XLAStrategy) and trainer.strategy.cluster_environment is not None:
        return trainer.strategy.cluster_environment.global_rank() == 0
    return trainer.is_global_zero


def device_of(trainer: Trainer) -> torch.device:
    return torch.device("xla") if isinstance(trainer.strategy, XLAStrategy) else trainer.strategy.root_device


def hardware_of(trainer: Trainer) -> str:
    return f"{trainer.num_devices * trainer.num_nodes} × {device_of(trainer).type}, {trainer.precision}"


def gathered(trainer: Trainer, tensor: Tensor) -> Tensor:
    """Every rank's tensor, stacked, on the CPU. Through the strategy, so that it also works under XLA."""
    if trainer.world_size > 1:
        with torch.no_grad():
            tensor = trainer.strategy.all_gather(tensor.to(trainer.strategy.root_device)[None]).reshape(
                -1, *tensor.shape
            )
        return tensor.cpu()
    return tensor.cpu()[None]
