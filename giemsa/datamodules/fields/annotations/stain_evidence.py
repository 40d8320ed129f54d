"""Whether boxes lie on stained objects or on chance places."""

import numpy as np
from PIL import Image
from skimage.transform import integral_image

_LONGEST_SIDE = 1024
_MOST_BOXES = 200
_CHANCE_PLACES = 64
# A point marks a parasite or a whole cell. These are their shares of the picture's longer side.
_POINT_SIZES = (0.015, 0.05)
# No single box, such as one on the eyepiece's rim, may outweigh many others.
_MOST_FOR_A_BOX = 6


def stain_scores(picture: Image.Image, corners: np.ndarray) -> np.ndarray:
    """How much darker each box is than its surround, in standard deviations of boxes that are placed by chance."""
    factor = -(-max(picture.size) // _LONGEST_SIDE)
    # Giemsa's stain absorbs green most.
    green = np.asarray(picture.getchannel("G").reduce(factor), float)
    sums = np.pad(integral_image(green), ((1, 0), (1, 0)))
    corners = corners[:: -(-len(corners) // _MOST_BOXES)] / factor
    centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    places = np.random.default_rng(0).random((_CHANCE_PLACES, 1, 2)) * green.shape[::-1]
    scores = []
    for share in _POINT_SIZES:
        extents = np.maximum(np.where(sizes > 0, sizes, share * max(green.shape)), 3)
        spread = max(float(_contrast(sums, places, extents).std()), 1)
        scores.append(_contrast(sums, centres, extents) / spread)
    return np.clip(np.max(scores, axis=0), -_MOST_FOR_A_BOX, _MOST_FOR_A_BOX)


def _contrast(sums: np.ndarray, centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return _mean_within(sums, centres, 1.5 * sizes) - _mean_within(sums, centres, 0.7 * sizes)


def _mean_within(sums: np.ndarray, centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    limits = np.array(sums.shape[::-1]) - 1
    low = np.clip(np.round(centres - sizes / 2), 0, limits - 1).astype(int)
    high = np.clip(np.round(centres + sizes / 2), low + 1, limits).astype(int)
    (left, top), (right, bottom) = np.moveaxis(low, -1, 0), np.moveaxis(high, -1, 0)
    return (sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]) / (high - low).prod(axis=-1)
