"""How clearly a photograph could show a parasite: its sharpness, resolution, colour and exposure."""

import numpy as np
from scipy import ndimage

from giemsa.fields.crops import cut_square
from giemsa.fields.resizing import resize_pixels

# Each is above 0, and higher is better.
CLARITY = ("sharpness", "resolution", "colour", "exposure")
UNMEASURED = np.full(len(CLARITY), np.nan)
_PATCHES = 16
_SIDE, _MARGIN = 48, 1.3
_DARK_LEVEL = 6
# Slopes are compared after smoothing by these many pixels of a patch.
_FINE, _COARSE = 0.8, 2.5
_CLIPPED = 252
# Cameras' own files are up to about this blocky. It is measured so many pixels to each side of a place.
_BLOCK, _USUAL_BLOCKINESS, _REACH = 8, 1.5, 128
# So that a grey picture is about one halving below a coloured one, and not endlessly many.
_LEAST_COLOUR, _LEAST_SHARPNESS, _LEAST_EXPOSURE = 0.03, 0.05, 0.05
# Noise of this share of the contrast does as much harm as a contrast of only one grey level.
_GRAIN_OF_ONE_LEVEL = 0.375


def measure_clarity(pixels: np.ndarray, places: np.ndarray, width: float) -> np.ndarray:
    """Around some of the `places` of a photograph, where objects of this `width` lie.

    The resolution is that width, less what compression has taken.
    """
    side = max(round(_MARGIN * width), 2)
    is_whole = ((places > side / 2) & (places < np.array(pixels.shape[1::-1]) - side / 2)).all(axis=1)
    places = places[is_whole] if is_whole.any() else places
    places = places[:: max(1, len(places) // _PATCHES)][:_PATCHES]
    patches = np.array([resize_pixels(cut_square(pixels, x, y, side), _SIDE, _SIDE) for x, y in places], np.float32)
    light = np.log(patches + _DARK_LEVEL)
    grey = light.mean(axis=3)
    fine, coarse = (ndimage.gaussian_filter(grey, (0, spread, spread), truncate=3) for spread in (_FINE, _COARSE))
    # The worse of two directions, since a shaken picture is sharp along its movement.
    sharpness = min(np.median(_steepest(fine, axis) / _steepest(coarse, axis)) for axis in (1, 2)) - 1
    hues = (light - grey[..., None]).reshape(-1, _SIDE // 4, 4, _SIDE // 4, 4, 3).mean(axis=(2, 4))
    colour = np.median(np.sqrt(hues.var(axis=(1, 2)).sum(axis=1)))
    grain = np.median(np.abs(grey - fine)) / _contrast(fine)
    levels = min(_contrast(patches.mean(axis=3)), _GRAIN_OF_ONE_LEVEL / (grain + 1e-6))
    exposure = max(levels * np.mean(patches < _CLIPPED) ** 2, _LEAST_EXPOSURE)
    blockiness = _blockiness(pixels, *places[len(places) // 2].astype(int))
    resolution = width / max(blockiness / _USUAL_BLOCKINESS, 1) ** 1.5
    return np.array([max(sharpness, _LEAST_SHARPNESS), resolution, colour + _LEAST_COLOUR, exposure])


def halvings(clarity: np.ndarray, enough: tuple[float, ...]) -> np.ndarray:
    """How many times each part is halved from what is `enough`. What is not measured is taken to be enough."""
    return np.nan_to_num(np.log2(np.array(enough) / clarity)).clip(min=0)


def _blockiness(pixels: np.ndarray, x: int, y: int) -> float:
    """How many times as steep a JPEG is between its blocks as within them, around this place."""
    part = pixels[max(y - _REACH, 0) : y + _REACH, max(x - _REACH, 0) : x + _REACH].sum(axis=2, dtype=np.int16)
    ratios = []
    for lines in (part, part.T):
        steps = np.abs(np.diff(lines)).mean(axis=0)
        steps = np.bincount(np.arange(len(steps)) % _BLOCK, steps, _BLOCK) * _BLOCK / max(len(steps), 1) + 0.1
        ratios.append(steps.max() / np.median(steps))
    return float(min(ratios))


def _steepest(patches: np.ndarray, axis: int) -> np.ndarray:
    return np.quantile(np.abs(np.diff(patches, axis=axis)), 0.96, axis=(1, 2)) + 1e-6


def _contrast(patches: np.ndarray) -> float:
    dark, bright = np.quantile(patches[:, ::2, ::2], [0.2, 0.95], axis=(1, 2))
    return float(np.median(bright - dark)) + 1e-6
