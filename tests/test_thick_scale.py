"""A thick smear's magnification, which its white cells tell; and the drawn fields that teach it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps

from giemsa.batches import DRAWS
from giemsa.datamodules import AnnotatedFields
from giemsa.datamodules.images.near_copies import signature_of
from giemsa.diagnosis.counts import tabulate
from giemsa.evaluation.parasitaemia import Figures
from giemsa.fields.classifier import ClassNames
from giemsa.fields.drawing import draw_photograph
from giemsa.fields.drawing.thick_fields import draw_thick_field
from giemsa.fields.gauge import measure_scale
from giemsa.fields.laboratories import LOOK
from giemsa.fields.levelling import BACKGROUND
from giemsa.fields.network import Maps
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.records import FieldRecord
from giemsa.fields.scorer import COLUMNS, ScoredField
from giemsa.fields.targets import finder_loss
from giemsa.fields.thick import ThickFilm, problems_of
from giemsa.fields.view import find_view
from giemsa.inputs import Purpose
from giemsa.lightning_modules import ThickClassifier
from tests.drawn_laboratory import draw_thick_laboratory, write_boxes

FILM = ThickFilm(cell_width=40)


def with_white_cells():
    fields = (draw_thick_field(seed, (900, 700), 40, 2) for seed in range(99))
    return next(field for field in fields if field.truth["kind"].eq("white_cell").sum() >= 12)


def scale_of(photograph):
    return measure_scale(photograph, find_view(photograph))


@pytest.mark.parametrize(("cell_width", "side"), [(20, 700), (36, 600), (70, 500), (110, 520)])
def test_white_cells_tell_the_magnification(cell_width, side):
    """The views are 35 to 5 cells wide, and these seeds trained nothing."""
    fields = (draw_thick_field([7, cell_width, seed], (side, side), cell_width, 1) for seed in range(12))
    scales = [scale_of(field.photograph) for field in fields if field.truth["kind"].eq("white_cell").any()]
    factors = [scale.cell_width / cell_width for scale in scales if scale.is_measured]
    assert len(factors) >= max(0.6 * len(scales), 3)
    assert np.median(factors) == pytest.approx(1, abs=0.15)


def test_a_crop_and_an_enlargement_are_levelled_to_the_same_size():
    picture = Image.fromarray(with_white_cells().photograph)
    copies = [(1, picture), (1, picture.crop((200, 100, 700, 600))), (2, picture.resize((1800, 1400)))]
    zooms = [factor * FILM.prepare(np.asarray(copy)).zoom for factor, copy in copies]
    assert zooms == pytest.approx([1, 1, 1], abs=0.2)


@pytest.mark.parametrize("film", [ThickFilm(32), ThickFilm()])
def test_the_review_shows_a_field_as_it_was_scored(film):
    photograph = with_white_cells().photograph
    scored = film.prepare(photograph)
    assert np.array_equal(film.prepare_again(photograph, scored.look).pixels, scored.pixels)


@pytest.mark.parametrize("colour", ["black", "white", "grey"])
def test_a_frame_is_no_part_of_the_field(colour):
    """Its edge would pass for a row of white cells, and its size for a stronger magnification."""
    photograph = Image.fromarray(with_white_cells().photograph)
    ImageOps.expand(photograph, (453, 357), colour).save("framed.jpg", quality=90)
    plain, framed = (FILM.prepare(np.asarray(one)) for one in (photograph, Image.open("framed.jpg")))
    assert framed.pixels.shape == pytest.approx(plain.pixels.shape, rel=0.1)
    assert framed.origin == pytest.approx([453, 357], abs=16)
    assert (framed.pixels[-1] == BACKGROUND).all()


def test_a_chart_is_set_aside():
    chart = np.full((700, 900, 3), 255, np.uint8)
    chart[50:650:40, 50:850] = (90, 20, 140)
    assert "one flat colour" in FILM.prepare(chart).problem


def test_a_speck_in_a_field_without_white_cells_does_not_set_the_scale():
    drawn = draw_thick_field(5, (900, 700), 40, 2)
    assert not drawn.truth["kind"].eq("white_cell").any()
    assert not scale_of(drawn.photograph).is_measured


def test_a_real_camera_gets_one_magnification_also_in_cropped_photographs(real_data):
    """Fiocruz's photographs of this size all come from one microscope."""
    pictures = [np.asarray(Image.open(path)) for path in sorted(real_data.glob("thick/fiocruz/test/images/*"))]
    whole, cropped = (
        np.array([scale.cell_width for one in pictures if (scale := scale_of(one[part])).is_measured])
        for part in (np.s_[:], np.s_[250:1250, 300:1700])
    )
    assert min(len(whole), len(cropped)) >= 10
    assert np.mean(np.abs(np.log(whole / np.median(whole))) < np.log(1.3)) >= 0.9
    assert np.median(cropped) == pytest.approx(np.median(whole), rel=0.25)


