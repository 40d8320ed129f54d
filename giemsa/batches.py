"""What data modules and models agree on."""

import numpy as np
import torch
from torch import Tensor

# `row` (position in the samples table), `label` (class index, or -1), `weight` (0 for padding), and the
# inputs: `pixels` or cached `features`, and in training `draws` and `scale`.
Batch = dict[str, Tensor]

# Uniform random numbers that come with each training sample, for its augmentation.
DRAWS = 48
VIEWS = 8


def drawn_view(draws: Tensor) -> Tensor:
    """Which of the square's eight orientations each sample takes."""
    return (draws[:, 0] * VIEWS).long().clamp(max=VIEWS - 1)


def to_images(pixels: Tensor | np.ndarray) -> Tensor:
    """From uint8 N x H x W x 3 to N x 3 x H x W on 0..1."""
    tensor = pixels if isinstance(pixels, Tensor) else torch.from_numpy(np.array(pixels))
    return tensor.permute(0, 3, 1, 2) / 255
