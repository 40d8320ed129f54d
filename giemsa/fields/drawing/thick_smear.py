"""A thick smear: burst red cells, and the nuclei, platelets, deposits and shrunken parasites that are left among them.

Lengths are in the widths that the red cells had.
"""

import numpy as np
import pandas as pd

from giemsa.fields.drawing import other_objects
from giemsa.fields.drawing.canvas import Canvas, Patch, smooth_noise
from giemsa.fields.drawing.look import CHROMATIN, CYTOPLASM, EOSIN, HAEMOGLOBIN, PIGMENT, Look, log_uniform
from giemsa.fields.drawing.parasites import FORMS, Brush, paint_ring
from giemsa.fields.objects import BOX, PARASITE, WHITE_CELL

# For each form of a grown parasite: its share, and the range of its host's width.
_GROWN = {
    "thick_ring": (0.14, 0.8, 1.3),
    "amoeboid": (0.22, 0.8, 1.3),
    "compact": (0.16, 0.8, 1.3),
    "trophozoite": (0.1, 0.8, 1.25),
    "schizont": (0.08, 0.8, 1.2),
    "round_gametocyte": (0.12, 0.8, 1.3),
    "crescent": (0.18, 1.1, 1.8),
}
# As annotators draw them.
_RING_BOX, _GROWN_BOX, _WHITE_CELL_MARGIN = 0.65, 1.0, 1.3


def thick_look(random: np.random.Generator) -> Look:
    """Any laboratory's stain, from pink through violet to the plain blue of Field's stain."""
    between, blueness = random.uniform, random.random()
    nucleus = log_uniform(random, 0.8, 2.6)

    def hue(red: tuple[float, float], blue: tuple[float, float]) -> list[float]:
        """Beside green, at the pink and at the blue end."""
        own = np.clip(blueness + random.normal(0, 0.2), 0, 1)
        return [np.interp(own, (0, 1), red), 1, np.interp(own, (0, 1), blue) + random.normal(0, 0.08)]

    hues = [
        hue((0.25, 1.5), (0.55, 0.3)),
        hue((0.35, 1.05), (0.45, 0.2)),
        hue((0.85, 1.5), (0.45, 0.2)),
        hue((0.2, 0.8), (0.45, 0.25)),
        [between(0.6, 0.95), 1, between(1, 1.6)],
    ]
    strengths = [log_uniform(random, 0.03, 0.55), nucleus, 0.27 * nucleus, 0.25 * nucleus, 0.35 * nucleus]
    return Look(
        densities=np.array(hues) * np.array(strengths)[:, None],
        light=between(0.5, 1) * np.exp(-random.exponential(0.09, 3)),
        late_stages=between(0.3, 1) if random.random() < 0.45 else 0.03,
        blue_cytoplasm=between(0.3, 1.4),
        white_cells=log_uniform(random, 0.3, 2.5),
        platelets=log_uniform(random, 0.5, 9),
        dirt=log_uniform(random, 0.3, 3),
    )


def spread_thick_smear(canvas: Canvas, parasites: float) -> pd.DataFrame:
    """Paint the canvas, with so many `parasites` in 40 square cell widths. Returns each object's box and `kind`."""
    random, look = canvas.random, canvas.look
    _paint_burst_cells(canvas)
    least_background = random.uniform(0.6, 1) * canvas.amounts
    mimics = (
        (_paint_platelets, look.platelets),
        (_paint_reticulum, log_uniform(random, 0.1, 3)),
        (_paint_speck, log_uniform(random, 0.5, 14)),
        (_paint_clump_of_stain, log_uniform(random, 0.05, 0.8)),
        (other_objects.paint_dirt, look.dirt),
    )
    for paint, count in mimics:
        for _ in range(canvas.how_many(count)):
            paint(canvas)
    rows, taken = [], list[complex]()
    # How the nuclei of this slide took the stain, and how far its rings grew and shrank.
    blue, depth, growth = random.uniform(0, 1), log_uniform(random, 0.35, 1.3), random.uniform(0.8, 1.25)
    for _ in range(canvas.how_many(look.white_cells)):
        centre = canvas.anywhere()
        if taken and random.random() < 0.15:
            centre = taken[-1] + random.uniform(1.05, 1.4) * canvas.cell_width * canvas.direction()
        if all(abs(centre - other) > canvas.cell_width for other in taken):
            width = _paint_white_cell(canvas, centre, blue, depth ** random.uniform(0.3, 1.2))
            rows.append((centre.real, centre.imag, *[_WHITE_CELL_MARGIN * width] * 2, WHITE_CELL))
            taken.append(centre)
    for _ in range(canvas.how_many(parasites)):
        centre = canvas.anywhere()
        if all(abs(centre - other) > 0.8 * canvas.cell_width for other in taken):
            taken.append(centre)
            centre, width = _paint_parasite(canvas, centre, growth)
            rows.append((centre.real, centre.imag, *[width * canvas.cell_width] * 2, PARASITE))
    # Burst cells lie above and below each object too.
    np.maximum(canvas.amounts[:PIGMENT], least_background[:PIGMENT], out=canvas.amounts[:PIGMENT])
    return pd.DataFrame(rows, columns=[*BOX, "kind"]).astype(dict.fromkeys(BOX, float))


