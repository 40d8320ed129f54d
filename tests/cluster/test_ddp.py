"""Several gloo ranks on the CPU, and kill -9."""

import json
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch

from tests.helpers import (
    COMMAND,
    TINY,
    assert_same_run,
    best,
    callback,
    giemsa,
    largest_gap,
    predictions,
    read_json,
    spawn,
    weights,
)

pytestmark = pytest.mark.usefixtures("no_plots")
EXACT = ("--model.dropout", 0, "--finetuning.freeze_batchnorm", "true", "--data.batch_size", 15)


@pytest.fixture
def command(cells):
    return ("fit", *TINY, "--data.path", cells / "manifest.csv", *EXACT)


def test_two_ranks_with_a_cache_and_a_resume_match_one_process_without(command):
    giemsa(*command, "--finetuning.feature_cache", "false", "--run_dir", "one")
    os.environ["GIEMSA_CACHE"] = "cold"
    two = (*command, "--trainer.devices", 2, "--run_dir", "two", *callback("Record"))
    # Only the second rank gets the signal.
    signalled = [*two, *callback("SignalAt", epoch=2, batch=1, name="SIGUSR1", rank=1)]
    stopped = subprocess.run([*COMMAND, *map(str, signalled)], capture_output=True, text=True, timeout=200)
    assert "Stopped by SIGUSR1" in stopped.stderr, stopped.stderr
    assert "global batch size 15" in stopped.stdout
    assert stopped.stdout.count("Feature cache: on") == 2

    # Explaining outlasts the process group's timeout.
    Path("sleep").write_text("32")
    strategy = {"class_path": "tests.probes.ImpatientDDP"}
    slow = ("--explanations.samples", 1, "--explanations.methods", '[{"class_path": "tests.probes.Trouble"}]')
    spawn(*two, *slow, "--trainer.strategy", json.dumps(strategy))
    assert Path("two/explanations/case-001-trouble.png").exists()

    first, second = (torch.load(f"two/record-{rank}.pt") for rank in (0, 1))
    name = "network.backbone.layer2.0.conv1.weight"
    assert not first["states"][0][name].equal(first["states"][-1][name])
    assert largest_gap(first["states"][-1], second["states"][-1]) == 0
    assert largest_gap(weights("one"), weights("two")) < 1e-4
    pd.testing.assert_frame_equal(pd.read_csv("one/history.csv"), pd.read_csv("two/history.csv"), atol=1e-5)
    last_epoch = [row for record in (first, second) for epoch, row in record["rows"] if epoch == 3]
    assert sorted(last_epoch) == pd.read_csv("two/splits.csv").query("split == 'train'").index.tolist()


@pytest.mark.parametrize("ranks", [2, 3])
def test_each_sample_counts_once_on_any_number_of_ranks(tiny_run, other_cells, ranks):
    manifest = pd.read_csv(other_cells)[:43]
    manifest.assign(path=[other_cells.parent / name for name in manifest["path"]]).to_csv("list.csv", index=False)
    flags = ("test", "--ckpt_path", best(tiny_run), "--data.path", "list.csv")
    giemsa(*flags, "--run_dir", "one")
    spawn(*flags, "--trainer.accelerator", "cpu", "--trainer.devices", ranks, "--run_dir", "many")
    pd.testing.assert_frame_equal(predictions("one"), predictions("many"), atol=1e-6)
    one, many = (pd.json_normalize(read_json(run, "metrics.json")) for run in ("one", "many"))
    pd.testing.assert_frame_equal(one, many, atol=1e-6)
    assert many["test.n"][0] == 43


def test_a_killed_job_does_not_block_its_folder(cells, tiny_run):
    flags = ("fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", "run", "--checkpoints.every_minutes", 0)
    kill = callback("SignalAt", epoch=2, batch=3, name="SIGKILL")
    assert subprocess.run([*COMMAND, *map(str, (*flags, *kill))], capture_output=True, timeout=200).returncode == -9
    assert "Resuming" in giemsa(*flags)
    assert_same_run("run", tiny_run)
