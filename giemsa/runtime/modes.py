"""Running a network without training it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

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
    """Without gradients: on a TPU in true fp32, and on a CPU with two slow operators computed another way."""
    if device.type == "xla":
        # Also under a trainer that was built by hand.
        hardware.use_true_fp32(device.type)
    with torch.no_grad(), _FasterOnCpu() if device.type == "cpu" else nullcontext():
        yield
    # Otherwise XLA would run the network anew for each output that is read.
    hardware.run_pending_work(device)


class _FasterOnCpu(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is functional.max_pool2d and args[0].dtype == torch.bfloat16:
            values, window = args[0], _pair(args[1])
            # A window of one would give a view of the input, which a later step might change in place.
            if max(window) > 1 and not kwargs["ceil_mode"] and _pair(kwargs["dilation"]) == (1, 1):
                return _max_pooled(values, window, _pair(kwargs["stride"] or window), _pair(kwargs["padding"]))
        elif function is functional.linear and args and args[0].dim() == 3 and not torch.is_autocast_enabled("cpu"):
            return _linear_on_tokens(*args, **kwargs)
        return function(*args, **kwargs)


def _max_pooled(values: Tensor, window: Sequence[int], stride: Sequence[int], padding: Sequence[int]) -> Tensor:
    """torch's own always records indices for the backward pass; in bf16 that is a fifth of a ResNet's time."""
    down, across = padding[0], padding[-1]
    if down or across:
        values = functional.pad(values, (across, across, down, down), value=-math.inf)
    for axis, side in ((-2, 0), (-1, -1)):
        values = reduce(torch.maximum, values.unfold(axis, window[side], stride[side]).unbind(-1))
    return values


def _linear_on_tokens(tokens: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As a convolution, since torch gives fp32 matrix products to MKL, which runs at half speed on AMD."""
    planes = functional.conv2d(tokens[:, :, None].permute(0, 3, 1, 2), weight[:, :, None, None], bias)
    return planes[..., 0].mT.contiguous()
