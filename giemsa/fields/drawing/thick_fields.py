"""Finished drawn fields of thick smears, from any laboratory and camera."""

from dataclasses import replace

import numpy as np

from giemsa.fields.drawing.camera import Camera, photograph, random_camera
from giemsa.fields.drawing.canvas import Canvas
from giemsa.fields.drawing.fields import DrawnField, Seed
from giemsa.fields.drawing.look import log_uniform, random_look
from giemsa.fields.drawing.smear import spread_smear
from giemsa.fields.drawing.thick_smear import spread_thick_smear, thick_look
from giemsa.fields.objects import PARASITE, RED_CELL, WHITE_CELL, centres

_THIN_SHARE = 0.08
# A gauge reads cells from this many times narrower than it expects to as many times wider.
_RANGE_OF_A_GAUGE = 2.4


def draw_thick_field(seed: Seed, size: tuple[int, int], cell_width: float, parasites: float) -> DrawnField:
    """The truth lists its parasites and white cells.

    Args:
        seed: The same seed gives the same field.
        size: The width and height of the photograph.
        cell_width: How wide a red cell would be, in pixels.
        parasites: How many lie in 40 square cell widths, on average.
    """
    random = np.random.default_rng(seed)
    canvas = Canvas(random, thick_look(random), size, cell_width)
    truth = spread_thick_smear(canvas, parasites)
    # A parasite must show, and training adds the worse faults of a camera itself.
    camera = replace(_camera(canvas), blur=random.uniform(0.012, 0.045), eyepiece=None, marks=0)
    pixels, lit, _ = photograph(canvas, camera)
    return DrawnField(pixels, truth.assign(infected=truth["kind"] == PARASITE), lit)


def draw_gauged_field(seed: Seed, side: int, cell_width: float) -> DrawnField:
    """A square at any magnification. Its truth lists a thick smear's white cells, or a thin smear's red cells.

    Each has the width of the slide's typical red cell, whatever its own, so that it tells the magnification.
    """
    random = np.random.default_rng(seed)
    cell_width *= log_uniform(random, 1 / _RANGE_OF_A_GAUGE, _RANGE_OF_A_GAUGE)
    if random.random() < _THIN_SHARE:
        canvas = Canvas(random, random_look(random), (side, side), max(cell_width, side / 11))
        truth, kind = spread_smear(canvas, infected_share=0.05), RED_CELL
    else:
        look = thick_look(random)
        # A square holds a few white cells at any magnification. Platelets would cost most of the time.
        white_cells = (0.5 + look.white_cells) * (cell_width / 14) ** 1.3
        look = replace(look, white_cells=white_cells, platelets=look.platelets / 2)
        canvas = Canvas(random, look, (side, side), cell_width)
        truth, kind = spread_thick_smear(canvas, log_uniform(random, 0.1, 2)), WHITE_CELL
    pixels, lit, hidden = photograph(canvas, _camera(canvas))
    truth = truth[truth["kind"] == kind].assign(width=canvas.cell_width, height=canvas.cell_width, infected=False)
    columns, rows = centres(truth).astype(int).clip(0, side - 1).T
    return DrawnField(pixels, truth[(lit & ~hidden)[rows, columns]], lit)


def _camera(canvas: Canvas) -> Camera:
    random = canvas.random
    return replace(
        random_camera(canvas),
        noise=log_uniform(random, 0.4, 3),
        jpeg_quality=int(random.integers(70, 96)) if random.random() < 0.6 else None,
    )
