"""The pixels of several sources, indexed as one array without being copied into one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from giemsa.datamodules.images.pixel_cache import Pixels


@dataclass(frozen=True)
class PixelFile:
    path: Path
    count: int
    size: int

    def __len__(self) -> int:
        return self.count

    def open(self) -> np.ndarray:
        return np.memmap(self.path, np.uint8, "r", shape=(self.count, self.size, self.size, 3))


class Crops(Protocol):
    """Like an array of N x size x size x 3 pixels, as far as it is indexed by rows."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


PixelPart = PixelFile | Crops


class JoinedPixels(Pixels):
    """Its row `i` is row `order[i]` of the parts laid end to end."""

    def __init__(self, parts: Sequence[PixelPart], order: np.ndarray) -> None:
        self.parts, self.order = parts, order

    @cached_property
    def array(self) -> np.ndarray:
        arrays = [part.open() if isinstance(part, PixelFile) else part for part in self.parts]
        return cast(np.ndarray, _Joined(arrays, self.order))

    def __getstate__(self) -> dict[str, Any]:
        return {"parts": self.parts, "order": self.order}


class _Joined:
    def __init__(self, arrays: Sequence[Crops], order: np.ndarray) -> None:
        self._arrays, self._order, self._starts = arrays, order, np.cumsum([0, *map(len, arrays)])
        self.shape = (len(order), *arrays[0].shape[1:])

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, rows: Any) -> np.ndarray:
        places = np.asarray(self._order[rows])
        pixels = np.empty((*places.shape, *self.shape[1:]), dtype=np.uint8)
        for array, start in zip(self._arrays, self._starts, strict=False):
            inside = (start <= places) & (places < start + len(array))
            if inside.any():
                pixels[inside] = array[places[inside] - start]
        return pixels
