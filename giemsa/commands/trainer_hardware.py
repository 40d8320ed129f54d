"""The trainer's settings that follow from the model, the devices and the launcher."""

from typing import Any

import torch
from jsonargparse import Namespace
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator, XLAAccelerator
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment

from giemsa import hardware
from giemsa.commands import slurm
from giemsa.errors import UserError
from giemsa.lightning_modules import Classifier, ClinicalEnsembles
from giemsa.lightning_modules.clinical_ensembles import ONE_CPU


def hardware_settings(asked: Namespace, model: Classifier, on_login_node: bool) -> dict[str, Any]:
    """What replaces or completes the user's settings. A login node lacks the job's devices."""
    one_cpu = {"accelerator": "cpu", "devices": 1, "precision": "32-true", "plugins": [LightningEnvironment()]}
    if isinstance(model, ClinicalEnsembles):
        if asked.accelerator not in ("auto", "cpu") or str(asked.devices) not in ("1", "auto") or asked.num_nodes != 1:
            raise UserError(ONE_CPU)
        if slurm.tasks() > 1:
            raise UserError(f"{ONE_CPU} Ask SLURM for one task with several CPUs.")
        return one_cpu
    device_type = _device_type(asked.accelerator)
    precision = asked.precision or hardware.best_precision(device_type)
    if str(precision) not in ("32", "32-true", "16", "16-mixed", "bf16", "bf16-mixed"):
        raise UserError(f"--trainer.precision {precision} is not supported. Use 32-true, bf16-mixed or 16-mixed.")
    if on_login_node:
        return one_cpu | {"num_nodes": 1, "strategy": "auto", "sync_batchnorm": False}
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