def test_a_rim_in_two_corners_shows_an_eyepiece():
    """A phone's zoom leaves that much of it, and the view is then still nearly as wide as the eyepiece's."""
    haze = np.random.default_rng(0).normal(190, 2, (750, 1000, 3)).astype(np.uint8)
    rows, columns = np.indices(haze.shape[:2])
    is_lit = np.hypot(columns - 620, rows - 375) < 650
    assert is_lit.mean() > 0.98
    assert scale_of(haze).cell_width == pytest.approx(1000 / 20)
    assert scale_of(haze * is_lit[..., None]).cell_width == pytest.approx(1000 / 30)


def test_a_phones_magnification_is_within_twofold_also_beside_smudged_nuclei(real_data):
    """Lacuna's photographs of this size all show about the same share of an eyepiece's circle."""
    pictures = (np.asarray(Image.open(path)) for path in real_data.glob("thick/lacuna/images/*"))
    widths = np.array([scale_of(one).cell_width for one in pictures if one.shape[1] == 2016])
    assert len(widths) >= 10
    assert np.abs(np.log(widths / np.median(widths))).max() < np.log(2)


def test_what_cannot_be_read_is_set_aside_with_its_reason():
    drawn = with_white_cells()
    haze = np.random.default_rng(0).normal(190, 2, (300, 400, 3)).astype(np.uint8)
    cases = {
        "": drawn.photograph,
        "too coarse": np.asarray(Image.fromarray(drawn.photograph).resize((225, 175))),
        "of unknown magnification": haze,
        "too narrow": np.tile(haze, (1, 5, 1))[:8],
        "blank": np.tile(haze, (3, 3, 1)),
        "a thin smear": draw_photograph(0, 40, (800, 600), white_cells=1.0).photograph,
    }
    problems = problems_of([FILM.prepare(photograph) for photograph in cases.values()])
    assert [problem.split(":")[0].split(",")[0] for problem in problems] == list(cases)


def test_a_field_without_white_cells_is_set_aside_if_the_others_are_no_whole_views():
    def record(number, width, white_cells):
        objects = pd.DataFrame([COLUMNS] * white_cells, columns=list(COLUMNS))
        objects = objects.assign(kind="white_cell", score=1.0, x=9.0 * number, y=9.0, width=5.0, height=5.0)
        look = pd.Series(100.0, LOOK)
        look["cell_width"] = width
        noise = Image.fromarray(np.random.default_rng(number).integers(256, size=(64, 64, 3), dtype=np.uint8))
        return FieldRecord(ScoredField("", objects, look.to_numpy()), (64, 64), signature_of(noise), "")

    # The last was zoomed otherwise, and shows that by itself.
    zoomed, whole = [(200, 1), (210, 1), (100, 0), (100, 1)], [(90, 1), (110, 1), (100, 0)]
    records = [record(number, *field) for number, field in enumerate(zoomed + whole)]
    samples = pd.DataFrame({"id": [*"1234567"], "patient": [*"ZZZZWWW"], "sample": "", "is_control": False})
    names, point = ClassNames(["uninfected", "infected"]), OperatingPoint(white_cell_floor=0.5)
    fields, _ = tabulate(samples, records, names, FILM, point, None)
    assert fields["id"][~fields["used"]].tolist() == ["3"]
    assert "unknown magnification" in fields["reason"][2]


