"""Augmentation of whole batches on the device.

Every random choice is a column of `draws` (N x DRAWS, uniform on 0..1), which the loader derives from the
seed, the epoch and the sample. So an image is changed in the same way on any number of devices or workers,
and after a resume.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from giemsa.batches import VIEWS, drawn_view

_NOISE_FIELDS = 64


@dataclass
class Augmentation:
    """How training images are varied. Everything is off by default.

    Args:
        flips: Flips and quarter turns.
        zoom: Turn by any angle, and scale and shift by up to this fraction.
        stain: Strength of changes in stain colour and contrast; 1 spans what laboratories differ by.
        background: Share of cut-out cells that are set on a lit slide, with neighbours and debris.
        blur: Largest blur, as a fraction of the image's side.
        noise: Largest standard deviation of sensor noise, where white is 1.
    """

    flips: bool = False
    zoom: float = 0.0
    stain: float = 0.0
    background: float = 0.0
    blur: float = 0.0
    noise: float = 0.0

    @property
    def views(self) -> int | None:
        """How many different forms an image can take, or None if there is no end to them."""
        if self.zoom or self.stain or self.background or self.blur or self.noise:
            return None
        return VIEWS if self.flips else 1


def flipped(images: Tensor, view: Tensor) -> Tensor:
    """Each image in one of the square's eight orientations."""
    view = view.view(-1, 1, 1, 1)
    images = torch.where(view % 2 == 1, images.flip(3), images)
    images = torch.where(view // 2 % 2 == 1, images.flip(2), images)
    return torch.where(view // 4 == 1, images.transpose(2, 3), images)


class Augmenter(nn.Module):
    """Applies an `Augmentation` to images (N x 3 x S x S, 0..1)."""

    noise_fields: Tensor
    axis: Tensor

    def __init__(self, settings: Augmentation, size: int) -> None:
        super().__init__()
        self.settings = settings
        count = _NOISE_FIELDS if settings.noise else 0
        noise = torch.randn(count, 3, size, size, generator=torch.Generator().manual_seed(0))
        self.register_buffer("noise_fields", noise, persistent=False)
        self.register_buffer("axis", (torch.arange(size) + 0.5) * 2 / size - 1, persistent=False)

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        settings = self.settings
        if settings.views is not None:
            return flipped(images, drawn_view(draws)) if settings.flips else images
        uniform = _Draws(draws)
        if settings.flips or settings.zoom:
            images = self._moved(images, drawn_view(draws), uniform)
        if settings.stain or settings.background:
            images = self._restained(images, uniform)
        if settings.blur:
            images = self._blurred(images, uniform(0, 1) ** 2 * settings.blur)
        if settings.noise:
            field = uniform(0, _NOISE_FIELDS - 1e-3).flatten().long()
            images.addcmul_(self.noise_fields[field], uniform(0, 1) ** 2 * settings.noise)
        return images.clamp_(0, 1)

    def _moved(self, images: Tensor, view: Tensor, uniform: "_Draws") -> Tensor:
        zoom = self.settings.zoom
        if not zoom:
            return flipped(images, view).contiguous()
        angle = uniform(0, 2 * math.pi)
        # Mostly outwards, so that a parasite at the rim stays in the picture.
        reach = uniform(1 - zoom / 4, 1 + zoom)
        x = self.axis.view(1, 1, 1, -1) * reach + uniform(-zoom / 4, zoom / 4)
        y = self.axis.view(1, 1, -1, 1) * reach + uniform(-zoom / 4, zoom / 4)
        if self.settings.flips:
            x = x * (1 - 2 * (view % 2)).view(-1, 1, 1, 1)
        cos, sin = angle.cos(), angle.sin()
        grid = (torch.cat([cos, sin], dim=1) * x + torch.cat([-sin, cos], dim=1) * y).permute(0, 2, 3, 1)
        # The nearest pixel keeps the outline hard; a blended one would be restained as a dark rim.
        return functional.grid_sample(images, grid, mode="nearest", align_corners=False).contiguous()

    def _restained(self, images: Tensor, uniform: "_Draws") -> Tensor:
        """Rebuild each picture from the cell's colour, the detail within it, and the slide around it."""
        stain = self.settings.stain
        lit = images.amax(dim=1, keepdim=True).gt_(0.04)
        # Resizing darkens the outermost pixels of a cut-out, and those are not stain.
        cell = _eroded(lit)
        mean = (images * cell).sum((2, 3), keepdim=True) / cell.sum((2, 3), keepdim=True).clamp(min=1)
        mean = mean.clamp(min=0.05)
        on_slide = (uniform(0, 1) < self.settings.background).to(images.dtype)

        slide = uniform(0.68, 0.95) + uniform(-0.06, 0.06, channels=3)
        # Giemsa stain absorbs green most: from pale grey to deep magenta.
        depth = uniform(0, 1) ** 2
        absorbed = torch.cat([0.15 + 0.15 * depth, 0.2 + 1.3 * depth, 0.15 + 0.35 * depth], dim=1)
        absorbed = absorbed * uniform(0.6, 1.6) + uniform(-0.05, 0.05, channels=3)
        own = mean * (uniform(-0.25, 0.15) * stain + uniform(-0.12, 0.12, channels=3) * stain).exp()
        colour = torch.lerp(own, slide * (-absorbed).exp(), on_slide * min(stain, 1.0))

        # How far parasites share the cell's hue varies with the stain's acidity.
        hue_loss = uniform(0, 0.7) * min(stain, 1.0)
        contrast = colour * (uniform(-0.9, 0.3) * stain).exp()
        body = torch.addcmul(colour - contrast, images, contrast * (1 - hue_loss) / mean)
        body.addcmul_(images[:, 1:2], contrast * hue_loss / mean[:, 1:2])
        if not self.settings.background:
            return torch.lerp(images, body, cell)

        pallor = self._spot(uniform(-0.15, 0.15), uniform(-0.15, 0.15), uniform(0.3, 0.7))
        body.lerp_(slide, pallor * (uniform(-0.6, 0.8).clamp(min=0) * on_slide))
        surround = torch.lerp(slide, colour, self._neighbours(uniform))
        side = uniform(0, 2 * math.pi)
        debris = self._spot(1.1 * side.cos(), 1.1 * side.sin(), uniform(0.05, 0.2)) * (uniform(0, 1) < 0.3)
        surround.lerp_(colour * uniform(0.3, 0.7), debris)
        return surround.lerp_(images, 1 - on_slide).lerp_(body, cell)

    def _spot(self, x: Tensor, y: Tensor, radius: Tensor) -> Tensor:
        across = (-(((self.axis.view(1, 1, 1, -1) - x) / radius) ** 2)).exp()
        return across * (-(((self.axis.view(1, 1, -1, 1) - y) / radius) ** 2)).exp()

    def _neighbours(self, uniform: "_Draws") -> Tensor:
        """Where the edges of two other cells reach into the picture."""
        discs = []
        for _ in range(2):
            side, distance = uniform(0, 2 * math.pi), uniform(1.6, 2.6)
            x = self.axis.view(1, 1, 1, -1) - distance * side.cos()
            y = self.axis.view(1, 1, -1, 1) - distance * side.sin()
            discs.append(((8 - 10 * x**2) - 10 * y**2).clamp_(0, 1))
        return torch.maximum(*discs)

    def _blurred(self, images: Tensor, sigma: Tensor) -> Tensor:
        count, _, size, _ = images.shape
        radius = math.ceil(2.5 * self.settings.blur * size)
        offsets = torch.arange(-radius, radius + 1, device=images.device) / size
        # The floor keeps the weights clear of denormal numbers, which are very slow on a CPU.
        taps = (-0.5 * (offsets / sigma.clamp(min=1e-4)) ** 2).clamp(min=-30).softmax(dim=-1)
        taps = taps.repeat_interleave(3, dim=0)
        # Each colour plane of the batch is a channel with a kernel of its own.
        planes = functional.pad(images.flatten(0, 1)[None], (radius,) * 4, mode="replicate")
        planes = planes.contiguous(memory_format=torch.channels_last)
        for kernel in (taps, taps.transpose(2, 3)):
            planes = functional.conv2d(planes, kernel, groups=3 * count)
        return planes.contiguous().view_as(images)


def _eroded(mask: Tensor) -> Tensor:
    padded = functional.pad(mask, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] * padded[:, :, 1:-1] * padded[:, :, 2:]
    return rows[..., :-2] * rows[..., 1:-1] * rows[..., 2:]


class _Draws:
    """Hands out the unused columns of `draws`, shaped to broadcast over images."""

    def __init__(self, draws: Tensor) -> None:
        self._columns: Iterator[Tensor] = iter(draws[:, 1:, None, None].split(1, dim=1))

    def __call__(self, low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.cat([next(self._columns) for _ in range(channels)], dim=1)
