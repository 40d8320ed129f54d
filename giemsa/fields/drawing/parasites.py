"""Parasites of every stage and species, after the textbooks' plates. Lengths are in radii of the host cell.

A form paints a parasite, and says what the infection does to its host.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from giemsa.fields.drawing.canvas import Patch
from giemsa.fields.drawing.look import CHROMATIN, CYTOPLASM, EOSIN, HAEMOGLOBIN, PIGMENT, log_uniform


@dataclass(frozen=True)
class Form:
    """`paint` takes the host's patch and its cover, and returns the middle of each parasite."""

    share: float
    paint: Callable[["Brush"], list[complex]]
    host_widths: tuple[float, float] = (0.85, 1.15)
    # The chances that the host is stippled and ragged, as P. vivax and P. ovale leave it, and that it has burst.
    stippled: float = 0.0
    burst: float = 0.0
    # The chance that it took so little stain that it is paler than a red cell, and only its grain gives it away.
    faint: float = 0.0


class Brush:
    """Paints the parts of parasites into one host, as strongly and as bluely as they took the stain."""

    def __init__(self, patch: Patch, depth: np.ndarray, is_faint: bool) -> None:
        self.patch, self.random, self.between = patch, patch.canvas.random, patch.canvas.random.uniform
        # A parasite may bulge out a little.
        self.depth, self.room = depth, patch.inside(depth + 0.08)
        red_cell, nucleus = patch.canvas.look.densities[[HAEMOGLOBIN, CHROMATIN], 1]
        # Beside pale red cells, a parasite is less dense than a nucleus.
        self.strength = float(min(1, (5 * red_cell + 0.3) / nucleus)) * log_uniform(self.random, 0.55, 1.3)
        if is_faint:
            self.strength = float(red_cell / nucleus) * self.between(0.25, 0.6)
        self.blueness = float(np.clip(patch.canvas.look.blue_cytoplasm + self.random.normal(0, 0.15), 0, 1))

    def cytoplasm(self, amount: np.ndarray) -> None:
        amount = self.strength * self.room * amount
        self.patch.add(CYTOPLASM, 2.2 * self.blueness * amount)
        self.patch.add(CHROMATIN, 0.55 * (1 - self.blueness) * amount)

    def chromatin(self, place: complex, radius: float, strength: float = 1.0) -> None:
        dot = self.patch.inside(self.patch.blob(place, radius, 1.5 * self.random.random() ** 2, 0.12))
        self.patch.add(CHROMATIN, self.strength * strength * self.between(0.55, 1.1) * self.room * dot)

    def clump_of_pigment(self, place: complex, radius: float) -> None:
        clump = self.patch.inside(self.patch.blob(place, radius, self.random.random(), 0.25))
        grains = np.clip(1 + self.between(0.1, 0.7) * self.patch.texture(0.06), 0, None)
        self.patch.hide(self.between(0, 0.8) * clump)
        self.patch.add(PIGMENT, log_uniform(self.random, 1, 5) * self.strength * self.room * clump * grains)

    def grains_of_pigment(self, body: np.ndarray, most: float = 3.0) -> None:
        grains = self.patch.texture(0.06) + self.between(0, 0.7) * self.patch.texture(0.4) - self.between(0.1, 1)
        self.patch.add(PIGMENT, self.between(0.3, 1) * most * self.strength * body * np.clip(grains, 0, 1.5))

    def body(self, place: complex, radius: float, elongation: float, roughness: float, densest: float) -> np.ndarray:
        """A grown parasite, which has eaten the haemoglobin where it lies."""
        depth = self.patch.blob(place, radius, elongation, roughness)
        return self.fill(np.clip(depth / self.between(0.04, 0.2) + 0.5, 0, 1), densest)

    def fill(self, shape: np.ndarray, densest: float) -> np.ndarray:
        patch, body = self.patch, shape * self.room
        patch.hide(self.between(0.2, 0.95) * body)
        patchy = 1 + self.between(0.1, 0.35) * patch.texture(0.15) + self.between(0, 0.3) * patch.texture(0.4)
        self.cytoplasm(log_uniform(self.random, 0.5, densest) * body * np.clip(patchy, 0, None))
        return body

    def stipple(self) -> None:
        """Schüffner's dots, which a camera often shows only as a grainy flush."""
        patch = self.patch
        dots = np.clip(1 + self.between(0.15, 0.7) * patch.texture(0.06) + 0.15 * patch.texture(0.15), 0, None)
        amount = log_uniform(self.random, 0.3, 2) * dots * (1 + self.between(0, 0.8) * np.exp(-5 * np.abs(self.depth)))
        amount, violet = self.strength * patch.inside(self.depth) * amount, self.random.random()
        patch.add(EOSIN, (1 - violet) * amount)
        patch.add(CHROMATIN, 0.25 * violet * amount)


def paint_ring(brush: Brush, place: complex, radius: float, thickness: float, unevenness: float, dot: float) -> None:
    """A loop of cytoplasm around a vacuole. It is thickest opposite its chromatin, and parts of it may not show."""
    patch, between, towards = brush.patch, brush.between, brush.patch.canvas.direction()
    depth = patch.blob(place, radius, between(0, 0.6), unevenness)
    opposite = 0.5 - 0.5 * np.clip(((patch.points - place) / towards).real / radius, -1, 1)
    loop = np.exp(-((depth / (thickness * (1 + 1.5 * brush.random.random() ** 2 * opposite**2))) ** 2))
    shown = np.clip(between(0.25, 1.2) + 0.6 * opposite + between(0, 0.4) * patch.texture(0.15), 0, 1.3)
    patch.hide(max(between(-0.3, 0.85), 0) * patch.inside(depth))
    brush.cytoplasm(log_uniform(brush.random, 0.5, 1.3) * loop * shown)
    brush.chromatin(place + between(0.6, 1.1) * radius * towards, dot)
    if brush.random.random() < 0.2:
        brush.chromatin(place + radius * towards * np.exp(1j * between(0.8, 3)), 0.85 * dot)


