"""Finished drawn fields: well-made ones for tests and demos, and ones of any quality for training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter

from giemsa.fields.drawing.camera import Camera, photograph, random_camera
from giemsa.fields.drawing.canvas import Canvas
from giemsa.fields.drawing.look import log_uniform, random_look, tidy_look, with_any_parasite
from giemsa.fields.drawing.smear import spread_smear
from giemsa.fields.objects import centres
from giemsa.fields.view import View

Seed = int | Sequence[int]


@dataclass(frozen=True)
class DrawnField:
    """`truth` has a row for each cell: `x, y, width, height, kind, infected`."""

    photograph: np.ndarray
    truth: pd.DataFrame
    lit: np.ndarray


def draw_photograph(
    seed: Seed,
    cell_width: float = 60,
    size: tuple[int, int] = (1280, 960),
    infected_share: float = 0.0,
    eyepiece: bool = False,
    camera: Camera | None = None,
    **look: Any,
) -> DrawnField:
    """A well-made smear whose infected cells hold a ring.

    The truth lists the cells whose centre is in view, and its `at_edge` marks those that are cut.

    Args:
        seed: The same seed gives the same field.
        cell_width: Of a typical red cell, in pixels.
        size: The width and height of the photograph.
        infected_share: The chance that a red cell is infected.
        eyepiece: Show a round view on black, as a phone does.
        camera: Blur, noise, marks and JPEG, where the photograph should not be a good one.
        look: Fields of `Look` to change, such as `coverage` or `late_stages`.
    """
    random = np.random.default_rng(seed)
    canvas = Canvas(random, replace(tidy_look(random), **look), size, cell_width)
    truth = spread_smear(canvas, infected_share)
    camera = camera or Camera()
    if eyepiece:
        camera = replace(camera, eyepiece=(complex(*size) / 2, 0.49 * min(size)))
    pixels, lit, _ = photograph(canvas, camera)
    view = View.around(lit)
    truth = truth[view.depth(centres(truth)) > 0].reset_index(drop=True)
    return DrawnField(pixels, truth.assign(at_edge=view.cuts(truth)), lit)


def draw_any_laboratory(seed: Seed, side: int, cell_width: float, infected_share: float) -> DrawnField:
    """A square with the stain, the dirt and the camera of any laboratory, and parasites of any species.

    Its truth lists the middles of the parasites in place of the cells: `x`, `y`, and whether each `shows`.
    """
    random = np.random.default_rng(seed)
    canvas = Canvas(random, with_any_parasite(random_look(random), random), (side, side), cell_width)
    spread_smear(canvas, infected_share)
    camera = random_camera(canvas)
    # A parasite must show, and training adds the worse faults of a camera itself.
    camera = replace(camera, blur=camera.blur / 3, flare=camera.flare / 3, eyepiece=None, marks=2 * camera.marks)
    pixels, lit, _ = photograph(canvas, camera)
    places = np.array(canvas.parasites, dtype=complex)
    truth = pd.DataFrame({"x": places.real, "y": places.imag})
    shows = (np.abs(centres(truth) - side / 2) < side / 2 - cell_width / 4).all(axis=1)
    return DrawnField(pixels, truth.assign(shows=shows), lit)


def draw_training_field(seed: Seed, side: int, cell_width: float) -> DrawnField:
    """A square from any laboratory, with cells about `cell_width` wide. The truth includes cells just out of view.

    A few show a thick smear or empty glass. A few more are magnified far too much or too little and list no cells,
    so that the finder's answer tells the right magnification from a wrong one.
    """
    random = np.random.default_rng(seed)
    look, chance = random_look(random), random.random()
    magnification = float(np.exp(random.triangular(-0.45, 0, 0.45)))
    if chance < 0.012:
        magnification, look = log_uniform(random, 0.25, 0.4), replace(look, coverage=min(look.coverage, 0.5))
    elif chance < 0.05:
        magnification = log_uniform(random, 2.6, 7)
    elif chance < 0.11:
        haze = log_uniform(random, 0.02, 1.5)
        look = replace(look, coverage=0, gap=None, haze=haze, platelets=2 * look.platelets, dirt=2 * look.dirt)
    canvas = Canvas(random, look, (side, side), magnification * cell_width)
    truth = spread_smear(canvas, infected_share=0.09)
    pixels, lit, hidden = photograph(canvas, random_camera(canvas))
    if (hidden := hidden | ~lit).any():
        # To ask for a cell that cannot be seen would teach the finder to see cells in marks and at the rim.
        columns, rows = centres(truth).astype(int).clip(0, side - 1).T
        truth = truth[uniform_filter(hidden.astype(float), round(0.7 * canvas.cell_width))[rows, columns] < 0.6]
    return DrawnField(pixels, truth[:0] if chance < 0.05 else truth, lit)
