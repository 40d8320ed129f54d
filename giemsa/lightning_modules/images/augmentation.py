"""Augmentation of whole batches on the device.

Every random choice is a column of `draws` (N x DRAWS, uniform on 0..1), which the loader derives from the
seed, the epoch and the sample. So an image is changed in the same way on any number of devices or workers,
and after a resume.
"""

import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from giemsa.batches import VIEWS, drawn_view
from giemsa.errors import UserError, format_series
from giemsa.lightning_modules.images.camera_faults import CameraFaults
from giemsa.lightning_modules.images.draws import Draws

_NOISE_FIELDS = 64
_SHADING_GRID = 12
_BLACK = 0.04
_PHRASES = {
    "flips": "flips and quarter turns",
    "zoom": "rotation with scaling and shifts of up to {:.0%}",
    "stain": "changes of stain colour and contrast (strength {:g})",
    "background": "a drawn background for {:.0%} of the cut-out cells",
    "shading": "shading for {:.0%} of the cut-out cells",
    "blur": "blur of up to {:.1%} of the side",
    "camera": "the soft focus, shake, coarse colour, overexposure and compression of cameras for {:.0%} of the images",
    "noise": "noise with a standard deviation of up to {:g}",
}


@dataclass
class Augmentation:
    """How training images are varied. Everything is off by default.

    Args:
        flips: Flips and quarter turns.
        zoom: Turn by any angle, and scale and shift by up to this fraction.
        stain: Strength of changes in stain colour and contrast; 1 spans what laboratories differ by.
        background: Share of cut-out cells that are set on a lit slide, with neighbours and debris.
        shading: Share of cut-out cells that fade towards the edge, wholly or in patches, as under a soft mask.
        blur: Largest blur, as a fraction of the image's side.
        camera: Share of images that get some of a camera's faults: soft focus, shake, overexposure or JPEG.
        noise: Largest standard deviation of sensor noise, where white is 1.
        spared: Share of images that are only flipped, so that the model also sees the data as it is.
    """

    flips: bool = False
    zoom: float = 0.0
    stain: float = 0.0
    background: float = 0.0
    shading: float = 0.0
    blur: float = 0.0
    noise: float = 0.0
    spared: float = 0.0
    camera: float = 0.0

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in settings if name not in known]:
            raise UserError(f"There is no augmentation '{unknown[0]}'. There are: {', '.join(known)}.")
        return cls(**settings)

    @property
    def views(self) -> int | None:
        """How many different forms an image can take, or None if there is no end to them."""
        if self.zoom or self.stain or self.background or self.shading or self.blur or self.noise or self.camera:
            return None
        return VIEWS if self.flips else 1


