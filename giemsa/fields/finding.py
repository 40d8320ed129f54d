"""Finds the cells of a thin smear in a photograph of any size and magnification."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
import pandas as pd

from giemsa.fields import quality
from giemsa.fields.detection import covering_windows, read_windows, without_repeats
from giemsa.fields.magnification import probe_magnifications, typical_width
from giemsa.fields.network import FinderNetwork, folded_finder
from giemsa.fields.objects import BOX
from giemsa.fields.spots import spots_beside, stained_places
from giemsa.fields.view import find_view

# The photograph is read again when its cells prove this much wider or narrower than the probes said.
_WIDTH_TOLERANCE = 1.2
# In cell widths.
_FRINGE = 0.5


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

    @classmethod
    def set_aside(cls, problem: str, cell_width: float = np.nan) -> Self:
        types = dict.fromkeys(BOX, "float64") | {"kind": "str", "score": "float64", "at_edge": "bool"}
        return cls(pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in types.items()}), cell_width, problem)


def find_cells(photograph: np.ndarray, finder: FinderNetwork | None = None) -> Finding:
    """Find the cells of an upright 8-bit RGB photograph, with the shipped finder unless another is given."""
    if photograph.dtype != np.uint8 or photograph.ndim != 3 or photograph.shape[2] != 3 or not photograph.size:
        raise ValueError(
            f"A photograph is uint8 of shape (height, width, 3), not {photograph.dtype} {photograph.shape}."
        )
    return find_cells_in_all([photograph], folded_finder() if finder is None else finder)[0]


def find_cells_in_all(photographs: Sequence[np.ndarray], finder: FinderNetwork, spots: bool = False) -> list[Finding]:
    """The same for several photographs, whose tiles share batches on the finder's device.

    With `spots`, the stained spots between the cells follow them, with the kind `parasite`.
    """
    if finder.training:
        raise ValueError("The finder is in training mode, where a photograph would change it. Call its eval() first.")
    views = [find_view(photograph) for photograph in photographs]

    def read(widths: Mapping[int, float]) -> dict[int, Finding]:
        """Some of the photographs, by their position, each for cells of the given width."""
        windows = [covering_windows(photographs[row], views[row], widths[row] / finder.working_width) for row in widths]
        tiles, findings = read_windows([window for own in windows for window in own], finder), {}
        for row, own in zip(widths, windows, strict=True):
            parts, places, evidence = [], [], quality.Evidence()
            for window, tile in zip(own, islice(tiles, len(own)), strict=True):
                parts.append(window.own(tile.objects))
                evidence += quality.gather_evidence(tile)
                if spots:
                    places.append(stained_places(tile.colours) * [*tile.reduction, 1] + [*tile.origin, 0])
            objects = without_repeats(pd.concat(parts))
            width = typical_width(objects, finder.kinds[0]) or widths[row]
            problem = quality.judge_field(objects, evidence, views[row].area)
            if not problem and quality.is_mere_texture(photographs[row], objects, evidence, width, finder):
                problem = quality.BLANK
            if spots and not problem:
                stained = np.concatenate(places)
                # An eyepiece's rim has a coloured fringe.
                stained = stained[views[row].inset(0, _FRINGE * width).depth(stained[:, :2]) > 0]
                objects = pd.concat([objects, spots_beside(objects, stained, width)], ignore_index=True)
            findings[row] = (
                Finding.set_aside(problem, width)
                if problem
                else Finding(objects.assign(at_edge=views[row].cuts(objects)), width, "")
            )
        return findings

    each = probe_magnifications(photographs, views, finder)
    probed = {row: width for row, probes in enumerate(each) if (width := probes.cell_width())}
    found = read(probed)
    widths = {row: finding.cell_width for row, finding in found.items()}
    found |= read(
        {row: widths[row] for row in widths if not 1 / _WIDTH_TOLERANCE < widths[row] / probed[row] < _WIDTH_TOLERANCE}
    )
    return [
        found.get(row) or Finding.set_aside(quality.judge_field_without_cells(probes.tiles()))
        for row, probes in enumerate(each)
    ]
