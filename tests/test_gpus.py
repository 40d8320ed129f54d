"""NVIDIA GPUs that torch sees: whether it can run them, and the settings that they get. All are simulated."""

import os
import warnings
from types import SimpleNamespace

import pytest
import torch

from giemsa.errors import UserError
from giemsa.runtime.hardware import require_usable
from tests.helpers import FORMAT_2, TINY, TINY_TABLE, best, giemsa, refusal
from tests.test_launching import settings_for

CAPABILITIES = {"Tesla V100": (7, 0), "A100": (8, 0), "RTX 4090": (8, 9), "Future": (14, 0)}
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120"]
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver."


@pytest.fixture
def install(monkeypatch):
    """As under Lightning, torch counts the GPUs without starting CUDA, and fails only when it does."""

    def gpus(*names, failure=None, kernels=CUDA_13):
        def count():
            return 0 if os.environ.get("CUDA_VISIBLE_DEVICES") == "" else len(names)

        def start():
            if failure:
                raise RuntimeError(failure)
            warnings.warn("Found a GPU that this build may not support.", stacklevel=1)

        def properties(device=None):
            start()
            name = names[getattr(device, "index", device) or 0]
            return SimpleNamespace(name=name, major=CAPABILITIES[name][0], minor=CAPABILITIES[name][1])

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "device_count", count)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count() > 0)
        monkeypatch.setattr(torch.cuda, "_lazy_init", start)
        monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: kernels)
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)

    return gpus


@pytest.mark.parametrize("command", ["fit", "validate", "test", "predict", "explain", "diagnose"])
@pytest.mark.parametrize(
    ("gpu", "failure", "cause"),
    [
        ("Tesla V100", None, "has no code for the Tesla V100, whose compute capability is 7.0"),
        ("A100", OLD_DRIVER, "the NVIDIA driver is too old for it"),
    ],
    ids=["old GPU", "old driver"],
)
def test_a_gpu_that_torch_cannot_run_gets_one_message(install, cells, command, gpu, failure, cause):
    install(gpu, failure=failure)
    start = TINY if command == "fit" else ("--ckpt_path", best(FORMAT_2 / "cells"))
    data = () if command == "validate" else ("--data.path", cells / "manifest.csv")
    (message,) = refusal(command, *start, *data, "--trainer.accelerator", "auto").splitlines()
    assert all(part in message for part in ("CUDA 13.0", cause, "docs/install.md", "--trainer.accelerator cpu"))


def test_any_other_failure_of_cuda_is_quoted(install):
    install("A100", failure="Error 803: system has unsupported display driver / cuda driver combination\nMore.")
    with pytest.raises(UserError, match=r"CUDA does not start \(Error 803: .* combination\)"):
        require_usable(torch.device("cuda"))
    require_usable(torch.device("cpu"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("gpu", "kernels", "runs"),
    [
        ("A100", CUDA_13, True),
        ("RTX 4090", CUDA_13, True),
        ("A100", ["sm_86", "compute_86"], False),
        ("Future", CUDA_13, False),
        ("Future", [*CUDA_13, "compute_120"], True),
        ("Tesla V100", ["gfx90a"], True),
    ],
)
def test_code_runs_on_later_gpus_of_its_generation_and_ptx_on_all_later_ones(install, gpu, kernels, runs):
    install(gpu, kernels=kernels)
    if runs:
        require_usable(torch.device("cuda"))
    else:
        with pytest.raises(UserError, match="has no code for"):
            require_usable(torch.device("cuda"))


def test_only_the_chosen_gpus_must_work(install):
    install("Tesla V100", "A100")
    assert settings_for(accelerator="cuda", devices=[1])["benchmark"]
    with pytest.raises(UserError, match="Tesla V100"):
        settings_for(accelerator="cuda", devices="auto")


def test_a_strategy_that_forks_does_not_start_cuda(install):
    install("A100", failure="CUDA was started")
    assert settings_for(accelerator="cuda", strategy="ddp_fork")["benchmark"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
def test_the_cpu_works_beside_a_driver_that_is_too_old(install, cells, table):
    install("A100", failure=OLD_DRIVER)
    images = (*TINY, "--data.path", cells / "manifest.csv", "--trainer.max_epochs", 1)
    assert "Report:" in giemsa("fit", *images, "--trainer.accelerator", "cpu", "--run_dir", "images")
    install("A100", failure=OLD_DRIVER)
    assert "Report:" in giemsa("fit", *TINY_TABLE, "--data.path", table, "--run_dir", "table")


def test_check_names_the_cause_and_goes_on_since_the_job_may_get_another_gpu(install, cells):
    install("A100", failure=OLD_DRIVER)
    output = giemsa("check", *TINY, "--data.path", cells / "manifest.csv", "--trainer.accelerator", "auto")
    assert "the NVIDIA driver is too old" in output
    assert "Ready" in output


@pytest.mark.parametrize(
    ("asked", "expected"),
    [({}, True), ({"benchmark": False}, False), ({"deterministic": True}, False), ({"benchmark": True}, True)],
)
def test_cudnn_looks_for_its_fastest_algorithms_unless_told_otherwise(install, asked, expected):
    install("A100")
    assert settings_for(accelerator="cuda", **asked)["benchmark"] is expected