def flipped(images: Tensor, view: Tensor) -> Tensor:
    """Each image in one of the square's eight orientations."""
    view = view.view(-1, 1, 1, 1)
    images = torch.where(view % 2 == 1, images.flip(3), images)
    images = torch.where(view // 2 % 2 == 1, images.flip(2), images)
    return torch.where(view // 4 == 1, images.transpose(2, 3), images)


def gather_nearest(images: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample` of square images in its nearest mode, which XLA would send to the host."""
    size = images.shape[-1]
    positions = (((grid + 1) * size - 1) / 2).round().flatten(1, 2)
    clamped = positions.clamp(0, size - 1)
    inside = (positions == clamped).all(dim=2)
    sources = clamped[..., 1].long() * size + clamped[..., 0].long()
    pixels = images.flatten(2).gather(2, sources[:, None].expand(-1, 3, -1))
    return (pixels * inside[:, None]).view(images.shape)


class _Constants(NamedTuple):
    noise_fields: Tensor
    shadow_fields: Tensor
    orientations: Tensor
    axis: Tensor


def _create_constants(settings: Augmentation, size: int, has_blotches: bool) -> _Constants:
    random = torch.Generator().manual_seed(0)
    noise = torch.randn(_NOISE_FIELDS if settings.noise else 0, 3, size, size, generator=random)
    blotches = torch.randn(_NOISE_FIELDS if has_blotches else 0, 1, 8, 8, generator=random)
    positions = torch.arange(size * size).view(1, 1, size, size)
    return _Constants(
        noise_fields=noise,
        shadow_fields=functional.interpolate(blotches, size, mode="bicubic"),
        orientations=flipped(positions, torch.arange(VIEWS)).flatten(2),
        axis=(torch.arange(size) + 0.5) * 2 / size - 1,
    )


class Augmenter(nn.Module):
    """Applies an `Augmentation` to images (N x 3 x S x S, 0..1)."""

    def __init__(self, settings: Augmentation, size: int, has_blotches: bool = False) -> None:
        super().__init__()
        self.settings = settings
        # Not buffers, which DDP would broadcast at every step and weight averaging would average.
        self._on_cpu = self._constants = _create_constants(settings, size, has_blotches or bool(settings.shading))
        self._camera_faults = CameraFaults(size) if settings.camera else None

    def describe(self) -> str:
        """For a methods paragraph."""
        settings = self.settings
        if not (used := [text.format(value) for name, text in _PHRASES.items() if (value := getattr(settings, name))]):
            return "Training images were not augmented."
        sentence = f"Training images were augmented by {format_series(used)}"
        if not settings.spared or settings.views is not None:
            return f"{sentence}."
        spared = "only flipped" if settings.flips else "left as they were"
        return f"{sentence}; {settings.spared:.0%} of them were {spared}."

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        if self._constants.axis.device != images.device:
            self._constants = _Constants(*(constant.to(images.device) for constant in self._on_cpu))
        if self.settings.flips:
            sources = self._constants.orientations[drawn_view(draws)].expand(-1, 3, -1)
            images = images.flatten(2).gather(2, sources).view(images.shape)
        if self.settings.views is not None:
            return images
        varied = draws[:, 1] >= self.settings.spared
        if images.device.type != "cpu":
            # Picking rows out would make the host wait for the device, and XLA compile each count.
            return torch.where(varied.view(-1, 1, 1, 1), self._varied(images, draws), images)
        rows = varied.nonzero()[:, 0]
        return images.index_copy(0, rows, self._varied(images[rows], draws[rows])) if len(rows) else images

    def _varied(self, images: Tensor, draws: Tensor) -> Tensor:
        settings, uniform = self.settings, Draws(draws)
        if settings.zoom:
            images = self._moved(images, uniform)
        if settings.stain or settings.background:
            images = self._restained(images, uniform)
        if settings.shading:
            images = self._shaded(images, uniform)
        return self._photographed(images, uniform)

    def _photographed(self, images: Tensor, uniform: Draws) -> Tensor:
        settings = self.settings
        if self._camera_faults is not None:
            spare = uniform.spare()
            images = torch.where(spare(0, 1) < settings.camera, self._camera_faults(images, spare), images)
        if settings.blur:
            images = self._blurred(images, uniform(0, 1) ** 2 * settings.blur)
        if settings.noise:
            field = uniform(0, _NOISE_FIELDS - 1e-3).flatten().long()
            images = torch.addcmul(images, self._constants.noise_fields[field], uniform(0, 1) ** 2 * settings.noise)
        return images.clamp_(0, 1)

    def _moved(self, images: Tensor, uniform: Draws, mode: str = "nearest") -> Tensor:
        zoom = self.settings.zoom
        angle = uniform(0, 2 * math.pi)
        # Mostly outwards, so that a parasite at the rim stays in the picture.
        reach = uniform(1 - zoom / 4, 1 + zoom)
        x = self._constants.axis.view(1, 1, 1, -1) * reach + uniform(-zoom / 4, zoom / 4)
        y = self._constants.axis.view(1, 1, -1, 1) * reach + uniform(-zoom / 4, zoom / 4)
        cos, sin = angle.cos(), angle.sin()
        grid = (torch.cat([cos, sin], dim=1) * x + torch.cat([-sin, cos], dim=1) * y).permute(0, 2, 3, 1)
        # The nearest pixel keeps the outline hard; a blended one would be restained as a dark rim.
        if images.device.type not in ("cpu", "cuda"):
            return gather_nearest(images, grid)
        return functional.grid_sample(images, grid, mode=mode, align_corners=False).contiguous()

    def _restained(self, images: Tensor, uniform: Draws) -> Tensor:
        """Rebuild each picture from the cell's colour, the detail within it, and the slide around it."""
        stain = self.settings.stain
        lit = images.amax(dim=1, keepdim=True).gt_(_BLACK)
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
        contrast = colour * ((uniform(-0.8, 0.2) + 0.25 * on_slide) * stain).exp()
        body = torch.addcmul(colour - contrast, images, contrast * (1 - hue_loss) / mean)
        body.addcmul_(images[:, 1:2], contrast * hue_loss / mean[:, 1:2])
        if not self.settings.background:
            return torch.lerp(images, body, cell)

        pallor = self._spot(uniform(-0.15, 0.15), uniform(-0.15, 0.15), uniform(0.3, 0.7))
        body.lerp_(slide, pallor * (uniform(-0.6, 0.8).clamp(min=0) * on_slide))
        neighbours = self._neighbours(uniform)
        surround = torch.lerp(slide, colour, neighbours)
        side = uniform(0, 2 * math.pi)
        debris = self._spot(1.1 * side.cos(), 1.1 * side.sin(), uniform(0.05, 0.2)) * (uniform(0, 1) < 0.3)
        surround.lerp_(colour * uniform(0.3, 0.7), debris)
        picture = surround.lerp_(images, 1 - on_slide).lerp_(body, cell)
        # On a slide, cells are darker along their rims and where they overlap.
        rims = (1 - _softened(cell)).mul_(cell).add_(neighbours * (1 - neighbours), alpha=1.5)
        denser = rims.mul_(uniform(-0.2, 1.0).clamp(min=0)).addcmul_(neighbours * cell, uniform(0.1, 0.45))
        tint = torch.cat([uniform(0.1, 0.8), torch.ones_like(on_slide), uniform(0.3, 0.9)], dim=1)
        return picture.addcmul_(picture * denser, -tint * on_slide)

    def _shaded(self, images: Tensor, uniform: Draws) -> Tensor:
        """Dim a cut-out cell towards its edge, and let it glow into the black. Its detail is kept."""
        size = images.shape[-1]
        step = max(1, size // _SHADING_GRID)
        coarse = images[:, :, step // 2 :: step, step // 2 :: step]
        inside = (coarse.amax(dim=1, keepdim=True) > _BLACK).to(images.dtype)
        colour = (coarse * inside).sum((2, 3), keepdim=True) / inside.sum((2, 3), keepdim=True).clamp(min=1)
        light = inside
        for _ in range(2):
            light = functional.avg_pool2d(light, 3, stride=1, padding=1, count_include_pad=False)
        light = functional.interpolate(light, size, mode="bilinear")
        strength = uniform(0.3, 1.5).clamp(max=1) * (uniform(0, 1) < self.settings.shading)
        # The shade lies everywhere, or in patches with sharp edges.
        patches = self._constants.shadow_fields[uniform(0, _NOISE_FIELDS - 1e-3).flatten().long()]
        shade = patches.sub_(uniform(-3, 1.5)).mul_(4).clamp_(0, 1).mul_(strength)
        glow = images.amax(dim=1, keepdim=True).le_(_BLACK).mul_(shade).mul_(light)
        return torch.addcmul(images, images, light.sub_(1).mul_(shade)).addcmul_(glow, colour)

    def _spot(self, x: Tensor, y: Tensor, radius: Tensor) -> Tensor:
        across = (-(((self._constants.axis.view(1, 1, 1, -1) - x) / radius) ** 2)).exp()
        return across * (-(((self._constants.axis.view(1, 1, -1, 1) - y) / radius) ** 2)).exp()

    def _neighbours(self, uniform: Draws) -> Tensor:
        """Where the edges of two other cells reach into the picture."""
        discs = []
        for _ in range(2):
            side, distance = uniform(0, 2 * math.pi), uniform(1.2, 2.5)
            x = self._constants.axis.view(1, 1, 1, -1) - distance * side.cos()
            y = self._constants.axis.view(1, 1, -1, 1) - distance * side.sin()
            discs.append(((3.5 - 4 * x**2) - 4 * y**2).clamp_(0, 1))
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


def _softened(mask: Tensor) -> Tensor:
    """Blurred over about an eighth of the side."""
    size = mask.shape[-1]
    step = max(1, size // 24)
    coarse = functional.avg_pool2d(mask, step)
    for _ in range(2):
        coarse = functional.avg_pool2d(coarse, 3, stride=1, padding=1)
    return functional.interpolate(coarse, size, mode="bilinear")


def _eroded(mask: Tensor) -> Tensor:
    padded = functional.pad(mask, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] * padded[:, :, 1:-1] * padded[:, :, 2:]
    return rows[..., :-2] * rows[..., 1:-1] * rows[..., 2:]
