"""Settings that follow from the hardware at hand."""

import ctypes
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


def reuse_freed_memory() -> None:
    """Keep glibc from handing each step's tensors back to the kernel, which must then zero them again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
