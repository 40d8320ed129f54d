"""W&B runs offline here, or against a port of the test's own."""

import json
import os
import socket
import struct
from pathlib import Path

import pytest
import torch
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from tests.helpers import TINY, TINY_TABLE, callback, giemsa, spawn

pytestmark = pytest.mark.usefixtures("no_plots")
BLOCK = 32768


@pytest.fixture(autouse=True)
def offline(isolated):
    os.environ |= {"WANDB_MODE": "offline", "HOME": str(Path("home").absolute())}
    wandb.teardown()
    yield
    wandb.teardown()


@pytest.fixture
def command(cells):
    return ("fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", "run")


def records(run="run"):
    """From LevelDB-log chunks: a checksum, a length and a kind, where 1 is whole and 4 is the last part."""
    for path in sorted(Path(run).glob("wandb/offline-*/*.wandb")):
        content, position, pending = path.read_bytes(), 7, b""
        while position + 7 <= len(content):
            if (left := BLOCK - position % BLOCK) < 7:
                position += left
                continue
            _, length, kind = struct.unpack_from("<IHB", content, position)
            pending += content[position + 7 : position + 7 + length]
            position += 7 + length
            if kind in (1, 4):
                yield Record.FromString(pending)
                pending = b""


def history():
    rows = [record.history.item for record in records() if record.HasField("history")]
    return [{item.key or item.nested_key[0]: json.loads(item.value_json) for item in row} for row in rows]


def everything_logged():
    """All that `wandb sync` would read: the records, the media and the artifacts' files."""
    paths = [path for path in Path("run/wandb").glob("offline-*/files/**/*") if path.is_file()]
    paths += [Path(entry.local_path) for record in records() for entry in record.artifact.manifest.contents]
    return "\n".join([*map(str, records()), *map(str, paths), *(path.read_bytes().decode("latin-1") for path in paths)])


def test_offline_by_default_and_nothing_private(command, cells):
    del os.environ["WANDB_MODE"]
    # Were the default live, it would still reach only this port.
    with socket.create_server(("127.0.0.1", 0)) as server:
        os.environ["WANDB_BASE_URL"] = f"http://127.0.0.1:{server.getsockname()[1]}"
        done = spawn(*command, "--explanations.samples", 2, "--data.patient_pattern", "(SECRET)")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert f"wandb sync {next(Path('run/wandb').glob('offline-*'))}" in done.stdout
    keys = set().union(*history())
    assert {
        "val_loss",
        "test/roc_auc",
        "predictions",
        "plots/roc",
        "explanations/gradcam",
        "faithfulness_table",
    } <= keys
    logged = everything_logged()
    for private in ("S00", "_cell_0", str(cells), "manifest.csv", "SECRET"):
        assert private not in logged
    (model,) = [record.artifact for record in records() if record.artifact.type == "model"]
    assert torch.load(model.manifest.contents[0].local_path, weights_only=True)["giemsa"]["private"] == {}
    assert not list(Path("home").rglob("*wandb*"))


def test_private_things_are_logged_when_asked(command, cells):
    giemsa(*command, "--wandb.include_private", "true", "--trainer.max_epochs", 1)
    logged = everything_logged()
    assert "_cell_0" in logged
    assert str(cells) in logged


def test_a_clinics_rows_stay_out(table):
    giemsa("fit", *TINY_TABLE, "--data.path", table, "--explanations.samples", 2, "--run_dir", "run")
    keys = set().union(*history())
    assert {"models", "importance", "plots/permutation"} <= keys
    assert not any(key.startswith(("explanations/", "predictions")) for key in keys)
    assert "haemoglobin = " not in everything_logged()


def test_a_resumed_run_keeps_its_id_and_its_own_axis(command):
    with pytest.raises(SystemExit):
        giemsa(*command, *callback("SignalAt", epoch=2, batch=1))
    for folder in Path("run/wandb").glob("offline-*"):
        # Both attempts may start within one second.
        folder.rename(folder.with_name("offline-0"))
    giemsa(*command)
    assert len({record.run.run_id for record in records() if record.HasField("run")}) == 1
    assert [row["epoch"] for row in history() if "val_loss" in row] == [0, 1, 2, 3]
    assert {record.metric.step_metric for record in records() if record.metric.glob_name == "val_*"} == {"epoch"}


@pytest.mark.parametrize("key", [None, "0" * 40], ids=["no key", "a server that never answers"])
def test_going_live_never_prompts_or_blocks(command, key):
    del os.environ["WANDB_MODE"]
    os.environ.pop("WANDB_API_KEY", None)
    with socket.create_server(("127.0.0.1", 0)) as server:
        os.environ |= {"WANDB_BASE_URL": f"http://127.0.0.1:{server.getsockname()[1]}"} | (
            {"WANDB_API_KEY": key} if key else {}
        )
        output = giemsa(*command, "--wandb.mode", "online", "--wandb.timeout", 2, "--trainer.max_epochs", 1)
    assert "W&B logs offline" in output
    assert "test/accuracy" in set().union(*history())


def test_a_failure_in_wandb_loses_nothing(command, monkeypatch):
    monkeypatch.setattr(wandb.Run, "log", lambda *args: 1 / 0)
    assert "W&B failed" in giemsa(*command, "--trainer.max_epochs", 1)
    assert Path("run/report.html").exists()
