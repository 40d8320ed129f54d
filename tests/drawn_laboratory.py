"""Drawn fields with a CSV of their boxes, whose truth is known."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter

from giemsa.fields.drawing.fields import draw_photograph
from giemsa.fields.drawing.look import tidy_look
from tests.helpers import CONFIGS

TINY_FIELDS = ("--config", "fields", "--config", CONFIGS / "tiny_fields.yaml")
SIZE = (384, 320)
# Dark and blue, with blotchy cells and platelets that the first laboratory lacks.
OTHER_STAIN = {
    "densities": tidy_look(np.random.default_rng(0)).densities * np.array([[6, 2.5, 1.8], *[[1.6] * 3] * 4]),
    "light": np.array([0.8, 0.85, 0.7]),
    "mottling": 0.22,
    "platelets": 6,
}
# The radius and the density of each object in a drawn thick smear.
THICK_OBJECTS = {
    "falciparum": (3.0, (0.3, 1.0, 0.4)),
    "vivax": (6.0, (0.7, 0.7, 0.1)),
    "wbc": (15.0, (1.5, 2.0, 1.0)),
    "dust": (3.5, (0.4, 0.5, 0.7)),
}


def draw_laboratory(folder, patients, fields=2, infected_share=0.15, seed=0, boxed="all", **look):
    """Write the fields, fields.csv and boxes.csv, and return the truth of the cells that are wholly in view."""
    folder, truths = Path(folder), []
    (folder / "images").mkdir(parents=True)
    for number, patient in enumerate(patients):
        for field in range(fields):
            drawn = draw_photograph([seed, number, field], 40, SIZE, infected_share, coverage=0.5, **look)
            name = f"images/{folder.name}-field-{number}-{field}.png"
            Image.fromarray(drawn.photograph).save(folder / name, compress_level=1)
            truths.append(drawn.truth.query("kind == 'red_cell' and not at_edge").assign(path=name, patient=patient))
    truth = pd.concat(truths, ignore_index=True)
    if any(patients):
        truth[["path", "patient"]].drop_duplicates().to_csv(folder / "fields.csv", index=False)
    if boxed != "none":
        write_boxes(folder, truth if boxed == "all" else truth[truth["infected"]])
    return truth


def write_boxes(folder, truth):
    boxes = truth[["path"]].assign(
        label=truth.get("label", truth["infected"].map({True: "infected", False: "rbc"})),
        xmin=truth["x"] - truth["width"] / 2,
        ymin=truth["y"] - truth["height"] / 2,
        xmax=truth["x"] + truth["width"] / 2,
        ymax=truth["y"] + truth["height"] / 2,
    )
    boxes.round(1).to_csv(Path(folder, "boxes.csv"), index=False)


def loaded_fields(path, **settings):
    """The data module as `fit` would have it."""
    from giemsa.datamodules import AnnotatedFields
    from giemsa.inputs import Purpose
    from giemsa.lightning_modules import FieldClassifier

    data = AnnotatedFields(str(path), **settings)
    data.load(FieldClassifier(weights=None, image_size=32).inputs, Purpose.FIT)
    return data


def draw_thick_laboratory(
    folder, patients, seed=0, parasites=8, white_cells=3, boxed=("parasite", "wbc"), tint=(0, 0, 0)
):
    """Thick smears with the two species as a small dot and a larger blue spot, each on the slides of its own."""
    folder, rows = Path(folder), []
    (folder / "images").mkdir(parents=True)
    down, across = np.mgrid[:250, :750]
    for number, patient in enumerate(patients):
        for field in range(2):
            random, name = np.random.default_rng([seed, number, field]), f"images/{number}-{field}.png"
            haze = gaussian_filter(random.normal(size=(250, 750)), 12)
            density = np.array([0.3, 0.35, 0.25]) + tint + 0.05 * (haze / haze.std())[..., None]
            labels = [("falciparum", "vivax")[number % 2]] * parasites + ["wbc"] * white_cells + ["dust"] * 5
            for label, slot in zip(labels, random.permutation(48), strict=False):
                x, y = 62 * np.array(divmod(slot, 4)) + 32 + random.uniform(-8, 8, 2)
                radius, colour = THICK_OBJECTS[label]
                density += np.exp(-((np.hypot(across - x, down - y) / radius) ** 4))[..., None] * colour
                rows.append({"path": name, "patient": patient, "label": label, "x": x, "y": y, "infected": radius < 10})
            pixels = 240 * np.exp(-density) + random.normal(0, 1.5, density.shape)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name, compress_level=1)
    truth = pd.DataFrame(rows).query("label != 'dust'")
    truth = truth.assign(width=np.where(truth["infected"], 26, 38), height=lambda boxes: boxes["width"])
    pd.DataFrame(rows)[["path", "patient"]].drop_duplicates().to_csv(folder / "fields.csv", index=False)
    if boxed:
        write_boxes(folder, truth[truth["infected"].map({True: "parasite", False: "wbc"}).isin(boxed)])
    return truth
