"""The seams: a job from outside the package, callbacks in any order, and runs from Python."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from lightning import Trainer, seed_everything

from giemsa import workflows
from giemsa.callbacks import (
    Checkpoints,
    Evaluation,
    History,
    ImageExplanations,
    Report,
    Stage,
    StagedFinetuning,
    Wandb,
)
from giemsa.commands.catalogue import COMMANDS
from giemsa.datamodules import CellImages
from giemsa.errors import UserError
from giemsa.explain import GradCam
from giemsa.inputs import Inputs, Purpose
from giemsa.lightning_modules import ImageClassifier
from giemsa.runs import folder
from giemsa.runtime.signals import Interrupted
from tests.helpers import TINY, best, callback, giemsa, largest_gap, refusal, weights
from tests.probes import SignalAt
from tests.toy_job import Strips

pytestmark = pytest.mark.usefixtures("no_plots")
TOY = ("--model", "tests.toy_job.DotFinder", "--data", "tests.toy_job.Strips", "--data.batch_size", 8)
TOY += ("--trainer.max_epochs", 6, "--trainer.precision", "32-true")


def test_a_job_from_outside_gets_fit_resume_a_report_and_logging():
    logger = json.dumps({"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}})
    output = giemsa("fit", *TOY, "--run_dir", "unbroken", "--trainer.logger", logger)
    (data := Strips()).load(Inputs((), None), Purpose.FIT)
    held_out = data.rows("val", "test")
    expected = [(f"strip-{held_out[slot]}", place) for slot, place in data.dots[held_out].nonzero().tolist()]
    dots = pd.read_csv("unbroken/predictions.csv")
    assert list(zip(dots["id"], dots["place"], strict=True)) == expected
    assert dots["id"].value_counts().max() > 3
    headline = f"The model found {(dots['split'] == 'test').sum()} dots."
    assert headline in output
    assert all(
        text in Path("unbroken/report.html").read_text() for text in (headline, "Dot precision", "For the clinic")
    )
    logged = pd.read_csv(next(Path("logs").rglob("metrics.csv")))
    assert (logged["val_hits"].count(), logged["test/dot_precision"].dropna().tolist()) == (6, [1.0])

    with pytest.raises(SystemExit):
        giemsa("fit", *TOY, "--run_dir", "run", *callback("SignalAt", epoch=1, batch=2))
    assert "Resuming" in giemsa("fit", *TOY, "--run_dir", "run")
    assert largest_gap(weights("run"), weights("unbroken")) == 0
    assert Path("run/history.csv").read_text() == Path("unbroken/history.csv").read_text()
    assert headline in giemsa("test", "--ckpt_path", best("run"), "--run_dir", "again")


def test_what_a_job_lacks_is_refused_in_words():
    assert "no backbone to fine-tune" in refusal("fit", *TOY, "--finetuning.stages", "[{epochs: 1, lr: 0.1}]")
    assert "do not fit DotFinder" in refusal("fit", *TOY, "--explanations", "ImageExplanations")
    assert "does not take the images" in refusal("fit", *TOY[:2], "--data", "SyntheticCells")


def pieces(cells, root, callbacks, lr=1e-3):
    seed_everything(3)
    stages = [Stage(1, lr), Stage(2, 2e-4, ["layer2"], "one_cycle")]
    made = {
        "stages": lambda: StagedFinetuning(stages),
        "history": History,
        "evaluation": Evaluation,
        "explanations": lambda: ImageExplanations([GradCam()], samples=1),
        "report": Report,
        "wandb": Wandb,
        "checkpoints": Checkpoints,
        "signal": lambda: SignalAt(1, 1),
    }
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = Trainer(default_root_dir=root, max_epochs=3, callbacks=[made[name]() for name in callbacks], **quiet)
    model = ImageClassifier("resnet10t", None, 32, ["layer3", "layer4"])
    return trainer, model, CellImages(str(cells / "manifest.csv"))


ALL = ["stages", "history", "evaluation", "explanations", "report", "wandb", "checkpoints"]


def fit_by_hand(cells, root, callbacks):
    trainer, model, data = pieces(cells, root, callbacks)
    trainer.fit(model, datamodule=data)


def contents(root):
    return {name: Path(root, name).read_text() for name in ("history.csv", "predictions.csv", "report.html")}


@pytest.fixture
def in_order(shared, cells):
    return shared("in-order", lambda root: fit_by_hand(cells, root, ALL))


@pytest.mark.parametrize("order", [ALL[::-1], np.random.default_rng(0).permutation(ALL)], ids=["reversed", "shuffled"])
def test_the_callbacks_work_in_any_order(cells, in_order, order):
    fit_by_hand(cells, "run", order)
    assert contents("run") == contents(in_order)
    assert pd.read_csv("run/history.csv")["stage"].tolist() == [1, 2, 2]


@pytest.mark.parametrize(
    ("alone", "written"),
    [
        ("history", "history.csv"),
        ("evaluation", "metrics.json"),
        ("checkpoints", "checkpoints/best.ckpt"),
        ("wandb", ""),
    ],
)
def test_a_callback_works_alone(cells, alone, written):
    fit_by_hand(cells, "run", [alone])
    assert Path("run", written).exists()


@pytest.mark.parametrize("alone", ["explanations", "report"])
def test_a_callback_says_which_one_it_needs(cells, alone):
    with pytest.raises(UserError, match="needs the Evaluation callback"):
        fit_by_hand(cells, "run", [alone])


def test_python_gets_the_lock_the_resume_and_the_check_of_identity(cells, in_order, monkeypatch):
    with pytest.raises(Interrupted):
        workflows.fit(*pieces(cells, "run", [*ALL, "signal"]))
    with pytest.raises(UserError, match=r"holds another run: finetuning\.stages was"):
        workflows.fit(*pieces(cells, "run", ALL, lr=0.1))
    monkeypatch.setattr(folder, "_LOCK_SECONDS", 0)
    with FileLock("run/.lock"), pytest.raises(UserError, match="Another job is running"):
        workflows.fit(*pieces(cells, "run", ALL))
    results = workflows.fit(*pieces(cells, "run", ALL))
    assert contents("run") == contents(in_order)
    assert workflows.fit(*pieces(cells, "run", ALL)).metrics == results.metrics

    trainer, _, data = pieces(cells, "scores", ["evaluation"])
    data.own_split = True
    scored = workflows.test(trainer, ImageClassifier.load_from_checkpoint(best("run")), data)
    assert scored.metrics["test"]["accuracy"] == results.metrics["test"]["accuracy"]


def test_every_flag_in_the_help_is_a_real_setting(capsys):
    from giemsa.cli import main

    printed = ""
    for command in (*(["fit", "--config", preset] for preset in ("fields", "clinical")), ["diagnose"]):
        with pytest.raises(SystemExit, match="0"):
            main([*command, "--print_config"])
        printed += capsys.readouterr().out
    forwarded = {option.names[0] for command in COMMANDS.values() for option in command.options if not option.parsing}
    assert [flag for flag in forwarded if f"{flag.lstrip('-').rpartition('.')[2]}:" not in printed] == []


def test_a_tree_of_configs_and_folds_is_compared(tiny_table_run, tiny_run):
    shutil.copytree(tiny_table_run, "runs/first/fold-0")
    shutil.copytree(tiny_table_run, "runs/second/fold-0")
    output = giemsa("compare", "runs", "--run_dir", "out")
    assert "first/fold-0: accuracy" in output
    assert "second/fold-0: accuracy" in output


def test_every_epoch_has_another_order(cells):
    import torch

    giemsa("fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", "run", *callback("Record"))
    rows = pd.DataFrame(torch.load("run/record-0.pt")["rows"], columns=["epoch", "row"])
    assert rows.groupby("epoch")["row"].agg(tuple).nunique() == 4
