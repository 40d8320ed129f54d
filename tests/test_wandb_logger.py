"""W&B as a Lightning logger, and the settings that it is given. All of it runs offline."""

import json
import os
import pickle
import tomllib
from pathlib import Path

import lightning
import pytest
import torch
import wandb
from lightning import Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import WandbLogger
from packaging.requirements import Requirement
from packaging.version import Version

from giemsa.callbacks import Checkpoints, Evaluation, Wandb
from giemsa.runs.settings import settings_from, shared_and_private
from tests.helpers import ROOT, TINY, best, giemsa, refusal
from tests.toy_job import DotFinder, Strips
from tests.wandb_probes import TOY, OwnLogger
from tests.wandb_records import everything_logged, history, models, records, run_records

pytestmark = pytest.mark.usefixtures("no_plots")
FIT = ("fit", *TOY, "--trainer.max_epochs", 2, "--run_dir", "run")
USES_THE_RUN = ("--trainer.callbacks+", "tests.wandb_probes.UsesTheRun")


@pytest.fixture(autouse=True)
def offline(isolated):
    os.environ |= {"WANDB_MODE": "offline", "HOME": str(Path("home").absolute())}
    yield
    wandb.teardown()


def fit_from_python(logger, *callbacks):
    seed_everything(1)
    callbacks = [Wandb(), Evaluation(), *callbacks]
    trainer = Trainer(default_root_dir="run", max_epochs=2, logger=logger, callbacks=callbacks)
    trainer.fit(DotFinder(), datamodule=Strips())


@pytest.mark.parametrize("library", [lightning, wandb])
def test_a_library_whose_private_names_are_used_is_held_at_its_tested_release(library):
    listed = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (allowed,) = [requirement.specifier for requirement in listed if requirement.name == library.__name__]
    tested = Version(library.__version__)
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}" not in allowed


def test_a_callback_reaches_the_run_and_a_finished_run_starts_none():
    flags = (*USES_THE_RUN, "--wandb.tags", "[one, two]", "--trainer.log_every_n_steps", 1)
    giemsa(*FIT, *flags)
    giemsa(*FIT, *flags)
    (run,) = run_records()
    assert list(run.tags) == ["one", "two"]
    keys = set().union(*history())
    assert {"val_hits", "own_table", "test/dot_precision", "metrics", "plots/shared"} <= keys
    assert "plots/secret" not in keys
    assert [row["trainer/global_step"] for row in history() if "train_loss_step" in row] == [0, 1, 2, 3]
    axes = {record.metric.name: record.metric.step_metric for record in records()}
    assert (axes["train_loss_step"], axes["val_hits"]) == ("trainer/global_step", "epoch")


@pytest.mark.parametrize("trouble", ["disabled", "broken"])
def test_a_callback_that_uses_the_run_works_without_one(trouble, monkeypatch):
    if trouble == "disabled":
        os.environ["WANDB_MODE"] = "disabled"
    monkeypatch.setattr(wandb, "init", lambda **arguments: 1 / 0)
    assert giemsa(*FIT, *USES_THE_RUN).count("W&B failed") == (trouble == "broken")
    assert Path("run/report.html").exists()


def test_a_users_logger_in_python_is_filtered_and_is_the_only_run():
    saver = ModelCheckpoint("own", monitor="val_hits", mode="max")
    fit_from_python(OwnLogger(project="mine", log_model=True), saver, Checkpoints())
    (run,) = run_records()
    assert (run.project, run.host) == ("mine", "giemsa")
    assert {"val_hits", "test/dot_precision", "plots/shared", "own_column"} <= set().union(*history())
    assert torch.load(next(Path("own").glob("*.ckpt")), weights_only=True)["giemsa"]["private"]["provenance"]
    assert [model["private"] for model in models()] == [{}, {}]
    assert "SECRET" not in everything_logged()
    assert not Path("wandb").exists()


def test_the_callback_brings_its_own_logger_to_python():
    fit_from_python(False)
    assert {"val_hits", "test/dot_precision"} <= set().union(*history())
    assert list(Path("run/checkpoints").glob("epoch=*.ckpt"))


@pytest.mark.parametrize(
    ("ours", "theirs", "environment", "mode"),
    [
        ("offline", {}, "online", "offline"),
        ("offline", {"mode": "online"}, "online", "online"),
        ("offline", {"mode": "online"}, "offline", "offline"),
        ("online", {"offline": True}, "online", "offline"),
        ("disabled", {"mode": "online"}, "online", "disabled"),
    ],
)
def test_only_an_explicit_switch_makes_a_users_logger_live(ours, theirs, environment, mode):
    os.environ["WANDB_MODE"] = environment
    (logger,) = Wandb(ours).loggers(WandbLogger(**theirs), "run")
    assert logger.destination.mode == mode


