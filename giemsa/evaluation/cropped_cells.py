"""Recognising a cell that was cropped from a field, with its lit background and parts of its neighbours."""

from functools import cache
from itertools import product

import numpy as np

from giemsa.evaluation.appearance import BLACK
from giemsa.evaluation.thumbnails import BLUE, GREEN, MIDDLE, RED, SIDE, X, Y, blur, flatten, measure_fineness, shrink

_CENTRES = np.linspace(-0.12, 0.12, 5)
_RADII = np.arange(0.27, 0.6, 0.05)
_EDGE_WIDTH = 0.04


def find_cropped_cells(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which pictures clearly show one cell, and which probably do.

    A cell is darker than its background along an outline that nearly fills the picture. Neighbours can hide much of
    that outline, so less of it is needed where the picture has no fine detail and has the colour of a red cell.
    """
    thumbnails = np.concatenate([shrink(_trim_black_bars(image)[None]) for image in pixels])
    (outline, radius), fineness = _find_outline(thumbnails[:, GREEN]), measure_fineness(thumbnails)
    red, blue = _absorption_beside_green(thumbnails)[:, [RED, BLUE]].T
    pink, blue_grey = (red > 0.1) & (red < 0.85) & (blue < 0.95), (red >= 0.85) & (red < 1.3) & (blue < red - 0.1)
    stained = (pink | blue_grey) & (blue > -0.4)
    # Many small fields have a white cell at their centre. It lets blue through, and does not fill the picture.
    red_cell, fills = stained & (blue > np.minimum(red, 0.35)), radius > 0.33
    # From the most telling colour to any colour.
    ways = [
        red_cell & (outline > np.where(pink, 0.15, 0.35)) & (fineness < 0.54),
        fills & stained & (outline > 0.3) & (fineness < 0.45),
        fills & red_cell & (outline > 0.39) & (fineness < 0.6),
        fills & stained & (outline > 0.55),
        fills & (outline > 0.54) & (fineness < 0.55),
        fills & (outline > 0.47) & (fineness < 0.45),
    ]
    brightness = thumbnails.max(axis=1)
    corners = np.median(flatten(brightness[:, :: SIDE - 1, :: SIDE - 1]), axis=1)
    through_eyepiece = corners < 0.4 * np.median(brightness[:, MIDDLE], axis=1)
    return outline > 0.62, np.any(ways, axis=0) & ~through_eyepiece


def _trim_black_bars(image: np.ndarray) -> np.ndarray:
    """Without the bars that pad a crop to a square, or that stand for what lay beyond the field's edge."""

    def lit_span(brightest: np.ndarray) -> slice:
        lit = np.flatnonzero(brightest > BLACK)
        if len(lit) < len(brightest) / 3:
            return slice(None)
        # The line next to a bar is blended with it.
        return slice(lit[0] + (lit[0] > 0), lit[-1] + (lit[-1] == len(brightest) - 1))

    return image[lit_span(image.max(axis=(1, 2))), lit_span(image.max(axis=0).max(axis=1))]


def _find_outline(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How well the best ellipse follows an edge that brightens outwards, from -1 to 1; and its radius."""
    slopes = np.stack(np.gradient(blur(planes, 0.7), axis=(1, 2)), axis=1)
    steepness = np.linalg.norm(slopes, axis=1, keepdims=True)
    # Directions rather than slopes, so that a pale cell counts as much as a dark one.
    directions = slopes / (steepness + 0.3 * steepness.mean(axis=(2, 3), keepdims=True) + 0.02)
    directions -= directions.mean(axis=(2, 3), keepdims=True)  # Uneven light is no outline.
    templates, radii = _draw_ellipses()
    agreement = directions.reshape(len(planes), -1) @ templates.T
    return agreement.max(axis=1), radii[agreement.argmax(axis=1)]


@cache
def _draw_ellipses() -> tuple[np.ndarray, np.ndarray]:
    """The outward directions along each ellipse that is fairly round and lies mostly in the picture; and its radius."""
    templates, radii = [], []
    for x, y, half_width, half_height in product(_CENTRES, _CENTRES, _RADII, _RADII):
        across, down, radius = (X - x) / half_width, (Y - y) / half_height, (half_width + half_height) / 2
        edge = np.exp(-0.5 * ((np.hypot(across, down) - 1) * radius / _EDGE_WIDTH) ** 2)
        visible = edge.sum() / ((2 * np.pi) ** 1.5 * radius * _EDGE_WIDTH * SIDE**2)
        if 1 / 1.45 < half_width / half_height < 1.45 and visible > 0.55:
            outward = np.stack([down / half_height, across / half_width])
            templates.append((outward / np.linalg.norm(outward, axis=0) * edge / edge.sum()).ravel())
            radii.append(radius)
    return np.array(templates, dtype=np.float32), np.array(radii)


def _absorption_beside_green(thumbnails: np.ndarray) -> np.ndarray:
    """How much of each colour the dark parts absorb, with green as 1. It is the same for a pale and a dark stain."""
    density = flatten(np.log(thumbnails + 8))
    density -= density.mean(axis=2, keepdims=True)
    covariance = (density * density[:, [GREEN]]).sum(axis=2)
    return covariance / (covariance[:, [GREEN]] + 1e-6)
