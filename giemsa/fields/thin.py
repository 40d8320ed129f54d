"""The thin smear: its cells and spots are scored, and the parasitaemia is the infected ones over the red cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from giemsa.evaluation.parasitaemia import RED_CELLS_A_MICROLITRE, Figures
from giemsa.fields.film import Film, two_figures
from giemsa.fields.finding import Finding, find_cells_in_all
from giemsa.fields.network import folded_finder
from giemsa.fields.objects import RED_CELL, diameters, match_objects
from giemsa.fields.spots import without_double_calls

# In widths of the field's typical red cell.
_ENLARGED = 1.25


class ThinFilm(Film):
    name = "thin"
    denominator, denominator_a_microlitre = "red_cells", RED_CELLS_A_MICROLITRE
    decimals = 4
    legend = "a green ring marks a red cell, an orange box whatever the model called infected"
    finder_sentence = "Red cells were found by giemsa's cell finder, which was trained on drawn fields."

    def prepare(self, photograph: np.ndarray) -> np.ndarray:
        return photograph

    def match(self, annotated: pd.DataFrame, objects: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
        return match_objects(annotated, objects)

    def settle(self, objects: pd.DataFrame) -> pd.DataFrame:
        return without_double_calls(objects)

    def chances(self, fields: pd.DataFrame) -> pd.Series:
        # A parasite need not lie in a red cell that was found.
        return fields[["red_cells", "called", "infected"]].max(axis=1)

    def per_red_cell(self, figures: Figures, counts: pd.Series) -> Figures:
        return figures

    def describe_count(self, counts: pd.Series) -> str:
        return f"Infected: {counts['infected']:,}; red cells: {counts['red_cells']:,}"

    def describe_density(self, counts: pd.Series) -> str:
        span = f"{two_figures(counts['low'])}% to {two_figures(counts['high'])}%"
        return (
            f"The parasitaemia is {two_figures(counts['parasitaemia'])}% ({span}), "
            f"or about {two_figures(counts['per_microlitre'])} parasites a microlitre."
        )

    def describe_rates(self, lowest: float, median: float, highest: float) -> str:
        return f"{lowest:.1%} to {highest:.1%} of the red cells infected (median {median:.1%})"


def enlargement_odds(objects: pd.DataFrame, most: float) -> np.ndarray:
    """P. vivax and P. ovale swell their host, which a crop does not show, since every cell fills its own."""
    is_red, widths = objects["kind"].to_numpy() == RED_CELL, diameters(objects)
    return most * is_red * np.clip(np.log(widths / np.median(widths[is_red])) / np.log(_ENLARGED), 0, 1)


def find_thin_objects(
    photographs: Sequence[np.ndarray], device: torch.device | None = None, spots: bool = True
) -> list[Finding]:
    """Cells and stained spots, with the shipped finder. A field without a red cell is set aside."""
    return [
        finding
        if finding.problem or finding.objects["kind"].eq(RED_CELL).any()
        else replace(finding, problem="it shows no red cell")
        for finding in find_cells_in_all(photographs, folded_finder(device), spots)
    ]
