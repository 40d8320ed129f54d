"""The fields that the finder learns from, which giemsa draws itself."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from giemsa.batches import drawn_view
from giemsa.datamodules.batched import BatchedDataModule
from giemsa.datamodules.loader import RowReader
from giemsa.errors import UserError
from giemsa.fields.drawing import DrawnField, draw_training_field
from giemsa.fields.drawing.thick_fields import draw_gauged_field
from giemsa.fields.objects import RED_CELL, WHITE_CELL
from giemsa.fields.targets import object_array, turn_field
from giemsa.inputs import FinderInputs, Purpose
from giemsa.runtime.cache import key_of

_SIDE = 128
# Batches keep one shape, so objects are padded to a number that fits the smallest cells on the fullest slide.
_MOST_OBJECTS = 192
# By a finder's kinds: what draws its fields, and its least and greatest working width.
_DRAWINGS = {
    (RED_CELL, WHITE_CELL): (draw_training_field, 20, 40),
    (WHITE_CELL, RED_CELL): (draw_gauged_field, 16, 24),
}


class DrawnFields(BatchedDataModule[FinderInputs]):
    """Small fields, each from a laboratory of its own, drawn from the seed.

    They show thin smears, or mostly thick ones for a finder whose first kind is the white cell.
    A field is drawn when it is first needed, and then takes 70 kB of memory.

    Args:
        fields: How many to train on.
        held_out: How many more for validation, and as many again for the test.
    """

    takes = FinderInputs
    unit = "field"
    synthetic = True

    def __init__(self, fields: int = 14000, held_out: int = 300, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if min(fields, held_out) < 1:
            raise UserError("--data.fields and --data.held_out must be 1 or more.")
        self._counts = {"train": fields, "val": held_out, "test": held_out}
        self._drawn: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def read(self, inputs: FinderInputs, purpose: Purpose) -> pd.DataFrame:
        if self.path is not None:
            raise UserError("The finder learns from fields that giemsa draws itself. Leave out --data.path.")
        if inputs.kinds not in _DRAWINGS:
            raise UserError(f"Drawn fields need --model.kinds [{RED_CELL}, {WHITE_CELL}], in either order.")
        self._draw, least, most = _DRAWINGS[inputs.kinds]
        if not least <= inputs.working_width <= most:
            raise UserError(f"Drawn fields of these kinds need a working_width of {least} to {most}.")
        self._inputs = inputs
        names = [(split, number) for split, count in self._counts.items() for number in range(count)]
        # A split has seeds of its own, so that more training fields leave the test as it was.
        self._seeds = [(self.seed, list(self._counts).index(split), number) for split, number in names]
        ids, splits = [f"{split}-{number:05}" for split, number in names], [split for split, _ in names]
        digests = [key_of(seed, inputs.working_width) for seed in self._seeds]
        return pd.DataFrame({"id": ids, "patient": "", "label": "", "split": splits, "digest": digests})

    def describe(self) -> list[str]:
        return [
            "{train:,} drawn fields to train on, {val:,} for validation and {test:,} to test".format(**self._counts)
        ]

    def field(self, row: int) -> DrawnField:
        return self._draw(self._seeds[row], _SIDE, self._inputs.working_width)

    def reader(self) -> RowReader:
        return self._read_rows

    def _read_rows(self, rows: np.ndarray, draws: Tensor | None) -> dict[str, Tensor]:
        layers = np.empty((len(rows), 4, _SIDE, _SIDE), np.uint8)
        objects = np.full((len(rows), _MOST_OBJECTS, 5), -1, np.float32)
        views = [0] * len(rows) if draws is None else drawn_view(draws).tolist()
        for slot, (row, view) in enumerate(zip(rows, views, strict=True)):
            layers[slot], turned = turn_field(*self._arrays(int(row)), view)
            objects[slot, : len(turned)] = turned
        pixels, lit = torch.from_numpy(layers).split([3, 1], dim=1)
        return {"pixels": pixels, "lit": lit > 0, "objects": torch.from_numpy(objects)}

    def _arrays(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        # Drawing a field takes twice as long as learning from it.
        if row not in self._drawn:
            field = self.field(row)
            layers = np.concatenate([field.photograph.transpose(2, 0, 1), field.lit[None]])
            self._drawn[row] = (layers, object_array(field.truth, self._inputs.kinds))
        return self._drawn[row]