def test_fields_that_were_set_aside_for_lack_of_white_cells_do_not_lower_the_density():
    """Ten fields hold 30 parasites and 20 white cells, and half of them hold no white cell."""
    cells = {"white_cells_per_microlitre": 8000, "red_cells_per_microlitre": 5e6}
    counts = pd.Series({"fields": 5, "misread": 5, "white_cells": 20, "chances": 10_000, **cells})
    share = FILM.per_red_cell(Figures(*[15 / 10_000] * 4), counts).parasitaemia
    assert share * 5e6 == pytest.approx(30 / 20 * 8000)


def test_a_drawn_fields_boxes_lie_on_its_objects():
    on, beside = [], []
    for seed in range(8):
        drawn = draw_thick_field(seed, (400, 400), 48, 5)
        green = np.pad(drawn.photograph[..., 1].astype(float), 30, mode="reflect")
        for places, found in ((drawn.truth[["x", "y"]], on), (400 - drawn.truth[["x", "y"]], beside)):
            for x, y in places.to_numpy().astype(int).clip(0, 399) + 30:
                around = np.median(green[y - 30 : y + 30, x - 30 : x + 30])
                found.append(green[y - 8 : y + 8, x - 8 : x + 8].min() < 0.85 * around)
    assert np.mean(on) > 0.75 > 0.4 > np.mean(beside)


def test_drawn_fields_are_only_trained_on_and_teach_white_cells_where_the_data_boxes_none():
    draw_thick_laboratory("east", [f"E{number}" for number in range(4)], boxed=["parasite"])
    data = AnnotatedFields("east", drawn_fields=8)
    data.load(ThickClassifier(cell_width=40, weights=None, image_size=32).inputs, Purpose.FIT)
    drawn = data.samples[data.samples["source"] == "drawn by giemsa"]
    assert (drawn["picture"].nunique(), set(drawn["split"])) == (8, {"train"})
    assert drawn.groupby("picture")["label"].nunique().min() == 1, "some hold no parasite"
    batch = data.training_reader()(drawn.index.to_numpy()[:8], torch.zeros(8, DRAWS))
    assert batch["annotated"].all()
    assert (batch["objects"][..., 4] == 1).any(dim=1).all()


def test_a_difficult_box_teaches_the_finder_nothing():
    truth = draw_thick_laboratory("east", [f"E{number}" for number in range(4)], boxed=None)
    truth.loc[truth.index[truth["infected"]][::2], "label"] = "difficult"
    write_boxes(Path("east"), truth)
    data = AnnotatedFields("east")
    data.load(ThickClassifier(weights=None, image_size=32).inputs, Purpose.FIT)
    draws = torch.rand(64, DRAWS, generator=torch.manual_seed(0))
    batch = data.training_reader()(data.rows("train")[::4][:64], draws)
    logits = torch.zeros(32, 2, 64, 64, requires_grad=True)
    finder_loss(Maps(logits, torch.zeros(32, 2, 64, 64)), batch["objects"], 32, batch["annotated"]).sum().backward()
    tiles, rows = torch.nonzero(
        (batch["objects"][..., 4] == 2) & ((batch["objects"][..., :2] - 64).abs() < 62).all(2)
    ).T
    columns, lines = (batch["objects"][tiles, rows, :2] / 2).long().T
    assert len(tiles) >= 3
    assert (logits.grad[tiles, :, lines, columns] != 0).tolist() == [[False, True]] * len(tiles)
