"""Padding, greying and placeholders do not get an image past the checks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

from giemsa.datamodules import CellImages
from giemsa.errors import UserError
from giemsa.evaluation.appearance import measure_traits, unusual_traits, usual_ranges
from giemsa.inputs import ImageInputs, Purpose
from giemsa.runs.provenance import Provenance
from tests.helpers import loaded_images


@pytest.fixture
def manifest(cells):
    table = pd.read_csv(cells / "manifest.csv")
    return table.assign(path=f"{cells}/" + table["path"])


def test_padded_copies_are_refused(cells):
    data = loaded_images(cells / "manifest.csv")
    training = data.training_data()
    provenance = Provenance().after_learning_from(training.samples, training.signatures, None)
    for number, name in enumerate(data.samples["id"][data.rows("train")][:12]):
        Path("padded/Uninfected").mkdir(parents=True, exist_ok=True)
        image = ImageOps.expand(Image.open(cells / name), (4, 9, 30, 5), ["black", "white", "grey"][number % 3])
        image.save(f"padded/Uninfected/{number}.png")
    with pytest.raises(UserError, match="trained or tuned on 12 of these images"):
        CellImages("padded").load(ImageInputs(tuple(data.classes), provenance, 32), Purpose.TEST)


@pytest.mark.parametrize(
    ("column", "placeholder", "message"),
    [("label", "?", "their class is missing"), ("patient", "Unknown", "'Unknown', which names nobody")],
)
def test_a_placeholder_is_no_class_and_no_patient(manifest, column, placeholder, message):
    manifest.loc[::4, column] = placeholder
    manifest.to_csv("list.csv", index=False)
    with pytest.raises(UserError, match=message):
        loaded_images("list.csv")


@pytest.mark.parametrize("is_format_1", [False, True])
def test_grey_images_are_unusual_even_where_stains_vary_widely(is_format_1):
    tints = np.random.default_rng(0).integers([-5, 0, -15], [90, 1, 40], (60, 1, 1, 3))
    coloured = np.broadcast_to(130 + tints + [[[[8, 0, 0]]]], (60, 8, 8, 3)).astype(np.uint8)
    grey = coloured.mean(axis=3, keepdims=True).repeat(3, axis=3).astype(np.uint8)
    for known, other in ((coloured, grey), (grey, coloured)):
        ranges = usual_ranges(measure_traits(known).drop(columns=["colour"] if is_format_1 else [], errors="ignore"))
        assert set(unusual_traits(measure_traits(known), [ranges])) == {""}
        assert all("colour" in traits for traits in unusual_traits(measure_traits(other), [ranges]))
