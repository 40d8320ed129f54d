"""Pictures as the finder sees them: the stain alone, whatever the lamp, the exposure and the stain's strength.

Pixels are 8-bit and shaped (pictures, 3, height, width). `lit` is (pictures, 1, height, width), and true in view.
"""

import torch
from torch import Tensor
from torch.nn import functional

_FAINTEST_STAIN = 0.05


def optical_density(pixels: Tensor, lit: Tensor) -> Tensor:
    """How much light each pixel absorbs, against the brightest glass within about 28 pixels."""
    brightness = pixels.contiguous().float().add_(8).log_()
    in_view = lit.contiguous().float()
    rows = brightness[..., ::2, :] + brightness[..., 1::2, :]
    glass = (rows[..., ::2] + rows[..., 1::2]) * in_view[..., ::2, ::2] / 4
    glass = functional.max_pool2d(functional.max_pool2d(glass, 4), 7, stride=1, padding=3)
    glass = functional.avg_pool2d(glass, 5, stride=1, padding=2, count_include_pad=False)
    # Each colour goes as a picture of its own, since torch's kernel for three colours on one thread is a slow one.
    glass = functional.interpolate(glass.flatten(0, 1)[:, None], size=pixels.shape[-2:], mode="bilinear")
    return glass.view_as(brightness).sub_(brightness).mul_(in_view)


def typical_stain(density: Tensor, lit: Tensor) -> Tensor:
    """The density of a typical red cell in each picture and colour, also beside a nucleus that is much darker."""
    sample = density[..., ::4, ::4].flatten(2)
    grey = sample.mean(dim=1).masked_fill(~lit[:, 0, ::4, ::4].flatten(1), torch.nan)
    # On the CPU, since torch ranks in float64, which not every device has.
    quantiles = grey.cpu().nanquantile(torch.tensor([0.8, 0.98]), dim=1, keepdim=True)
    common, darkest = quantiles.nan_to_num().to(grey.device)
    strength = torch.maximum(common, darkest / 4).clamp(min=_FAINTEST_STAIN)
    in_cells = (grey > 0.5 * strength) & (grey < 1.2 * strength)
    # One grey pixel is added, so that empty glass has a colour too.
    colour = (sample * in_cells[:, None]).sum(dim=2) + strength
    return (strength * colour / colour.mean(dim=1, keepdim=True))[..., None, None]


def network_input(density: Tensor, lit: Tensor) -> Tensor:
    """How dense each pixel is beside a typical red cell, and how its colour differs from that cell's."""
    stain = typical_stain(density, lit)
    strength = stain.mean(dim=1, keepdim=True)
    grey = density.mean(dim=1, keepdim=True) / strength
    off_colour = (density - grey * stain) / strength
    # A nucleus may be ten times as dense as a red cell, and would otherwise drown it.
    damping = grey.abs().add_(1).rsqrt_()
    colours = (off_colour[:, ::2] - off_colour[:, 1:2]).mul_(5 * damping)
    # In a dark stain a nucleus is hardly denser than a red cell, so the network is told the stain's strength.
    darkness = (1.6 + 0.4 * strength.log()).expand_as(grey)
    return torch.cat([3 * grey * damping - 1, colours, darkness], dim=1).mul_(lit.contiguous().float())
