"""Settings that follow from the hardware at hand."""

import logging
import re
import warnings
from typing import Literal

import torch

from giemsa.errors import UserError


def require_usable(device: torch.device) -> None:
    """Refuse a GPU that torch lists but cannot compute on. This starts CUDA, and takes none of the GPU's memory."""
    if device.type == "cuda" and (cause := _why_unusable(device)):
        build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
        raise UserError(
            f"The GPU cannot be used: torch is built {build}, and {cause}. Install a torch that fits this machine, "
            "as docs/install.md shows, or use the CPU with --trainer.accelerator cpu."
        )


def _why_unusable(device: torch.device) -> str | None:
    try:
        # torch warns at length of a GPU that it has no code for, and then fails at the first operation.
        with warnings.catch_warnings(action="ignore"):
            gpu = torch.cuda.get_device_properties(device)
    except (RuntimeError, AssertionError) as error:
        reason = str(error).partition("\n")[0]
        return "the NVIDIA driver is too old for it" if "too old" in reason else f"CUDA does not start ({reason})"
    capability = 10 * gpu.major + gpu.minor
    # A build for AMD's GPUs names none of these.
    targets = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    # Machine code (sm) also runs on later GPUs of its generation, and PTX (compute) on all later ones.
    fits = (
        int(level) <= capability and (kind == "compute" or int(level) // 10 == gpu.major) for kind, level in targets
    )
    if targets and not any(fits):
        return f"has no code for the {gpu.name}, whose compute capability is {gpu.major}.{gpu.minor}"
    return None


def best_precision(device_type: str) -> Literal["bf16-mixed", "16-mixed", "32-true"]:
    """Mixed precision where the hardware computes it natively. Emulated, it is slower than fp32."""
    if device_type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    if device_type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bf16-mixed"
    return "32-true"


def autocast_dtype(precision: str) -> torch.dtype | None:
    return {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(precision)


def autocast(device: torch.device, dtype: torch.dtype | None) -> torch.autocast:
    """Compute in `dtype`, or with None in the tensors' own precision, whatever the caller has set."""
    return torch.autocast(device.type, dtype=dtype, enabled=dtype is not None)


def use_true_fp32(device_type: str) -> None:
    """By default, TPUs round the inputs of fp32 products to bf16, and GPUs those of convolutions to TF32.

    It is never switched back: XLA's setting is shared by a process's ranks, and its compiled graphs ignore a change.
    """
    if device_type == "cuda":
        torch.backends.cudnn.allow_tf32 = False
    elif device_type == "xla":
        from torch_xla import backends

        # It warns against being set twice, even the first time.
        backends.logger.setLevel(logging.ERROR)
        backends.set_mat_mul_precision("highest")


def run_pending_work(device: torch.device) -> None:
    """XLA only records operations, and compiles as one graph all that it has recorded since this was last called."""
    if device.type == "xla":
        import torch_xla

        torch_xla.sync()
