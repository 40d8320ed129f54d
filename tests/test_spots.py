"""Parasites that lie on no found red cell: how they are proposed, labelled and called only once."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy.special import expit

from giemsa.datamodules import AnnotatedFields
from giemsa.datamodules.fields.labelled_cells import label_cells
from giemsa.fields.drawing import draw_photograph
from giemsa.fields.finding import find_cells
from giemsa.fields.objects import BOX, centres, diameters, nearest_objects
from giemsa.fields.spots import without_double_calls
from giemsa.fields.thin import enlargement_odds, find_thin_objects
from giemsa.inputs import Purpose
from giemsa.lightning_modules import FieldClassifier
from tests.drawn_laboratory import draw_laboratory


def objects(*rows):
    return pd.DataFrame(rows, columns=["x", "y", "width", "kind"]).assign(height=lambda table: table["width"])


def stained_between_the_cells(seed, size, cell_width, count, **settings):
    """A photograph with so many violet blobs on its glass, and their places."""
    field = draw_photograph(seed, cell_width, size, coverage=0.2, platelets=0, white_cells=0, **settings)
    pixels, places, (down, across) = field.photograph.astype(float), [], np.mgrid[: size[1], : size[0]]
    for place in np.random.default_rng(seed).uniform(0.25, 0.75, (2000, 2)) * size:
        if len(places) < count and np.linalg.norm([*centres(field.truth), *places] - place, axis=1).min() > cell_width:
            places.append(place)
            pixels[np.hypot(across - place[0], down - place[1]) < 0.2 * cell_width] *= (0.3, 0.2, 0.7)
    assert len(places) == count
    return pixels.astype(np.uint8), np.array(places)


@pytest.mark.parametrize(
    ("size", "cell_width", "eyepiece"), [((640, 480), 50, False), ((1900, 700), 30, False), ((900, 700), 45, True)]
)
def test_each_stained_spot_between_the_cells_is_proposed_once_and_the_cells_stay(size, cell_width, eyepiece):
    photograph, places = stained_between_the_cells(1, size, cell_width, 4, eyepiece=eyepiece)
    (finding,) = find_thin_objects([photograph])
    is_spot = finding.objects["kind"] == "parasite"
    distances = np.linalg.norm(places[:, None] - centres(finding.objects[is_spot]), axis=2)
    assert distances.shape == (4, 4)
    assert distances.min(axis=1).max() < 0.15 * cell_width
    pd.testing.assert_frame_equal(finding.objects[~is_spot], find_cells(photograph).objects)


def test_a_dirty_field_keeps_its_strongest_spots():
    photograph, places = stained_between_the_cells(2, (640, 480), 50, 2)
    glass = np.kron(np.random.default_rng(0).random((48, 64)) < 0.05, np.ones((10, 10), bool))
    photograph[glass] = photograph[glass] * (0.6, 0.6, 0.9)
    (finding,) = find_thin_objects([photograph])
    spots = finding.objects.query("kind == 'parasite'")
    assert len(spots) == 4 + (len(finding.objects) - len(spots)) // 10
    assert np.linalg.norm(places[:, None] - centres(spots), axis=2).min(axis=1).max() < 8


@pytest.mark.parametrize("turns", [0, 1])
@pytest.mark.parametrize("colour", ["blue", "black"])
def test_a_caption_gives_no_spots_and_hides_none(colour, turns):
    photograph, places = stained_between_the_cells(3, (800, 800), 50, 3)
    picture = Image.fromarray(photograph).rotate(-90 * turns)
    ImageDraw.Draw(picture).text((30, 30), "Patient 0231 2027-01-02 100x oil", colour, ImageFont.load_default(32))
    (finding,) = find_thin_objects([np.asarray(picture.rotate(90 * turns))])
    spots = finding.objects.query("kind == 'parasite'")
    assert spots["yx"[turns]].between(25, 75).sum() <= 1
    assert np.linalg.norm(places[:, None] - centres(spots), axis=2).min(axis=1).max() < 8


def test_only_an_enlarged_red_cell_is_more_suspect():
    widths = [40, 50, 50, 50, 50, 50 * 1.25**0.5, 62.5, 90]
    table = objects(*((0, 0, width, "red_cell") for width in widths), *[(0, 0, 90, "white_cell")] * 9)
    np.testing.assert_allclose(enlargement_odds(table, 2.0), [0, 0, 0, 0, 0, 1, 2, 2, *[0] * 9], atol=1e-9)


@pytest.mark.parametrize(("white_cells", "is_scored"), [(0.2, False), (3, True)])
def test_a_kind_is_scored_only_once_healthy_ones_were_learned(white_cells, is_scored):
    settings = {"boxed": "parasites", "platelets": 0, "white_cells": white_cells}
    draw_laboratory("fields", [f"P{number}" for number in range(8)], fields=6, **settings)
    model = FieldClassifier(weights=None, backbone="resnet10t", image_size=32, every_object=True)
    data = AnnotatedFields("fields", only_parasites_boxed=True)
    data.load(model.inputs, Purpose.FIT)
    assert "white_cell" in set(data.samples["kind"])
    model.prepare_to_learn(data.training_data())
    (field,) = model.eval().field_scorer().score([draw_photograph(1, 40, (384, 320), white_cells=2).photograph])
    has_scores = field.objects["log_odds"].notna().groupby(field.objects["kind"]).mean()
    assert has_scores[["red_cell", "white_cell"]].tolist() == [1, is_scored]


@pytest.mark.parametrize("seed", range(5))
def test_a_place_lies_deepest_in_the_object_that_a_full_search_gives(seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.uniform([0, 0, 30, 30], [500, 500, 50, 50], (2 + 15 * seed, 4)), columns=BOX)
    places = random.uniform(0, 500, (40, 2))
    depths = 2 * np.linalg.norm(places[:, None] - centres(table), axis=2) / diameters(table)
    nearest, depth = nearest_objects(table, places)
    np.testing.assert_array_equal(nearest, depths.argmin(axis=1))
    np.testing.assert_allclose(depth, depths.min(axis=1))


@pytest.mark.parametrize(("cell", "spot"), [(4.0, 2.0), (1.0, 3.0), (-6.0, -5.0)])
def test_a_parasite_at_a_cells_rim_is_called_once(cell, spot):
    table = objects(
        (0, 0, 50, "red_cell"),
        (28, 0, 30, "parasite"),
        (-30, 0, 50, "red_cell"),
        (200, 0, 30, "parasite"),
        (60, 0, 90, "white_cell"),
    )
    scores = np.array([cell, spot, 5.0, 5.0, np.nan])
    settled = without_double_calls(table.assign(log_odds=scores, first_view=scores))
    expected, loser = expit(scores), int(cell > spot)
    expected[loser] *= 1 - expected[1 - loser]
    for name in ("log_odds", "first_view"):
        np.testing.assert_allclose(expit(settled[name]), expected)


def test_a_box_labels_the_object_that_it_lies_on_whatever_its_kind():
    found = objects(
        (100, 100, 50, "red_cell"),
        (124, 100, 30, "parasite"),
        (300, 100, 70, "white_cell"),
        (500, 100, 50, "red_cell"),
        (522, 122, 30, "parasite"),
        (700, 100, 30, "parasite"),
    ).assign(at_edge=False)
    boxes = objects((123, 100, 16, "infected"), (300, 100, 60, "infected"), (500, 100, 50, "infected"))
    boxes = pd.concat([boxes, objects((900, 100, 20, "infected"))], ignore_index=True).assign(stage="", species="")
    cells = label_cells(found, boxes)
    assert cells["label"].tolist() == ["ignored", "infected", "infected", "infected", "ignored", "", "infected"]
    assert cells["found"].tolist() == [True] * 6 + [False]
