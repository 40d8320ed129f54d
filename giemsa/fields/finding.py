"""Finds the cells of a thin smear in a photograph of any size and magnification."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from giemsa.fields import quality
from giemsa.fields.detection import read_tiles, without_repeats
from giemsa.fields.magnification import probe_magnification, typical_width
from giemsa.fields.network import FinderNetwork, folded_finder
from giemsa.fields.objects import BOX
from giemsa.fields.view import View, find_view

# The photograph is read again when its cells prove this much wider or narrower than the probes said.
_WIDTH_TOLERANCE = 1.2


@dataclass(frozen=True)
class Finding:
    """What a photograph holds.

    Attributes:
        objects: A row for each cell, from top to bottom. `x`, `y`, `width` and `height` are its centre and size in
            the photograph's pixels, `kind` is `red_cell` or `white_cell`, `score` runs from 0 to 1, and `at_edge`
            says that the picture's border or the eyepiece's rim cuts it. A field that is set aside has no rows.
        cell_width: The width of a typical red cell in pixels, or NaN where none was found.
        problem: Why the field is set aside, in plain words, or "" where it can be counted.
    """

    objects: pd.DataFrame
    cell_width: float
    problem: str


def find_cells(photograph: np.ndarray, finder: FinderNetwork | None = None) -> Finding:
    """Find the cells of an upright 8-bit RGB photograph, with the shipped finder unless another is given."""
    if photograph.dtype != np.uint8 or photograph.ndim != 3 or photograph.shape[2] != 3 or not photograph.size:
        raise ValueError(
            f"A photograph is uint8 of shape (height, width, 3), not {photograph.dtype} {photograph.shape}."
        )
    if finder is None:
        finder = folded_finder()
    if finder.training:
        raise ValueError("The finder is in training mode, where a photograph would change it. Call its eval() first.")
    view = find_view(photograph)
    probes = probe_magnification(photograph, view, finder)
    if probes.cell_width is None:
        return _set_aside(np.nan, quality.judge_field_without_cells(probes.tiles))
    objects, evidence = _read(photograph, view, probes.cell_width, finder)
    cell_width = typical_width(objects, finder.kinds[0]) or probes.cell_width
    if not 1 / _WIDTH_TOLERANCE < cell_width / probes.cell_width < _WIDTH_TOLERANCE:
        objects, evidence = _read(photograph, view, cell_width, finder)
        cell_width = typical_width(objects, finder.kinds[0]) or cell_width
    if problem := quality.judge_field(objects, evidence, view.area):
        return _set_aside(cell_width, problem)
    return Finding(objects.assign(at_edge=view.cuts(objects)), cell_width, "")


def _read(
    photograph: np.ndarray, view: View, cell_width: float, finder: FinderNetwork
) -> tuple[pd.DataFrame, quality.Evidence]:
    parts, evidence = [], quality.Evidence()
    for tile, objects in read_tiles(photograph, view, cell_width / finder.working_width, finder):
        parts.append(objects)
        evidence += quality.gather_evidence(tile)
    return without_repeats(pd.concat(parts)), evidence


def _set_aside(cell_width: float, problem: str) -> Finding:
    types = dict.fromkeys(BOX, "float64") | {"kind": "str", "score": "float64", "at_edge": "bool"}
    return Finding(pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in types.items()}), cell_width, problem)
