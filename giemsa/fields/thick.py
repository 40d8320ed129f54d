"""The thick smear: parasites are proposed and scored, and their density is counted against the white cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from giemsa.batches import to_images
from giemsa.evaluation.parasitaemia import Figures, widened_by_white_cells
from giemsa.fields import quality
from giemsa.fields.batching import run_by_shape
from giemsa.fields.clarity import UNMEASURED, measure_clarity
from giemsa.fields.detection import read_maps, without_repeats
from giemsa.fields.film import Film, two_figures
from giemsa.fields.finding import Finding, find_cells_in_all
from giemsa.fields.gauge import measure_scale
from giemsa.fields.laboratories import LOOK
from giemsa.fields.levelling import WORKING_WIDTH, LevelledField, finder_input, level_field
from giemsa.fields.network import SIDE_MULTIPLE, FinderNetwork, Maps, folded_finder
from giemsa.fields.objects import PARASITE, RED_CELL, WHITE_CELL, match_in_boxes
from giemsa.fields.view import find_view, is_flat

KINDS = (PARASITE, WHITE_CELL)
# There are no cells to call, so each field counts as so many chances of a false alarm.
CHANCES_A_FIELD = 2000
# The finder proposes places from these scores on. The classifier judges the parasites among them.
_LEAST_SCORES = {PARASITE: 0.03, WHITE_CELL: 0.1}
# Two centres are one object when they are closer than this share of its width.
_SAME_OBJECT = 0.5
_THIN_COVERAGE = 0.12
_FIELDS_OF_A_NEGATIVE = 100
# The length to which a view is reduced, if its magnification is not measured; and the least that it may have.
_WORKING_SIDE, _SHORTEST_SIDE = 960, 240
# In a photograph's pixels: the least width of a red cell at which a young parasite shows, and the length below which
# a photograph cannot be a microscope's whole view.
_NARROWEST_CELL, _SHORTEST_WHOLE_VIEW = 14, 600
# So many fields with white cells show the magnification of another, which may be off by this factor.
_WITNESSES, _TOLERATED_ZOOM = 2, 1.6
# In red cells.
_NARROWEST_VIEW = 2
_TOO_NARROW = "too narrow: a white cell would hardly fit across it"
_FLAT = "blank, burnt out or no photograph: most of it is one flat colour"
_TOO_COARSE = "too coarse: its white cells are so small that a parasite would not show"
_NO_SCALE = (
    "of unknown magnification: it shows no clear white cell, and does not look like the view of a 100x objective"
)


@dataclass(frozen=True)
class ThickFilm(Film):
    """`cell_width` is how wide a red cell would be in a levelled field. With None, all views get one length."""

    cell_width: float | None = None

    name = "thick"
    denominator, denominator_a_microlitre = "white_cells", 8000
    decimals = 6
    summarised = ("species",)
    enough_clarity = (0.45, 50, 0.1, 14)
    # No healthy person's thick smear has shown that a call without a box is mostly a parasite, nor that one is cleared.
    unmarked, needs_controls = (0,), True
    # Calls without a box differ between one laboratory's slides by a factor of about 1.8, as a standard deviation.
    variation = 0.4
    # Faint dots stretch the parasites' scores downwards only, so their quartiles overstate the spread of the calls.
    widest_spread = 1.2
    most_chances, many_calls = _FIELDS_OF_A_NEGATIVE * CHANCES_A_FIELD, 5 / CHANCES_A_FIELD
    legend = "an orange box marks a parasite that the model called"
    finder_sentence = (
        "A convolutional finder, trained together with the classifier, proposed parasites and white cells in each "
        "field, and the classifier judged the proposed parasites."
    )

    def prepare(self, photograph: np.ndarray) -> LevelledField:
        view = find_view(photograph, may_be_framed=self.cell_width is not None)
        shorter, longer = sorted(np.rint(view.bounds[2:]) - np.rint(view.bounds[:2]))
        if self.cell_width is None:
            if shorter < _SHORTEST_SIDE:
                return LevelledField.set_aside("too small: a thick smear must show the microscope's whole view")
            return level_field(photograph, view, _WORKING_SIDE / longer, longer, softens=False)
        if is_flat(photograph, view):
            return LevelledField.set_aside(_FLAT)
        scale = measure_scale(photograph, view)
        if np.isnan(scale.cell_width) or (not scale.is_measured and longer < _SHORTEST_WHOLE_VIEW):
            return LevelledField.set_aside(_NO_SCALE)
        if scale.cell_width < _NARROWEST_CELL:
            return LevelledField.set_aside(_TOO_COARSE)
        if shorter < _NARROWEST_VIEW * scale.cell_width:
            return LevelledField.set_aside(_TOO_NARROW)
        field = level_field(photograph, view, self.cell_width / scale.cell_width, scale.cell_width)
        return replace(field, is_plainly_thick=scale.is_measured and not scale.red_cells)

    def prepare_again(self, photograph: np.ndarray, look: np.ndarray) -> LevelledField:
        if self.cell_width is None:
            return self.prepare(photograph)
        measured = look[LOOK.index("cell_width")]
        return level_field(photograph, find_view(photograph, may_be_framed=True), self.cell_width / measured, measured)

    def clarity(self, field: LevelledField, objects: pd.DataFrame) -> np.ndarray:
        """Around the densest places, since the finder proposes nothing in a blurred field."""
        if field.photograph is None:
            return UNMEASURED
        return measure_clarity(field.photograph, field.densest_places(), WORKING_WIDTH / field.zoom)

    def match(self, annotated: pd.DataFrame, objects: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
        return match_in_boxes(annotated, objects, scores)

    def are_misread(self, fields: pd.DataFrame) -> pd.Series:
        """Those without a white cell were taken for a whole view, which the others of their size may contradict."""
        has_scale = fields["white_cells"] > 0
        others = fields["cell_width"].where(has_scale).groupby([fields["long_side"], fields["short_side"]])
        factors = (fields["cell_width"] / others.transform("median")).where(others.transform("count") >= _WITNESSES)
        return ~has_scale & ((factors > _TOLERATED_ZOOM) | (factors < 1 / _TOLERATED_ZOOM))

    def chances(self, fields: pd.DataFrame) -> pd.Series:
        return np.maximum(CHANCES_A_FIELD, fields[["called", "infected"]].max(axis=1))

    def per_red_cell(self, figures: Figures, counts: pd.Series) -> Figures:
        if not counts["white_cells"]:
            return Figures()
        # The misread fields are those without white cells, so the others hold more than their share.
        white_cells = counts["white_cells"] / (1 + counts.get("misread", 0) / counts.get("fields", 1))
        microlitres = white_cells / counts["white_cells_per_microlitre"]
        share, low, high, limit = (
            np.array(figures) * counts["chances"] / microlitres / counts["red_cells_per_microlitre"]
        )
        return Figures(share, *widened_by_white_cells(share, low, high, counts["white_cells"]), limit)

    def describe_count(self, counts: pd.Series) -> str:
        return f"Parasites: {counts['infected']:,}; white cells: {counts['white_cells']:,}"

    def describe_density(self, counts: pd.Series) -> str:
        species = f" Most look like P. {counts['species']}." if isinstance(counts["species"], str) else ""
        if pd.isna(density := counts["per_microlitre"]):
            return f"{self.describe_count(counts)}. No density can be given.{species}"
        low, high = (two_figures(counts[end] * density / counts["parasitaemia"]) for end in ("low", "high"))
        return f"About {two_figures(density)} parasites a microlitre ({low} to {high}).{species}"

    def describe_rates(self, lowest: float, median: float, highest: float) -> str:
        return f"{lowest * CHANCES_A_FIELD:.1f} to {highest * CHANCES_A_FIELD:.1f} parasites a field"

    def shortfall(self, counts: pd.Series) -> str:
        if counts["result"] != "detected":
            read = f"{counts['fields']:,} of the {_FIELDS_OF_A_NEGATIVE} fields that WHO asks for before a negative"
            return f"This is {read}." if 0 < counts["fields"] < _FIELDS_OF_A_NEGATIVE else ""
        counted, needed = counts["white_cells"], 200 if counts["infected"] >= 100 else 500
        if not 0 < counted < needed:
            return ""
        return f"Too few white cells were counted: {counted:,}, where WHO asks for {needed}. Add fields."


@dataclass(frozen=True)
class ThickFinder:
    """Proposes parasites and white cells with a model's own network. With `flips`, in two orientations."""

    network: FinderNetwork
    flips: bool

    def __call__(self, fields: Sequence[LevelledField]) -> list[Finding]:
        problems = problems_of(fields, self.network.device)
        usable = [field.pixels for field, problem in zip(fields, problems, strict=True) if not problem]
        maps = iter(run_by_shape(self.maps, usable, self.network.device))
        return [
            Finding.set_aside(problem) if problem else Finding(_proposals(field, *next(maps)), np.nan, "")
            for field, problem in zip(fields, problems, strict=True)
        ]

    def maps(self, pixels: Tensor) -> list[Tensor]:
        """The logits and the sizes, for levelled fields of N x height x width x 3."""
        height, width = pixels.shape[1:3]
        inputs = functional.pad(
            finder_input(to_images(pixels)), (0, -width % SIDE_MULTIPLE, 0, -height % SIDE_MULTIPLE)
        )
        maps = self.network(inputs)
        logits = (maps.logits + self.network(inputs.flip(2, 3)).logits.flip(2, 3)) / 2 if self.flips else maps.logits
        return [logits, maps.log_sizes]


