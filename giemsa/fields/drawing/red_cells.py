"""Red cells: their outlines, their pallor and their parasites."""

import numpy as np

from giemsa.fields.drawing.canvas import Canvas, Patch
from giemsa.fields.drawing.look import CHROMATIN, CYTOPLASM, EOSIN, HAEMOGLOBIN, PIGMENT


def shape_red_cell(canvas: Canvas, centre: complex, radius: float, ragged: bool) -> tuple[Patch, np.ndarray]:
    """A patch, and the depth of each of its pixels below the cell's outline."""
    random, look = canvas.random, canvas.look
    odd = random.random() < look.odd_shapes
    stretch = (1 + (random.uniform(0.1, 1.6) if odd else min(random.exponential(look.elongation), 1.1))) ** 0.5
    patch = Patch(canvas, centre, radius, reach=stretch * (1.5 if odd else 1.2))
    turned = patch.points * canvas.direction()
    along, across = turned.real / stretch, turned.imag * stretch
    if odd and random.random() < 0.4:
        across = across + random.uniform(0.2, 0.7) * (along**2 - 0.4)
    distance, bearing = np.hypot(along, across), np.arctan2(across, along)
    outline = 1 + (0.07 if odd or ragged else 0.025) * random.random() * patch.texture(0.4)
    outline += random.uniform(0, 0.1 if odd else 0.035) * np.cos(3 * bearing + random.uniform(0, 7))
    if odd and random.random() < 0.5:
        outline += random.uniform(0.2, 0.55) * np.exp(-3 * np.abs(bearing)) - 0.08
    if random.random() < (0.3 if ragged else look.crenated):
        outline += random.uniform(0.02, 0.1) * np.cos(int(random.integers(7, 17)) * bearing + patch.texture(0.4))
    return patch, outline - distance


def paint_red_cell(patch: Patch, depth: np.ndarray, form: str) -> None:
    random, look = patch.canvas.random, patch.canvas.look
    covered = patch.inside(depth)
    near_rim = np.exp(-4 * np.abs(depth))
    amount = 1 + look.mottling * patch.texture(0.15 if random.random() < 0.5 else 0.4) + look.rim * near_rim
    amount += look.relief * patch.points.real
    if form == "late_stage":
        amount *= random.uniform(0.15, 1.1) + random.uniform(0, 0.5) * near_rim
    elif form == "young":
        amount *= random.uniform(0.6, 1.1)
    if look.pallor and random.random() < {"late_stage": 0, "young": 0.25}.get(form, 0.88):
        amount *= 1 - _pallor(patch, depth)
    if random.random() < look.water_marks:
        for _ in range(random.integers(1, 5)):
            hole = patch.blob(patch.somewhere(0.6), random.uniform(0.08, 0.35), random.random(), 0.2)
            amount = amount * (1 - random.uniform(0.5, 1.1) * patch.inside(hole)) + 0.4 * _line(patch, hole + 0.08)
    patch.hide(look.opacity * covered)
    line = look.outline * _line(patch, depth - 0.04)
    amount *= covered * random.lognormal(0, look.stain_spread)
    blue = random.uniform(0.1, 0.45) if form == "young" else random.normal(0, look.stain_spread / 2)
    as_dense = (look.densities[HAEMOGLOBIN, 1] / look.densities[:, 1]).tolist()
    patch.add(HAEMOGLOBIN, (1 - 0.7 * blue) * amount + 0.6 * line)
    patch.add(CYTOPLASM, blue * as_dense[CYTOPLASM] * amount)
    # A lens gives edges a colour of their own.
    patch.add(EOSIN, 0.4 * as_dense[EOSIN] * line)


def paint_ring(patch: Patch) -> None:
    """A young parasite: a thin ring with a dot of chromatin on it."""
    random = patch.canvas.random
    centre, radius, strength = patch.somewhere(0.55), random.uniform(0.12, 0.19), random.uniform(0.6, 1)
    ring = np.exp(-(((np.abs(patch.points - centre) - radius) / 0.04) ** 2))
    dot = patch.spot(centre + radius * patch.canvas.direction(), 0.075)
    patch.add(CHROMATIN, strength * np.maximum(0.55 * ring, dot))


def paint_late_stage(patch: Patch, depth: np.ndarray) -> None:
    """A trophozoite, schizont or gametocyte in a stippled cell. Unlike a nucleus, it is patchy and holds pigment."""
    random = patch.canvas.random
    between, covered = random.uniform, patch.inside(depth)
    # Beside pale red cells a parasite is less dense than a nucleus, and some are paler than the cells around them.
    red_cell, nucleus = patch.canvas.look.densities[[HAEMOGLOBIN, CHROMATIN], 1]
    strength = float(min(1, (3.5 * red_cell + 0.1) / nucleus)) * (between(0.3, 0.6) if random.random() < 0.2 else 1)
    stippling = (0.2 + 1.6 * random.random() ** 1.5) * (1 + between(0.05, 0.5) * patch.texture(0.06))
    patch.add(EOSIN, strength * covered * stippling * (1 + between(0, 1) * np.exp(-5 * np.abs(depth))))
    extent = between(0.35, 1.1)
    outline = patch.blob(patch.somewhere(1.15 - extent), extent, random.random(), between(0, 0.35))
    body = strength * covered * patch.inside(outline)
    if random.random() < 0.5:
        vacuole = covered * patch.inside(patch.blob(patch.somewhere(0.6), between(0.12, 0.4), random.random(), 0.3))
        body *= 1 - vacuole
        patch.hide(between(0, 0.9) * vacuole)
    patchy = np.maximum(1 + between(0.12, 0.5) * patch.texture(0.15) + between(0, 0.3) * patch.texture(0.4), 0)
    patch.add(CYTOPLASM, body * patchy * 2.2 * random.random() ** 2)
    patch.add(CHROMATIN, body * patchy * 0.6 * random.random() ** 3)
    patch.add(PIGMENT, body * between(0, 1) * np.maximum(patch.texture(0.06) + patch.texture(0.4) / 2, 0))
    if random.random() < 0.25:
        merozoites = np.clip(2.5 * (patch.texture(0.1) - between(0, 0.6)), 0, 1)
        patch.add(CHROMATIN, body * merozoites * between(0.3, 0.9))
    for _ in range(random.integers(0, 4)):
        dot = patch.spot(patch.somewhere(0.75), between(0.06, 0.2))
        patch.add(CHROMATIN, strength * covered * between(0.3, 0.9) * dot)


def _line(patch: Patch, depth: np.ndarray) -> np.ndarray:
    return np.exp(-((depth / max(0.07, 0.7 / patch.radius)) ** 2))


def _pallor(patch: Patch, depth: np.ndarray) -> np.ndarray:
    random, look = patch.canvas.random, patch.canvas.look
    odd = random.random() < look.odd_pallor
    target = odd and random.random() < 0.4
    width = min(look.pallor_width * random.uniform(0.7, 1.25), 0.78)
    if odd and not target:
        distance = width - patch.blob(patch.somewhere(0.35), width, random.uniform(0.5, 4), 0.2)
    else:
        distance = np.abs(0.5 * (1 - depth) + 0.5 * np.abs(patch.points - patch.somewhere(0.35)))
    if target:
        distance, width = np.abs(distance - 0.5), 0.2
    shape = np.exp(-((np.abs(distance) / width) ** look.pallor_sharpness))
    # A cell that was pale all over would look like a gap between other cells.
    return min(look.pallor * random.uniform(0.6, 1.25), 1.05, 1.6 - 1.25 * width) * shape
