"""Spreads cells over a slide, and lists where they are."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from giemsa.fields.drawing import other_objects, red_cells
from giemsa.fields.drawing.canvas import Canvas, Patch
from giemsa.fields.drawing.look import HAEMOGLOBIN
from giemsa.fields.drawing.mimics import paint_dark_platelet, paint_mimic, paint_smudge
from giemsa.fields.drawing.parasites import FORMS, Brush
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL

_INFECTED = ("ring", "late_stage", *FORMS)


@dataclass(frozen=True)
class _Cell:
    form: str  # healthy, young, ring, late_stage, one of FORMS, or a type of white cell
    width: float  # in cell widths
    is_stippled: bool = False

    @property
    def kind(self) -> str:
        return RED_CELL if self.form in ("healthy", "young", *_INFECTED) else WHITE_CELL


def spread_smear(canvas: Canvas, infected_share: float) -> pd.DataFrame:
    """Paint the canvas, and return each cell's box, `kind` and `infected`. Some centres lie just outside it."""
    look = canvas.look
    placed = _place(canvas, _choose_cells(canvas, infected_share))
    shapes = [_shape(canvas, cell, centre) for cell, centre in placed]
    if look.gap is not None:
        shapes = _press_together(canvas, shapes, look.gap)
    rows = []
    # The large cells were placed first, and are painted last, so that they stay in sight.
    for (cell, centre), (patch, depth) in zip(placed[::-1], shapes[::-1], strict=True):
        if cell.kind == WHITE_CELL:
            other_objects.paint_white_cell(patch, depth, cell.form)
        elif cell.form in FORMS:
            canvas.parasites += [centre + patch.radius * place for place in _paint_infected(patch, depth, cell)]
        else:
            red_cells.paint_red_cell(patch, depth, cell.form)
        if cell.form == "ring":
            red_cells.paint_ring(patch)
        elif cell.form == "late_stage":
            red_cells.paint_late_stage(patch, depth)
        elif cell.form == "healthy" and look.mimics and canvas.random.random() < look.mimics:
            paint_mimic(patch, depth)
        rows.append((*patch.box(patch.inside(depth)), cell.kind, cell.form in _INFECTED))
    for _ in range(canvas.how_many(look.platelets)):
        other_objects.paint_platelets(canvas)
    for _ in range(canvas.how_many(4 * look.mimics) if look.mimics else 0):
        (paint_smudge if canvas.random.random() < 0.35 else paint_dark_platelet)(canvas)
    for _ in range(canvas.how_many(look.dirt)):
        other_objects.paint_dirt(canvas)
    for _ in range(canvas.how_many(look.ghosts)):
        other_objects.paint_ghost(canvas)
    if look.haze:
        other_objects.paint_haze(canvas)
    truth = pd.DataFrame(rows, columns=[*BOX, "kind", "infected"])
    return truth if rows else truth.astype(dict.fromkeys(BOX, float) | {"infected": bool})


def _paint_infected(patch: Patch, depth: np.ndarray, cell: _Cell) -> list[complex]:
    form, random = FORMS[cell.form], patch.canvas.random
    if random.random() < form.burst:
        patch.add(HAEMOGLOBIN, max(random.uniform(-0.3, 0.4), 0) * patch.inside(depth))
    else:
        red_cells.paint_red_cell(patch, depth, "late_stage" if cell.is_stippled else "healthy")
    brush = Brush(patch, depth, is_faint=random.random() < form.faint * patch.canvas.look.faintness)
    if cell.is_stippled:
        brush.stipple()
    return form.paint(brush)


def _choose_cells(canvas: Canvas, infected_share: float) -> list[_Cell]:
    random, look = canvas.random, canvas.look
    cells = [_Cell(*other_objects.choose_white_cell(random)) for _ in range(canvas.how_many(look.white_cells))]
    healthy = []
    for _ in range(canvas.how_many(40 * look.coverage / (np.pi / 4))):
        width = float(np.clip(random.lognormal(0, look.size_spread), 0.7, 1.35))
        if random.random() >= infected_share:
            young = random.random() < look.young_cells
            healthy.append(_Cell("young", width * random.uniform(1, 1.3)) if young else _Cell("healthy", width))
        elif look.any_species:
            name = str(random.choice(list(FORMS), p=[form.share for form in FORMS.values()]))
            cells.append(_Cell(name, random.uniform(*FORMS[name].host_widths), random.random() < FORMS[name].stippled))
        elif random.random() < look.late_stages:
            cells.append(_Cell("late_stage", random.triangular(0.9, 1.25, 1.9)))
        else:
            cells.append(_Cell("ring", width))
    return cells + healthy


def _place(canvas: Canvas, cells: list[_Cell]) -> list[tuple[_Cell, complex]]:
    """Each cell gets a few tries at a place, anywhere or against another cell, and is left out if all are taken."""
    random, look, tries = canvas.random, canvas.look, 12
    centres, radii = np.zeros(len(cells), complex), np.zeros(len(cells))
    least_share = np.zeros(len(cells))
    margin = canvas.cell_width / 3
    placed: list[tuple[_Cell, complex]] = []
    for cell in cells:
        count, radius = len(placed), cell.width * canvas.cell_width / 2
        own_share = look.closest if cell.form == "healthy" else max(look.closest, 0.75)
        across, down = random.random((2, tries))
        options = across * (canvas.width + 2 * margin) + 1j * down * (canvas.height + 2 * margin) - margin * (1 + 1j)
        if count and random.random() < look.clumping:
            neighbour = count - 1 if random.random() < 0.5 else random.integers(count)
            distances = (radius + radii[neighbour]) * (own_share + across[:4] * (1.05 - own_share))
            options[:4] = centres[neighbour] + distances * np.exp(2j * np.pi * down[:4])
        needed = (radius + radii[:count]) * np.maximum(least_share[:count], own_share)
        free = (np.abs(options[:, None] - centres[:count]) >= needed).all(axis=1)
        if free.any():
            centres[count], radii[count], least_share[count] = options[free.argmax()], radius, own_share
            placed.append((cell, complex(centres[count])))
    return placed


def _shape(canvas: Canvas, cell: _Cell, centre: complex) -> tuple[Patch, np.ndarray]:
    radius = cell.width * canvas.cell_width / 2
    if cell.kind == WHITE_CELL:
        return other_objects.shape_white_cell(canvas, centre, radius, cell.form)
    return red_cells.shape_red_cell(canvas, centre, radius, ragged=cell.form == "late_stage" or cell.is_stippled)


def _press_together(
    canvas: Canvas, shapes: list[tuple[Patch, np.ndarray]], gap: float
) -> list[tuple[Patch, np.ndarray]]:
    """Where two cells would overlap, each ends halfway."""
    deepest, second = np.full((2, canvas.height, canvas.width), -9, np.float32)
    for patch, depth in shapes:
        here, own = patch.on_canvas, patch.visible(depth)
        second[here] = np.maximum(second[here], np.minimum(deepest[here], own))
        deepest[here] = np.maximum(deepest[here], own)
    for patch, depth in shapes:
        here, own = patch.on_canvas, patch.visible(depth)
        rival = np.where(own >= deepest[here], second[here], deepest[here])
        halfway = (own - rival) / 2 - gap
        # A soft minimum rounds the corners.
        own[...] = -np.logaddexp(-20 * own, -20 * halfway) / 20
    return shapes
