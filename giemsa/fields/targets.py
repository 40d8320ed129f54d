"""What the finder learns from the objects of a picture, whatever their kinds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from giemsa.fields.network import STRIDE, Maps
from giemsa.fields.objects import BOX
from giemsa.runtime import hardware

# The spread of the bump at an object's centre, as a share of the object's width.
_SPREAD = 0.14
_SIZE_WEIGHT = 0.6
# The height of its bump from which a place belongs to an object.
_DOUBTED_FROM = 0.01


def object_array(objects: pd.DataFrame, kinds: Sequence[str]) -> np.ndarray:
    """A row for each object: its box, and the position of its kind. Rows of -1 may be added as padding."""
    numbers = [kinds.index(kind) for kind in objects["kind"]]
    return np.column_stack([objects[BOX].to_numpy(dtype=float), numbers]).astype(np.float32)


def turn_field(layers: np.ndarray, objects: np.ndarray, view: int) -> tuple[np.ndarray, np.ndarray]:
    """One of the eight orientations of a picture (layers, height, width) and its `object_array`."""
    objects = objects.copy()
    for bit, column, axis in ((1, 0, 2), (2, 1, 1)):
        if view & bit:
            layers, objects[:, column] = np.flip(layers, axis), layers.shape[axis] - objects[:, column]
    return (layers.transpose(0, 2, 1), objects[:, [1, 0, 3, 2, 4]]) if view & 4 else (layers, objects)


def finder_loss(maps: Maps, objects: Tensor, working_width: float, annotated: Tensor | None = None) -> Tensor:
    """The loss of each picture, from its padded `object_array`. `annotated` is 0 for a kind that has no boxes in it.

    Around an object of the kind after the last, nothing is learned of the first.
    """
    _, kinds, rows, columns = maps.logits.shape
    with hardware.autocast(objects.device, None):
        sizes = objects[..., 2:4].clamp(min=1)
        spread = _SPREAD * sizes.mean(dim=-1, keepdim=True)
        across, down = _bumps(objects[..., :1], spread, columns), _bumps(objects[..., 1:2], spread, rows)
        of_kind = (objects[..., 4:] == torch.arange(kinds, device=objects.device)).float()
        heat = _paint(of_kind, across, down).clamp(max=1)
        doubted = _paint((objects[..., 4:] == kinds).float(), across, down) > _DOUBTED_FROM
        is_learned = ~doubted | (heat > _DOUBTED_FROM) | (torch.arange(kinds, device=heat.device) > 0).view(-1, 1, 1)
        # Sizes are read at centres only, so they are learned from a narrower bump.
        real = of_kind.sum(dim=-1, keepdim=True)
        painted = _paint(real * torch.cat([real, (sizes / working_width).log()], dim=-1), across**2, down**2)
        nearness, log_sizes = painted[:, :1], painted[:, 1:] / painted[:, :1].clamp(min=1e-6)
    centres = functional.binary_cross_entropy_with_logits(maps.logits, heat, reduction="none")
    # Without the targets' own entropy, a perfect answer scores 0.
    centres = (centres - torch.special.entr(heat) - torch.special.entr(1 - heat)) * is_learned
    centres = centres if annotated is None else centres * annotated[..., None, None]
    loss = centres.sum(dim=1) + _SIZE_WEIGHT * (nearness * (maps.log_sizes - log_sizes).abs()).sum(dim=1)
    return 100 * loss.mean(dim=(1, 2))


def _bumps(centres: Tensor, spread: Tensor, count: int) -> Tensor:
    places = (torch.arange(count, device=centres.device) + 0.5) * STRIDE
    # The floor keeps products clear of subnormal numbers, on which processors are very slow.
    return (-0.5 * ((places - centres) / spread) ** 2).clamp(min=-18).exp()


def _paint(values: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Sum each object's values times its bump. A round bump is a row times a column, so one product does it."""
    return (values.transpose(1, 2)[:, :, None] * down.transpose(1, 2)[:, None]) @ across[:, None]
