"""What passes for a parasite. Most of it lies on a healthy red cell, in whose radii its lengths are given."""

import numpy as np

from giemsa.fields.drawing.canvas import Canvas, Patch
from giemsa.fields.drawing.look import CHROMATIN, CYTOPLASM, HAEMOGLOBIN, PIGMENT, log_uniform


def paint_mimic(patch: Patch, depth: np.ndarray) -> None:
    painters, shares = zip(*_MIMICS.items(), strict=True)
    painters[patch.canvas.random.choice(len(painters), p=shares)](patch, patch.inside(depth))


def paint_dark_platelet(canvas: Canvas) -> None:
    """Between the cells, and as dense as a grown parasite. It is of one hue, and often has fine spikes."""
    between = canvas.random.uniform
    patch = Patch(canvas, canvas.anywhere(), between(0.1, 0.3) * canvas.cell_width, reach=2)
    depth = patch.blob(0, 1, between(0, 0.5), 0.1) + between(0, 0.25) * np.clip(patch.texture(0.06), 0, None)
    granules = np.clip(1 + between(0.05, 0.3) * patch.texture(0.06), 0, None)
    patch.add(CHROMATIN, between(0.5, 1.3) * np.clip(depth / between(0.15, 0.7), 0, 1) * granules)


def paint_smudge(canvas: Canvas) -> None:
    """The nucleus of a burst white cell: a ragged net of chromatin, with no pigment and no host."""
    between = canvas.random.uniform
    patch = Patch(canvas, canvas.anywhere(), between(0.4, 1) * canvas.cell_width, reach=1.9)
    depth = patch.blob(0, 1, between(0, 1), between(0.05, 0.25))
    veins = np.exp(-((patch.texture(0.15) + patch.texture(0.4)) ** 2) / between(0.3, 2))
    net = 1 + between(0.1, 0.8) * (veins - 1) + between(0, 1) * np.exp(-6 * np.abs(depth))
    patch.add(CHROMATIN, between(0.2, 0.9) * np.clip(depth / between(0.05, 0.3), 0, 1) * net)


def _paleness(patch: Patch, covered: np.ndarray) -> None:
    """A cell that has lost much of its haemoglobin is as pale as a faint parasite, but smooth."""
    between = patch.canvas.random.uniform
    middle = covered * np.exp(-((np.abs(patch.points) / between(0.7, 1)) ** between(3, 12)))
    patch.hide(between(0.3, 0.85) * middle)
    patch.add(CYTOPLASM, between(0, 0.15) * middle)


def _scratch(patch: Patch, covered: np.ndarray) -> None:
    """A pale streak, where the slide was wiped."""
    between = patch.canvas.random.uniform
    across = (patch.points * patch.canvas.direction()).imag - between(-0.6, 0.6)
    streak = np.exp(-((across / between(0.08, 0.35)) ** 2)) * (0.75 + 0.25 * np.cos(between(10, 30) * across))
    patch.hide(between(0.2, 0.7) * streak)
    patch.add(CYTOPLASM, between(0, 0.3) * streak * covered)


def _platelet(patch: Patch, covered: np.ndarray) -> None:
    """It is granular, has no pigment, and presses a pale halo into the cell."""
    between = patch.canvas.random.uniform
    depth = patch.blob(patch.somewhere(0.9), between(0.15, 0.38), between(0, 0.7), 0.12)
    patch.hide(between(0.2, 0.95) * np.clip((depth + between(0.03, 0.18)) / 0.1, 0, 1))
    patch.add(CYTOPLASM, patch.inside(depth) * between(0.05, 0.6))
    granules = np.clip(1 + between(0.15, 0.45) * patch.texture(0.06), 0, None)
    patch.add(CHROMATIN, np.clip(depth / between(0.05, 0.2), 0, 1) * granules * between(0.2, 0.8))


def _deposit(patch: Patch, covered: np.ndarray) -> None:
    """Grains of stain, which pay no heed to the cell's outline."""
    random = patch.canvas.random
    middle, spread = patch.somewhere(0.9), random.uniform(0.3, 1)
    absorber, strength = int(random.choice([CHROMATIN, CYTOPLASM, PIGMENT])), log_uniform(random, 0.15, 0.9)
    for _ in range(random.integers(4, 25)):
        patch.add(absorber, strength * patch.spot(middle + patch.somewhere(spread), log_uniform(random, 0.02, 0.08)))


def _specks(patch: Patch, covered: np.ndarray) -> None:
    """A few dots, which are smaller or fainter than a parasite's chromatin."""
    random = patch.canvas.random
    absorber = int(random.choice([CHROMATIN, CHROMATIN, CYTOPLASM, PIGMENT]))
    for _ in range(random.integers(1, 5)):
        patch.add(absorber, random.uniform(0.1, 0.45) * patch.spot(patch.somewhere(0.9), random.uniform(0.03, 0.08)))


def _thread(patch: Patch, covered: np.ndarray) -> None:
    """A crooked strand of deposit, which closes no loop."""
    random = patch.canvas.random
    place, heading, line = patch.somewhere(0.7), patch.canvas.direction(), np.zeros_like(covered)
    for _ in range(random.integers(3, 14)):
        line = np.maximum(line, patch.spot(place, random.uniform(0.03, 0.07)))
        heading *= np.exp(0.5j * random.normal())
        place += 0.07 * heading
    patch.add(CHROMATIN, random.uniform(0.15, 0.7) * line)


def _water_marks(patch: Patch, covered: np.ndarray) -> None:
    """Bright holes with a dark line around them, like rings without chromatin."""
    random = patch.canvas.random
    for _ in range(random.integers(1, 4)):
        depth = patch.blob(patch.somewhere(0.65), random.uniform(0.15, 0.4), random.random(), 0.25)
        patch.hide(random.uniform(0.3, 1) * patch.inside(depth) * covered)
        line = np.exp(-((depth / random.uniform(0.04, 0.08)) ** 2)) * np.clip(1 + 0.5 * patch.texture(0.4), 0, None)
        patch.add(HAEMOGLOBIN, random.uniform(0.3, 1.5) * line * covered)


def _dust(patch: Patch, covered: np.ndarray) -> None:
    """A dark grain above the slide, without any stain around it. A hollow one could not be told from a small ring."""
    random = patch.canvas.random
    radius = log_uniform(random, 0.07, 0.3)
    depth = patch.blob(patch.somewhere(0.9), radius, random.uniform(0, 1.5), 0.25)
    dark = np.clip(depth / random.uniform(0.04, 0.2) + 0.5, 0, 1)
    amount = log_uniform(random, 0.3, 1.8) * dark
    # The two together are grey.
    patch.add(PIGMENT, 0.65 * amount)
    patch.add(CYTOPLASM, 0.35 * amount)


def _spicules(patch: Patch, covered: np.ndarray) -> None:
    """A shrunken, crenated cell is dark, and its spikes show as spots."""
    between = patch.canvas.random.uniform
    spots = between(0.1, 0.4) * patch.texture(0.15) + between(0, 0.5) * np.clip(patch.texture(0.1) - 0.8, 0, 1)
    patch.add(HAEMOGLOBIN, covered * np.clip(between(0.1, 0.9) + spots, -0.3, None))


_MIMICS = {
    _platelet: 0.23,
    _deposit: 0.08,
    _specks: 0.1,
    _thread: 0.1,
    _water_marks: 0.17,
    _dust: 0.07,
    _spicules: 0.13,
    _paleness: 0.07,
    _scratch: 0.05,
}
