import json
import tracemalloc
from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import KDTree

from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images import near_copies
from giemsa.errors import UserError
from giemsa.fields import detection, magnification, quality
from giemsa.fields.drawing import Camera, draw_photograph
from giemsa.fields.finding import find_cells
from giemsa.fields.network import SHIPPED_WEIGHTS, FinderNetwork, load_finder, shipped_finder
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL, centres, match_objects
from giemsa.fields.records import FieldRecord, FieldRecords
from giemsa.fields.scorer import COLUMNS, ScoredField
from giemsa.fields.view import find_view

BLACK_STAIN = np.array([[2, 1.9, 1.3], [2.6, 3.6, 1.4], [1, 0.9, 0.4], [0.5, 0.9, 0.5], [1, 1.2, 1.4]])


def assert_found(field, finding, share=0.98):
    assert finding.problem == ""
    truth, found = field.truth, finding.objects
    matches = match_objects(truth, found)
    whole = ~truth["at_edge"].to_numpy()
    assert whole.sum() >= 5
    assert ((matches >= 0) & (found["kind"].to_numpy()[matches] == truth["kind"]))[whole].mean() >= share
    assert np.isin(np.flatnonzero(~found["at_edge"]), matches).mean() >= share
    return matches


def read(path):
    return np.asarray(decode(path.read_bytes()))


@pytest.mark.parametrize("width", [20, 35, 70, 140, 250])
def test_the_magnification_is_worked_out(width):
    field = draw_photograph(width, width, (min(12 * width, 1600), min(9 * width, 1200)), infected_share=0.1)
    finding = find_cells(field.photograph)
    matches = assert_found(field, finding)
    assert finding.cell_width == pytest.approx(width, rel=0.08)
    errors = np.abs(finding.objects[BOX].to_numpy()[matches] - field.truth[BOX].to_numpy())[matches >= 0]
    assert (np.median(errors, axis=0) < 0.05 * width).all()


@pytest.mark.parametrize(
    "look",
    [
        {"coverage": 0.6, "closest": 0.6, "clumping": 0.7},
        {"coverage": 0.04},
        {"white_cells": 1.5, "platelets": 5, "dirt": 2, "ghosts": 1},
        {"densities": BLACK_STAIN, "pallor": 0.8, "late_stages": 1, "infected_share": 0.1},
        {"camera": Camera(uneven_light=0.15, marks=5, noise=5, jpeg_quality=60, blur=0.03)},
    ],
    ids=["overlapping", "sparse", "other objects", "black stain", "poor camera"],
)
def test_hard_fields_are_counted(look):
    field = draw_photograph(5, 28, (560, 420), **look)
    assert_found(field, find_cells(field.photograph), share=0.96)


def test_an_eyepiece_s_rim_is_an_edge_and_a_date_stamp_is_not_in_view():
    field = draw_photograph(6, 28, (800, 480), eyepiece=True)
    picture = Image.fromarray(field.photograph)
    ImageDraw.Draw(picture).text((700, 450), "2008-08-08", fill="white", font_size=16)
    finding = find_cells(np.asarray(picture))
    assert_found(field, finding)
    depth = 0.49 * 480 - np.hypot(*(centres(finding.objects) - (400, 240)).T)
    at_edge = finding.objects["at_edge"]
    assert depth.min() > -3
    assert (depth < 8).sum() >= 5
    assert at_edge[depth < 8].all()
    assert not at_edge[depth > 22].any()


def test_tiles_neither_lose_nor_repeat_a_cell(monkeypatch):
    field = draw_photograph(7, 20, (900, 700), coverage=0.5, white_cells=0)
    monkeypatch.setattr(detection, "_TILE_SIDE", 100)
    finding = find_cells(field.photograph)
    assert len(finding.objects) > 800
    assert_found(field, finding, share=0.998)
    assert not KDTree(centres(finding.objects)).query_pairs(8)


