"""The very small network that looks at every cell, so that the large one need only see the suspect ones."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from giemsa.fields.stain import SMALL_SIZE, to_density

_WIDTHS = (3, 16, 32, 48, 48)


class Screen(nn.Module):
    """From standard crops on 0..1, of any size, to the log-odds that the large network should see each."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for (inputs, outputs), stride in zip(pairwise(_WIDTHS), (1, 2, 2, 1), strict=True):
            layers += [
                nn.Conv2d(inputs, outputs, 3, stride, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(inplace=True),
            ]
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(2 * _WIDTHS[-1], 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        # Pooling to the size that they have would take a quarter of the time.
        is_small = images.shape[-1] == SMALL_SIZE
        density = to_density(images if is_small else functional.adaptive_avg_pool2d(images, SMALL_SIZE))
        # A parasite differs from its cell mostly in hue, which is a small part of the density.
        grey = density.mean(dim=1, keepdim=True)
        inputs = torch.cat([3 * grey - 0.6, 12 * (density[:, ::2] - 0.82 * grey)], dim=1)
        maps = self.layers(inputs.contiguous(memory_format=torch.channels_last))
        return self.head(torch.cat([maps.amax(dim=(2, 3)), maps.mean(dim=(2, 3))], dim=1))[:, 0].float()
