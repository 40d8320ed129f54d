"""The trainer's settings that follow from the model, the devices and the launcher."""

import os
from typing import Any

import torch
from jsonargparse import Namespace
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator, XLAAccelerator
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import Strategy

from giemsa.errors import UserError
from giemsa.lightning_modules.base import Model
from giemsa.runs import slurm
from giemsa.runtime import hardware
from giemsa.runtime.console import say
from giemsa.runtime.xla_strategies import SingleTpuStrategy, TpuPrecision, TpuStrategy

_PLACEMENT = ("accelerator", "devices", "num_nodes")
_PRECISIONS = ("32", "32-true", "16", "16-mixed", "bf16", "bf16-mixed")
_XLA_ROUNDING_VARIABLES = ("XLA_USE_BF16", "XLA_DOWNCAST_BF16")


def hardware_settings(asked: Namespace, model: Model, on_login_node: bool) -> dict[str, Any]:
    """What replaces or completes the user's settings. A login node lacks the job's devices."""
    needs = model.trainer_arguments
    _refuse_against_needs(asked, model)
    asked = asked.clone().update(Namespace(**needs))
    if asked.precision is not None and str(asked.precision) not in _PRECISIONS:
        raise UserError(f"--trainer.precision {asked.precision} is not supported. Use 32-true, bf16-mixed or 16-mixed.")
    device_type = _device_type(asked.accelerator)
    if on_login_node:
        if (fault := _hide_unusable_gpus()) and device_type == "cuda":
            say(f"If the job runs on this machine, it will stop. {fault}")
        one_cpu = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto", "precision": "32-true"}
        return {**needs, **one_cpu, "plugins": [LightningEnvironment()], "sync_batchnorm": False}
    plugins = as_list(asked.plugins)
    if device_type != "xla" and slurm.in_job() and not any(isinstance(one, ClusterEnvironment) for one in plugins):
        if device_type == "cuda":
            slurm.require_all_gpus_visible(CUDAAccelerator.auto_device_count())
        slurm.fill_in_tasks_per_node()
        plugins = [*plugins, SLURMEnvironment(auto_requeue=False) if slurm.tasks() > 1 else LightningEnvironment()]
    # A process that has started CUDA cannot fork its ranks.
    if not str(asked.strategy).startswith(("ddp_fork", "ddp_notebook")):
        if device_type == "cuda":
            _require_usable_gpus(asked.devices)
        elif device_type == "cpu":
            _hide_unusable_gpus()
    precision = asked.precision or hardware.best_precision(device_type)
    benchmark = (device_type == "cuda" and not asked.deterministic) if asked.benchmark is None else asked.benchmark
    settings = {**needs, "precision": precision, "plugins": plugins, "benchmark": benchmark}
    if device_type == "xla":
        # XLA forks its ranks, and OpenMP hangs in the child of a process that has used its threads.
        torch.set_num_threads(1)
        settings["strategy"] = _xla_strategy(asked, str(precision))
    # Scoring is in true fp32, so that it agrees with a CPU; training has mixed precision for speed.
    hardware.use_true_fp32(device_type)
    return settings


def _refuse_against_needs(asked: Namespace, model: Model) -> None:
    """The model's own trainer settings win, so asking for others would have no effect."""
    needs = model.trainer_arguments
    for name, needed in needs.items():
        # `32` is short for `32-true`.
        agrees = str(asked.get(name)) in (str(needed), str(needed).removesuffix("-true"))
        if name in _PLACEMENT and not agrees and asked[name] != "auto":
            raise UserError(model.trainer_arguments_reason)
        if name in ("max_epochs", "precision") and not agrees and asked[name] not in (None, -1):
            raise UserError(f"{type(model).__name__} works only with --trainer.{name} {needed}. Leave it out.")
    if needs.get("devices") == 1 and slurm.tasks() > 1:
        raise UserError(f"{model.trainer_arguments_reason} Ask SLURM for one task with several CPUs.")


def _require_usable_gpus(devices: Any) -> None:
    # Lightning itself says so if there is none.
    if CUDAAccelerator.is_available():
        for index in CUDAAccelerator.parse_devices(-1 if devices == "auto" else devices) or ():
            hardware.require_usable(torch.device("cuda", index))


def _hide_unusable_gpus() -> UserError | None:
    """Even for the CPU, Lightning starts CUDA to save its random state. Returns what is wrong with the GPUs."""
    try:
        _require_usable_gpus(1)
    except UserError as fault:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return fault
    return None


def _xla_strategy(asked: Namespace, precision: str) -> Strategy:
    if asked.strategy not in ("auto", "xla"):
        raise UserError("On a TPU, leave --trainer.strategy out: only giemsa's own saves and stops for a signal.")
    if asked.num_nodes > 1:
        raise UserError("TPU pod slices are not supported. Use one TPU VM, and leave --trainer.num_nodes out.")
    if any(isinstance(callback, WeightAveraging) for callback in as_list(asked.callbacks)):
        # torch-xla 2.9 fails on a deleted buffer once there is an average.
        raise UserError("Weight averaging does not work on a TPU. Leave its callback out.")
    if precision.startswith("16"):
        raise UserError("A TPU has no fp16. Use --trainer.precision bf16-mixed or 32-true.")
    for name in _XLA_ROUNDING_VARIABLES:
        if os.environ.get(name, "0").lower() not in ("", "0", "false"):
            raise UserError(f"{name} would round the predictions too. Unset it; use --trainer.precision bf16-mixed.")
    if not XLAAccelerator.is_available():
        raise UserError("No TPU was found. On a TPU VM, install giemsa's tpu extra and libtpu.")
    count = XLAAccelerator.auto_device_count() if asked.devices == "auto" else asked.devices
    first, *others = XLAAccelerator.get_parallel_devices(count)
    plugin = TpuPrecision("bf16-mixed" if precision.startswith("bf16") else "32-true")
    return TpuStrategy(precision_plugin=plugin) if others else SingleTpuStrategy(first, precision_plugin=plugin)


def as_list(setting: Any) -> list[Any]:
    """The trainer takes its callbacks and plugins as a list, as one by itself, or as None."""
    if isinstance(setting, list):
        return setting
    return [] if setting is None else [setting]


def _device_type(accelerator: object) -> str:
    if accelerator in ("auto", "gpu"):
        available: dict[str, Any] = {"xla": XLAAccelerator, "cuda": CUDAAccelerator, "mps": MPSAccelerator}
        if accelerator == "gpu":
            del available["xla"]
        return next((name for name, kind in available.items() if kind.is_available()), "cpu")
    if isinstance(accelerator, str):
        return "xla" if accelerator == "tpu" else accelerator
    return "xla" if isinstance(accelerator, XLAAccelerator) else "other"
