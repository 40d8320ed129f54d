"""What differs from one laboratory or slide to the next: the stain, the spreading and the state of the cells."""

from dataclasses import dataclass, replace

import numpy as np

# A smear is drawn as amounts of these five absorbers, whose optical densities add up.
HAEMOGLOBIN, CHROMATIN, CYTOPLASM, EOSIN, PIGMENT = range(5)
# The density of a unit of each but the first.
_BESIDE_A_NUCLEUS = np.array([1, 0.27, 0.25, 0.35])


@dataclass(frozen=True)
class Look:
    """The defaults are a well-made smear. Lengths are in cell widths."""

    densities: np.ndarray  # of a unit of each absorber, in red, green and blue
    light: np.ndarray  # the colour of empty glass, from 0 to 1
    coverage: float = 0.35  # the area of all red cells over that of the field
    closest: float = 1.0  # the least distance between two centres
    clumping: float = 0.1  # the share of cells that lie against another one
    gap: float | None = None  # cells press each other flat and leave this gap; otherwise they overlap
    opacity: float = 0.3  # how far a cell hides the one beneath it
    size_spread: float = 0.05
    elongation: float = 0.06
    odd_shapes: float = 0.0  # the share of tear drops, pencils, sickles and fragments
    crenated: float = 0.0
    pallor: float = 0.25
    pallor_width: float = 0.4
    pallor_sharpness: float = 2.0
    odd_pallor: float = 0.0  # the share of slits and targets
    water_marks: float = 0.0  # the share of cells with the bright holes that damp slides get
    rim: float = 0.0  # a dark or, below zero, a fading border
    outline: float = 0.1  # a line around each cell, seen also where it overlaps another
    relief: float = 0.0  # one side is darker, as under a badly centred condenser
    mottling: float = 0.01
    stain_spread: float = 0.04
    young_cells: float = 0.0  # the share that are larger, bluer and without pallor
    late_stages: float = 0.0  # the share of parasites that are older than rings
    any_species: bool = False  # parasites take every form of `parasites.FORMS`, and not only those two
    blue_cytoplasm: float = 1.0  # at 0, those parasites are all of their chromatin's hue
    faintness: float = 1.0  # a factor on the chance that a grown one is paler than a red cell
    mimics: float = 0.0  # the share of healthy cells that carry something like a parasite
    white_cells: float = 0.15  # these four are counts in an area of 40 square cell widths
    platelets: float = 0.5
    dirt: float = 0.0
    ghosts: float = 0.0  # burst red cells, which leave a faint disc
    haze: float = 0.0  # stained plasma or, in a thick smear, lysed cells


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())


def tidy_look(random: np.random.Generator) -> Look:
    """A well-made smear, in about the colours of the synthetic cut-out cells."""
    light = np.array([0.93, 0.92, 0.92])
    cell = np.array([200, 150, 160]) + random.normal(0, 6, 3)
    others = [[0.75, 1.6, 0.35], [0.4, 0.35, 0.1], [0.15, 0.45, 0.25], [0.45, 0.55, 0.7]]
    return Look(np.array([np.log(255 * light / cell), *others]), light)


def random_look(random: np.random.Generator) -> Look:
    """Any laboratory, from pale pink to nearly black. Rare objects are far more common here than in blood."""
    between = random.uniform

    def sometimes(chance: float, low: float, high: float) -> float:
        return between(low, high) if random.random() < chance else 0.0

    pressed = random.random() < 0.25
    return Look(
        densities=_random_densities(random),
        light=between(0.5, 1.05) * np.exp(-random.exponential(0.1, 3)),
        coverage=between(0.3, 0.95) if random.random() < 0.85 else between(0.03, 0.3),
        closest=between(0.68, 0.9) if pressed else between(0.42, 0.95),
        clumping=between(0, 0.8),
        gap=between(-0.005, 0.06) if pressed else None,
        opacity=min(between(0.2, 1.3), 1),
        size_spread=between(0.04, 0.14),
        elongation=log_uniform(random, 0.05, 0.35),
        odd_shapes=0.02 + sometimes(0.3, 0, 0.35),
        crenated=0.02 + sometimes(0.25, 0, 1),
        pallor=sometimes(0.8, 0.1, 1.05),
        pallor_width=between(0.25, 0.68),
        pallor_sharpness=log_uniform(random, 1.8, 6),
        odd_pallor=0.04 + sometimes(0.3, 0, 0.6),
        water_marks=0.01 + sometimes(0.2, 0, 0.8),
        rim=sometimes(0.7, -0.3, 0.5),
        outline=sometimes(0.8, -0.15, 0.6),
        relief=sometimes(0.4, 0, 0.4),
        mottling=log_uniform(random, 0.01, 0.2),
        stain_spread=between(0.03, 0.2),
        young_cells=between(0.01, 0.08),
        late_stages=0.75,
        white_cells=1.0,
        platelets=log_uniform(random, 0.5, 6),
        dirt=log_uniform(random, 0.6, 6),
        ghosts=0.15 + sometimes(0.25, 0, 2),
        haze=sometimes(0.4, 0, 0.2),
    )


def with_any_parasite(look: Look, random: np.random.Generator) -> Look:
    """For a classifier. Its stains are those of real slides, in which every parasite can be told from its mimics."""
    between, is_acid = random.uniform, random.random() < 0.15
    # An acid buffer gives deep red cells, beside which a grown parasite is pale.
    red_cell = between(1, 2.2) if is_acid else log_uniform(random, 0.12, 1.3)
    nucleus = between(1.3, 2.2) + (0 if is_acid else 0.8 * red_cell)
    hues = [
        [between(0.05, 0.4), 1, between(0.25, 0.55)] if is_acid else [between(0.25, 1.1), 1, between(0.45, 1)],
        [between(0.25, 1), 1, between(0.2, 0.55)],
        [between(0.8, 1.25), 1, between(0.15, 0.55)],
        [between(0.2, 0.6), 1, between(0.4, 0.7)],
        [between(0.6, 0.95), 1, between(1.1, 1.7)],
    ]
    return replace(
        look,
        densities=np.array(hues) * np.array([red_cell, *(nucleus * _BESIDE_A_NUCLEUS)])[:, None],
        any_species=True,
        blue_cytoplasm=between(0, 1.3),
        faintness=2.5 if is_acid else 0.4,
        mimics=0.25,
        coverage=between(0.35, 0.7),
        closest=max(look.closest, between(0.7, 1)),
        odd_shapes=look.odd_shapes / 2,
        mottling=look.mottling / 2,
        stain_spread=look.stain_spread / 2,
        haze=look.haze / 3,
        dirt=look.dirt / 2,
    )


def _random_densities(random: np.random.Generator) -> np.ndarray:
    between = random.uniform
    red_cell = log_uniform(random, 0.1, 2.4)
    nucleus = red_cell * between(1.3, 2) + between(0.35, 2.1)
    # Green is absorbed most, so each hue is given by its red and blue relative to green.
    hues = [
        [between(-0.05, 1.2), 1, between(0.35, 1.05)],
        [between(0.2, 1.1), 1, random.triangular(-0.3, 0.4, 0.8)],
        [between(0.7, 1.3), 1, between(0, 0.65)],
        [between(0.15, 0.7), 1, between(0.35, 0.8)],
        [between(0.7, 1), 1, between(1, 1.4)],
    ]
    return np.array(hues) * np.array([red_cell, *(nucleus * _BESIDE_A_NUCLEUS)])[:, None]
