"""What our callbacks take from a trainer."""

from typing import Any, TypeVar

import torch
from lightning import Callback, Trainer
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


def gathered(trainer: Trainer, tensor: Tensor) -> Tensor:
    """Every rank's tensor, stacked, on the CPU. Through the strategy, so that it also works under XLA."""
    if trainer.world_size > 1:
        with torch.no_grad():
            tensor = trainer.strategy.all_gather(tensor.to(trainer.strategy.root_device)[None]).reshape(
                -1, *tensor.shape
            )
        return tensor.cpu()
    return tensor.cpu()[None]
