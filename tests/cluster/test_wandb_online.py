"""The real W&B client against a stand-in server, in a network namespace that has only loopback."""

import ctypes
import io
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from threading import Thread

import pandas as pd
import pytest
import torch
import wandb

from tests.cluster.wandb_server import Server
from tests.helpers import COMMAND, ROOT, TINY, callback, giemsa, read_json, spawn
from tests.toy_job import DotFinder
from tests.wandb_probes import TOY

pytestmark = pytest.mark.usefixtures("no_plots")
FIT = ("fit", *TOY, "--trainer.max_epochs", 4, "--run_dir", "ward 7")
ONLINE = ("--wandb.mode", "online")


def enter_network(namespace):
    """For this thread, and the threads and processes that it starts."""
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


@pytest.fixture
def server(offline, isolated):
    with Path("/proc/self/ns/net").open() as outside, Path(offline[1].removeprefix("--net=")).open() as inside:
        enter_network(inside)
        try:
            with Server() as server:
                Thread(target=server.serve_forever, daemon=True).start()
                del os.environ["WANDB_MODE"]
                os.environ |= {
                    "WANDB_BASE_URL": server.url,
                    "WANDB_API_KEY": "0" * 40,
                    "WANDB__FILE_STREAM_TRANSMIT_INTERVAL": "1",
                    "HOME": str(Path("home").absolute()),
                    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
                }
                wandb.teardown()
                yield server
                wandb.teardown()
                server.shutdown()
        finally:
            enter_network(outside)


@pytest.fixture
def outage(server, monkeypatch):
    """The server goes down in the second epoch, once it has the rows of the first."""

    def go_down(model):
        if model.current_epoch == 1:
            deadline = time.monotonic() + 30
            while not any(run.lines for run in server.runs.values()):
                assert time.monotonic() < deadline
                time.sleep(0.05)
            server.is_down, server.down_since = True, time.monotonic()

    monkeypatch.setattr(DotFinder, "on_train_epoch_start", go_down)


