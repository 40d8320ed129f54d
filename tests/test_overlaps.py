"""Photographs are cut from one large slide, so it is known which cell each of their objects is."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial import KDTree

import giemsa
from giemsa.datamodules.fields import overlaps
from giemsa.datamodules.fields.verdicts import no_verdicts, with_meanings
from giemsa.datamodules.images.near_copies import SIGNATURE_BYTES
from giemsa.diagnosis import counts
from giemsa.diagnosis.review import apply_verdicts
from giemsa.fields.classifier import ClassNames
from giemsa.fields.drawing import draw_photograph
from giemsa.fields.finding import find_cells
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.records import FieldRecord
from giemsa.fields.scorer import COLUMNS, ScoredField
from giemsa.fields.thin import ThinFilm

# Lengths on a slide are in cell widths.
VIEW = 24


@cache
def slide(seed, width=4 * VIEW, height=2 * VIEW, cells_a_view=300):
    """Centres that keep their distance, as those of cells do."""
    rng = np.random.default_rng(seed)
    points = rng.random((2 * width * height, 2)) * (width, height)
    kept, nearby = np.zeros(len(points), bool), KDTree(points).query_ball_point(points, 0.9)
    for index, others in enumerate(nearby):
        kept[index] = not kept[others].any()
    return points[kept][: cells_a_view * width * height // VIEW**2] @ (1, 1j)


def view_of(cells, x, y=VIEW, turn=0, zoom=1, side=VIEW, bend=0, missed=0, seed=0):
    """The objects in a square around (x, y). `cell` says which each is."""
    rng = np.random.default_rng([seed, round(100 * x), round(100 * y)])
    points = (cells - complex(x, y)) * np.exp(1j * np.radians(turn))
    points *= 1 + bend * np.abs(points / (side / 2)) ** 2
    shown = np.flatnonzero(
        (np.maximum(abs(points.real), abs(points.imag)) < side / 2) & (rng.random(len(cells)) >= missed)
    )
    places = (
        50 * zoom * (np.array([points.real, points.imag])[:, shown] + side / 2 + rng.normal(0, 0.02, (2, len(shown))))
    )
    width = 50 * zoom * rng.normal(1, 0.03, len(shown))
    own = {"x": places[0], "y": places[1], "width": width, "height": width, "cell": shown}
    return pd.DataFrame(COLUMNS | own | {"kind": "red_cell", "score": 0.9, "log_odds": -9.0})


def tabulated(views, patient="P", is_control=False):
    names, rng = [f"{number}.jpg" for number in range(len(views))], np.random.default_rng(0)
    records = [
        FieldRecord(ScoredField("", view), (1200, 1200), rng.integers(256, size=SIGNATURE_BYTES, dtype=np.uint8), "")
        for view in views
    ]
    samples = pd.DataFrame({"id": names, "patient": patient, "sample": "", "is_control": is_control})
    point = OperatingPoint(white_cell_floor=0)
    return counts.tabulate(samples, records, ClassNames(["healthy", "infected"]), ThinFilm(), point, None)


def counted(views, **who):
    fields, objects = tabulated(views, **who)
    objects = counts.counted_objects(objects, fields)
    return counts.count_objects(fields, objects, ThinFilm()), objects


def corrected(views, *verdicts):
    """Each verdict is a photograph's number, a cell, and whether it is infected."""
    rows = [
        {"id": f"{number}.jpg", "label": str(infected), **views[number].set_index("cell").loc[cell, ["x", "y"]]}
        for number, cell, infected in verdicts
    ]
    fields, objects = tabulated(views)
    given = with_meanings(pd.DataFrame(rows).reindex(columns=no_verdicts().columns, fill_value=""))
    fields, objects = apply_verdicts(objects, fields, given, None)
    objects = counts.counted_objects(objects, fields)
    return counts.count_objects(fields, objects, ThinFilm()), counts.objects_table(objects, fields)


