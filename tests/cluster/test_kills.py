import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

from tests.helpers import COMMAND, ROOT, TINY, assert_same_run, callback, giemsa, largest_gap, spawn, weights
from tests.lightning_probes import added


def test_runs_killed_at_random_moments_resume_to_the_same_result():
    done = spawn("--kills", 3, "--out", "kills", command=(sys.executable, ROOT / "benchmarks" / "kill_resume.py"))
    assert "3 of 3 killed runs" in done.stdout


@pytest.mark.usefixtures("no_plots")
def test_sigterm_to_the_whole_group_with_loader_workers_saves_and_stops(cells, tiny_run):
    flags = ("fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", "run")
    waiting = map(str, (*flags, "--data.num_workers", 2, *callback("WaitAt", epoch=1)))
    with subprocess.Popen([*COMMAND, *waiting], stderr=subprocess.PIPE, text=True, process_group=0) as process:
        while not Path("run/waiting").exists() and process.poll() is None:
            time.sleep(0.05)
        # From outside, as SLURM does: torch's workers treat a signal from their parent otherwise.
        os.killpg(process.pid, signal.SIGTERM)
        time.sleep(1)
        Path("run/go").touch()
        errors = process.communicate(timeout=200)[1]
    assert (process.returncode, "Traceback" in errors) == (143, False), errors
    assert torch.load("run/checkpoints/last.ckpt")["CellImages"] == {"epoch": 1, "batch": 3}
    giemsa(*flags)
    assert_same_run("run", tiny_run)


def test_leftover_loader_workers_do_not_keep_python_from_exiting(cells):
    script = "import sys; from tests.helpers import loaded_images\n"
    script += "next(batches := iter(loaded_images(sys.argv[1], num_workers=1).train_dataloader()))"
    spawn(cells / "manifest.csv", command=(sys.executable, "-c", script))


@pytest.mark.usefixtures("no_plots")
def test_two_ranks_average_resume_log_and_score_the_first_ranks_best(cells):
    exact = ("--model.dropout", 0, "--finetuning.freeze_batchnorm", "true", "--trainer.log_every_n_steps", 1)
    best_early = (*added("PeakAt", epoch=2), "--checkpoints.monitor", "closeness", "--checkpoints.mode", "max")
    flags = ("fit", *TINY, "--data.path", cells / "manifest.csv", *exact, *best_early)
    flags += (*added("EMAWeightAveraging", decay=0.7), "--trainer.logger", "CSVLogger")
    giemsa(*flags, "--run_dir", "one", "--trainer.logger.save_dir", "one-log")
    two = (*flags, "--run_dir", "two", "--trainer.logger.save_dir", "two-log", "--trainer.devices", 2)
    stop = callback("SignalAt", epoch=2, batch=1, rank=1)
    assert subprocess.run([*COMMAND, *map(str, (*two, *stop))], capture_output=True, timeout=200).returncode == 143
    spawn(*two, *added("HiddenBest"), *added("Watch"))
    assert largest_gap(weights("two", "best"), weights("two")) > 1e-4
    for rank in (0, 1):
        assert largest_gap(torch.load(f"two/watch-{rank}.pt")["final"], weights("two", "best")) == 0
    assert largest_gap(weights("one", "best"), weights("two", "best")) < 1e-4
    pd.testing.assert_frame_equal(pd.read_csv("one/history.csv"), pd.read_csv("two/history.csv"), atol=1e-5)
    one, many = (
        pd.read_csv(f"{run}-log/lightning_logs/version_0/metrics.csv")["train_loss_step"].dropna()
        for run in ("one", "two")
    )
    assert many.tolist() == pytest.approx(one.tolist()[: len(many)], abs=1e-5)
    assert len(many) > 10
