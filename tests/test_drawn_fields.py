import numpy as np
import pandas as pd
import pytest
import torch

from giemsa.fields.detection import read_maps
from giemsa.fields.drawing import draw_photograph, draw_training_field
from giemsa.fields.network import Maps
from giemsa.fields.objects import BOX, match_objects
from giemsa.fields.targets import finder_loss, object_array, turn_field


def boxes(*rows):
    return pd.DataFrame(rows, columns=BOX, dtype=float)


def test_a_field_depends_on_its_seed_alone():
    first, other, again = (draw_training_field(seed, 96, 20) for seed in (1, 2, 1))
    assert np.array_equal(first.photograph, again.photograph)
    pd.testing.assert_frame_equal(first.truth, again.truth)
    assert not np.array_equal(first.photograph, other.photograph)


def test_the_truth_says_where_the_cells_are_and_which_hold_a_ring():
    field = draw_photograph(3, 60, (640, 400), infected_share=0.3, white_cells=0, platelets=0, elongation=0.01)
    green = field.photograph[..., 1]
    cells = field.truth[~field.truth["at_edge"]]
    assert 15 < len(cells) < len(field.truth)
    assert cells["width"].median() == pytest.approx(60, rel=0.06)
    rows, columns = np.indices(green.shape)
    inside = [green[np.hypot(columns - cell.x, rows - cell.y) < 24] for cell in cells.itertuples()]
    assert max(pixels.max() for pixels in inside) < np.quantile(green, 0.9) - 25
    assert [pixels.min() < 100 for pixels in inside] == cells["infected"].tolist()
    assert 3 < cells["infected"].sum() < len(cells) / 2


def test_no_found_cell_matches_two_true_ones_or_a_distant_one():
    truth = boxes((10, 10, 20, 20), (18, 10, 20, 20), (50, 50, 20, 20), (90, 90, 20, 20))
    found = boxes((57.2, 50, 20, 20), (15, 10, 20, 20), (90, 96.8, 20, 20))
    assert match_objects(truth, found).tolist() == [-1, 1, -1, 2]


def test_boxes_turn_with_their_picture():
    layers = np.zeros((1, 20, 30))
    layers[0, 2:6, 8:16] = 1
    seen = set()
    for view in range(8):
        turned, ((x, y, width, height, _),) = turn_field(layers, np.array([[12.0, 4, 8, 4, 0]]), view)
        rows, columns = np.nonzero(turned[0])
        assert (x, y, width, height) == (columns.mean() + 0.5, rows.mean() + 0.5, np.ptp(columns) + 1, np.ptp(rows) + 1)
        seen.add((x, y))
    assert len(seen) == 8


def test_the_maps_with_the_least_loss_give_back_objects_of_any_kinds():
    kinds = ("parasite", "white_cell", "platelet")
    truth = boxes((11.3, 20.6, 12, 16), (44.5, 27.2, 30, 24)).assign(kind=["platelet", "parasite"])
    padded = torch.cat([torch.from_numpy(object_array(truth, kinds)), -torch.ones(2, 5)])[None]
    maps = Maps(torch.zeros(1, 3, 24, 32, requires_grad=True), torch.zeros(1, 2, 24, 32, requires_grad=True))
    optimizer = torch.optim.Rprop([maps.logits, maps.log_sizes])
    for _ in range(60):
        optimizer.zero_grad()
        finder_loss(maps, padded, 20).backward()
        optimizer.step()
    (found,) = read_maps(maps, kinds, 20)
    assert found["kind"].tolist() == truth["kind"].tolist()
    np.testing.assert_allclose(found[BOX], truth[BOX], atol=0.5)
