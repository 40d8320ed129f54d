"""What models and data modules tell each other: small frozen descriptions, so that neither reaches into the other."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from torch import Tensor

from giemsa.fields.film import Film
from giemsa.runs.provenance import Provenance
from giemsa.schema import Column


class Purpose(Enum):
    """What the data is loaded for."""

    FIT = "fit"
    TEST = "test"
    PREDICT = "predict"

    @property
    def learns(self) -> bool:
        return self is Purpose.FIT

    @property
    def needs_labels(self) -> bool:
        return self is not Purpose.PREDICT


@dataclass(frozen=True)
class Inputs:
    """What a model takes. One that was never trained has no classes and no provenance."""

    classes: tuple[str, ...]
    provenance: Provenance | None


@dataclass(frozen=True)
class ImageInputs(Inputs):
    image_size: int


class Memory(TypedDict):
    """The cells or thick fields that a model has kept, and a list for each column that describes them."""

    pixels: Tensor
    cells: dict[str, list[Any]]


@dataclass(frozen=True)
class FieldInputs(ImageInputs):
    """`examples` is the import path of its `giemsa.datamodules.fields.examples.Examples`.

    `kinds` are the kinds of object that it may learn to score.
    """

    film: Film
    examples: str
    kinds: tuple[str, ...]
    memory: Memory | None


@dataclass(frozen=True)
class PhotographInputs(Inputs):
    """`scorer_key` is the same for models that give the same scores."""

    film: Film
    scorer_key: str


@dataclass(frozen=True)
class FinderInputs(Inputs):
    """The finder takes pictures in which its first kind of object is `working_width` pixels wide."""

    kinds: tuple[str, ...]
    working_width: float


@dataclass(frozen=True)
class TableInputs(Inputs):
    columns: tuple[Column, ...]
    rows_are_distinctive: bool
    # Some of its training rows, which show how often people agree by chance.
    background: np.ndarray | None


@dataclass(frozen=True)
class EnsembleInputs(Inputs):
    # What each member takes, under the name that messages give it.
    members: dict[str, Inputs]


@dataclass(frozen=True)
class TrainingData:
    """What a model may know of its data before training. `labels` holds each sample's class index."""

    samples: pd.DataFrame
    classes: tuple[str, ...]
    labels: np.ndarray
    train_rows: np.ndarray
    seed: int
    path: str | None
    # Of the training and validation samples; see `SampleDataModule.signatures`.
    signatures: Tensor | None
    # How the data was read, where a later command needs more than `path` to read it again.
    settings: dict[str, Any]


@dataclass(frozen=True)
class ImageTrainingData(TrainingData):
    pixels: np.ndarray


@dataclass(frozen=True)
class CellTrainingData(ImageTrainingData):
    # Each image's width and height before resizing.
    sizes: np.ndarray


@dataclass(frozen=True)
class TableTrainingData(TrainingData):
    columns: tuple[Column, ...]
    rows_are_distinctive: bool
    values: np.ndarray
    # From a number of folds to the fold of each training row.
    assign_folds: Callable[[int], np.ndarray]
