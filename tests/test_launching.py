"""What depends on the launcher: SLURM's layouts of GPUs, and ranks that are threads of one process."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from jsonargparse import Namespace
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import EMAWeightAveraging
from lightning.pytorch.utilities import rank_zero_only

from giemsa.commands.trainer_hardware import hardware_settings
from giemsa.errors import UserError
from giemsa.lightning_modules import ImageClassifier
from giemsa.runtime import console
from giemsa.runtime.signals import handle_stop_signals, relay_to_threads
from giemsa.runtime.xla_strategies import RANK_OF_THREAD


def settings_for(**asked):
    defaults = dict.fromkeys(("plugins", "callbacks", "benchmark", "deterministic"))
    defaults |= {"devices": "auto", "num_nodes": 1, "strategy": "auto", "precision": "bf16-mixed"}
    return hardware_settings(Namespace(**defaults | asked), ImageClassifier(weights=None), on_login_node=False)


def on_two_threads(before, after):
    """Both ranks run `before`, and only then `after`."""
    barrier = threading.Barrier(2)

    def run(rank):
        before(rank)
        barrier.wait(10)
        return after(rank)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, (0, 1)))


def test_tasks_that_see_one_gpu_each_get_advice_that_is_then_accepted(monkeypatch):
    os.environ |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2"}
    monkeypatch.setattr(CUDAAccelerator, "auto_device_count", lambda: 1)
    with pytest.raises(UserError, match=r"--gpus-per-node=4, remove any --gpus-per-task .* --trainer.devices 4"):
        settings_for(accelerator="cuda", num_nodes=2)
    monkeypatch.setattr(CUDAAccelerator, "auto_device_count", lambda: 4)
    settings_for(accelerator="cuda", num_nodes=2, devices=4)["plugins"][0].validate_settings(4, 2)


def test_one_task_with_one_gpu_on_each_node_is_accepted(monkeypatch):
    os.environ |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2"}
    monkeypatch.setattr(CUDAAccelerator, "auto_device_count", lambda: 1)
    settings_for(accelerator="cuda", num_nodes=2)["plugins"][0].validate_settings(1, 2)


@pytest.mark.parametrize(
    ("asked", "variables", "advice"),
    [
        ({"precision": "16-mixed"}, {}, "no fp16"),
        ({"strategy": "ddp"}, {}, "leave --trainer.strategy out"),
        ({"callbacks": [EMAWeightAveraging()]}, {}, "Weight averaging does not work"),
        ({"num_nodes": 2}, {}, "pod slices"),
        ({}, {"XLA_USE_BF16": "1"}, "XLA_USE_BF16 would round the predictions"),
        ({}, {}, "No TPU was found"),
    ],
)
def test_what_cannot_work_on_a_tpu_is_refused(asked, variables, advice):
    os.environ |= variables
    with pytest.raises(UserError, match=advice):
        settings_for(accelerator="tpu", **asked)


def test_a_muted_rank_does_not_silence_the_first_in_its_process(capsys):
    console.mute(False)
    on_two_threads(lambda rank: console.mute(rank > 0), lambda rank: console.say(f"rank {rank}"))
    assert capsys.readouterr().out == "rank 0\n"


def test_only_the_first_of_two_ranks_in_a_process_logs(monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", RANK_OF_THREAD)
    assert on_two_threads(RANK_OF_THREAD.assign, rank_zero_only(lambda rank: "logged")) == ["logged", None]


def test_each_ranks_thread_is_told_of_a_signal_once():
    received, restorers = [], []
    on_two_threads(
        lambda rank: restorers.append(handle_stop_signals(lambda number, frame: received.append((rank, number)))),
        lambda rank: None,
    )
    restorers.append(handle_stop_signals(relay_to_threads))
    try:
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
    finally:
        for restore in restorers:
            restore()
    assert sorted(received) == [(0, signal.SIGINT), (1, signal.SIGINT)]


def test_outside_training_a_signal_ends_a_ranks_process():
    script = """
import signal, threading
from giemsa.runtime.signals import handle_stop_signals, relay_to_threads
handle_stop_signals(relay_to_threads)
rank = threading.Thread(target=lambda: handle_stop_signals(print)())
rank.start()
rank.join()
signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == -signal.SIGTERM
