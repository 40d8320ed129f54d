"""What lies between and on the red cells: white cells, platelets, dirt, burst cells and haze."""

import numpy as np

from giemsa.fields.drawing.canvas import Canvas, Patch, smooth_noise
from giemsa.fields.drawing.look import CHROMATIN, CYTOPLASM, EOSIN, HAEMOGLOBIN, PIGMENT, log_uniform

# Each type's share, and the range of its width in red-cell widths.
_WHITE_CELLS = {
    "neutrophil": (0.3, 1.35, 2.5),
    "lymphocyte": (0.3, 1.0, 1.85),
    "monocyte": (0.16, 1.6, 3.0),
    "eosinophil": (0.16, 1.25, 2.2),
    "basophil": (0.08, 1.35, 2.5),
}


def choose_white_cell(random: np.random.Generator) -> tuple[str, float]:
    name = str(random.choice(list(_WHITE_CELLS), p=[share for share, *_ in _WHITE_CELLS.values()]))
    return name, random.uniform(*_WHITE_CELLS[name][1:])


def shape_white_cell(canvas: Canvas, centre: complex, radius: float, name: str) -> tuple[Patch, np.ndarray]:
    patch = Patch(canvas, centre, radius, reach=1.6)
    uneven = 2.5 if canvas.random.random() < (0.6 if name == "monocyte" else 0.15) else 1
    depth = patch.blob(0, 1, uneven * canvas.random.uniform(0, 0.35), uneven * canvas.random.uniform(0, 0.05))
    fringe = canvas.random.uniform(0, 0.08) if canvas.random.random() < 0.3 else 0
    return patch, depth + fringe * patch.texture(0.1)


def paint_white_cell(patch: Patch, depth: np.ndarray, name: str) -> None:
    random = patch.canvas.random
    between, covered = random.uniform, patch.inside(depth)
    in_nucleus = np.minimum(_nucleus(patch, name), depth - 0.02)
    nucleus = patch.inside(in_nucleus)
    cytoplasm = (covered - nucleus) * (1 + between(0.05, 0.3) * patch.texture(0.06) + 0.1 * patch.texture(0.4))
    patch.hide(between(0.7, 1) * covered)
    blue, pink = {"neutrophil": (0.8, 1.1), "eosinophil": (0.9, 3.2), "basophil": (1.5, 1.5)}.get(name, (1.7, 0.5))
    patch.add(CYTOPLASM, cytoplasm * blue * between(0.1, 1) * (1 + between(0, 0.8) * np.exp(-6 * np.abs(depth))))
    patch.add(EOSIN, cytoplasm * pink * between(0.35 if name == "eosinophil" else 0.1, 1))
    clumps = 1 + between(0.02, 0.17) * patch.texture(0.15) + between(0, 0.12) * patch.texture(0.06)
    clumps += between(-0.15, 0.3) * np.exp(-8 * np.abs(in_nucleus))
    patch.add(CHROMATIN, nucleus * clumps * between(0.65 if name == "monocyte" else 0.8, 1.2))
    if name == "monocyte" and random.random() < 0.4:
        patch.hide((covered - nucleus) * np.clip(2 * patch.texture(0.15) - 1.5, 0, 0.9))
    if name == "basophil":
        patch.add(CHROMATIN, covered * between(0.3, 0.7) * np.clip(patch.texture(0.1) + 0.5, 0, 1))


def _nucleus(patch: Patch, name: str) -> np.ndarray:
    random = patch.canvas.random
    between = random.uniform
    if name == "lymphocyte":
        radius = between(0.68, 0.98)
        return patch.blob(patch.somewhere(1 - radius), radius, between(0, 0.25), 0.03)
    if name in ("monocyte", "basophil") or random.random() < 0.12:
        whole = patch.blob(patch.somewhere(0.3), between(0.55, 0.8), between(0, 0.6), 0.07)
        notch = patch.blob(between(0.45, 1.1) * patch.canvas.direction(), between(0.15, 0.35), 1, 0.1)
        return np.minimum(whole, -notch)
    band = random.random() < 0.35
    lobes = 7 if band else int(random.integers(2, 4 if name == "eosinophil" else 6))
    first, arc, middle = patch.canvas.direction(), between(1.3 if lobes < 4 else 2.4, 5.2), patch.somewhere(0.15)
    radius = between(0.2, 0.3) if band else between(0.48, 0.66) / lobes**0.5
    places = [middle + between(0.3, 0.62) * first * complex(np.exp(1j * turn)) for turn in np.linspace(0, arc, lobes)]
    return np.max([patch.blob(place, radius * between(0.85, 1.2), between(0, 0.7), 0.08) for place in places], axis=0)


