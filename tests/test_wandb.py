"""W&B runs offline here, or against a port of the test's own."""

import os
import socket
from pathlib import Path

import pytest
import wandb

from giemsa.datamodules.fields.drawn_patients import draw_patients
from tests.helpers import TINY, TINY_TABLE, best, callback, giemsa, read_json, spawn
from tests.wandb_records import everything_logged, history, models, records, run_records

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(autouse=True)
def offline(isolated):
    os.environ |= {"WANDB_MODE": "offline", "HOME": str(Path("home").absolute())}
    wandb.teardown()
    yield
    wandb.teardown()


@pytest.fixture
def command(cells):
    return ("fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", "run")


@pytest.mark.slow
def test_offline_by_default_and_nothing_private(command, cells):
    del os.environ["WANDB_MODE"]
    # Were the default live, it would still reach only this port.
    with socket.create_server(("127.0.0.1", 0)) as server:
        os.environ["WANDB_BASE_URL"] = f"http://127.0.0.1:{server.getsockname()[1]}"
        done = spawn(*command, "--explanations.samples", 2, "--data.patient_pattern", "(SECRET)")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert f"wandb sync --include-online {next(Path('run/wandb').glob('offline-*')).name})" in done.stdout
    keys = set().union(*history())
    assert {
        "val_loss",
        "test/roc_auc",
        "metrics",
        "predictions",
        "plots/roc",
        "explanations/gradcam",
        "faithfulness_table",
    } <= keys
    logged = everything_logged()
    for private in ("S00", "_cell_0", str(cells), "manifest.csv", "SECRET"):
        assert private not in logged
    assert [model["private"] for model in models()] == [{}]
    assert "faithfulness" in {item.key for record in records() for item in record.summary.update}
    table = read_json(next(Path("run/wandb").glob("offline-*/files/media/table/metrics_*")))
    assert table["columns"] == ["split", "metric", "value", "low", "high"]
    assert ["test", "roc_auc", *read_json("run/metrics.json")["test"]["roc_auc"].values()] in table["data"]
    assert not list(Path("home").rglob("*wandb*"))


@pytest.mark.slow
def test_private_things_are_logged_when_asked(command, cells):
    giemsa(*command, "--wandb.include_private", "true", "--trainer.max_epochs", 1, "--explanations.samples", 1)
    (captions,) = [row["explanations/gradcam"]["captions"] for row in history() if "explanations/gradcam" in row]
    assert "_cell_0" in captions[0]
    logged = everything_logged()
    assert "_cell_0" in logged
    assert str(cells) in logged


@pytest.mark.slow
def test_a_clinics_rows_stay_out(table):
    giemsa("fit", *TINY_TABLE, "--data.path", table, "--explanations.samples", 2, "--run_dir", "run")
    keys = set().union(*history())
    assert {"models", "importance", "plots/permutation"} <= keys
    assert not any(key.startswith(("explanations/", "predictions")) for key in keys)
    assert "haemoglobin = " not in everything_logged()


@pytest.mark.slow
def test_a_resumed_run_keeps_its_id_and_its_own_axis(command):
    with pytest.raises(SystemExit):
        giemsa(*command, *callback("SignalAt", epoch=2, batch=1))
    giemsa(*command)
    assert len({run.run_id for run in run_records()}) == 1
    assert [row["epoch"] for row in history() if "val_loss" in row] == [0, 1, 2, 3]
    assert {record.metric.step_metric for record in records() if record.metric.glob_name == "val_*"} == {"epoch"}


@pytest.mark.parametrize("key", [None, "0" * 40], ids=["no key", "a server that never answers"])
@pytest.mark.slow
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


@pytest.mark.slow
def test_a_failure_in_wandb_loses_nothing(command, monkeypatch):
    monkeypatch.setattr(wandb.Run, "log", lambda *args: 1 / 0)
    assert "W&B failed" in giemsa(*command, "--trainer.max_epochs", 1)
    assert Path("run/report.html").exists()


def test_diagnose_logs_only_totals(tiny_run):
    for folder in ("SECRET-photos", "SECRET-healthy"):
        draw_patients(Path(folder), {f"{folder}-patient": 0}, fields=1, seed=len(folder), size=(640, 512))
    flags = ("--data.path", "SECRET-photos", "--data.controls", "SECRET-healthy", "--run_dir", "run")
    giemsa("diagnose", "--ckpt_path", best(tiny_run), *flags)
    assert "totals/red_cells" in set().union(*history())
    assert "SECRET" not in everything_logged()
    assert not list(Path("run/wandb").rglob("*.jpg"))
