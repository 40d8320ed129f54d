"""Real torch-xla on its CPU device. No TPU is involved."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest
import torch

from giemsa.datamodules.images.synthetic import draw_cells
from tests.drawn_laboratory import TINY_FIELDS
from tests.helpers import FORMAT_2, ROOT, TINY, best, callback, giemsa, largest_gap, predictions, read_json, weights

PYTHON = ROOT / ".venv-tpu" / "bin" / "python"
pytestmark = [
    pytest.mark.usefixtures("no_plots"),
    pytest.mark.skipif(not PYTHON.exists(), reason="needs the environment that make test-cluster builds"),
]
# Without the last two, looking for a TPU would ask a cloud metadata address.
ON_THE_CPU = {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": "v4-8"}
STAGES = '[{"epochs": 2, "lr": 0.001}, {"epochs": 1, "lr": 0.0002, "unfreeze": ["layer2"], "schedule": "one_cycle"}]'
SECONDS = 600


@pytest.fixture(scope="module")
def few_cells(shared):
    folder = shared("few-cells", lambda folder: draw_cells(folder, patients=7, cells_per_patient=4, seed=1))
    return ("--data.path", folder / "manifest.csv", "--data.batch_size", 6)


@pytest.fixture
def tpu_vm(offline):
    """Starts the shipped script in a process group of its own, with the usual limit on open files."""
    Path("giemsa").write_text(
        f'#!/bin/sh\nulimit -n 1024\nexec "{PYTHON}" "{Path(__file__).with_name("xla_main.py")}" "$@"\n'
    )
    Path("giemsa").chmod(0o755)

    @contextmanager
    def started(*flags, ranks):
        command = [*offline, "bash", ROOT / "slurm/tpu_vm.sh", *flags, "--run_dir", "xla"]
        environment = os.environ | ON_THE_CPU | {"RANKS": str(ranks), "PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
        with Path("output").open("w") as output:
            job = subprocess.Popen(
                list(map(str, command)), env=environment, stdout=output, stderr=output, start_new_session=True
            )
        try:
            yield job
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
            job.wait()

    return started


def probe(name, **arguments):
    return (
        "--trainer.callbacks+",
        json.dumps({"class_path": f"tests.cluster.xla_probes.{name}", "init_args": arguments}),
    )


# A save changes which small graphs are pending, so it must not depend on the clock.
COUNTED = (*probe("Counters"), "--checkpoints.every_minutes", 0)


def output_of(job, status=0):
    assert job.wait(SECONDS) == status, Path("output").read_text()
    return Path("output").read_text()


def wait_for(path, job):
    deadline = time.monotonic() + SECONDS
    while not Path(path).exists():
        assert job.poll() is None, Path("output").read_text()
        assert time.monotonic() < deadline
        time.sleep(0.1)


def assert_ranks_end():
    def is_running(rank):
        with suppress(FileNotFoundError, ProcessLookupError):
            return "zombie" not in Path("/proc", Path(f"pid-{rank}").read_text(), "status").read_text()

    assert Path("pid-0").read_text() != Path("pid-1").read_text()
    deadline = time.monotonic() + 20
    while is_running(0) or is_running(1):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def assert_stays_on_the_device(rank):
    counted = read_json(f"xla/counters-{rank}.json")
    # That one is how XLA counts the reading of a number, such as an epoch's loss.
    assert counted["fallbacks"].keys() <= {"aten::_local_scalar_dense"}
    assert counted["reads_in_steps"] == 0
    _, second_epoch, *later = counted["compilations"]
    assert second_epoch > 0
    assert set(later) == {second_epoch}, counted


def assert_predicts_as_a_cpu():
    assert read_json("xla/counters-0.json")["products"]["prediction"] == ["f32 highest"]
    # This process has no torch-xla.
    giemsa("test", "--ckpt_path", best("xla"), "--explanations.samples", 0, "--run_dir", "again")
    expected = predictions("xla").query("split == 'test'").reset_index(drop=True)
    pd.testing.assert_frame_equal(predictions("again"), expected, atol=1e-4)


def test_the_cells_preset_on_two_ranks_equals_one_process_on_the_whole_batch(tpu_vm, few_cells):
    flags = ("--config", "cells", *few_cells, "--model.weights", "none")
    # XLA has other random numbers than a CPU, so dropout would differ.
    flags += ("--model.dropout", 0, "--explanations.samples", 0, *probe("FirstStep"))
    with tpu_vm(*flags, *COUNTED, ranks=2) as job:
        output = output_of(job)
    assert "on 2 × xla, 32-true" in output
    assert output.count("Epoch 6/6, stage 1") == 1
    giemsa("fit", *flags, "--trainer.accelerator", "cpu", "--trainer.precision", "32-true", "--run_dir", "cpu")

    whole, first, second = map(torch.load, ("cpu/first-step-0.pt", "xla/first-step-0.pt", "xla/first-step-1.pt"))
    assert largest_gap(first, second) == 0
    assert whole["network.backbone.bn1.running_mean"].abs().max() > 0.01
    for name, expected in whole.items():
        # Rounding puts a few activations on the other side of a ReLU, and each moves the gradients by about 0.5%.
        tolerance = 1e-4 if "running_" in name else 0.03
        assert (first[name] - expected).double().norm() <= tolerance * expected.double().norm(), name
    for rank in (0, 1):
        assert_stays_on_the_device(rank)
    assert_predicts_as_a_cpu()


def test_one_core_trains_in_bf16_and_predicts_in_fp32(tpu_vm, few_cells):
    flags = (
        *TINY,
        *few_cells,
        "--finetuning.stages",
        "[{epochs: 5, lr: 0.001, schedule: one_cycle, unfreeze: [layer2]}]",
    )
    with tpu_vm(*flags, "--trainer.precision", "bf16-mixed", *COUNTED, ranks=1) as job:
        assert "on 1 × xla, bf16-mixed" in output_of(job)
    assert "bf16 highest" in read_json("xla/counters-0.json")["products"]["training"]
    assert {tensor.dtype for tensor in weights("xla").values()} == {torch.float32, torch.int64}
    assert_stays_on_the_device(0)
    assert_predicts_as_a_cpu()


def test_ctrl_c_and_sigterm_save_and_both_stages_resume_to_the_cpus_result(tpu_vm, few_cells):
    flags = (*TINY, *few_cells, "--finetuning.stages", STAGES, "--model.dropout", 0)
    flags += ("--finetuning.freeze_batchnorm", "true", "--explanations.samples", 1)
    giemsa("fit", *flags, "--run_dir", "cpu")
    flags += probe("Noise")
    # A terminal signals the whole group, and `kill` the command alone.
    for epoch, send, number in ((0, os.killpg, signal.SIGINT), (1, os.kill, signal.SIGTERM)):
        with tpu_vm(*flags, *callback("WaitAt", epoch=epoch), ranks=2) as job:
            wait_for("xla/waiting", job)
            send(job.pid, number)
            time.sleep(2)
            Path("xla/go").touch()
            output = output_of(job, 128 + number)
        assert f"Stopped by {number.name}" in output
        assert "Traceback" not in output
        assert torch.load("xla/checkpoints/last.ckpt")["global_step"] == len(Path("xla/noise-0").read_text().split())
        for mark in ("waiting", "go"):
            Path("xla", mark).unlink()
    with tpu_vm(*flags, *callback("Record"), ranks=2) as job:
        assert "Resuming" in output_of(job)

    assert largest_gap(weights("cpu"), weights("xla")) < 1e-4
    pd.testing.assert_frame_equal(pd.read_csv("cpu/history.csv"), pd.read_csv("xla/history.csv"), atol=1e-4)
    pd.testing.assert_frame_equal(predictions("cpu"), predictions("xla"), atol=1e-2)
    start, *_, end = torch.load("xla/record-0.pt")["states"]
    assert all(start[name].equal(end[name]) for name in start if "running_" in name or "layer1" in name)
    assert largest_gap(end, torch.load("xla/record-1.pt")["states"][-1]) == 0
    assert Path("xla/explanations/case-001-shap.png").exists()
    # No rank repeats the other's random numbers, nor its own after a resume.
    noise = [number for rank in (0, 1) for number in Path(f"xla/noise-{rank}").read_text().split()]
    assert len(set(noise)) == len(noise) == 2 * torch.load("xla/checkpoints/last.ckpt")["global_step"]


def test_one_ranks_error_ends_the_other_with_its_message_under_a_backbone_of_1200_tensors(tpu_vm, few_cells):
    large = (
        "--model.backbone",
        "densenet201",
        "--model.drop_layers",
        "[]",
        "--finetuning.stages",
        "[{epochs: 1, lr: 0.1}]",
    )
    with tpu_vm(*TINY, *few_cells, *large, *probe("Mishap", kind="error"), ranks=2) as job:
        output = output_of(job, 1)
        assert_ranks_end()
    assert output.endswith("giemsa: The second rank has lost its disk.\n")
    assert "Traceback" not in output


def test_a_killed_rank_ends_the_other(tpu_vm, few_cells):
    with tpu_vm(*TINY, *few_cells, *probe("Mishap", kind="death"), ranks=2) as job:
        assert "killed by SIGKILL" in output_of(job, 1)
        assert_ranks_end()


def test_the_ranks_of_a_killed_command_end_too(tpu_vm, few_cells):
    with tpu_vm(*TINY, *few_cells, *probe("Mishap", kind="hang"), ranks=2) as job:
        wait_for("waiting", job)
        job.kill()
        assert_ranks_end()


def test_whole_fields_are_trained_and_scored_as_a_cpu_scores_them(tpu_vm):
    flags = (*TINY_FIELDS, "--data.path", FORMAT_2 / "data/thin", "--data.cells_per_epoch", 64)
    flags += ("--model.augmentation.camera", 0.5)
    flags += ("--finetuning.stages", "[{epochs: 2, lr: 4.0e-3, unfreeze: all}]")
    with tpu_vm(*flags, ranks=2) as job:
        assert "on 2 × xla" in output_of(job)
    giemsa("test", "--ckpt_path", best("xla"), "--run_dir", "again")
    expected = predictions("xla").query("split == 'test'").reset_index(drop=True)
    assert expected["found"].all()
    pd.testing.assert_frame_equal(predictions("again"), expected, atol=1e-3)
