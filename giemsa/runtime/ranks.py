"""Which rank this is, and what the ranks tell each other. All of it goes through the strategy, so it works on XLA."""

import pickle
from typing import NamedTuple, TypeVar

import torch
from lightning import Trainer
from lightning.pytorch.strategies import XLAStrategy
from torch import Tensor

T = TypeVar("T")


class Place(NamedTuple):
    """One of the ranks that share some work."""

    rank: int
    world_size: int


ALONE = Place(0, 1)


def place_of(trainer: Trainer | None) -> Place:
    return ALONE if trainer is None else Place(trainer.global_rank, trainer.world_size)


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


def objects_from_ranks(trainer: Trainer, own: T) -> list[T]:
    """Every rank's object, whatever its kind and size."""
    if trainer.world_size == 1:
        return [own]
    content = pickle.dumps(own)
    longest = int(gather_from_ranks(trainer, torch.tensor([len(content)])).max())
    # As whole words, which every backend can gather. What follows a pickle's end is ignored.
    words = torch.frombuffer(bytearray(content.ljust(longest + -longest % 4)), dtype=torch.int32)
    return [pickle.loads(part.numpy().tobytes()) for part in gather_from_ranks(trainer, words)]