def test_a_large_photograph_is_never_copied_whole():
    part = draw_photograph(8, 120, (960, 720), coverage=0.25, white_cells=0)
    photograph = np.tile(part.photograph, (12, 9, 1))
    find_cells(part.photograph)
    tracemalloc.start()
    finding = find_cells(photograph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < photograph.nbytes / 3
    whole = part.truth[~part.truth["at_edge"]]
    copies = [whole.assign(x=whole["x"] + 960 * i, y=whole["y"] + 720 * j) for i in range(9) for j in range(12)]
    assert (match_objects(pd.concat(copies), finding.objects) >= 0).all()


def test_a_result_depends_on_its_photograph_alone():
    first, other = (draw_photograph(seed, width, (300, 240)).photograph for seed, width in ((1, 24), (2, 40)))
    before = find_cells(first)
    find_cells(other)
    with torch.autocast("cpu", torch.bfloat16):
        pd.testing.assert_frame_equal(find_cells(first).objects, before.objects, check_exact=True)


def drawn(**settings):
    return draw_photograph(9, 30, (420, 320), **settings).photograph


def test_folding_the_finder_changes_no_cell():
    pd.testing.assert_frame_equal(find_cells(drawn()).objects, find_cells(drawn(), shipped_finder()).objects, atol=1e-3)


def test_a_flipped_view_of_an_array_is_read_as_its_copy_is():
    flipped = drawn()[::-1, :, ::-1]
    pd.testing.assert_frame_equal(find_cells(flipped).objects, find_cells(flipped.copy()).objects, check_exact=True)


def test_probing_stops_once_it_is_sure_and_lists_the_closest_views_first():
    def probed_widths(photograph):
        (probes,) = magnification.probe_magnifications([photograph], [find_view(photograph)], shipped_finder())
        return [round(20 * tile.reduction[0] / 25) * 25 for tile in probes.tiles()]

    assert probed_widths(draw_photograph(9, 50, (480, 400)).photograph) == [50]
    assert probed_widths(drawn(**EMPTY))[:4] == [25, 50, 100, 200]


def test_a_large_photograph_keeps_the_signature_of_its_full_size(monkeypatch):
    picture = Image.fromarray(draw_photograph(3, 60, (1283, 962)).photograph)
    boxes = (None, (301, 100, 1283, 900))
    quick = np.array([near_copies.signature_of(picture, box) for box in boxes], float)
    monkeypatch.setattr(near_copies, "_LEAST_REDUCED_SIDE", 10**6)
    assert np.abs(quick - [near_copies.signature_of(picture, box) for box in boxes]).mean() < 0.4


def test_a_record_comes_back_as_it_was_saved_and_is_never_misread(tmp_path):
    objects = find_cells(drawn()).objects.assign(
        **{name: COLUMNS[name] for name in ("log_odds", "screened", "species")}
    )
    objects = objects.assign(first_view=0.25, stage="ring", is_top=True)[list(COLUMNS)]
    signature, records = np.arange(9, dtype=np.uint8), FieldRecords(tmp_path)
    record = FieldRecord(ScoredField("", objects, np.arange(12.0), 0.5), (4, 3), signature, "key")
    for saved in (replace(record, scored=ScoredField("blurred")), record):
        records.save(saved)
        loaded = records.load("key")
        pd.testing.assert_frame_equal(loaded.scored.objects, saved.scored.objects)
        np.testing.assert_equal(
            astuple(replace(loaded.scored, objects=None)), astuple(replace(saved.scored, objects=None))
        )
        np.testing.assert_equal((loaded.size, loaded.signature, loaded.key), ((4, 3), signature, "key"))
    path = records.folder / "key.npz"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert records.load("key") is None
    np.savez(path, problem="", signature=record.signature)
    assert records.load("key") is None


EMPTY = {"coverage": 0, "white_cells": 0, "platelets": 0}
SET_ASIDE = {
    "glass": (quality.BLANK, lambda: drawn(**EMPTY)),
    "glass in an eyepiece": (quality.BLANK, lambda: drawn(eyepiece=True, **EMPTY)),
    "black": (quality.BLANK, lambda: np.zeros((200, 300, 3), np.uint8)),
    "one pixel": (quality.BLANK, lambda: np.full((1, 1, 3), 200, np.uint8)),
    "soft": (quality.BLURRED, lambda: drawn(camera=Camera(blur=0.12))),
    "shapeless": (quality.BLURRED, lambda: drawn(camera=Camera(blur=0.4, noise=0.5))),
    "heaped": (quality.CROWDED, lambda: drawn(coverage=1.8, closest=0.4)),
    "thick": (quality.NOT_THIN, lambda: drawn(coverage=0, white_cells=1.5, platelets=8, dirt=4, haze=0.8)),
    "noise": (quality.NOT_THIN, lambda: np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)),
}


@pytest.mark.parametrize("name", SET_ASIDE)
def test_a_field_that_cannot_be_counted_is_set_aside_with_its_reason(name):
    reason, photograph = SET_ASIDE[name]
    finding = find_cells(photograph())
    assert finding.problem == reason
    assert finding.objects.empty
    assert finding.objects.dtypes.to_dict() == find_cells(drawn()).objects.dtypes.to_dict()