@pytest.mark.parametrize("kind", [WandbLogger, OwnLogger])
def test_pickling_starts_no_run(kind):
    (logger,) = Wandb().loggers(kind(), "run")
    copy = pickle.loads(pickle.dumps(Trainer(logger=logger))).logger
    assert isinstance(copy, kind)
    assert copy.version == logger.version
    assert list(Path().iterdir()) == []


def test_commands_with_nothing_to_log_start_no_run(tiny_run, cells):
    own = ("--trainer.logger", "WandbLogger")
    giemsa("check", *FIT[1:], *own)
    assert "no-such" in refusal("fit", *TINY, "--data.path", "no-such", "--run_dir", "run", *own)
    assert "--wandb.timeout" in refusal(*FIT, "--wandb.timeout", 0)
    assert not Path("run").exists()
    image = next(cells.glob("*/*.png"))
    giemsa("predict", "--ckpt_path", best(tiny_run), "--data.path", image, "--run_dir", "run", *own)
    assert Path("run/predictions.csv").exists()
    assert list(Path().rglob("wandb")) == []


def test_the_shared_settings_hold_every_group_and_test_inherits_only_the_models():
    arguments = {"out": "SECRET", "watched": ["SECRET"], "patient": 90210, "every": 5}
    callback = json.dumps({"class_path": USES_THE_RUN[1], "init_args": arguments})
    os.environ["WANDB_MODE"] = "disabled"
    giemsa(*FIT, "--trainer.callbacks+", callback, "--checkpoints.every_minutes", 3)
    checkpoint = torch.load(best("run"), weights_only=True)
    config = checkpoint["giemsa"]["config"]
    assert (config["trainer"]["max_epochs"], config["checkpoints"]["every_minutes"]) == (2, 3)
    assert config["trainer"]["callbacks"][0]["init_args"] == {"watched": [], "every": 5}
    assert "run_dir" not in config
    assert settings_from(checkpoint).keys() <= {"seed_everything", "model", "data", "evaluation", "explanations"}


def test_paths_anywhere_are_private_and_come_back_from_the_private_section():
    model = {"backbone": "hf-hub:timm/resnet18.a1_in1k", "finder": "SECRET/best.ckpt", "weights": "SECRET"}
    data = {"target": "Result (pos/neg)", "patient_column": "id", "masks": [{"source": "~/SECRET"}], "path": None}
    profiler = {"init_args": {"dirpath": "SECRET"}, "dict_kwargs": {"weights": {"SECRET": 2}}}
    settings = {
        "model": {"init_args": model},
        "data": {"init_args": data},
        "lr_scheduler": {"init_args": {"monitor": "val/roc_auc"}},
        "trainer": {"precision": "bf16-mixed", "profiler": profiler},
        "ckpt_path": "SECRET",
    }
    shared, private = shared_and_private(settings)
    assert "SECRET" not in json.dumps(shared)
    assert shared["model"]["init_args"] == {"backbone": model["backbone"], "weights": "none"}
    assert shared["data"]["init_args"] == {"target": data["target"], "patient_column": "id", "masks": [{}]}
    assert (shared["lr_scheduler"], shared["trainer"]["precision"]) == (settings["lr_scheduler"], "bf16-mixed")
    restored = settings_from({"giemsa": {"config": shared, "private": {"config": private}}})
    assert (restored["model"]["init_args"], restored["data"]["init_args"]["masks"]) == (model, data["masks"])


def test_a_run_that_the_user_opened_is_used_and_left_open():
    Path("run").mkdir()
    with wandb.init(dir="run") as run:
        fit_from_python(WandbLogger())
        run.log({"afterwards": 1})
    assert len(run_records()) == 1
    assert {"val_hits", "metrics", "afterwards"} <= set().union(*history())


def test_a_logger_that_is_filtered_first_can_start_before_the_trainer():
    (logger,) = Wandb().loggers(WandbLogger(), "run")
    logger.watch(DotFinder())
    fit_from_python(logger)
    assert [run.host for run in run_records()] == ["giemsa"]


def test_test_and_compare_log_their_results(tiny_run):
    giemsa("test", "--ckpt_path", best(tiny_run), "--run_dir", "run")
    assert {"test/roc_auc", "metrics", "plots/roc"} <= set().union(*history())
    assert "wandb sync" in giemsa("compare", tiny_run, "run", "--run_dir", "both")
    assert {"comparison", "plots/roc"} <= set().union(*history("both"))


def test_a_logger_is_filtered_without_the_callback_too():
    trainer = Trainer(default_root_dir="run", max_epochs=1, logger=WandbLogger(), callbacks=[Evaluation()])
    trainer.fit(DotFinder(), datamodule=Strips())
    keys = set().union(*history())
    assert ("plots/shared" in keys, "plots/secret" in keys) == (True, False)