def distinct(views):
    return np.unique(np.concatenate([view["cell"] for view in views])).tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "move",
    [
        {"x": 24 + 0.2 * VIEW},
        {"x": 24 + 0.8 * VIEW},
        {"x": 36, "y": 32, "turn": 4, "zoom": 1.08},
        {"x": 33, "turn": 137, "zoom": 0.4},
        {"x": 34, "side": 14},
        {"x": 38, "bend": 0.02},
    ],
    ids=str,
)
def test_each_cell_of_two_overlapping_photographs_counts_once(seed, move):
    cells = slide(seed)
    views = [view_of(cells, 24, missed=0.03), view_of(cells, 80), view_of(cells, **move, missed=0.03)]
    fields, objects = counted(views)
    assert sorted(objects["cell"]) == distinct(views)
    assert fields["repeated"].tolist() == [0, 0, views[2]["cell"].isin(views[0]["cell"]).sum()]
    assert fields["red_cells"].sum() == len(objects)


@pytest.mark.parametrize("seed", range(3))
def test_a_walk_over_the_slide_in_any_order_counts_each_cell_once(seed):
    cells, rng = slide(seed), np.random.default_rng(seed)
    stops = rng.permutation([(x, y) for x in range(14, 84, 15) for y in (16, 30)])
    views = [view_of(cells, x, y, turn=rng.normal(0, 2), zoom=rng.uniform(0.9, 1.1)) for x, y in stops]
    fields, objects = counted(views)
    assert sorted(objects["cell"]) == distinct([views[row] for row in fields.index[fields["used"]]])
    assert len(objects) > 0.95 * len(distinct(views))
    assert len(objects) < 0.7 * sum(map(len, views))


def test_a_photograph_with_little_new_is_set_aside_and_that_little_is_not_lost():
    cells = slide(0)
    views = [view_of(cells, 20 + 0.01 * VIEW * step) for step in range(60)]
    fields, objects = counted(views)
    assert fields["reason"][1] == "it overlaps 0.jpg, and shows hardly anything new"
    assert 4 <= fields["used"].sum() <= 7
    assert (fields["red_cells"][~fields["used"]] == 0).all()
    assert sorted(objects["cell"]) == distinct([views[row] for row in fields.index[fields["used"]]])


def test_only_photographs_of_one_patient_and_one_list_are_compared():
    views = [view_of(slide(0), x) for x in (24, 26, 28, 30, 32)]
    fields, _ = counted(views, patient=["P", "Q", "P", "", "P"], is_control=[False, False, True, False, False])
    assert (fields["repeated"] > 0).tolist() == [False, False, False, False, True]


def test_separate_places_are_never_joined_and_few_pairs_are_tried(monkeypatch):
    tried, aligned, rng = [], overlaps._aligned, np.random.default_rng(0)
    monkeypatch.setattr(overlaps, "_aligned", lambda *pair: tried.append(pair) or aligned(*pair))
    cells = slide(1, 6 * VIEW, 4 * VIEW)
    views = [view_of(cells, x, y, side=12) for x in range(6, 6 * VIEW, 12) for y in range(6, 4 * VIEW, 12)]
    # Cells that are pressed together lie much like those of any other such place.
    rows, columns = np.indices((16, 16)).reshape(2, -1)
    for disorder in np.linspace(0, 0.16, 60):
        packed = 1.1 * (columns + rows % 2 / 2 + 0.87j * rows) + rng.normal(0, disorder, (len(rows), 2)) @ (1, 1j)
        views.append(view_of(packed, 8, 7, side=12))
    fields, _ = counted(views)
    assert not fields["repeated"].any()
    assert len(tried) <= overlaps._PARTNERS * overlaps._TRIES * len(views) < len(views) ** 2 / 2


def test_dust_that_every_photograph_shows_does_not_join_them():
    dust = view_of(slide(9, cells_a_view=40), 24)
    views = [pd.concat([dust, view_of(slide(seed, cells_a_view=40), 24)], ignore_index=True) for seed in range(8)]
    assert not counted(views)[0]["repeated"].any()


