"""Resizing a photograph, with torch, whose 8-bit kernels are three to five times as fast as Pillow's."""

import numpy as np
import torch
from torch.nn import functional


def resize_pixels(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """From and to uint8 of shape (height, width, 3). The filter widens with the reduction, so nothing aliases."""
    # torch takes neither a read-only array nor a flipped one.
    planes = torch.from_numpy(np.array(pixels, order="C"))[None].permute(0, 3, 1, 2)
    # Bicubic sharpens, and the finder then takes more white cells for red ones.
    resized = functional.interpolate(planes, (height, width), mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0).numpy()
