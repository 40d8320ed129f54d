"""The batches that data modules give to models."""

from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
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
    annotated: NotRequired[Tensor]


class FinderBatch(Batch):
    """`pixels` and `lit` are as `giemsa.fields.density` takes them, and `objects` as `finder_loss` does."""

    pixels: Tensor
    lit: Tensor
    objects: Tensor


class TableBatch(Batch):
    values: Tensor


class PhotographBatch(Batch):
    """An array of objects, which Lightning does not take apart: see `giemsa.fields.records.Photograph`."""

    photographs: np.ndarray


# What a model gives for a batch, by name: tensors or arrays, each with one entry for each sample.
Outputs = dict[str, Any]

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


def orientations(images: Tensor) -> list[Tensor]:
    """The four quarter turns."""
    turned = images.transpose(2, 3)
    return [images, images.flip(2, 3), turned.flip(2), turned.flip(3)]


def to_object_array(items: Iterable[object]) -> np.ndarray:
    return np.fromiter(items, dtype=object)
