"""Recognising a cell that was cut out on a dark ground, and telling it from a field seen through an eyepiece."""

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from giemsa.evaluation.thumbnails import FRAME, GREEN, MIDDLE, X, Y, blur, flatten, measure_fineness, shrink

# Twice the usual thumbnail, since the cells within an eyepiece's disc are small.
_FINE_SIDE = 64


def is_cut_out_cell(pixels: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """One compact, smooth shape, other than a rectangle, in the middle of an even ground that is much darker."""
    brightness = thumbnails.max(axis=1)
    ground, body = np.quantile(brightness[:, FRAME], 0.25, axis=1), np.quantile(brightness[:, MIDDLE], 0.6, axis=1)
    edge_level = (ground + body) / 2
    shape = brightness > edge_level[:, None, None]
    around = ~ndimage.maximum_filter(shape, 3, axes=(1, 2))
    cluttered = around & (brightness > (ground + 0.15 * (body - ground))[:, None, None])
    found = (
        (ground < 0.7 * body)
        & (flatten(cluttered).sum(axis=1) <= 0.05 * flatten(around).sum(axis=1))
        & (shape[:, MIDDLE].mean(axis=1) > 0.4)
        & (shape[:, FRAME].mean(axis=1) < 0.5)
        & (flatten(shape).sum(axis=1) < 0.95 * shape.any(axis=1).sum(axis=1) * shape.any(axis=2).sum(axis=1))
        & (measure_fineness(thumbnails) < 0.95)
        & (_overlap_with_ellipse(flatten(shape)) > 0.5)
    )
    if found.any():
        found[found] = ~_is_field(pixels[found], edge_level[found])
    return found


def _overlap_with_ellipse(shapes: np.ndarray) -> np.ndarray:
    """Intersection over union with the ellipse that has the same centre and spread."""
    places = np.stack([X.ravel(), Y.ravel()])
    weights = shapes / np.maximum(shapes.sum(axis=1, keepdims=True), 1)
    offsets = places - (weights @ places.T)[..., None]
    spread = (offsets * weights[:, None]) @ offsets.transpose(0, 2, 1) + 1e-6 * np.eye(2)
    ellipses = (np.linalg.inv(spread) @ offsets * offsets).sum(axis=1) < 4
    return (ellipses & shapes).sum(axis=1) / np.maximum((ellipses | shapes).sum(axis=1), 1)


def _is_field(pixels: np.ndarray, edge_levels: np.ndarray) -> np.ndarray:
    """A field is grainy all over, and its rim is a truer ellipse than any cell's.

    The rims of real cells stray by 0.65% or more, and those of eyepieces by 0.5% or less. A cell that was cut out
    with a round mask has such a rim too, but coarser detail.
    """
    thumbnails = shrink(pixels, _FINE_SIDE)
    brightness, green = thumbnails.max(axis=1), thumbnails[:, GREEN]
    interiors = ndimage.minimum_filter(brightness > edge_levels[:, None, None], 11, axes=(1, 2))
    grains = np.abs(blur(green, 0.7) - blur(green, 1.4)) / (green + 10)
    # A smaller image has lost some of its fine detail.
    least_fineness = 0.5 * np.sqrt(min(pixels.shape[1] / _FINE_SIDE, 1))
    # A shape too ragged to have an interior is no cell either.
    fields = flatten(interiors).sum(axis=1) < 0.02 * _FINE_SIDE**2
    for index in np.flatnonzero(~fields):
        grain = np.median(grains[index][interiors[index]])
        fields[index] = grain > 0.08 or (
            grain > 0.001
            and _rim_deviation(brightness[index], edge_levels[index]) < (0.015 if grain > 0.012 else 0.006)
            and _interior_fineness(green[index], interiors[index]) > least_fineness
        )
    return fields


def _interior_fineness(plane: np.ndarray, interior: np.ndarray) -> float:
    """Fine detail over coarse, from blurs that take in nothing of the dark ground."""
    lit = ndimage.maximum_filter(interior, 7).astype(np.float32)
    a, b, c, d = (blur(plane * lit, sigma)[interior] / blur(lit, sigma)[interior] for sigma in (0.7, 1.4, 2.8, 5.6))
    return float(np.abs(a - b).mean() / (np.abs(c - d).mean() + 1e-6))


def _rim_deviation(brightness: np.ndarray, level: float) -> float:
    """The mean distance of the rim from the ellipse that fits it best, as a share of the radius."""
    contours = [contour for contour in find_contours(brightness, level) if len(contour) > _FINE_SIDE / 4]
    if not contours:
        return 0.0
    y, x = (np.concatenate(contours) - _FINE_SIDE / 2).T
    terms = np.column_stack([x * x, x * y, y * y, x, y])
    return float(np.abs(terms @ np.linalg.lstsq(terms, np.ones(len(terms)))[0] - 1).mean() / 2)
