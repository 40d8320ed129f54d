"""Plain margins, which padding adds to a copy and which would hide it from the comparison of whole pictures."""

import math

import numpy as np
from PIL import Image

from giemsa.datamodules.images.near_copies import group_linked, group_near_copies

Box = tuple[float, float, float, float]

# In grey levels. JPEG leaves ripples in a margin, which are told from a pale background only in black or white.
_FLAT, _RIPPLE = 2, 24
_LEAST_SIDE = 16


def without_margins(image: Image.Image) -> tuple[Image.Image, Box]:
    """The part of the image inside its plain margins, and that part's outline to a fraction of a pixel."""
    box: Box = (0, 0, *image.size)
    # A cell on black may have been padded in white.
    for _ in range(2):
        if (inner := _content_box(np.asarray(image.convert("L")))) is None:
            break
        left, top = (math.floor(edge + 0.5) for edge in inner[:2])
        right, bottom = (math.floor(edge + 0.5) for edge in inner[2:])
        image = image.crop((left, top, right, bottom))
        box = (
            max(inner[0] - left, 0),
            max(inner[1] - top, 0),
            min(inner[2], right) - left,
            min(inner[3], bottom) - top,
        )
    return image, box


def group_padded_copies(signatures: np.ndarray, trimmed: np.ndarray) -> np.ndarray:
    """As `group_near_copies`, for images that are alike either whole or without their margins."""
    rows = np.arange(len(signatures))
    views = [signatures] if np.array_equal(signatures, trimmed) else [signatures, trimmed]
    return group_linked(len(rows), np.vstack([np.column_stack([rows, group_near_copies(view)]) for view in views]))


def _content_box(grey: np.ndarray) -> Box | None:
    """None for an image without a margin, or with hardly anything else."""
    sides = np.array([(side.min(), side.max()) for side in (grey[0], grey[-1], grey[:, 0], grey[:, -1])], dtype=int)
    is_plain = (sides[:, 1] - sides[:, 0] <= _FLAT) | (sides[:, 1] <= _RIPPLE) | (sides[:, 0] >= 255 - _RIPPLE)
    if not is_plain.any():
        return None
    level = int(min(sides[is_plain], key=np.ptp).mean())
    contrast = np.abs(grey.astype(np.int16) - level)
    (left, right), (top, bottom) = (_edges(contrast.max(axis=axis)) for axis in (0, 1))
    return (left, top, right, bottom) if min(right - left, bottom - top) >= _LEAST_SIDE else None


def _edges(profile: np.ndarray) -> tuple[float, float]:
    """Where the contrast first and last reaches a share of its highest, which brightness does not move."""
    threshold = max(0.4 * float(profile.max()), 1)

    def start_of(values: np.ndarray) -> float:
        first = int((values >= threshold).argmax())
        if first == 0:
            return 0.0
        return first + 0.5 - (values[first] - threshold) / float(values[first] - values[first - 1])

    return (start_of(profile), len(profile) - start_of(profile[::-1])) if profile.max() > _RIPPLE else (0.0, 0.0)
