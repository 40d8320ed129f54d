"""The random numbers that come with a batch, for its augmentation."""

from collections.abc import Iterator

import torch
from torch import Tensor


class Draws:
    """Hands out the unused columns of `draws`, shaped to broadcast over images."""

    def __init__(self, draws: Tensor) -> None:
        self._draws = draws
        self._columns: Iterator[Tensor] = iter(draws[:, 2:, None, None].split(1, dim=1))

    def spare(self) -> "Draws":
        """As many again, from the later digits of these, since the other changes can use up every column."""
        return Draws((1024 * self._draws).frac())

    def __call__(self, low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.cat([next(self._columns) for _ in range(channels)], dim=1)