def _paint_burst_cells(canvas: Canvas) -> None:
    """Clouds of what is left of them, with holes, the outlines of single cells, cracks and threads of fibrin."""
    random, between = canvas.random, canvas.random.uniform

    def noise(finest: float, coarsest: float) -> np.ndarray:
        grain = max(log_uniform(random, finest, coarsest) * canvas.cell_width, 1)
        return smooth_noise(random, canvas.amounts.shape[1:], grain)

    def threads() -> np.ndarray:
        lines = np.exp(-(((noise(0.7, 3) + 0.2 * noise(0.15, 0.5)) / between(0.04, 0.14)) ** 2))
        return lines * np.clip(noise(0.6, 3) + between(-0.7, 0.7), 0, 1)

    clouds = 1 + between(0.05, 0.4) * noise(1, 5) + between(0.03, 0.3) * noise(0.3, 1)
    clouds += between(0.02, 0.25) * noise(0.07, 0.25)
    if random.random() < 0.5:
        clouds *= np.clip(between(1, 6) * (noise(1.5, 6) + 0.4 * noise(0.4, 1) + between(-0.5, 1.3)), 0.1, 1)
    if random.random() < 0.35:
        clouds *= 1 - between(0.3, 1) * threads()
    if random.random() < 0.3:
        clouds += between(0.3, 2.5) * threads()
    canvas.amounts[HAEMOGLOBIN] += clouds.clip(min=0)
    as_dense = canvas.look.densities[HAEMOGLOBIN, 1] / canvas.look.densities[:, 1]
    for absorber in (EOSIN, CYTOPLASM):
        canvas.amounts[absorber] += between(0, 0.5) * as_dense[absorber] * (clouds * noise(0.5, 4)).clip(min=0)
    body, rim = between(0, 0.7), between(0, 0.8)
    for _ in range(canvas.how_many(between(2, 25)) if random.random() < 0.35 else 0):
        patch = Patch(canvas, canvas.anywhere(), between(0.4, 0.55) * canvas.cell_width, reach=1.5)
        depth = patch.blob(0, 1, between(0, 0.4), 0.08)
        patch.add(HAEMOGLOBIN, body * np.clip(4 * depth, 0, 1) + rim * random.random() * np.exp(-((depth / 0.12) ** 2)))


def _paint_white_cell(canvas: Canvas, centre: complex, blue: float, strength: float) -> float:
    """Little is left but its nucleus, whose lobes have drawn together. Returns its width in pixels."""
    random, between = canvas.random, canvas.random.uniform
    is_lobed = random.random() < 0.6
    width = canvas.cell_width * (between(1.05, 1.35) if is_lobed else random.triangular(0.75, 0.95, 1.3))
    patch = Patch(canvas, centre, width / 2, reach=1.9)
    depth = patch.blob(0, 1, between(0, 0.3), between(0.01, 0.09))
    if is_lobed:
        lobes, first = int(random.integers(2, 6)), canvas.direction()
        radius, arc = between(0.8, 1.05) / lobes**0.4, 2 * np.pi * between(0.7, 1)
        places = [(1.02 - radius) * between(0.8, 1.15) * first * np.exp(1j * arc * n / lobes) for n in range(lobes)]
        depth = np.max([patch.blob(one, radius * between(0.8, 1.15), between(0, 0.6), 0.1) for one in places], axis=0)
    softness = max(log_uniform(random, 0.04, 0.3), 1 / patch.radius)
    body = np.clip(depth / softness + 0.5, 0, 1)
    body *= strength * (1 + between(0.03, 0.2) * patch.texture(0.15) + between(0, 0.15) * patch.texture(0.4))
    surround = np.clip(4 * patch.blob(patch.somewhere(0.2), between(1.05, 1.4), between(0, 0.3), 0.1), 0, 1)
    patch.hide(max(between(-1, 0.8), 0) * surround)
    granules = np.clip(1 + between(0.1, 0.7) * patch.texture(0.1), 0, None)
    patch.add(int(random.choice([EOSIN, CYTOPLASM])), 1.2 * random.random() ** 3 * strength * surround * granules)
    patch.add(CHROMATIN, 1.2 * (1 - blue) * body)
    patch.add(CYTOPLASM, 3.6 * blue * body)
    return width


