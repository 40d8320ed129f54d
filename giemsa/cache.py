"""The user's cache folder, whose entries are built once however many jobs ask together."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from giemsa.errors import UserError

SPARE_BYTES = 200 * 2**20


def cache_root() -> Path:
    root = Path(os.environ.get("GIEMSA_CACHE") or platformdirs.user_cache_dir("giemsa")).expanduser()
    # Private, because it holds patients' images.
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root.resolve()


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def has_room(size: int) -> bool:
    return shutil.disk_usage(cache_root()).free >= size + SPARE_BYTES


def require_room(size: int, purpose: str) -> None:
    if not has_room(size):
        raise UserError(
            f"{purpose} needs {size / 1e9:.1f} GB, and {cache_root()} has "
            f"{shutil.disk_usage(cache_root()).free / 1e9:.1f} GB free. "
            "Free some space, or set GIEMSA_CACHE to a folder on a larger disk."
        )


def built_once(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """The folder of a cache entry. It gets its name only when `build` has filled it."""
    entry = cache_root() / kind / key
    if entry.exists():
        return entry
    entry.parent.mkdir(exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        if not entry.exists():
            partial = entry.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return entry
