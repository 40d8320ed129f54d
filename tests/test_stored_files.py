"""Damaged files are refused or rebuilt, and files that giemsa did not write are never lost."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning import Trainer, seed_everything

from giemsa.callbacks import Checkpoints, Evaluation, Report, Stage, StagedFinetuning
from giemsa.datamodules import CellImages
from giemsa.errors import UserError
from giemsa.lightning_modules import ImageClassifier
from tests.helpers import ROOT, TINY, TINY_TABLE, assert_same_run, best, giemsa, largest_gap, refusal, weights

pytestmark = pytest.mark.usefixtures("no_plots")


def zero_the_middle(path, size=65536):
    content = bytearray(Path(path).read_bytes())
    start = len(content) // 3
    end = min(start + size, 2 * start)
    assert any(content[start:end])
    content[start:end] = bytes(end - start)
    Path(path).write_bytes(content)


def truncate(path):
    os.truncate(path, Path(path).stat().st_size // 2)


@pytest.fixture
def command(cells):
    return ("fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", "run")


@pytest.fixture
def unfinished_run(tiny_run):
    shutil.copytree(tiny_run, "run")
    Path("run/run.json").write_text(Path("run/run.json").read_text().replace('"finished": true', '"finished": false'))


@pytest.mark.parametrize("damage", [zero_the_middle, truncate])
@pytest.mark.parametrize("source", ["images", "table"])
def test_a_damaged_checkpoint_is_refused_by_name(source, damage):
    shutil.copy(best(ROOT / "tests/fixtures/format-1" / source), "model.ckpt")
    damage("model.ckpt")
    assert "model.ckpt is damaged" in refusal("test", "--ckpt_path", "model.ckpt")
    with pytest.raises(UserError, match=r"model\.ckpt is damaged"):
        ImageClassifier.load_from_checkpoint("model.ckpt")


@pytest.mark.usefixtures("unfinished_run")
@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("checkpoints/last.ckpt", zero_the_middle),
        ("run.json", truncate),
        ("run.json", lambda path: os.truncate(path, 0)),
    ],
)
def test_a_run_does_not_resume_from_a_damaged_file(command, name, damage):
    damage(f"run/{name}")
    assert f"{name} is damaged" in refusal(*command)


def test_a_finished_run_names_its_damaged_model(command, tiny_run):
    zero_the_middle(best(shutil.copytree(tiny_run, "run")))
    assert "best.ckpt is damaged" in refusal(*command)


@pytest.mark.slow
def test_damaged_caches_are_rebuilt(command, tiny_run, monkeypatch):
    monkeypatch.setenv("GIEMSA_CACHE", "cache")
    giemsa(*command, "--trainer.max_epochs", 1, "--run_dir", "warm")
    for number, damage in enumerate((zero_the_middle, truncate)):
        for path in (*Path("cache").glob("pixels/*/pixels.npy"), *Path("cache").glob("features/*/000.bin")):
            damage(path)
        giemsa(*command, "--run_dir", f"run-{number}")
        assert_same_run(f"run-{number}", tiny_run)


def test_a_checkpoint_is_staged_beside_its_target(tiny_run, monkeypatch):
    """Across file systems a move is a copy, which a kill can leave half done."""
    Path("elsewhere").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("elsewhere").absolute()))
    written, save = [], torch.save
    monkeypatch.setattr(torch, "save", lambda content, file: (written.append(file), save(content, file)))
    flags = ("--config", tiny_run / "config.yaml", "--trainer.max_epochs", 1)
    giemsa("fit", *flags, "--run_dir", "run")
    assert len(written) >= 2
    assert {Path(file.name).parent for file in written} == {Path("run/checkpoints")}
    assert not {Path(file.name).name for file in written} & {"best.ckpt", "last.ckpt"}


@pytest.mark.slow
@pytest.mark.parametrize("same_callbacks", [False, True])
def test_a_second_fit_in_one_folder_ends_with_its_own_weights(cells, same_callbacks):
    def fit(folder, seed, lr, callbacks):
        seed_everything(seed)
        model = ImageClassifier("resnet10t", None, 32, ["layer3", "layer4"])
        stages = StagedFinetuning([Stage(1, lr)])
        trainer = Trainer(default_root_dir=folder, max_epochs=-1, logger=False, callbacks=[stages, *callbacks])
        trainer.fit(model, datamodule=CellImages(str(cells / "manifest.csv")))
        return model.state_dict()

    callbacks = [Evaluation(), Report(), Checkpoints()]
    fit("run", 1, 1e-3, callbacks)
    second = fit("run", 2, 0.3, callbacks if same_callbacks else [Evaluation()])
    alone = fit("alone", 2, 0.3, [Evaluation()])
    assert largest_gap(second, alone) == largest_gap(weights("run", "best"), alone) == 0


def test_repeating_a_command_keeps_the_users_files(tiny_run):
    flags = ("test", "--ckpt_path", best(tiny_run), "--run_dir", "out")
    giemsa(*flags, "--explanations.samples", 2)
    mine = [Path("out", name) for name in ("plots/mine.png", "checkpoints/mine.ckpt", "explanations/notes.txt")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    giemsa(*flags, "--explanations.samples", 1)
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert [path.name for path in Path("out/explanations").glob("*.npz")] == ["case-001.npz"]
    assert not Path("out/earlier").exists()
    Path("out/review.csv").write_text("checked by a microscopist")
    assert "review.csv" in refusal(*flags)
    assert Path("out/review.csv").read_text() == "checked by a microscopist"


@pytest.mark.usefixtures("unfinished_run")
def test_a_resume_sets_an_edited_file_aside(command):
    Path("run/config.yaml").write_text("# my notes")
    assert "kept as run/earlier/config.yaml" in giemsa(*command)
    assert Path("run/earlier/config.yaml").read_text() == "# my notes"


def test_a_folder_without_a_record_of_its_files_loses_none(tiny_run):
    flags = ("test", "--ckpt_path", best(tiny_run), "--run_dir", "out")
    giemsa(*flags)
    Path("out/.giemsa-files").unlink()
    Path("out/review.csv").write_text("edited")
    giemsa(*flags)
    assert Path("out/earlier/review.csv").read_text() == "edited"
    assert "rank" in pd.read_csv("out/review.csv")


@pytest.mark.slow
def test_export_replaces_only_its_own_unchanged_files(tiny_run):
    flags = ("export", "--ckpt_path", best(tiny_run), "--output", "model.onnx")
    Path("model.onnx").write_text("someone's model")
    assert "model.onnx" in refusal(*flags)
    assert Path("model.onnx").read_text() == "someone's model"
    Path("model.onnx").unlink()
    giemsa(*flags)
    giemsa(*flags)
    card = Path("model.card.md")
    card.write_text(card.read_text() + "My remarks.")
    assert "model.card.md" in refusal(*flags)
    assert card.read_text().endswith("My remarks.")


@pytest.fixture
def read_only(monkeypatch):
    """Makes the cache read-only, which for root takes a mount."""
    cache = Path("cache").absolute()
    monkeypatch.setenv("GIEMSA_CACHE", str(cache))
    cache.mkdir()
    as_root = os.geteuid() == 0
    lock = ["mount", "--bind", "-o", "ro", cache, cache] if as_root else ["chmod", "-R", "a-w", cache]

    def make():
        if subprocess.run(lock, check=False).returncode:
            pytest.skip("this root cannot mount")

    yield make
    subprocess.run(["umount", "-l", cache] if as_root else ["chmod", "-R", "u+w", cache], check=False)


@pytest.mark.slow
def test_check_predicts_what_a_read_only_cache_does_to_the_job(command, table, read_only):
    giemsa("check", *command[1:])
    read_only()
    for name in ("check", "fit"):
        assert "cannot be written to" in giemsa(name, *command[1:], "--trainer.max_epochs", 1)
        assert "GIEMSA_CACHE" in refusal(name, *command[1:], "--model.image_size", 40, "--run_dir", "other")
        assert "GIEMSA_CACHE" in refusal(name, *TINY_TABLE, "--data.path", table, "--model.models", "[catboost]")
