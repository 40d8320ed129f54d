"""The thin smear: its red cells are found and scored, and the parasitaemia is the share of them that is infected."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from giemsa.evaluation.parasitaemia import RED_CELLS_A_MICROLITRE, Figures
from giemsa.fields.film import Film, two_figures
from giemsa.fields.finding import Finding, find_cells_in_all
from giemsa.fields.network import folded_finder
from giemsa.fields.objects import RED_CELL, match_objects


class ThinFilm(Film):
    name = "thin"
    scored_kind = RED_CELL
    denominator, denominator_a_microlitre = "red_cells", RED_CELLS_A_MICROLITRE
    decimals = 4
    legend = "a green dot marks a red cell, an orange box one that the model called infected"
    finder_sentence = "Red cells were found by giemsa's cell finder, which was trained on drawn fields."

    def prepare(self, photograph: np.ndarray) -> np.ndarray:
        return photograph

    def match(self, annotated: pd.DataFrame, objects: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
        return match_objects(annotated, objects)

    def chances(self, fields: pd.DataFrame) -> pd.Series:
        return fields["red_cells"]

    def per_red_cell(self, figures: Figures, counts: pd.Series) -> Figures:
        return figures

    def describe_count(self, counts: pd.Series) -> str:
        return f"{counts['infected']:,} of {counts['red_cells']:,} red cells look infected"

    def describe_density(self, counts: pd.Series) -> str:
        span = f"{two_figures(counts['low'])}% to {two_figures(counts['high'])}%"
        if pd.isna(counts["parasitaemia"]):
            return f"The parasitaemia lies from {span}; review the other suspect cells to narrow that."
        return (
            f"The parasitaemia is {two_figures(counts['parasitaemia'])}% ({span}), "
            f"or about {two_figures(counts['per_microlitre'])} parasites a microlitre."
        )

    def describe_rates(self, lowest: float, median: float, highest: float) -> str:
        return f"{lowest:.1%} to {highest:.1%} of the red cells infected (median {median:.1%})"


def find_red_cells(photographs: Sequence[np.ndarray], device: torch.device | None = None) -> list[Finding]:
    """With the shipped finder. A field without a red cell is set aside."""
    return [
        finding
        if finding.problem or finding.objects["kind"].eq(RED_CELL).any()
        else replace(finding, problem="it shows no red cell")
        for finding in find_cells_in_all(photographs, folded_finder(device))
    ]
