"""Every image decoded and resized once, into a memory-mapped file keyed by the files' content."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from giemsa.datamodules.image_files import check_header, decode, resized
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.datamodules.images.margins import group_padded_copies, without_margins
from giemsa.datamodules.images.near_copies import signature_of
from giemsa.datamodules.images.sources import Source
from giemsa.errors import UserError, format_list
from giemsa.runtime import cache
from giemsa.runtime.console import track
from giemsa.runtime.threads import map_ahead

T = TypeVar("T")

# Raise it when `decode` or `resized` gives other pixels, or anything else in an entry changes.
_DECODER_VERSION = 4


@dataclass(frozen=True)
class CachedImages:
    pixels: Path  # A .npy file, N x size x size x 3.
    digests: list[str]  # Of the full-size pixels.
    sizes: np.ndarray  # The upright width and height before resizing, N x 2.
    signatures: np.ndarray
    trimmed_signatures: np.ndarray  # Of the images without their plain margins.
    first_copies: np.ndarray  # For each image, the row of the first that shows the same picture.


def cached_pixels(source: Source, files: Sequence[str], size: int) -> CachedImages:
    """Decode the files, unless an earlier job has."""

    def prepared(content: bytes) -> tuple[np.ndarray, str, tuple[int, int], np.ndarray]:
        image = decode(content)
        digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32]
        signatures = np.array([signature_of(image), signature_of(*without_margins(image))])
        return resized(image, size), digest, image.size, signatures

    def build(folder: Path) -> None:
        shape = (len(files), size, size, 3)
        cache.require_room(int(np.prod(shape)), "The cache of resized images")
        digests, sizes, signatures = [], [], []
        # Written as a stream, so that memory does not grow with the data.
        with (folder / "pixels.npy").open("wb") as output:
            np.lib.format.write_array_header_1_0(output, {"descr": "|u1", "fortran_order": False, "shape": shape})
            for pixels, digest, full_size, signature in _each_file(source, files, prepared, "Decoding images"):
                output.write(pixels.tobytes())
                digests.append(digest)
                sizes.append(full_size)
                signatures.append(signature)
            output.flush()
            os.fsync(output.fileno())
        (folder / "digests.txt").write_text("\n".join(digests))
        np.save(folder / "sizes.npy", np.array(sizes, dtype=np.int64))
        whole, trimmed = np.stack(signatures, axis=1)
        np.save(folder / "signatures.npy", whole)
        np.save(folder / "trimmed_signatures.npy", trimmed)
        np.save(folder / "first_copies.npy", group_padded_copies(whole, trimmed))

    contents = hashlib.sha256(b"".join(checksums_of(source, files))).hexdigest()
    entry = cache.built_once("pixels", cache.key_of(_DECODER_VERSION, contents, size), build)
    arrays = {
        name: np.load(entry / f"{name}.npy") for name in ("sizes", "signatures", "trimmed_signatures", "first_copies")
    }
    return CachedImages(entry / "pixels.npy", (entry / "digests.txt").read_text().split(), **arrays)


def checksums_of(source: Source, files: Sequence[str]) -> list[bytes]:
    """Of each file's bytes. Files whose header shows that they cannot be read are refused."""

    def checked_hash(content: bytes) -> bytes:
        check_header(content)
        return hashlib.sha256(content).digest()

    return list(_each_file(source, files, checked_hash, "Checking images"))


def _each_file(source: Source, files: Sequence[str], work: Callable[[bytes], T], step: str) -> Iterator[T]:
    """Apply `work` to each file's bytes in order, then name all the files for which it failed."""
    failures = []

    def attempt(name: str) -> T | UnreadableImage:
        try:
            return work(source.read(name))
        except UnreadableImage as error:
            return error

    results = map_ahead(attempt, files, min(8, os.cpu_count() or 1))
    for name, result in zip(files, track(results, step, len(files)), strict=True):
        if isinstance(result, UnreadableImage):
            failures.append(f"{name} ({result})")
        else:
            yield result
    if failures:
        listed = format_list(sorted(failures), 20, "\n  ")
        raise UserError(f"{len(failures):,} of the images cannot be read. Replace or remove them:\n  {listed}")


class Pixels:
    """The rows of the pixel cache, mapped on first use so that each worker maps it for itself."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def array(self) -> np.ndarray:
        return np.load(self.path, mmap_mode="r")

    def __call__(self, rows: np.ndarray, draws: torch.Tensor | None) -> dict[str, torch.Tensor]:
        return {"pixels": torch.from_numpy(np.asarray(self.array[rows]))}

    def __getstate__(self) -> dict[str, Path]:
        return {"path": self.path}
