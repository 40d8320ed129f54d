"""Drawn cells with known parasite positions, for the demo and for checking explanations."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from giemsa.datamodules.images.cell_images import CellImages
from giemsa.runtime import cache

# Raise it when the drawing changes.
_DRAWING_VERSION = 1
_STAINS = np.array([[205, 140, 140], [185, 160, 190], [215, 165, 140], [165, 150, 165]])
_CHROMATIN = np.array([105, 30, 115])


class SyntheticCells(CellImages):
    """Cut-out cells drawn from a seed. With a path, it reads that data instead.

    Args:
        patients: How many patients; two in three are infected.
        cells_per_patient: About how many cells each has.
        corner_mark: Plant a shortcut instead of parasites: a mark in a corner of the infected class.
    """

    def __init__(
        self, patients: int = 24, cells_per_patient: int = 50, corner_mark: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.drawing = (patients, cells_per_patient, self.seed, corner_mark)

    def locate(self) -> Path:
        if self.path is not None:
            return self.path
        self.synthetic = True
        key = cache.key_of(_DRAWING_VERSION, self.drawing)
        return cache.built_once("synthetic", key, lambda folder: draw_cells(folder, *self.drawing)) / "manifest.csv"


def draw_cells(folder: Path, patients: int, cells_per_patient: int, seed: int, corner_mark: bool = False) -> None:
    """Write class folders and manifest.csv, where `parasite_x/y/radius` are fractions of the image's side."""
    random = np.random.default_rng(seed)
    records = []
    for number in range(1, patients + 1):
        stain = _STAINS[random.integers(len(_STAINS))] + random.normal(0, 8, 3)
        for cell in range(round(cells_per_patient * random.uniform(0.7, 1.3))):
            infected = number % 3 != 0 and random.random() < 0.72
            pixels, parasite = _draw_cell(random, stain, infected and not corner_mark)
            if infected and corner_mark:
                pixels[1 : len(pixels) // 10, 1 : len(pixels) // 10] = 255
            label = "Parasitized" if infected else "Uninfected"
            name = f"{label}/S{number:03}_cell_{cell:03}.png"
            (folder / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / name, compress_level=1)
            records.append({"path": name, "label": label, "patient": f"S{number:03}", **parasite})
    pd.DataFrame(records).to_csv(folder / "manifest.csv", index=False)


def _draw_cell(random: np.random.Generator, stain: np.ndarray, infected: bool) -> tuple[np.ndarray, dict[str, float]]:
    height, width = random.integers(72, 97, 2)
    y, x = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")

    def distance(point: np.ndarray) -> np.ndarray:
        return np.hypot(x - point[0], y - point[1])

    def somewhere(reach: float) -> np.ndarray:
        angle = random.uniform(0, 2 * np.pi)
        return 0.5 + reach * np.sqrt(random.random()) * np.array([np.cos(angle), np.sin(angle)])

    def painted(pixels: np.ndarray, colour: np.ndarray, opacity: np.ndarray) -> np.ndarray:
        return pixels + opacity[..., None] * (colour - pixels)

    pixels = np.broadcast_to(stain + random.normal(0, 4, 3), (height, width, 3))
    pixels = painted(pixels, stain + 30, random.random() * np.exp(-((distance(somewhere(0.05)) / 0.2) ** 2)))
    # Artefacts in both classes: specks of dust and bright vacuoles.
    for _ in range(random.poisson(0.8)):
        colour = stain - 55 if random.random() < 0.5 else stain + 45
        pixels = painted(pixels, colour, np.exp(-((distance(somewhere(0.4)) / random.uniform(0.01, 0.03)) ** 2)))
    parasite = {}
    if infected:
        centre, radius, angle = somewhere(0.3), random.uniform(0.055, 0.085), random.uniform(0, 2 * np.pi)
        dot = centre + radius * np.array([np.cos(angle), np.sin(angle)])
        strength = random.uniform(0.55, 1)
        pixels = painted(pixels, _CHROMATIN, 0.7 * strength * np.exp(-(((distance(centre) - radius) / 0.018) ** 2)))
        pixels = painted(pixels, _CHROMATIN, strength * np.exp(-((distance(dot) / 0.035) ** 4)))
        parasite = {"parasite_x": centre[0], "parasite_y": centre[1], "parasite_radius": radius + 0.035}
    bearing = np.arctan2(y - 0.5, x - 0.5)
    outline = 0.46 + sum(0.012 * np.sin(waves * bearing + random.uniform(0, 7)) for waves in (2, 3, 5))
    pixels = (pixels + random.normal(0, 2, pixels.shape)) * (distance(np.array([0.5, 0.5])) < outline)[..., None]
    return pixels.clip(0, 255).astype(np.uint8), parasite
