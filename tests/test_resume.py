import os
import resource
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
import torch
from filelock import FileLock

from giemsa.runs import folder as run_folder
from tests.helpers import TINY, assert_same_run, callback, giemsa, largest_gap, refusal, weights

pytestmark = pytest.mark.usefixtures("no_plots")
TROUBLE = ("--explanations.samples", 2, "--explanations.methods", '[{"class_path": "tests.probes.Trouble"}]')


@pytest.fixture
def command(cells):
    return ("fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", "run")


def stopped(*args):
    with pytest.raises(SystemExit) as stop:
        giemsa(*args)
    return signal.Signals(stop.value.code - 128).name


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.slow
def test_stopping_anywhere_gives_the_uninterrupted_result(command, tiny_run):
    last = -(-(pd.read_csv(tiny_run / "splits.csv")["split"] == "train").sum() // 16) - 1
    # In the first epoch twice, at the stage boundary, just after it, next to last, and at the very end.
    stops = [
        (0, 0, "SIGTERM"),
        (0, 1, "SIGINT"),
        (1, last, "SIGUSR1"),
        (2, 0, "SIGTERM"),
        (2, last - 1, "SIGINT"),
        (3, last, "SIGTERM"),
    ]
    for epoch, batch, name in stops:
        assert stopped(*command, *callback("SignalAt", epoch=epoch, batch=int(batch), name=name)) == name
    Path("signal").touch()
    assert stopped(*command, *TROUBLE) == "SIGTERM"
    tested_at = Path("run/metrics.json").stat().st_mtime_ns
    giemsa(*command)
    assert_same_run("run", tiny_run)
    assert Path("run/metrics.json").stat().st_mtime_ns == tested_at


@pytest.mark.slow
def test_a_resumed_stage_trains_on_cached_features(command, tiny_run):
    stopped(*command, *callback("SignalAt", epoch=2, batch=1))
    giemsa(*command, *callback("Record"))
    assert torch.load("run/record-0.pt")["inputs"] == {"features"}
    assert_same_run("run", tiny_run)


@pytest.mark.slow
def test_order_and_augmentation_survive_a_resume_with_other_workers(command):
    flags = (
        *command,
        "--model.augmentation",
        '{"flips": true, "zoom": 0.2, "stain": 1, "noise": 0.1}',
        "--trainer.max_epochs",
        2,
    )
    giemsa(*flags, "--run_dir", "unbroken")
    stopped(*flags, *callback("SignalAt", epoch=1, batch=1))
    giemsa(*flags, "--data.num_workers", 1)
    assert_same_run("run", "unbroken")


@pytest.mark.slow
def test_a_full_disk_leaves_the_good_checkpoint(command, tiny_run):
    stopped(*command, *callback("SignalAt", epoch=1, batch=1))
    before, limits = weights("run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    # The kernel cuts a write short at this size, as it does on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("run/checkpoints/last.ckpt").stat().st_size // 2, limits[1]))
    try:
        assert "File too large: run/checkpoints/" in refusal(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert largest_gap(before, weights("run")) == 0
    giemsa(*command)
    assert_same_run("run", tiny_run)


@pytest.mark.slow
def test_a_failed_explanation_costs_nothing_and_is_tried_again(command):
    flags = (*command, *TROUBLE, "--trainer.max_epochs", 1)
    Path("fail").touch()
    assert "out of memory" in giemsa(*flags)
    assert "The explanations failed" in Path("run/report.html").read_text()
    Path("fail").unlink()
    assert "Epoch" not in giemsa(*flags)
    assert Path("run/explanations/case-001-trouble.png").exists()


def test_a_finished_run_is_left_as_it_is(command, tiny_run):
    shutil.copytree(tiny_run, "run")
    before = snapshot("run")
    output = giemsa(*command, "--trainer.precision", "bf16-mixed", "--data.num_workers", 2, "--explanations.samples", 3)
    assert "finished" in output
    assert output.endswith("Report: run/report.html\n")
    assert "holds the results of giemsa fit" in refusal(
        "test", "--ckpt_path", "run/checkpoints/best.ckpt", "--run_dir", "run"
    )
    assert snapshot("run") == before


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        (("--seed_everything", 1), "seed_everything was 42, and is now 1"),
        (("--data.split_seed", 1), "split differs"),
        (("--data.batch_size", 8), "global batch size was 16, and is now 8"),
        (("--trainer.accumulate_grad_batches", 2), "global batch size was 16, and is now 32"),
        (("--model.backbone", "resnet18"), "model.backbone was resnet10t"),
        (("--finetuning.stages", '[{"epochs": 1, "lr": 0.1}]'), "finetuning.stages was"),
        (("--data.path", "fewer/manifest.csv"), "data differs"),
    ],
)
def test_another_run_in_the_folder_is_refused(command, tiny_run, cells, flags, difference):
    shutil.copytree(tiny_run, "run")
    shutil.copytree(cells, "fewer")
    pd.read_csv(cells / "manifest.csv")[1:].to_csv("fewer/manifest.csv", index=False)
    before = snapshot("run")
    assert difference in refusal(*command, *flags)
    assert snapshot("run") == before


def test_a_second_live_job_is_refused(command, monkeypatch):
    monkeypatch.setattr(run_folder, "_LOCK_SECONDS", 0)
    with FileLock("run/.lock"):
        assert "Another job is running" in refusal(*command)


def test_a_folder_with_the_users_own_files_is_not_overwritten(command):
    Path("run").mkdir()
    Path("run/predictions.csv").write_text("mine")
    assert "predictions.csv" in refusal(*command)
    assert Path("run/predictions.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("environment", "folder"),
    [({"SLURM_ARRAY_TASK_ID": "3"}, "task-3"), ({"WANDB_SWEEP_ID": "s", "WANDB_RUN_ID": "abc"}, "trial-abc")],
)
def test_array_tasks_and_sweep_trials_get_their_own_folders(command, environment, folder):
    os.environ |= environment
    assert f"run/{folder} will start" in giemsa("check", *command[1:])


@pytest.mark.parametrize(
    ("environment", "flags"),
    [
        ({"SLURM_STEP_NUM_TASKS": "2"}, ()),
        ({}, ("--trainer.num_nodes", 2)),
        ({"SLURM_STEP_NUM_TASKS": "3"}, ("--trainer.devices", 2)),
    ],
)
def test_tasks_that_do_not_match_the_devices_fail_before_rendezvous(command, environment, flags):
    os.environ |= {"SLURM_JOB_ID": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0", **environment}
    os.environ["SLURM_NTASKS"] = environment.get("SLURM_STEP_NUM_TASKS", "1")
    assert "--ntasks-per-node" in refusal(*command, *flags)
