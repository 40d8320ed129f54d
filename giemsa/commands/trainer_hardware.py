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
from giemsa.runtime.xla_strategies import SingleTpuStrategy, TpuPrecision, TpuStrategy

_PLACEMENT = ("accelerator", "devices", "num_nodes")
_XLA_ROUNDING_VARIABLES = ("XLA_USE_BF16", "XLA_DOWNCAST_BF16")


def hardware_settings(asked: Namespace, model: Model, on_login_node: bool) -> dict[str, Any]:
    """What replaces or completes the user's settings. A login node lacks the job's devices."""
    one_cpu = {"accelerator": "cpu", "devices": 1, "precision": "32-true", "plugins": [LightningEnvironment()]}
    needs = model.trainer_arguments
    if any(str(asked[name]) not in ("auto", str(needs[name])) for name in _PLACEMENT if name in needs):
        raise UserError(model.trainer_arguments_reason)
    if needs.get("devices") == 1 and slurm.tasks() > 1:
        raise UserError(f"{model.trainer_arguments_reason} Ask SLURM for one task with several CPUs.")
    asked = asked.clone().update(Namespace(**needs))
    device_type = _device_type(asked.accelerator)
    precision = asked.precision or hardware.best_precision(device_type)
    if str(precision) not in ("32", "32-true", "16", "16-mixed", "bf16", "bf16-mixed"):
        raise UserError(f"--trainer.precision {precision} is not supported. Use 32-true, bf16-mixed or 16-mixed.")
    if on_login_node:
        return {**needs, **one_cpu} | {"num_nodes": 1, "strategy": "auto", "sync_batchnorm": False}
    plugins = _as_list(asked.plugins)
    settings = {**needs, "precision": precision}
    if device_type == "xla":
        # XLA forks its ranks, and OpenMP hangs in the child of a process that has used its threads.
        torch.set_num_threads(1)
        settings["strategy"] = _xla_strategy(asked, str(precision))
    elif slurm.in_job() and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        if device_type == "cuda":
            slurm.require_all_gpus_visible(CUDAAccelerator.auto_device_count())
        slurm.fill_in_tasks_per_node()
        plugins = [*plugins, SLURMEnvironment(auto_requeue=False) if slurm.tasks() > 1 else LightningEnvironment()]
    # Scoring is in true fp32, so that it agrees with a CPU; training has mixed precision for speed.
    hardware.use_true_fp32(device_type)
    benchmark = asked.benchmark or (device_type == "cuda" and not asked.deterministic)
    return settings | {"plugins": plugins, "benchmark": benchmark}


def _xla_strategy(asked: Namespace, precision: str) -> Strategy:
    if asked.strategy not in ("auto", "xla"):
        raise UserError("On a TPU, leave --trainer.strategy out: only giemsa's own saves and stops for a signal.")
    if asked.num_nodes > 1:
        raise UserError("TPU pod slices are not supported. Use one TPU VM, and leave --trainer.num_nodes out.")
    if any(isinstance(callback, WeightAveraging) for callback in _as_list(asked.callbacks)):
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


def _as_list(setting: Any) -> list[Any]:
    return setting if isinstance(setting, list) else [setting] * bool(setting)


def _device_type(accelerator: object) -> str:
    if accelerator in ("auto", "gpu"):
        available: dict[str, Any] = {"xla": XLAAccelerator, "cuda": CUDAAccelerator, "mps": MPSAccelerator}
        if accelerator == "gpu":
            del available["xla"]
        return next((name for name, kind in available.items() if kind.is_available()), "cpu")
    if isinstance(accelerator, str):
        return "xla" if accelerator == "tpu" else accelerator
    return "xla" if isinstance(accelerator, XLAAccelerator) else "other"
