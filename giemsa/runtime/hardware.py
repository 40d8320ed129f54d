"""Settings that follow from the hardware at hand."""

import ctypes
import logging
import platform
from typing import Literal

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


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


def reuse_freed_memory() -> None:
    """Keep glibc from handing each step's tensors back to the kernel, which must then zero them again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
