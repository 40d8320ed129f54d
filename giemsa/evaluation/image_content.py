"""What a picture shows: one cell, nothing, or something else, such as a whole field.

It is judged from the shapes in a thumbnail, so it works alike for a weak model and a good one. The limits were set
on the cells and fields for which docs/evaluation.md gives the rates of error.
"""

from enum import StrEnum
from functools import cache

import numpy as np

from giemsa.evaluation.cropped_cells import find_cropped_cells
from giemsa.evaluation.cut_out_cells import is_cut_out_cell
from giemsa.evaluation.thumbnails import BLUE, FRAME, GREEN, MIDDLE, RED, X, Y, flatten, measure_fineness, shrink

# From this length in pixels on, a picture must clearly show a cell to count as one.
_LARGE_SIDE = 500
# No light microscope spreads one cell over this many.
_FIELD_SIDE = 900
_MAIN_SHARE = 0.25
_RARE_SHARE = 0.01


class Content(StrEnum):
    CELL = "a single cell"
    PROBABLE_CELL = "probably a single cell"
    OTHER = "a whole field or another picture"
    NOISE = "noise"
    BLANK = "blank"


CELLS = (Content.CELL, Content.PROBABLE_CELL)


def judge_content(pixels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each image's `Content`. `sizes` has the width and height of each before it was resized."""
    thumbnails, length = shrink(pixels), sizes.max(axis=1)
    detail = _remove_shading(flatten(thumbnails))
    spread = detail.std(axis=2)
    blank = spread.max(axis=1) < np.maximum(1, 0.09 * flatten(thumbnails).std(axis=2).max(axis=1))
    # In a real picture the colours darken together: this is 1 if wholly so, and a third if each goes its own way.
    unison = detail.sum(axis=1).var(axis=1) / (spread.sum(axis=1) ** 2 + 1e-3)
    # The half is what rounding to bytes adds.
    colourless = (detail - detail[:, [GREEN]]).std(axis=2).max(axis=1) < 0.5 + 0.05 * spread[:, GREEN]
    may_be_cell = (length < _FIELD_SIDE) & ~_is_green(thumbnails)
    clear, probable = is_cut_out_cell(pixels, thumbnails), np.zeros(len(pixels), dtype=bool)
    if (rest := ~clear).any():
        clear[rest], probable[rest] = find_cropped_cells(pixels[rest])
    rules = {
        Content.BLANK: blank,
        Content.CELL: may_be_cell & clear,
        Content.PROBABLE_CELL: may_be_cell & probable & (length < _LARGE_SIDE),
        Content.NOISE: (unison < 0.42) | (colourless & (measure_fineness(thumbnails) > 1.5)),
    }
    return np.select(list(rules.values()), list(rules), Content.OTHER)


def usual_contents(contents: np.ndarray) -> list[str]:
    """What a model that was trained on these images may call. A few strays among them do not count."""

    def share(*kinds: Content) -> float:
        return float(np.isin(contents, kinds).mean())

    usual = {kind for kind in Content if share(kind) >= _MAIN_SHARE}
    if share(*CELLS) >= _MAIN_SHARE:
        usual.update(CELLS)
    if Content.OTHER in usual:
        # Some fields resemble these.
        usual.update(kind for kind in (Content.PROBABLE_CELL, Content.NOISE) if share(kind) >= _RARE_SHARE)
    return sorted(kind.value for kind in usual)


def _is_green(thumbnails: np.ndarray) -> np.ndarray:
    """No stain leaves a cell green, though a lamp may tint it together with its background."""
    middle, background = thumbnails[:, :, MIDDLE].mean(axis=2), np.quantile(thumbnails[:, :, FRAME], 0.9, axis=2)
    colours = np.stack([middle, middle / (background + 10)])
    return (colours[..., GREEN] > 1.15 * colours[..., [RED, BLUE]].max(axis=2)).all(axis=0)


def _remove_shading(planes: np.ndarray) -> np.ndarray:
    basis = _shading_basis()
    return planes - (planes.reshape(-1, len(basis)) @ basis @ basis.T).reshape(planes.shape)


@cache
def _shading_basis() -> np.ndarray:
    """Polynomials up to degree 6, which can follow any gradient or vignette, but not a cell's edge."""
    terms = [(X**across * Y**down).ravel() for across in range(7) for down in range(7 - across)]
    return np.linalg.qr(np.column_stack(terms))[0].astype(np.float32)
