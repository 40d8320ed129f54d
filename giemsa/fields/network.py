"""The finder's network: from a picture to a heat map of centres for each kind of object, and their sizes."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from giemsa.errors import UserError
from giemsa.fields.objects import RED_CELL, WHITE_CELL

SHIPPED_WEIGHTS = Path(__file__).with_name("finder.pt")
FORMAT_VERSION = 1
# The maps have one value for this many pixels each way, and a picture's sides must be multiples of the second.
STRIDE = 2
SIDE_MULTIPLE = 16


@dataclass(frozen=True)
class Maps:
    """`logits` has a channel for each kind. `log_sizes` has width and height, relative to the working width."""

    logits: Tensor
    log_sizes: Tensor


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Residual(nn.Sequential):
    def __init__(self, channels: int, depth: int) -> None:
        super().__init__(*(_convolution(channels, channels) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class FinderNetwork(nn.Module):
    """A small U-Net.

    Args:
        kinds: The kinds of object that it finds. The first sets the magnification.
        working_width: How wide that kind is, in pixels, in the pictures that the network is given.
    """

    def __init__(self, kinds: Sequence[str] = (RED_CELL, WHITE_CELL), working_width: float = 20.0) -> None:
        super().__init__()
        self.kinds, self.working_width = tuple(kinds), float(working_width)
        fine, coarse = 32, 64
        stem = (nn.Conv2d(4, fine, 4, stride=2, padding=1), nn.ReLU(inplace=True))
        self.down_to_4 = nn.Sequential(*stem, _convolution(fine, fine, 2), _Residual(fine, 2))
        self.down_to_8 = nn.Sequential(_convolution(fine, coarse, 2), _Residual(coarse, 2))
        self.down_to_16 = nn.Sequential(_convolution(coarse, coarse, 2), _Residual(coarse, 2))
        self.up_at_8 = nn.Sequential(_Residual(coarse, 1), nn.Conv2d(coarse, fine, 1))
        self.up_at_4 = _Residual(fine, 2)
        self.head = nn.Conv2d(fine, 4 * (len(self.kinds) + 2), 1)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
        self.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def forward(self, inputs: Tensor) -> Maps:
        """`inputs` come from `network_input`."""
        at_4 = self.down_to_4(inputs.contiguous(memory_format=torch.channels_last))
        at_8 = self.down_to_8(at_4)
        at_8 = self.up_at_8(at_8 + functional.interpolate(self.down_to_16(at_8), scale_factor=2))
        at_4 = self.up_at_4(at_4 + functional.interpolate(at_8, scale_factor=2))
        maps = functional.pixel_shuffle(self.head(at_4).float().contiguous(), 2)
        # Most places hold no centre, and training starts from that belief.
        return Maps(logits=maps[:, :-2] - 3, log_sizes=maps[:, -2:] / 4)


def finder_bytes(network: FinderNetwork) -> bytes:
    """The content of a finder's file. Half precision halves its size."""
    weights = {
        name: (values.half() if values.is_floating_point() else values).cpu().contiguous()
        for name, values in network.state_dict().items()
    }
    settings = {"kinds": list(network.kinds), "working_width": network.working_width}
    stream = io.BytesIO()
    torch.save({"format": FORMAT_VERSION, "settings": settings, "weights": weights}, stream)
    return stream.getvalue()


def load_finder(path: Path) -> FinderNetwork:
    """Read a file of `finder_bytes`, without running any code from it."""
    stored = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(stored, dict) or stored.get("format") != FORMAT_VERSION or "weights" not in stored:
        raise UserError(f"{path} is not a cell finder of this version. Use the finder.pt of a `finder` run.")
    # A new network draws random weights, which must not shift the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        network = FinderNetwork(**stored["settings"])
    network.load_state_dict(stored["weights"])
    return network.eval().requires_grad_(False)


@cache
def shipped_finder() -> FinderNetwork:
    return load_finder(SHIPPED_WEIGHTS)


@cache
def folded_finder(device: torch.device | None = None) -> FinderNetwork:
    return fold_batch_norm(load_finder(SHIPPED_WEIGHTS)).to(device)


def fold_batch_norm(network: FinderNetwork) -> FinderNetwork:
    """In place, each into its convolution: faster, and for inference only."""
    for block in list(network.modules()):
        match list(block.children()):
            case [nn.Conv2d() as convolution, nn.BatchNorm2d() as norm, _] if isinstance(block, nn.Sequential):
                block[0] = fuse_conv_bn_eval(convolution, norm)
                del block[1]
    return network