def test_photographs_with_few_objects_or_all_in_one_line_are_counted():
    view = view_of(slide(0), 24)
    views = [view[:0], view[:3], view[:3], view.assign(y=5.0), view.assign(x=1.0, y=1.0), view]
    assert counted(views)[0]["red_cells"].tolist() == [len(one) for one in views]


def test_a_parasite_on_a_white_cell_is_not_taken_for_it():
    views = [view_of(slide(0, cells_a_view=80), x).assign(kind="parasite") for x in (24, 30)]
    cell = np.intersect1d(views[0]["cell"], views[1]["cell"])[0]
    views[0].loc[views[0]["cell"] == cell, ["kind", "log_odds"]] = ["white_cell", np.nan]
    objects = counted(views)[1]
    assert sorted(objects["cell"]) == sorted([cell, *distinct(views)])


@pytest.fixture
def views():
    """The second shows half of the first, and the third hardly anything that the second does not."""
    return [view_of(slide(0), x) for x in (24, 36, 37)]


def test_the_first_sighting_keeps_its_score(views):
    one, other = np.intersect1d(views[0]["cell"], views[1]["cell"])[:2]
    views[0].loc[views[0]["cell"] == one, "log_odds"] = 5
    views[1].loc[views[1]["cell"].isin([one, other]), "log_odds"] = 9
    assert counted(views)[1].query("called")[["cell", "log_odds"]].to_numpy().tolist() == [[one, 5]]


@pytest.mark.parametrize("photographs", [[1], [2], [0, 1, 2]], ids=str)
def test_a_verdict_on_any_sighting_applies_to_the_one_that_counts(views, photographs):
    cell = np.intersect1d(views[0]["cell"], views[2]["cell"])[0]
    fields, table = corrected(views, *[(number, cell, True) for number in photographs])
    assert fields[["confirmed", "infected", "used"]].to_numpy().tolist() == [[1, 1, True], [0, 0, True], [0, 0, False]]
    assert table.query("infected").index.tolist() == [(0, views[0]["cell"].tolist().index(cell))]
    disputed = corrected(views, (0, cell, False), (photographs[-1], cell, True))[1]
    assert disputed.query("review != ''")[["review", "infected"]].to_numpy().tolist() == [["unsure", False]]


def test_a_verdict_on_the_little_that_is_new_makes_its_photograph_count(views):
    fields, table = corrected(views, (2, np.setdiff1d(views[2]["cell"], views[1]["cell"])[0], True))
    assert fields["confirmed"].tolist() == [0, 0, 1]
    assert fields["used"].all()
    assert fields["red_cells"].sum() == len(table) == len(distinct(views))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_parts_of_a_drawn_field_give_the_count_of_the_whole():
    field = draw_photograph(3, 30, (900, 400), white_cells=0)
    parts = [field.photograph[:, left : left + 450] for left in (0, 6, 200, 450)]
    parts[2] = np.rot90(Image.fromarray(parts[2]).resize((500, 444)))
    patient = giemsa.load().diagnose([np.ascontiguousarray(part) for part in parts])
    assert patient[["fields", "fields_set_aside"]].tolist() == [3, 1]
    assert patient["red_cells"] == pytest.approx(len(field.truth), rel=0.04)


def test_real_photographs_that_overlap_are_found_and_their_neighbours_are_not(real_data):
    paths = [real_data / f"thin/lahore/images/PA1716{number}.JPG" for number in (95, 96, 97, 98, 99)]
    views = [find_cells(np.asarray(Image.open(path))).objects.assign(log_odds=-9.0) for path in paths]
    fields, _ = counted(views)
    assert (fields["repeated"] > 0).tolist() == [False, False, False, True, True]
    assert fields["used"].tolist() == [True, True, True, False, True]