def paint_platelets(canvas: Canvas) -> None:
    """One platelet, at times a giant one, or a clump of them."""
    random, centre = canvas.random, canvas.anywhere()
    count = int(random.integers(2, 9)) if random.random() < 0.12 else 1
    strength = random.uniform(0.15, 0.9)
    for _ in range(count):
        width = random.uniform(0.4, 0.68) if count == 1 and random.random() < 0.15 else random.uniform(0.15, 0.4)
        patch = Patch(canvas, centre, width * canvas.cell_width / 2, reach=1.8)
        depth = patch.blob(0, 1, random.uniform(0, 0.7), 0.12)
        patch.add(CYTOPLASM, patch.inside(depth) * random.uniform(0.1, 0.8))
        granules = np.maximum(1 + 0.3 * patch.texture(0.06), 0)
        patch.add(CHROMATIN, patch.inside(depth - random.uniform(0, 0.4)) * granules * strength)
        centre += 0.3 * canvas.cell_width * canvas.direction()


def paint_dirt(canvas: Canvas) -> None:
    """A speck, a cloud of stain deposit, the soft shadow of dust on the camera, a bubble or a fibre."""
    random = canvas.random
    between, absorber = random.uniform, int(random.choice([CHROMATIN, CYTOPLASM, EOSIN, PIGMENT, PIGMENT]))
    form = random.choice(["speck", "deposit", "shadow", "bubble", "fibre"], p=[0.45, 0.18, 0.26, 0.04, 0.07])
    widths = {"speck": (0.05, 0.4), "deposit": (0.4, 2.5), "shadow": (0.4, 2), "bubble": (0.3, 4), "fibre": (1, 6)}
    patch = Patch(canvas, canvas.anywhere(), log_uniform(random, *widths[form]) * canvas.cell_width / 2, reach=1.7)
    distance = np.abs(patch.points)
    if form == "speck":
        amount = between(0.3, 2) * patch.inside(patch.blob(0, 1, between(0, 1.5), 0.2))
    elif form == "deposit":
        grains = patch.texture(0.06) + patch.texture(0.15) + patch.texture(0.4) + between(-0.5, 1.5) - 3 * distance**2
        amount = between(0.2, 1) * np.clip(grains, 0, 1)
    elif form == "shadow":
        amount = log_uniform(random, 0.02, 0.4) * np.exp(-2.5 * distance ** between(2, 3))
    else:
        turned = patch.points * canvas.direction()
        away = distance - 1 if form == "bubble" else turned.imag + between(-0.4, 0.4) * turned.real**2
        thickness = between(0.02, 0.06 if form == "bubble" else 0.22) * canvas.cell_width / patch.radius
        absorber, amount = PIGMENT, between(0.1, 1.5) * np.exp(-((away / thickness) ** 2)) * (distance < 1.5)
    patch.add(absorber, amount)


def paint_ghost(canvas: Canvas) -> None:
    random = canvas.random
    patch = Patch(canvas, canvas.anywhere(), random.uniform(0.4, 0.8) * canvas.cell_width, reach=1.5)
    depth = patch.blob(0, 1, random.uniform(0, 0.4), 0.06)
    membrane = random.uniform(0, 0.15) * np.exp(-((depth / random.uniform(0.08, 0.3)) ** 2))
    patch.add(HAEMOGLOBIN, random.uniform(0, 0.16) * patch.inside(depth) + membrane)


def paint_haze(canvas: Canvas) -> None:
    random, shape = canvas.random, canvas.amounts.shape[1:]
    grains = (log_uniform(random, 0.1, 0.6), log_uniform(random, 0.6, 4))
    clouds = sum(random.uniform(0.1, 0.6) * smooth_noise(random, shape, grain * canvas.cell_width) for grain in grains)
    canvas.amounts[random.choice([CYTOPLASM, EOSIN])] += canvas.look.haze * np.maximum(0.6 + clouds, 0)