def run_printed_command(output):
    (command,) = re.findall(r"To send [^:]*: (.*)", output)
    Path("elsewhere").mkdir(exist_ok=True)
    done = subprocess.run(command, shell=True, cwd="elsewhere", capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def stop_in_the_third_epoch(*flags):
    """The command that goes on from there."""
    command = (*FIT, *flags, *callback("SignalAt", epoch=2, batch=0), "--data.batch_size", 16)
    with pytest.raises(SystemExit):
        giemsa(*command)
    return command


def models(server):
    names = [name for name in server.committed if server.artifacts[name]["artifactTypeName"] == "model"]
    return [torch.load(io.BytesIO(server.uploads[f"{name}/model.ckpt"]), weights_only=True) for name in names]


def assert_whole_run(server):
    ((name, run),) = server.runs.items()
    assert run.history == sorted(run.history, key=lambda row: row["_step"])
    curve = [(row["epoch"], pytest.approx(row["val_hits"])) for row in run.history if "val_hits" in row]
    assert curve == list(enumerate(pd.read_csv("ward 7/history.csv")["val_hits"]))
    assert len(curve) == 4
    assert run.exit_code == 0
    assert "test/dot_precision" in run.summary
    for media in ("metrics", "plots/shared"):
        assert server.uploads[f"{name}/{run.summary[media]['path']}"]
    assert any(b"dot_precision" in server.uploads.get(f"{name}/metrics.table.json", b"") for name in server.committed)
    assert [model["giemsa"]["private"] for model in models(server)] == [{}]
    assert_nothing_private_was_sent(server, "ward 7", "SECRET", "strip-")


def assert_nothing_private_was_sent(server, *names):
    sent = b"\n".join(server.received)
    paths = (Path.cwd().parent, Path.cwd().name, ROOT, sys.prefix, Path(sys.argv[0]).resolve())
    assert [text for text in (*map(str, paths), *names) if text.encode() in sent] == []
    # Bytes of weights and pictures can spell a short name by chance.
    texts = b"\n".join(request for request in server.received if request.isascii()).decode()
    assert not re.search(rf"\b{re.escape(socket.gethostname())}\b", texts)
    assert {run.fields["program"] for run in server.runs.values()} == {"giemsa"}


def test_a_whole_run_with_a_users_logger_sends_nothing_private(server, cells):
    def piece(name, **arguments):
        return json.dumps({"class_path": name, "init_args": arguments})

    output = giemsa(
        *("fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", "ward 7", *ONLINE),
        *("--trainer.max_epochs", 2, "--explanations.samples", 1, "--wandb.tags", "[baseline]"),
        *("--data.patient_pattern", "(SECRET)"),
        *("--trainer.logger", piece("WandbLogger", project="mine", log_model=True)),
        *("--trainer.profiler", piece("SimpleProfiler", dirpath="SECRET-profile", filename="SECRET-name")),
        *("--trainer.callbacks+", piece("ModelCheckpoint", dirpath="SECRET-models", filename="SECRET-name")),
        *("--trainer.callbacks+", piece("tests.wandb_probes.UsesTheRun", out="SECRET", watched=["SECRET"])),
    )
    assert "W&B" not in output
    (run,) = server.runs.values()
    assert (run.fields["project"], run.fields["tags"], run.exit_code) == ("mine", ["baseline"], 0)
    assert run.config["trainer"]["max_epochs"] == 2
    assert run.config["model"]["init_args"]["backbone"] == "resnet10t"
    assert run.summary["test/roc_auc"] == read_json("ward 7/metrics.json")["test"]["roc_auc"]["value"]
    assert {"val_loss", "own_table", "own_figure", "predictions", "explanations/gradcam"} <= run.summary.keys()
    assert [model["giemsa"]["private"] for model in models(server)] == [{}, {}]
    manifest = pd.read_csv(cells / "manifest.csv")
    files = [Path(path).stem for path in manifest["path"]]
    assert_nothing_private_was_sent(server, "ward 7", "SECRET", "manifest.csv", *files)
    texts = b"\n".join(request for request in server.received if request.isascii()).decode()
    assert not re.search(rf"\b({'|'.join(set(manifest['patient']))})\b", texts)


def test_after_an_outage_the_printed_command_delivers_the_whole_run(server, outage):
    output = giemsa(*FIT, *ONLINE, "--wandb.timeout", 1.5)
    assert time.monotonic() - server.down_since < 6 * 1.5 + 10
    assert "W&B did not answer" in output
    assert not server.committed
    server.is_down = False
    run_printed_command(output)
    assert_whole_run(server)


def test_a_requeued_run_goes_on_as_the_same_run(server):
    assert "W&B" not in giemsa(*stop_in_the_third_epoch(*ONLINE))
    assert_whole_run(server)


def test_a_job_that_is_stopped_in_an_outage_leaves_soon_and_its_rest_keeps_the_order(server, outage):
    command = stop_in_the_third_epoch(*ONLINE, "--wandb.timeout", 2)
    assert time.monotonic() - server.down_since < 6 * 2
    server.is_down = False
    output = giemsa(*command)
    assert "an earlier part of this run has not been sent" in output
    run_printed_command(output)
    assert_whole_run(server)


def test_a_resumed_offline_run_is_sent_as_one_set_of_curves(server):
    output = giemsa(*stop_in_the_third_epoch())
    assert not server.received
    run_printed_command(output)
    assert_whole_run(server)


def test_only_the_first_rank_logs(server):
    spawn(*FIT, *ONLINE, "--trainer.devices", 2)
    assert len(list(Path("ward 7/wandb").glob("*run-*"))) == 1
    assert_whole_run(server)


def test_the_agent_runs_a_trial_with_a_null_parameter(server):
    server.sweep = {"command": [*COMMAND, *map(str, FIT), *ONLINE, "${args}"]}
    parameters = {"data.batch_size": {"value": 8}, "trainer.gradient_clip_val": {"value": None}}
    server.trials = [{"type": "run", "run_id": "first", "program": "", "args": parameters}]
    done = spawn("agent", "--count", 1, "lab/study/sweep", command=["wandb"])
    assert "first" in server.runs, done.stdout + done.stderr
    run = server.runs["first"]
    assert (run.fields["sweep"], run.fields["project"], run.exit_code) == ("sweep", "study", 0)
    assert (run.config["data"]["init_args"]["batch_size"], run.config["trainer"]["gradient_clip_val"]) == (8, None)
    assert "test/dot_precision" in run.summary
    assert Path("ward 7/trial-first/report.html").exists()
