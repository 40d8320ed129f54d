"""Features of every image, in memory-mapped shards that any number of processes can fill together."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from giemsa.batches import drawn_view
from giemsa.files import replacing
from giemsa.runtime import cache
from giemsa.runtime.checksums import checksum_of
from giemsa.runtime.console import Progress

# Each mapped shard holds a file descriptor.
_MOST_SHARDS = 128
_FEWEST_ROWS_A_SHARD = 64


class FeatureStore:
    """`example` is one image's features. Those of a convolution are kept channels last, as they are computed."""

    def __init__(self, key: str, n_rows: int, views: int, example: Tensor) -> None:
        self.folder = cache.cache_root() / "features" / key
        self.n_rows, self.views, self.dtype = n_rows, views, example.dtype
        self.channels_last = example.dim() == 3 and not example.is_contiguous()
        self.shape = tuple(example.permute(1, 2, 0).shape if self.channels_last else example.shape)
        self.row_bytes = example.numel() * example.element_size()
        self.total_bytes = n_rows * views * self.row_bytes
        self.shard_rows = max(_FEWEST_ROWS_A_SHARD, math.ceil(n_rows / _MOST_SHARDS))
        self._mapped: dict[int, np.ndarray] = {}
        self._verified: set[int] = set()

    def missing_bytes(self) -> int:
        return sum(len(self._rows_of(shard)) for shard in self._missing()) * self.views * self.row_bytes

    def fill(self, compute: Callable[[np.ndarray, int], Tensor], batch_size: int, start: float = 0) -> None:
        """Build the missing shards, from a fraction `start` of the way. Those that others hold are waited for."""
        self.folder.mkdir(parents=True, exist_ok=True)
        missing = self._missing()
        first = int(start * len(missing))
        with Progress("Computing the frozen layers", len(missing)) as progress:
            for timeout in (0, -1):
                for shard in missing[first:] + missing[:first]:
                    try:
                        with FileLock(self._path(shard).with_suffix(".lock"), timeout=timeout):
                            if not self._is_whole(shard):
                                self._write(shard, compute, batch_size)
                                progress.advance()
                    except Timeout:
                        continue

    def read(self, rows: np.ndarray, views: np.ndarray) -> Tensor:
        content = np.empty((len(rows), self.row_bytes), dtype=np.uint8)
        for slot, (row, view) in enumerate(zip(rows.tolist(), views.tolist(), strict=True)):
            shard, offset = divmod(row, self.shard_rows)
            if shard not in self._mapped:
                mapped = np.asarray(np.memmap(self._path(shard), mode="r"))
                self._mapped[shard] = mapped.reshape(self.views, -1, self.row_bytes)
            content[slot] = self._mapped[shard][view, offset]
        features = torch.from_numpy(content).view(self.dtype).view(len(rows), *self.shape)
        return features.permute(0, 3, 1, 2) if self.channels_last else features

    def __call__(self, rows: np.ndarray, draws: Tensor | None) -> dict[str, Tensor]:
        views = np.zeros_like(rows) if draws is None or self.views == 1 else drawn_view(draws).numpy()
        return {"features": self.read(rows, views)}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_mapped": {}}

    def _path(self, shard: int) -> Path:
        return self.folder / f"{shard:03}.bin"

    def _rows_of(self, shard: int) -> np.ndarray:
        return np.arange(shard * self.shard_rows, min((shard + 1) * self.shard_rows, self.n_rows))

    def _missing(self) -> list[int]:
        return [shard for shard in range(math.ceil(self.n_rows / self.shard_rows)) if not self._is_whole(shard)]

    def _is_whole(self, shard: int) -> bool:
        """A damaged shard counts as missing, and is computed again."""
        path = self._path(shard)
        with suppress(FileNotFoundError):
            if shard not in self._verified and path.with_suffix(".sum").read_bytes() == checksum_of(path).encode():
                self._verified.add(shard)
        return shard in self._verified

    def _write(self, shard: int, compute: Callable[[np.ndarray, int], Tensor], batch_size: int) -> None:
        rows = self._rows_of(shard)
        with replacing(self._path(shard)) as partial, partial.open("wb") as output:
            for view in range(self.views):
                for chunk in np.array_split(rows, math.ceil(len(rows) / batch_size)):
                    features = compute(chunk, view)
                    features = features.permute(0, 2, 3, 1) if self.channels_last else features
                    output.write(features.contiguous().view(torch.uint8).numpy().data)
            output.flush()
            self._path(shard).with_suffix(".sum").write_text(checksum_of(partial))
        self._verified.add(shard)
