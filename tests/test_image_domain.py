"""What is not a cell gets no call, and a cell that is unlike the training data is referred."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFilter
from sklearn.datasets import load_sample_images

from giemsa import checkpoint
from giemsa.datamodules.image_files import resized
from giemsa.evaluation.image_content import CELLS, judge_content
from tests.helpers import ROOT, TINY, best, giemsa, predictions, read_json

pytestmark = pytest.mark.usefixtures("no_plots")
QUIET = ("--explanations.samples", 0)
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"
PINK = np.array([205, 140, 150])


def draw_field(seed, eyepiece=False):
    random = np.random.default_rng(seed)
    field = Image.new("RGB", (640, 480), (220, 215, 210))
    for centre in random.uniform(0, field.size, (250, 2)):
        ImageDraw.Draw(field).circle(tuple(centre), 11, fill=(190, 125, 140))
    field = field.filter(ImageFilter.GaussianBlur(1))
    y, x = np.ogrid[-240:240, -320:320]
    return Image.fromarray(np.asarray(field) * (np.hypot(x, y) < 235)[..., None]) if eyepiece else field


def draw_blanks():
    random, (y, x) = np.random.default_rng(0), np.mgrid[0:1:120j, 0:1:120j][..., None]
    pictures = {
        "black": 0 * x * PINK,
        "white": 0 * x * PINK + 255,
        "pink": 0 * x + PINK,
        "gradient": x * PINK,
        "vignette": PINK * (1 - np.hypot(x - 0.5, y - 0.5)),
        "noise": random.uniform(0, 255, (120, 120, 3)),
        "grey-noise": random.uniform(0, 255, (120, 120, 1)).repeat(3, axis=2),
        "pink-noise": PINK + random.uniform(-30, 30, (120, 120, 1)),
    }
    return {name: Image.fromarray(pixels.astype(np.uint8)) for name, pixels in pictures.items()}


def draw_chart():
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(Figure(figsize=(4, 3)))
    canvas.figure.subplots().plot([1, 3, 2])
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba()))


def predict(model, pictures, run="out"):
    Path(f"{run}-pictures").mkdir()
    for name, picture in pictures.items():
        picture.save(f"{run}-pictures/{name}.png", compress_level=1)
    output = giemsa("predict", "--ckpt_path", model, "--data.path", f"{run}-pictures", "--run_dir", run)
    table = predictions(run)
    return table.set_index(table["id"].str.removesuffix(".png")), output


def share_checkpoint(path):
    checkpoint.save(checkpoint.public(checkpoint.load(path)), Path("shared.ckpt"))
    return Path("shared.ckpt")


def first_cell(folder):
    return Image.open(min(folder.glob("Parasitized/*")))


@pytest.fixture
def dark_cells(other_cells):
    """A laboratory that stains darkly."""
    shutil.copytree(other_cells.parent, "dark")
    for path in Path("dark").glob("*/*.png"):
        Image.open(path).point(lambda value: 255 * (value / 255) ** 4).save(path)
    return Path("dark/manifest.csv")


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("shared_only", [False, True])
def test_a_cell_model_calls_cells_and_nothing_else(tiny_run, cells, other_cells, released, shared_only):
    model, own_cells = (best(FORMAT_1 / "images"), FORMAT_1 / "cells") if released else (best(tiny_run), cells)
    fields = {"field": draw_field(0), "eyepiece": draw_field(1, eyepiece=True)}
    others = {
        **fields,
        **{f"small-{name}": field.resize((100, 100)) for name, field in fields.items()},
        **{f"photograph-{n}": Image.fromarray(pixels) for n, pixels in enumerate(load_sample_images().images)},
        **draw_blanks(),
        "chart": draw_chart(),
    }
    cell, cropped = first_cell(own_cells), first_cell(other_cells.parent)
    real = {
        "cell": cell,
        "tiny": cell.resize((40, 40)),
        "large": cell.resize((400, 400)),
        "dark": cell.point(lambda value: value // 3),
        "cropped": cropped,
        "pale": cropped.point(lambda value: 170 + value // 3),
    }
    table, output = predict(share_checkpoint(model) if shared_only else model, others | real)
    withheld = table[table["prediction"] == ""]
    assert set(withheld.index) == set(others)
    assert withheld["probability"].eq("").all()
    assert withheld["refer"].all()
    assert withheld["reason"][["small-field", "white", "noise"]].tolist() == [
        f"not a single cell ({shown})" for shown in ("a whole field or another picture", "blank", "noise")
    ]
    assert f"No call was made on {len(others)} of {len(table)} images" in output
    assert table["reason"][["dark", "cropped", "pale"]].str.contains("unlike the training data").all()
    assert table["unusual"]["cell"] == ""


@pytest.mark.slow
def test_a_field_model_calls_fields_and_no_cell_or_blank(cells):
    for number in range(12):
        folder = Path("fields", ["Infected", "Uninfected"][number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        draw_field(number).save(folder / f"P{number}_field.jpg")
    flags = ("--data.path", "fields", "--data.patient_pattern", "^(P.*)_", "--trainer.max_epochs", 1)
    giemsa("fit", *TINY, *flags, "--run_dir", "run")
    table, _ = predict(best("run"), {"field": draw_field(99), "cell": first_cell(cells), **draw_blanks()})
    assert table.index[table["prediction"] != ""].tolist() == ["field"]
    assert table["reason"]["cell"] == "not a microscope field (a single cell)"


@pytest.mark.slow
def test_calls_in_a_darkly_stained_laboratory_are_referred_as_unvalidated(tiny_run, dark_cells):
    output = giemsa("test", "--ckpt_path", best(tiny_run), "--data.path", dark_cells, *QUIET, "--run_dir", "out")
    table = predictions("out")
    assert table["prediction"].ne("").all()
    assert table["refer"].all()
    assert table["reason"].str.contains("unlike the training data (background", regex=False).all()
    assert "These calls are unvalidated" in output
    assert "These calls are unvalidated" in Path("out/report.html").read_text()
    assert read_json("out/metrics.json")["test"]["coverage"]["value"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("command", [("test",), ("fit", "--config", "finetune", "--trainer.max_epochs", 1)])
def test_an_adapted_model_knows_both_laboratories_and_no_third(tiny_run, cells, dark_cells, command):
    flags = ("--ckpt_path", best(tiny_run), "--data.path", dark_cells, "--data.local_patients", 5)
    assert "unvalidated" not in giemsa(*command, *flags, *QUIET, "--run_dir", "adapted")
    assert predictions("adapted")["unusual"].eq("").all()
    pictures = {"first": first_cell(cells), "second": first_cell(dark_cells.parent), "field": draw_field(0)}
    pictures["third"] = pictures["first"].point(lambda value: value // 3)
    table, _ = predict(share_checkpoint(best("adapted")), pictures)
    assert table.index[table["unusual"] != ""].tolist() == ["third"]
    assert table.index[table["prediction"] == ""].tolist() == ["field"]


@pytest.mark.slow
def test_what_got_no_call_is_neither_scored_nor_learned_by_recalibration(tiny_run, dark_cells):
    manifest = pd.read_csv(dark_cells)
    fields = manifest["path"][::3]
    for seed, name in enumerate(fields):
        draw_field(seed).resize((120, 90)).save(dark_cells.parent / name)
    flags = ("--ckpt_path", best(tiny_run), "--data.path", dark_cells, "--data.local_patients", 4)
    giemsa("test", *flags, *QUIET, "--run_dir", "out")
    table = predictions("out")
    assert set(table["id"][table["prediction"] == ""]) == set(fields)
    assert sum(split["n"] for split in read_json("out/metrics.json").values()) == len(manifest) - len(fields)
    for name in ("review.csv", "embedding.csv"):
        listed = set(pd.read_csv(f"out/{name}")["id"])
        assert listed
        assert listed.isdisjoint(fields)


def share_of_cells(pictures, size):
    pixels = np.stack([resized(picture.convert("RGB"), size) for picture in pictures])
    return np.isin(judge_content(pixels, np.array([picture.size for picture in pictures])), CELLS).mean()


@pytest.mark.slow
@pytest.mark.parametrize("size", [32, 96])
def test_real_cells_are_cells(real_data, size):
    assert share_of_cells([Image.open(path) for path in sorted(real_data.glob("nih/**/*.png"))[::25]], size) == 1
    lahore = [Image.open(path) for path in sorted(real_data.glob("lahore/stages/*/*"))[::3]]
    assert share_of_cells(lahore, size) > 0.98
    assert share_of_cells([cell.point(lambda value: 255 * (value / 255) ** 3) for cell in lahore], size) > 0.98


@pytest.mark.parametrize("source", ["thin/lahore", "thin/nlm", "thin/chula", "thin/txl_pbc", "thick/lacuna"])
def test_real_fields_shrunk_to_a_cells_size_are_not(real_data, source):
    paths = sorted(path for path in (real_data / source).rglob("*") if path.suffix.lower() == ".jpg")
    fields = [Image.open(path) for path in paths[::4]]
    for field in fields:
        field.thumbnail((150, 150))
    assert [share_of_cells(fields, size) for size in (32, 96)] == [0, 0]
