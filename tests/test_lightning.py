"""Lightning's habits: loggers, monitors, optimisers, losses, weight averaging, limits and `validate`."""

import errno
import fcntl
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from lightning import Trainer
from lightning.pytorch.callbacks import BackboneFinetuning, EMAWeightAveraging
from sklearn import metrics as sk

from giemsa.callbacks import Checkpoints, Evaluation
from giemsa.cli import main
from giemsa.datamodules import CellImages
from giemsa.errors import UserError
from giemsa.jobs.cells import details
from giemsa.jobs.classification import job
from giemsa.lightning_modules import ImageClassifier
from tests import lightning_probes
from tests.helpers import (
    ROOT,
    TINY,
    TINY_TABLE,
    assert_same_run,
    best,
    callback,
    giemsa,
    largest_gap,
    read_json,
    refusal,
    weights,
)
from tests.lightning_probes import FocalLoss, added

CSV_LOGGER = ("--trainer.logger", json.dumps({"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}}))
NO_STAGES = ("--finetuning.stages", "null", "--trainer.max_epochs", 4)
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


@pytest.fixture(autouse=True)
def no_figures(no_plots, tiny_run, monkeypatch):
    """The shared run comes first, so that it has its figures."""
    monkeypatch.setattr(job, "draw_figures", lambda *_: None)
    monkeypatch.setattr(details, "_draw_figures", lambda *_: None)
    monkeypatch.setattr(details, "projections", lambda samples, _: samples[["id"]])


@pytest.fixture
def command(cells):
    return ("fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", "run")


def history(run="run"):
    return pd.read_csv(Path(run, "history.csv"))


def watched(run="run"):
    return torch.load(Path(run, "watch-0.pt"))


def resumes_exactly(flags, *stops):
    """`run` holds the unbroken run. Each stop is an epoch and a batch."""
    for epoch, batch in stops:
        with pytest.raises(SystemExit, match="143"):
            giemsa(*flags, "--run_dir", "stopped", *callback("SignalAt", epoch=epoch, batch=batch))
    giemsa(*flags, "--run_dir", "stopped")
    assert_same_run("stopped", "run")


def printed_config(capsys, *args):
    with pytest.raises(SystemExit, match="0"):
        main([*map(str, args), "--print_config"])
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.slow
def test_a_logger_gets_everything_and_a_monitor_chooses_the_best(command, tiny_run):
    saver = added("ModelCheckpoint", monitor="closeness", mode="max", save_last=True, filename="best")
    flags = (*CSV_LOGGER, "--trainer.log_every_n_steps", 1, *added("LearningRateMonitor"), *added("PeakAt", epoch=1))
    giemsa(*command, *flags, *saver, *added("Watch"))
    logged, seen, epochs = pd.read_csv(next(Path("logs").rglob("metrics.csv"))), watched(), history()
    settings = yaml.safe_load(next(Path("logs").rglob("hparams.yaml")).read_text())
    assert settings["model"]["init_args"]["backbone"] == "resnet10t"
    assert logged["train_loss_step"].dropna().tolist() == pytest.approx([loss for loss, _ in seen["losses"]])
    assert logged.groupby("epoch")["lr_step"].mean().tolist() == pytest.approx([1e-3, 1e-3, 2e-4, 2e-4])
    assert logged["train_loss"].dropna().tolist() == pytest.approx(epochs["train_loss"].tolist())
    assert logged["test/roc_auc"].dropna().item() == pytest.approx(
        read_json("run/metrics.json")["test"]["roc_auc"]["value"]
    )
    first_epoch, samples = torch.tensor(seen["losses"][: len(seen["losses"]) // 4]).T
    assert samples[-1] < samples[0], "The last batch must be padded."
    assert epochs["train_loss"][0] == pytest.approx(float(first_epoch @ samples / samples.sum()))
    assert epochs.filter(like="_step").empty
    for (_, row), validation in zip(epochs.iterrows(), seen["validations"], strict=True):
        labels, margin = validation["labels"], torch.tensor(validation["logits"])[:, 1]
        assert row["val_roc_auc"] == pytest.approx(sk.roc_auc_score(labels, margin))
        assert row["val_sensitivity"] == pytest.approx(sk.recall_score(labels, margin > 0))
        assert row["val_specificity"] == pytest.approx(sk.recall_score(labels, margin > 0, pos_label=0))
    assert largest_gap(weights("run", "best"), seen["validations"][1]["weights"]) == 0
    assert largest_gap(weights("run", "best"), weights(tiny_run, "best")) > 0
    assert largest_gap(weights("run", "best"), weights("run", "lightning/best")) == 0
    assert largest_gap(weights("run"), weights(tiny_run)) == 0
    assert "checkpoints.monitor was closeness max" in refusal(*command)


@pytest.mark.slow
def test_the_monitor_flag_and_validation_within_an_epoch_survive_a_resume(command):
    flags = (
        *command,
        "--checkpoints.monitor",
        "val_roc_auc",
        "--trainer.val_check_interval",
        4,
        "--trainer.max_steps",
        22,
    )
    giemsa(*flags, *added("Watch"))
    chosen = watched()["validations"][history()["val_roc_auc"].idxmax()]
    assert largest_gap(weights("run", "best"), chosen["weights"]) == 0
    resumes_exactly(flags, (1, 3), (2, 5))


@pytest.mark.slow
def test_an_optimizer_a_scheduler_and_a_loss_work_with_stages_and_a_resume(command, monkeypatch):
    optimizer = ("--optimizer", "SGD", "--optimizer.lr", 0.01, "--optimizer.momentum", 0.9)
    scheduler = ("--lr_scheduler", "ExponentialLR", "--lr_scheduler.gamma", 0.5)
    flags = (*command, *optimizer, *scheduler, "--model.loss", "tests.lightning_probes.FocalLoss")
    giemsa(*flags, *added("Watch"))
    assert history()["lr"].tolist() == pytest.approx([0.01, 0.005, 0.002, 0.001])
    assert set(watched()["optimizers"]) == {("SGD", 0.9)}
    last = watched()["validations"][-1]
    assert len(last["labels"]) % 16, "The last batch must be padded."
    focal = FocalLoss()(torch.tensor(last["logits"]), torch.tensor(last["labels"]))
    assert history()["val_loss"].iloc[-1] == pytest.approx(float(focal))
    resumes_exactly(flags, (3, 1))
    message = refusal(*command)
    assert all(f"{name} was" in message for name in ("optimizer", "lr_scheduler", "model.loss"))

    giemsa("validate", "--ckpt_path", best("run"), "--run_dir", "checked")
    scores = read_json("checked/validation.json")
    assert scores == pytest.approx(history().loc[history()["val_loss"].idxmin()].filter(like="val_").to_dict())
    assert not Path("checked/predictions.csv").exists()
    monkeypatch.delattr(lightning_probes, "FocalLoss")
    giemsa("test", "--ckpt_path", best("run"), "--run_dir", "tested")
    assert read_json("tested/metrics.json")["test"]["confusion"] == read_json("run/metrics.json")["test"]["confusion"]


@pytest.mark.slow
def test_a_rate_that_was_not_given_does_not_replace_the_presets(command, capsys):
    plateau = {"monitor": "val_accuracy", "mode": "max", "factor": 0.5, "patience": 0, "threshold": 9}
    scheduler = json.dumps({"class_path": "ReduceLROnPlateau", "init_args": plateau})
    stages = ("--finetuning.stages", "[{epochs: 3, lr: 0.004}, {epochs: 1, lr: 0.003}]")
    config = printed_config(capsys, *command, *stages, "--optimizer", "RMSprop", "--lr_scheduler", scheduler)
    Path("printed.yaml").write_text(yaml.safe_dump(config))
    giemsa("fit", "--config", "printed.yaml")
    assert history()["lr"].tolist() == pytest.approx([0.004, 0.004, 0.002, 0.003])
    assert "lr" not in yaml.safe_load(Path("run/config.yaml").read_text())["optimizer"]["init_args"]


@pytest.mark.slow
def test_a_subclass_keeps_its_rate_under_a_scheduler_alone(command):
    scheduler = ("--lr_scheduler", "StepLR", "--lr_scheduler.step_size", 1)
    giemsa(*command, "--model", "tests.lightning_probes.OwnRate", *scheduler)
    assert history()["lr"].tolist() == pytest.approx([0.05, 0.005, 0.01, 0.001])


@pytest.mark.slow
def test_a_subclass_keeps_its_scheduler_without_stages(command):
    flags = (*command, "--model", "tests.lightning_probes.OwnScheduler")
    assert "Give its scheduler as --lr_scheduler" in refusal(*flags)
    giemsa(*flags, *NO_STAGES)
    assert history()["lr"].tolist() == pytest.approx([0.05, 0.05, 0.025, 0.0125])
    resumes_exactly((*flags, *NO_STAGES), (1, 1))


@pytest.mark.slow
def test_the_averaged_weights_are_validated_saved_tested_and_resumed(command):
    flags = (*command, *added("EMAWeightAveraging", decay=0.7))
    assert "Feature cache: on" in giemsa(*flags, *added("Watch"))
    seen, name, average = watched(), "network.head.0.weight", None
    for epoch, validation in enumerate(seen["validations"]):
        average = None if epoch == 2 else average
        for step in (state for when, state in seen["steps"] if when == epoch):
            average = step[name] if average is None else 0.7 * average + 0.3 * step[name]
        assert torch.allclose(validation["weights"][name], average, atol=1e-7)
        assert not torch.allclose(step[name], average, atol=1e-5)
        assert all(validation["weights"][key].equal(step[key]) for key in step if "layer1" in key or "conv1.0" in key)
    chosen = seen["validations"][history()["val_loss"].idxmin()]["weights"]
    assert largest_gap(weights("run", "best"), chosen) == largest_gap(seen["final"], chosen) == 0
    resumes_exactly(flags, (2, 2))
    assert "weight averaging.decay was 0.7" in refusal(*command, *added("EMAWeightAveraging", decay=0.8))


@pytest.mark.slow
def test_a_plain_trainer_averages_validates_and_tests(cells):
    model, data = ImageClassifier("resnet10t", None, 32, ["layer3", "layer4"]), CellImages(str(cells / "manifest.csv"))
    late = EMAWeightAveraging(decay=0.5, update_starting_at_step=4)
    callbacks = [late, Evaluation(), Checkpoints(), watch := lightning_probes.Watch()]
    trainer = Trainer(default_root_dir="run", max_epochs=2, num_sanity_val_steps=0, callbacks=callbacks, **QUIET)
    trainer.fit(model, datamodule=data)
    first_epoch = [state for epoch, state in watch.seen["steps"] if epoch == 0]
    assert largest_gap(watch.seen["validations"][0]["weights"], first_epoch[-1]) == 0
    assert trainer.validate(model, datamodule=data)[0]["val_loss"] == pytest.approx(callbacks[2].best_score)
    reported = {
        f"test/{name}": read_json("run/metrics.json")["test"][name]["value"] for name in ("roc_auc", "accuracy")
    }
    (with_evaluation,) = trainer.test(ckpt_path="best", datamodule=data)
    (without,) = Trainer(enable_checkpointing=False, **QUIET).test(model, datamodule=data)
    for scores in (with_evaluation, without):
        assert {name: scores[name] for name in reported} == pytest.approx(reported)
    with pytest.raises(UserError, match=r"Use finetuning\.stages"):
        Trainer(callbacks=[BackboneFinetuning()], max_epochs=1, **QUIET).fit(model, datamodule=data)


@pytest.mark.slow
def test_max_time_pauses_the_run_and_each_resume_has_the_whole_time(command, tiny_run):
    for steps in (1, 2):
        assert "unfinished" in giemsa(*command, "--trainer.max_time", "00:00:00:00")
        assert torch.load("run/checkpoints/last.ckpt")["global_step"] == steps
    giemsa(*command, *added("Timer", duration="00:00:00:00", interval="epoch"))
    assert (len(history()), read_json("run/run.json")["finished"]) == (1, False)
    assert not Path("run/predictions.csv").exists()
    giemsa(*command, "--trainer.max_time", "00:01:00:00", "--ckpt_path", "run/checkpoints/last.ckpt")
    assert_same_run("run", tiny_run)


@pytest.mark.slow
def test_an_early_stop_without_stages_is_remembered(command):
    flags = (*command, *NO_STAGES, *added("EarlyStopping", monitor="val_loss", patience=1, min_delta=9.0))
    with pytest.raises(SystemExit):
        giemsa(*flags, *callback("SignalAt", epoch=1, batch=5))
    giemsa(*flags)
    assert len(history()) == 2


def test_fast_dev_run_touches_neither_the_test_set_nor_the_folder(command, tiny_run, monkeypatch):
    shutil.copytree(tiny_run, "run")
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    monkeypatch.setattr(ImageClassifier, "predict_step", None)
    monkeypatch.delenv("WANDB_MODE")
    assert "Epoch 1/1" in giemsa(*command, "--trainer.fast_dev_run", "true")
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


@pytest.mark.slow
def test_overfit_batches_repeats_the_same_batches(command):
    giemsa(*command, "--trainer.overfit_batches", 1, "--trainer.max_epochs", 2, *callback("Record"))
    rows = [row for _, row in torch.load("run/record-0.pt")["rows"]]
    assert rows[:16] == rows[16:]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (added("StochasticWeightAveraging", swa_lrs=0.01), "Use WeightAveraging or EMAWeightAveraging"),
        (added("LearningRateMonitor"), "needs a logger"),
        (added("ModelCheckpoint", monitor="val_roc_auc"), "mode: max"),
        (added("EarlyStopping", monitor="val_f1"), "`val_roc_auc`"),
        (("--checkpoints.monitor", "val_auc"), "val_roc_auc, val_sensitivity"),
        (
            ("--checkpoints.monitor", "val_f1", "--checkpoints.mode", "max"),
            "not logged. These are: train_loss, val_acc",
        ),
        (("--trainer.limit_test_batches", 1), "would pass for all"),
        (("--trainer.plugins", "AsyncCheckpointIO"), "Leave out AsyncCheckpointIO"),
        (("--optimizer", "SGD", "--model.weight_decay", 0.1), "Use --optimizer.weight_decay"),
        (("--optimizer.lr", 0.1), "as in --optimizer SGD"),
        (("--model.loss", "BCEWithLogitsLoss"), "class indices"),
        (("--data.batch_size=None",), "batch_size"),
    ],
)
def test_what_cannot_work_is_refused(command, flags, message):
    assert message in refusal(*command, *flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--optimizer", "SGD"), "takes no optimizer"),
        (("--trainer.max_epochs", 5), "only with --trainer.max_epochs 1"),
        (("--trainer.max_steps", 5), "max_steps would have no effect"),
    ],
)
def test_the_clinical_model_refuses_what_needs_steps(table, flags, message):
    assert message in refusal("check", *TINY_TABLE, "--data.path", table, *flags)


def test_flags_as_sweeps_and_people_write_them(command, tiny_run, capsys):
    stages = "--finetuning.stages=[{'epochs': 1, 'lr': 0.1, 'patience': None}]"
    config = printed_config(capsys, *command, "--model.lr=0.1", "--model.lr=None", "--data.folds", "None", stages)
    assert config["model"]["init_args"]["lr"] is config["finetuning"]["stages"][0]["patience"] is None
    assert "trainer" in printed_config(capsys, "validate")
    assert printed_config(capsys, "test", "--ckpt_path", best(tiny_run))["model"]["init_args"]["image_size"] == 32
    assert "only the last is used" in giemsa("check", "--data.path=first", *command[1:])
    assert "no effect on test" in refusal("test", "--ckpt_path", best(tiny_run), "--optimizer", "SGD")


@pytest.mark.parametrize(
    ("name", "mount", "code", "way_out"),
    [("fit", "scratch", errno.ENOSYS, "--run_dir"), ("check", "cache", errno.ENOLCK, "GIEMSA_CACHE")],
)
def test_a_file_system_without_locks_is_refused(command, monkeypatch, name, mount, code, way_out):
    def flock(file, operation, flock=fcntl.flock):
        descriptor = file if isinstance(file, int) else file.fileno()
        if Path(f"/proc/self/fd/{descriptor}").readlink().is_relative_to(Path(mount).resolve()):
            raise OSError(code, os.strerror(code))
        flock(file, operation)

    Path(mount).mkdir()
    monkeypatch.setenv("GIEMSA_CACHE", "cache")
    monkeypatch.setattr(fcntl, "flock", flock)
    message = refusal(name, *command[1:], "--run_dir", "scratch/run")
    assert "option `flock`" in message
    assert way_out in message


@pytest.mark.slow
def test_an_unfinished_run_of_format_1_resumes():
    released = ROOT / "tests" / "fixtures" / "format-1"
    shutil.copytree(released / "unfinished", "run")
    flags = ("fit", "--config", "run/config.yaml", "--run_dir", "run")
    assert "optimizer was None" in refusal(*flags, "--optimizer", "SGD")
    assert "Epoch 2/4" not in giemsa(*flags)
    # What the released code gave without a stop.
    expected = pd.read_csv(released / "unfinished-expected.csv")
    pd.testing.assert_frame_equal(history()[expected.columns], expected, atol=1e-4)