def _young_rings(brush: Brush) -> list[complex]:
    """P. falciparum: fine, often at the very rim, and at times several."""
    between, places = brush.between, []
    for _ in range(brush.random.choice([1, 2, 3], p=[0.85, 0.12, 0.03])):
        radius = log_uniform(brush.random, 0.11, 0.33)
        reach = 0.92 - radius
        places.append(reach * min(1.15 * brush.random.random() ** 0.5, 1) * brush.patch.canvas.direction())
        paint_ring(
            brush, places[-1], radius, between(0.03, 0.06), between(0, 0.12), between(0.06, 0.06 + 0.35 * radius)
        )
    # Maurer's clefts.
    for _ in range(brush.random.integers(3, 12) if brush.random.random() < 0.12 else 0):
        brush.chromatin(brush.patch.somewhere(0.85), 0.04, 0.45)
    return places


def _thick_ring(brush: Brush) -> list[complex]:
    """An older ring, or the amoeboid trophozoite of P. vivax."""
    between = brush.between
    radius = between(0.25, 0.62)
    place = brush.patch.somewhere(0.85 - radius)
    paint_ring(brush, place, radius, between(0.04, 0.11), between(0.05, 0.45), between(0.08, 0.16))
    if brush.random.random() < 0.4:
        brush.grains_of_pigment(brush.patch.spot(place, 1.2 * radius), 1.0)
    return [place]


def _trophozoite(brush: Brush) -> list[complex]:
    """Compact and dark, as in P. falciparum and P. knowlesi; or drawn out to the band of P. malariae."""
    between, patch = brush.between, brush.patch
    radius, elongation = between(0.22, 0.72), between(2, 5) if brush.random.random() < 0.1 else between(0, 0.7)
    place = patch.somewhere(0.95 - radius)
    body = brush.body(place, radius, elongation, between(0.03, 0.25), 2.8)
    for _ in range(brush.random.integers(1, 4)):
        brush.chromatin(place + patch.somewhere(0.6 * radius), radius * between(0.2, 0.45), between(0.4, 1))
    if brush.random.random() < 0.7:
        brush.clump_of_pigment(place + patch.somewhere(0.7 * radius), between(0.09, 0.24))
    if brush.random.random() < 0.5:
        brush.grains_of_pigment(body)
    return [place]


def _schizont(brush: Brush) -> list[complex]:
    between, patch = brush.between, brush.patch
    radius, nucleus = between(0.5, 0.95), between(0.08, 0.15)
    place = patch.somewhere(1 - radius)
    body = brush.body(place, radius, between(0, 0.5), between(0.03, 0.2), 2.0)
    # A sunflower's spiral keeps the merozoites apart.
    count = int(np.clip(between(0.2, 0.55) * (radius / nucleus) ** 2, 4, 24))
    for number in range(count):
        seed = 0.85 * radius * ((number + 0.5) / count) ** 0.5 * np.exp(2.4j * number)
        brush.chromatin(place + seed + patch.somewhere(0.08), nucleus)
    for _ in range(brush.random.integers(1, 3)):
        brush.clump_of_pigment(place + patch.somewhere(0.6 * radius), between(0.1, 0.26))
    if brush.random.random() < 0.4:
        brush.grains_of_pigment(body)
    return [place]


def _round_gametocyte(brush: Brush) -> list[complex]:
    """It nearly fills its host, and its pigment is scattered. So does a late trophozoite of P. vivax."""
    between, patch = brush.between, brush.patch
    radius = between(0.55, 1)
    place = patch.somewhere(1.05 - radius)
    body = brush.body(place, radius, between(0, 0.5), between(0.03, 0.25), 1.8)
    brush.grains_of_pigment(body, 2.0)
    if brush.random.random() < 0.35:
        vacuole = patch.blob(patch.somewhere(0.6), between(0.12, 0.4), between(0, 1.5), 0.3)
        patch.hide(between(0.3, 0.95) * patch.inside(vacuole))
    brush.chromatin(place + patch.somewhere(0.7 * radius), between(0.1, 0.35), between(0.15, 0.7))
    return [place]


def _crescent(brush: Brush) -> list[complex]:
    """The gametocyte of P. falciparum, with its pigment around the chromatin in its middle."""
    between, patch = brush.between, brush.patch
    turned = patch.points * patch.canvas.direction()
    along, across = turned.real / between(0.85, 1.1), turned.imag + between(0.1, 0.55) * (turned.real**2 - 0.3)
    brush.room = np.ones_like(brush.room)
    body = brush.fill(patch.inside(0.3 * (1 - np.hypot(along**2, across / between(0.2, 0.33)))), 2.4)
    brush.chromatin(0, between(0.12, 0.22), between(0.3, 0.9))
    brush.grains_of_pigment(body * patch.spot(0, between(0.3, 0.6)), 4.0)
    return [0j]


FORMS = {
    "young_rings": Form(0.32, _young_rings),
    "thick_ring": Form(0.08, _thick_ring),
    "amoeboid": Form(0.12, _thick_ring, (1.05, 1.5), stippled=0.85),
    "trophozoite": Form(0.17, _trophozoite, (0.75, 1.15), stippled=0.05, burst=0.35),
    "schizont": Form(0.1, _schizont, (0.7, 1.45), stippled=0.25, burst=0.4),
    "round_gametocyte": Form(0.18, _round_gametocyte, (0.9, 1.55), stippled=0.85, faint=0.35),
    "crescent": Form(0.03, _crescent, (1.3, 1.65), burst=1.0),
}