def _paint_parasite(canvas: Canvas, centre: complex, growth: float) -> tuple[complex, float]:
    """Returns its middle, and the width of its box."""
    random, between = canvas.random, canvas.random.uniform
    name, width = "", growth
    if random.random() < canvas.look.late_stages:
        name = str(random.choice(list(_GROWN), p=[share for share, *_ in _GROWN.values()]))
        width = between(*_GROWN[name][1:])
    patch = Patch(canvas, centre, width * canvas.cell_width / 2, reach=1.5)
    brush = Brush(patch, 1.2 - np.abs(patch.points), is_faint=False)
    brush.strength = log_uniform(random, 0.4, 1.1)
    if name:
        if random.random() < 0.25:
            # What is left of its host.
            ghost = np.clip(3 * patch.blob(0, 1, between(0, 0.6), 0.15), 0, 1) * (1 + 0.3 * patch.texture(0.1))
            patch.add(EOSIN, between(0.1, 0.8) * ghost)
        paint = {"amoeboid": _paint_amoeboid, "compact": _paint_compact}.get(name) or FORMS[name].paint
        return centre + patch.radius * paint(brush)[0], _GROWN_BOX
    radius, dot = between(0.14, 0.34), between(0.08, 0.15)
    if random.random() < 0.55:
        paint_ring(brush, 0, radius, between(0.04, 0.09), between(0, 0.25), dot)
        return centre, _RING_BOX
    # A ring that has collapsed to a comma, an exclamation mark or a pair of wings.
    towards = canvas.direction()
    turned = patch.points / towards
    along, across = turned.real / radius, turned.imag + between(-1.5, 1.5) * turned.real**2
    if random.random() < 0.3:
        along, across = turned.imag / (1.2 * radius), turned.real + 0.3 * radius + between(0, 3) * turned.imag**2
    tail = np.exp(-(along**4) - (across / between(0.06, 0.16)) ** 2) * (1 + 0.25 * patch.texture(0.15))
    brush.cytoplasm(between(0.35, 1.1) * tail.clip(min=0))
    brush.chromatin(between(0.5, 1.3) * radius * towards, dot)
    return centre, _RING_BOX


def _paint_amoeboid(brush: Brush) -> list[complex]:
    """P. vivax, whose cytoplasm breaks into lumps and strands beside a large dot of chromatin."""
    patch, between = brush.patch, brush.between
    count, step, bend = int(brush.random.integers(4, 11)), between(0.13, 0.22), between(-0.7, 0.7)
    turns = np.cumsum(bend + brush.random.normal(0, between(0.2, 0.9), count))
    path = np.cumsum(step * patch.canvas.direction() * np.exp(1j * turns))
    path -= path.mean()
    depth = np.max(
        [patch.blob(place, log_uniform(brush.random, 0.07, 0.24), between(0, 1.5), 0.2) for place in path], 0
    )
    body = brush.fill(np.clip(depth / between(0.05, 0.15) + 0.5, 0, 1), 1.4)
    if brush.random.random() < 0.4:
        brush.grains_of_pigment(body, 1.5)
    brush.chromatin(path[0] + patch.somewhere(0.25), between(0.11, 0.22), between(0.5, 1))
    return [0j]


def _paint_compact(brush: Brush) -> list[complex]:
    """A grown parasite that has shrunk to a dark lump. It is smaller than a nucleus, and less even."""
    patch, between = brush.patch, brush.between
    radius = between(0.35, 0.62)
    brush.strength *= between(1, 1.6)
    body = brush.body(0, radius, between(0.1, 1.3), between(0.08, 0.25), 2.8)
    brush.cytoplasm(0.5 * body)
    brush.grains_of_pigment(body, 2.0)
    for _ in range(brush.random.integers(1, 4)):
        brush.chromatin(between(0.5, 1.15) * radius * patch.canvas.direction(), between(0.1, 0.2), between(0.3, 0.8))
    return [0j]


