"""The trainer's settings that follow from the model, the devices and the launcher."""

from typing import Any

import torch
from jsonargparse import Namespace
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator, XLAAccelerator
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment

from giemsa.errors import UserError
from giemsa.lightning_modules.base import Model
from giemsa.runs import slurm
from giemsa.runtime import hardware

_PLACEMENT = ("accelerator", "devices", "num_nodes")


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
    plugins = asked.plugins if isinstance(asked.plugins, list) else [asked.plugins] * bool(asked.plugins)
    if device_type == "xla":
        # XLA forks its ranks, and OpenMP hangs in the child of a process that has used its threads.
        torch.set_num_threads(1)
    elif slurm.in_job() and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        slurm.fill_in_tasks_per_node()
        plugins = [*plugins, SLURMEnvironment(auto_requeue=False) if slurm.tasks() > 1 else LightningEnvironment()]
    if device_type == "cuda":
        # Scoring is in true fp32, so that it agrees with a CPU; training has mixed precision for speed.
        torch.backends.cudnn.allow_tf32 = False
    return {
        **needs,
        "precision": precision,
        "plugins": plugins,
        "benchmark": asked.benchmark or (device_type == "cuda" and not asked.deterministic),
    }


def _device_type(accelerator: object) -> str:
    if accelerator in ("auto", "gpu"):
        available: dict[str, Any] = {"xla": XLAAccelerator, "cuda": CUDAAccelerator, "mps": MPSAccelerator}
        return next((name for name, kind in available.items() if kind.is_available()), "cpu")
    if isinstance(accelerator, str):
        return "xla" if accelerator == "tpu" else accelerator
    return "xla" if isinstance(accelerator, XLAAccelerator) else "other"
