"""What real cameras do to a picture: soft focus, shake, coarse colour, overexposure and JPEG.

Each filter is a product with a matrix for each image, which any device does quickly.
"""

import math

import torch
from torch import Tensor, nn

from giemsa.lightning_modules.images.draws import Draws

# The largest standard deviations, as shares of the side.
_SOFTEST, _SHAKIEST, _COARSEST_COLOUR = 0.05, 0.04, 0.045
_BLOCK = 8
_TO_LUMA_AND_CHROMA = ((0.299, 0.587, 0.114), (-0.169, -0.331, 0.5), (0.5, -0.419, -0.081))


class CameraFaults(nn.Module):
    """For images of N x 3 x size x size, where white is 1. Restaining may have left some pixels outside 0..1."""

    def __init__(self, size: int) -> None:
        super().__init__()
        places = torch.arange(size)
        blocks, frequencies = places // _BLOCK, places % _BLOCK
        waves = (math.pi * (frequencies + 0.5) * frequencies[:, None] / _BLOCK).cos() * (blocks == blocks[:, None])
        # A last, partial block is left as it is.
        is_whole = places < size - size % _BLOCK
        waves = torch.where(is_whole[:, None], waves / waves.norm(dim=1, keepdim=True), torch.eye(size))
        mixing = torch.tensor(_TO_LUMA_AND_CHROMA)
        steps = (1 + 0.5 * (frequencies + frequencies[:, None])) * torch.tensor([1, 1.5, 1.5]).view(3, 1, 1)
        squares = ((places - places[:, None]) / size) ** 2
        # Not buffers, which DDP would broadcast at every step and weight averaging would average.
        self._on_cpu = self._constants = (mixing, mixing.inverse(), waves, steps, squares)

    def forward(self, images: Tensor, uniform: Draws) -> Tensor:
        if self._constants[0].device != images.device:
            self._constants = tuple(constant.to(images.device) for constant in self._on_cpu)  # type: ignore[assignment]
        mixing, unmixing, waves, steps, squares = self._constants

        def sometimes(chance: float) -> Tensor:
            """On 0..1, or else 0."""
            return (1 - uniform(0, 1) / chance).clamp(min=0)

        def filtered(planes: Tensor, down: Tensor, across: Tensor) -> Tensor:
            # The floor keeps the weights clear of denormal numbers, which are very slow on a CPU.
            rows, columns = (
                (-0.5 * squares / (variance + 1e-8)).clamp(min=-30).softmax(dim=-1) for variance in (down, across)
            )
            return rows @ planes @ columns.mT

        soft, shaken = (_SOFTEST * sometimes(0.6)) ** 2, (_SHAKIEST * sometimes(0.25)) ** 2
        coarse = soft + (_COARSEST_COLOUR * sometimes(0.6)) ** 2
        # Overexposure clips the glass and the palest cells, and a field's recolouring then stretches what is left.
        white = images.amax(dim=(2, 3), keepdim=True).clamp(min=1e-3)
        clipped = (images / white).clamp(0, 1) ** (1 + (over := sometimes(0.2)))
        images = torch.where(over > 0, (clipped * (1 + 0.3 * over)).clamp(max=1) * white, images)
        luma, chroma = (mixing @ images.flatten(2)).view_as(images).split([1, 2], dim=1)
        planes = torch.cat([filtered(luma, soft, soft + shaken), filtered(chroma, coarse, coarse + shaken)], dim=1)
        step = steps * (0.05 * sometimes(0.3) + 1e-5)
        planes = waves.T @ ((waves @ planes @ waves.T / step).round() * step) @ waves
        return (unmixing @ planes.flatten(2)).view_as(images).clamp(0, 1)