def _paint_platelets(canvas: Canvas) -> None:
    """Pink and woolly, without a dot of chromatin or any blue beside them; alone or in a clump."""
    random, between, centre = canvas.random, canvas.random.uniform, canvas.anywhere()
    count, strength = int(random.integers(2, 16)) if random.random() < 0.12 else 1, log_uniform(random, 0.25, 1.8)
    for _ in range(count):
        patch = Patch(canvas, centre, between(0.08, 0.22) * canvas.cell_width, reach=2.2)
        body = np.clip(patch.blob(0, 1, between(0, 0.9), between(0.05, 0.25)) / between(0.3, 1) + 0.4, 0, 1)
        body *= strength * between(0.6, 1.2) * (1 + between(0.05, 0.4) * patch.texture(0.06)).clip(min=0)
        patch.add(EOSIN, body)
        patch.add(CHROMATIN, between(0, 0.1) * body)
        centre += between(0.2, 0.45) * canvas.cell_width * canvas.direction()


def _paint_reticulum(canvas: Canvas) -> None:
    """The blue lace that a young red cell leaves."""
    between = canvas.random.uniform
    patch = Patch(canvas, canvas.anywhere(), between(0.2, 0.55) * canvas.cell_width, reach=1.7)
    body = np.clip(3 * patch.blob(0, 1, between(0, 1), 0.2), 0, 1)
    lace = (between(0, 0.8) + patch.texture(0.1) * between(0.3, 0.8) + 0.4 * patch.texture(0.4)).clip(min=0)
    patch.add(CYTOPLASM, log_uniform(canvas.random, 0.15, 0.8) * body * lace)


def _paint_speck(canvas: Canvas) -> None:
    """A grain of stain or dust, a Howell-Jolly body or a bacterium. It is of one colour, and may have a twin."""
    random, between, centre = canvas.random, canvas.random.uniform, canvas.anywhere()
    shares = random.dirichlet([0.4] * 4) * [1, 3, 3, 2.5] * log_uniform(random, 0.15, 1.3)
    width, elongation = log_uniform(random, 0.04, 0.3), 4 * random.random() ** 4
    for _ in range(random.choice([1, 2, 4], p=[0.85, 0.1, 0.05])):
        patch = Patch(canvas, centre, between(0.4, 0.6) * width * canvas.cell_width, reach=3)
        softness = max(between(0, 1), 1 / patch.radius)
        body = np.clip(patch.blob(0, 1, elongation, between(0, 0.25)) / softness + 0.5, 0, 1)
        if random.random() < 0.12:
            # A crystal or a droplet bends the light: it is bright, with a dark edge on one side.
            side = 1 + (patch.points * canvas.direction()).real.clip(-1, 1)
            patch.add(PIGMENT, between(0.3, 1.2) * (4 * body * (1 - body) * side - 0.6 * body))
            break
        for absorber, share in zip((CHROMATIN, CYTOPLASM, EOSIN, PIGMENT), shares, strict=True):
            patch.add(absorber, share * body)
        centre += between(1, 4) * width * canvas.cell_width * canvas.direction()


def _paint_clump_of_stain(canvas: Canvas) -> None:
    """Or a smeared nucleus. It can be as dark as a white cell, but is ragged."""
    random, between = canvas.random, canvas.random.uniform
    patch = Patch(canvas, canvas.anywhere(), log_uniform(random, 0.2, 1.6) * canvas.cell_width, reach=2.2)
    depth = patch.blob(0, 0.8, between(0.3, 4), between(0.3, 0.6)) + between(0.08, 0.3) * patch.texture(0.15)
    grains = (1 + between(0.2, 0.5) * patch.texture(0.15) + 0.3 * patch.texture(0.4)).clip(min=0)
    body = np.clip(depth / between(0.1, 0.8), 0, 1) * grains * log_uniform(random, 0.25, 1.5)
    body *= np.clip(2 * (2.1 - np.abs(patch.points)), 0, 1)
    for absorber, share in zip((CHROMATIN, CYTOPLASM, EOSIN), random.dirichlet([0.6] * 3) * [1, 3, 3], strict=True):
        patch.add(absorber, share * body)
