"""Running a network on its device, over pictures that lie in the CPU's memory."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from giemsa.runtime import hardware
from giemsa.runtime.modes import forward_only

BatchFunction = Callable[[Tensor], Sequence[Tensor]]


def pictures_at_once(device: torch.device) -> int:
    """A CPU gains nothing from a batch of large pictures, which overflows its caches."""
    return 1 if device.type == "cpu" else 16


def run_batch(function: BatchFunction, pictures: np.ndarray, device: torch.device) -> list[Tensor]:
    """Its outputs, on the CPU. They are computed in fp32, so that they do not depend on the hardware."""
    batch, count = torch.from_numpy(pictures), len(pictures)
    if device.type != "cpu":
        # XLA compiles, and cuDNN tunes, anew for each shape, so a batch is filled up to a power of two.
        batch = batch[torch.arange(1 << (count - 1).bit_length()) % count]
    with forward_only(device), hardware.autocast(device, None):
        outputs = function(batch.to(device))
    return [output.cpu()[:count] for output in outputs]


def run_by_shape(function: BatchFunction, pictures: Sequence[np.ndarray], device: torch.device) -> list[list[Tensor]]:
    """Each picture's outputs. Only those of one shape share a batch, since padding would change them."""
    by_shape = defaultdict(list)
    outputs: dict[int, list[Tensor]] = {}
    for index, picture in enumerate(pictures):
        by_shape[picture.shape].append(index)
    for indices in by_shape.values():
        batch = run_batch(function, np.stack([pictures[index] for index in indices]), device)
        outputs |= {index: [output[place] for output in batch] for place, index in enumerate(indices)}
    return [outputs[index] for index in range(len(pictures))]
