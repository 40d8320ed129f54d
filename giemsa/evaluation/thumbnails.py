"""Small copies of images, and the operations on them that the measures of their content share."""

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

SIDE = 32
# Each pixel's place, as a share of the side from the picture's centre.
Y, X = (np.mgrid[:SIDE, :SIDE] + 0.5) / SIDE - 0.5
MIDDLE = np.hypot(X, Y) < 0.25
FRAME = np.maximum(np.abs(X), np.abs(Y)) == np.abs(X).max()
RED, GREEN, BLUE = range(3)


def shrink(pixels: np.ndarray, side: int = SIDE) -> np.ndarray:
    """From N x height x width x 3 bytes to N x 3 x side x side floats on 0..255."""
    images = torch.tensor(pixels).permute(0, 3, 1, 2)
    return functional.interpolate(images, side, mode="bilinear", antialias=True).contiguous().float().numpy()


def blur(planes: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(planes, sigma, mode="nearest", axes=(-2, -1))


def flatten(planes: np.ndarray) -> np.ndarray:
    return planes.reshape(*planes.shape[:-2], planes.shape[-2] * planes.shape[-1])


def measure_fineness(thumbnails: np.ndarray) -> np.ndarray:
    """Fine detail over coarse: about 0.3 for one cell, and mostly above 0.55 for a field of them."""
    green = thumbnails[:, GREEN]
    fine, coarse = (flatten(np.abs(band)) for band in (green - blur(green, 0.7), blur(green, 1.5) - blur(green, 3)))
    return fine.mean(axis=1) / (coarse.mean(axis=1) + 1e-3)
