"""Which rank this is, and what the ranks tell each other. All of it goes through the strategy, so it works on XLA."""

import torch
from lightning import Trainer
from lightning.pytorch.strategies import XLAStrategy
from torch import Tensor
from torch.nn import functional


# XLAStrategy knows its rank and device only until it tears down, which is before the post-fit hooks.
def is_first_rank(trainer: Trainer) -> bool:
    if isinstance(trainer.strategy, XLAStrategy) and trainer.strategy.cluster_environment is not None:
        return trainer.strategy.cluster_environment.global_rank() == 0
    return trainer.is_global_zero


def device_of(trainer: Trainer) -> torch.device:
    return torch.device("xla") if isinstance(trainer.strategy, XLAStrategy) else trainer.strategy.root_device


def describe_hardware(trainer: Trainer) -> str:
    return f"{trainer.num_devices * trainer.num_nodes} × {device_of(trainer).type}, {trainer.precision}"


def gather_from_ranks(trainer: Trainer, tensor: Tensor) -> Tensor:
    """Every rank's tensor, stacked, on the CPU."""
    if trainer.world_size == 1:
        return tensor.cpu()[None]
    with torch.no_grad():
        stacked = trainer.strategy.all_gather(tensor.to(trainer.strategy.root_device)[None])
    return stacked.reshape(-1, *tensor.shape).cpu()


def concatenate_from_ranks(trainer: Trainer, rows: Tensor) -> Tensor:
    """Every rank's rows, however many each has, one after the other on the CPU."""
    if trainer.world_size == 1:
        return rows.cpu()
    counts = gather_from_ranks(trainer, torch.tensor([len(rows)])).flatten().tolist()
    padding = (0, 0) * (rows.dim() - 1) + (0, max(*counts, 1) - len(rows))
    parts = gather_from_ranks(trainer, functional.pad(rows, padding))
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])