def patchy_glass(seed, side, spread, turn):
    """Patches of a cell's size, each a little lighter or darker than the lamp."""
    rng = np.random.default_rng(seed)
    patches = np.kron(rng.normal(200, spread, (30, 30)), np.ones((side, side)))
    patches = ndimage.rotate(patches, turn, order=0, reshape=False)[5 * side : -5 * side, 5 * side : -5 * side]
    return (patches[..., None] + rng.normal(0, 2, (*patches.shape, 3))).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(("side", "spread", "turn"), [(32, 3, 0), (24, 4, 25), (48, 6, 0), (24, 12, 0)])
def test_the_darker_patches_of_an_empty_picture_are_not_cells(side, spread, turn):
    assert find_cells(patchy_glass(0, side, spread, turn)).problem == quality.BLANK


@pytest.mark.parametrize(
    "expose",
    [
        lambda light: 0.8 + (light - 0.8) / 4,
        lambda light: 1.4 * light,
        lambda light: 0.12 * light,
        lambda light: light**4,
    ],
    ids=["pale", "overexposed", "dim", "nearly black"],
)
@pytest.mark.parametrize("look", [{"coverage": 0.06}, {"coverage": 0.6, "pallor": 0.9}], ids=["sparse", "hollow"])
def test_a_faint_or_dark_smear_is_not_taken_for_an_empty_picture(monkeypatch, expose, look):
    monkeypatch.setattr(quality, "_PLAINLY_EXPLAINED", np.inf)
    assert find_cells((255 * expose(drawn(**look) / 255).clip(0, 1)).round().astype(np.uint8)).problem == ""


def test_real_cells_with_large_pale_middles_are_not_taken_for_an_empty_picture(real_data):
    assert find_cells(read(real_data / "thin/chula/uninfected/37.jpg")).problem == ""


def test_a_cut_out_cell_is_not_a_smear(cells):
    assert {find_cells(read(path)).problem for path in sorted(cells.glob("Parasitized/*.png"))[:3]} == {
        quality.NOT_THIN
    }


def test_wrong_arguments_are_refused(tmp_path):
    with pytest.raises(ValueError, match="uint8"):
        find_cells(drawn() / 255)
    with pytest.raises(ValueError, match="training mode"):
        find_cells(drawn(), FinderNetwork())
    torch.save({"state_dict": {}}, tmp_path / "other.pt")
    with pytest.raises(UserError, match="not a cell finder"):
        load_finder(tmp_path / "other.pt")


def test_the_shipped_weights_are_small():
    assert SHIPPED_WEIGHTS.stat().st_size <= 10**6


def test_real_boxed_cells_are_found(real_data):
    folder = real_data / "thin" / "lahore"
    coco = json.loads((folder / "annotations.json").read_text())
    found = []
    for image in coco["images"][::20]:
        boxes = np.array([box["bbox"] for box in coco["annotations"] if box["image_id"] == image["id"]], float)
        # These boxes are a quarter wider than their cells.
        truth = pd.DataFrame(np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:] / 1.25]), columns=BOX)
        objects = find_cells(read(folder / image["file_name"])).objects
        found.extend(match_objects(truth, objects[objects["kind"] == RED_CELL]) >= 0)
    assert np.mean(found) > 0.975


def test_real_white_cells_are_told_from_red_ones(real_data):
    folder = real_data / "thin" / "txl_pbc"
    found = []
    for path in sorted((folder / "images").iterdir())[:24:2]:
        photograph, rows = read(path), np.loadtxt(folder / "labels" / f"{path.stem}.txt", ndmin=2)
        truth = pd.DataFrame(rows[rows[:, 0] == 0, 1:] * np.tile(photograph.shape[1::-1], 2), columns=BOX)
        objects = find_cells(photograph).objects
        found.extend(match_objects(truth, objects[objects["kind"] == WHITE_CELL]) >= 0)
    assert np.mean(found) > 0.8


def test_real_thin_smears_are_used_and_other_real_pictures_are_not(real_data):
    def problem(folder):
        return find_cells(read(min((real_data / folder).rglob("*.[jp][pn]g")))).problem

    assert problem("thin/nlm") == problem("thin/chula") == ""
    assert problem("thick/fiocruz") == problem("thick/lacuna") == problem("nih") == quality.NOT_THIN
