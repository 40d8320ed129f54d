"""The user's cache folder, whose entries are built once however many jobs ask together."""

import errno
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from giemsa.errors import UserError
from giemsa.runtime.checksums import checksum_of
from giemsa.runtime.console import say

SPARE_BYTES = 200 * 2**20
_CHECKSUMS = ".checksums"
# The last is the kernel's own ENOTSUPP, which some network file systems let out.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, 524)


def cache_root() -> Path:
    root = Path(os.environ.get("GIEMSA_CACHE") or platformdirs.user_cache_dir("giemsa")).expanduser()
    if not root.is_dir():
        require_writable(root)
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


def is_writable(folder: Path) -> bool:
    """Whether files can be made in `folder`, which need not exist yet."""
    try:
        tempfile.TemporaryFile(dir=nearest_existing(folder)).close()
    except OSError:
        return False
    return True


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())


def require_writable(folder: Path) -> None:
    if not is_writable(folder):
        raise UserError(f"Cannot write to the cache, {folder}. Set GIEMSA_CACHE to a folder that you can write to.")


def require_locking(folder: Path, way_out: str) -> None:
    """Without flock, filelock would lock by creating a file, which a killed job never removes."""
    if sys.platform == "win32" or not is_writable(folder):
        return
    import fcntl

    with tempfile.TemporaryFile(dir=nearest_existing(folder)) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            raise UserError(
                f"The file system of {folder} cannot lock files, so jobs could overwrite each other. Have it mounted "
                f"with the option `flock` (Lustre) or with its lock service running (NFS), or {way_out} on another."
            ) from error


def _checksums_in(entry: Path) -> str:
    files = sorted(path for path in entry.rglob("*") if path.is_file() and path.name != _CHECKSUMS)
    return "".join(f"{checksum_of(path)} {path.relative_to(entry).as_posix()}\n" for path in files)


def _matches_its_checksums(entry: Path) -> bool:
    return (entry / _CHECKSUMS).read_bytes() == _checksums_in(entry).encode()


def built_once(
    kind: str, key: str, build: Callable[[Path], None], is_whole: Callable[[Path], bool] = _matches_its_checksums
) -> Path:
    """The folder of a cache entry. It gets its name only when `build` has filled it, and is rebuilt if damaged."""
    entry = cache_root() / kind / key
    require_locking(entry.parent, "set GIEMSA_CACHE to a folder")

    def usable() -> bool:
        try:
            return is_whole(entry)
        except FileNotFoundError:
            return False

    if usable():
        return entry
    require_writable(entry.parent)
    entry.parent.mkdir(exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        if not usable():
            if (entry / _CHECKSUMS).exists():
                say(f"{entry} is damaged, and is built again.")
            partial = entry.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                (partial / _CHECKSUMS).write_bytes(_checksums_in(partial).encode())
                shutil.rmtree(entry, ignore_errors=True)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return entry
