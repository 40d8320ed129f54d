"""Running a network without training it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from giemsa.runtime import hardware


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Afterwards each part has its own mode back, which `train()` would not give a frozen one."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def forward_only(device: torch.device) -> Iterator[None]:
    """Without gradients, and on a TPU in true fp32."""
    if device.type == "xla":
        # Also under a trainer that was built by hand.
        hardware.use_true_fp32(device.type)
    with torch.no_grad():
        yield
    # Otherwise XLA would run the network anew for each output that is read.
    hardware.run_pending_work(device)