def problems_of(fields: Sequence[LevelledField], device: torch.device | None = None) -> list[str]:
    """Why each field is set aside, or ""."""
    problems = [field.problem for field in fields]
    unchecked = {
        row: one.photograph
        for row, one in enumerate(fields)
        if not (one.problem or one.is_plainly_thick) and one.photograph is not None
    }
    for row, finding in zip(unchecked, find_cells_in_all([*unchecked.values()], folded_finder(device)), strict=True):
        # A few white cells or drops can pass for red cells, but they do not cover the slide.
        covered = finding.objects["kind"].eq(RED_CELL).sum() * finding.cell_width**2
        if covered > _THIN_COVERAGE * find_view(unchecked[row]).area or finding.problem == quality.CROWDED:
            problems[row] = "a thin smear, and this model reads thick ones"
        elif finding.problem == quality.BLANK and finding.cell_width > 0:
            # Mere texture. A sparse thick smear shows no layer of cells either, but is then given no width.
            problems[row] = quality.BLANK
    return problems


def _proposals(field: LevelledField, logits: Tensor, log_sizes: Tensor) -> pd.DataFrame:
    tables, (height, width) = [], field.pixels.shape[:2]
    for kind, own in zip(KINDS, logits, strict=True):
        (peaks,) = read_maps(Maps(own[None, None], log_sizes[None]), [kind], WORKING_WIDTH, _LEAST_SCORES[kind])
        tables.append(without_repeats(peaks[(peaks["x"] < width) & (peaks["y"] < height)], _SAME_OBJECT))
    return field.to_photograph(pd.concat(tables, ignore_index=True))
