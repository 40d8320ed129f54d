"""The batches that data modules give to models."""

from typing import NotRequired, Protocol, TypedDict

import numpy as np
import torch
from PIL import Image
from torch import Tensor


class Batch(TypedDict):
    """`row` is a sample's position in the samples table, `label` its class index or -1, and `weight` 0 if padding."""

    row: Tensor
    label: Tensor
    weight: Tensor
    # In training only: random numbers for each sample, and what makes the ranks' summed losses a mean.
    draws: NotRequired[Tensor]
    scale: NotRequired[Tensor]


class ImageBatch(Batch):
    """It holds pixels, or else the cached features of a frozen part of the network."""

    pixels: NotRequired[Tensor]
    features: NotRequired[Tensor]


class FieldBatch(ImageBatch):
    """`subtypes` has a column for each kind in `giemsa.class_names.SUBTYPES`: an index, or -1 where it is unknown."""

    subtypes: Tensor
    # For the finder of thick smears: pictures, their objects, and which kinds of object have boxes in each.
    tiles: NotRequired[Tensor]
    objects: NotRequired[Tensor]
    teaches: NotRequired[Tensor]


class TableBatch(Batch):
    values: Tensor


class Photograph(Protocol):
    """A photograph's file, which is decoded only if it must be. `problem` says why it could not be fetched."""

    content: bytes
    problem: str

    def open(self) -> tuple[Image.Image | None, np.ndarray, str]:
        """The upright picture and the signature that recognises its copies; or None, and what is wrong."""


class PhotographBatch(Batch):
    photographs: list[Photograph]


# What a model gives for a batch: tensors by name, each with one entry for each sample.
Outputs = dict[str, Tensor]

# Uniform random numbers that come with each training sample, for its augmentation.
DRAWS = 48
VIEWS = 8


def drawn_view(draws: Tensor) -> Tensor:
    """Which of the square's eight orientations each sample takes."""
    return (draws[:, 0] * VIEWS).long().clamp(max=VIEWS - 1)


def to_images(pixels: Tensor | np.ndarray) -> Tensor:
    """From uint8 N x H x W x 3 to N x 3 x H x W on 0..1."""
    tensor = pixels if isinstance(pixels, Tensor) else torch.from_numpy(np.array(pixels))
    return tensor.permute(0, 3, 1, 2) / 255
