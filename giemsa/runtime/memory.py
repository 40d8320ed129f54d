"""Keeping freed memory for the next step, and going on when a piece of work does not fit."""

import ctypes
import platform
from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# torch has no error of its own for the CPU's memory. The second is what its convolutions say.
_NO_MEMORY = ("can't allocate memory", "could not create a primitive")


def reuse_freed_memory() -> None:
    """Keep glibc from handing each step's tensors back to the kernel, which must then zero them again."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def within_memory(work: Callable[[], T]) -> T | None:
    """None if the memory of the CPU or of a GPU runs out."""
    try:
        return work()
    except (MemoryError, torch.OutOfMemoryError):
        pass
    except RuntimeError as error:
        if not any(words in str(error) for words in _NO_MEMORY):
            raise
    # What glibc keeps would otherwise be lacking to the libraries that ask the kernel for memory.
    if libc := _glibc():
        libc.malloc_trim(0)
    return None


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
