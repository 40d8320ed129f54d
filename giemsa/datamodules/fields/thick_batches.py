"""The training batches of thick smears: crops for the classifier, and larger tiles for the finder."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from giemsa.batches import VIEWS
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, WHITE_CELL
from giemsa.datamodules.fields.cell_sampling import CellBatches, Mix
from giemsa.datamodules.fields.thick_fields import Annotated, AnnotatedThickField
from giemsa.datamodules.images.pixel_cache import Pixels
from giemsa.fields.crops import cut_square
from giemsa.fields.levelling import BACKGROUND, TILE_SIDE
from giemsa.fields.objects import BOX, numbers_in
from giemsa.fields.resizing import resize_pixels
from giemsa.fields.stain import faded
from giemsa.fields.targets import turn_field

_SAMPLES_A_TILE = 2
# Batches keep one shape, so objects are padded to more than a tile holds in the heaviest infection.
_MOST_OBJECTS = 96
# Cameras show more or less of the view, so the magnification is known only to about this factor.
_ZOOM = 1.4
# The finder's centre may lie this share of a box's width from the box's.
_SHIFT = 0.15
_WHITE_TILES = 0.35


class ThickBatches:
    def __init__(self, pixels: Pixels, samples: pd.DataFrame, mix: Mix, fields: Sequence[AnnotatedThickField]) -> None:
        # Two backgrounds on top of each other hide a young parasite.
        self._cells, self._size = CellBatches(pixels, samples, mix, always_grafts=False), pixels.array.shape[1]
        self._fields, self._pictures = fields, samples["picture"].to_numpy()
        self._places = numbers_in(samples, ["x", "y", "width"])
        trained = np.unique(self._pictures[samples["split"] == "train"])
        boxes = {picture: fields[picture].boxes for picture in trained}
        self._annotated = {picture: fields[picture].annotated for picture in trained}
        # A reviewed field's parasites are those that are confirmed or presumed, and what has no label may be one.
        for picture, own in samples[samples["is_unjudged_source"] & (samples["split"] == "train")].groupby("picture"):
            boxes[picture] = own.assign(kind=own["label"].replace("", IGNORED))
            self._annotated[picture] = Annotated(parasites=True, white_cells=False)
        self._objects = {picture: _objects_of(own) for picture, own in boxes.items()}
        self._white_cells = [
            (picture, *box[:2]) for picture in trained for box in self._objects[picture] if box[4] == 1
        ]

    def __call__(self, rows: np.ndarray, draws: Tensor | None) -> dict[str, Tensor]:
        if draws is None:
            return self._cells(rows, None)
        crops = faded(np.array([*map(self._crop, rows, 2 * draws[:, -5:-2].numpy() - 1)]))
        tiles = zip(*map(self._tile, rows[::_SAMPLES_A_TILE], draws[::_SAMPLES_A_TILE, -10:-5].numpy()), strict=True)
        for_finder = dict(
            zip(("tiles", "objects", "annotated"), map(torch.from_numpy, map(np.array, tiles)), strict=True)
        )
        return self._cells.batch_of(crops, rows, draws) | for_finder

    def _crop(self, row: int, draws: np.ndarray) -> np.ndarray:
        x, y = self._places[row, :2] + draws[1:] * max(_SHIFT * self._places[row, 2], 4)
        return self._square(self._pictures[row], x, y, self._size, _ZOOM ** draws[0])[0]

    def _tile(self, row: int, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Somewhere around the sample; or, now and then, around one of the few white cells."""
        picture, x, y = self._pictures[row], *self._places[row, :2]
        if self._white_cells and draws[4] < _WHITE_TILES:
            picture, x, y = self._white_cells[
                int(draws[4] / _WHITE_TILES * len(self._white_cells)) % len(self._white_cells)
            ]
        centre = np.round([x, y] + (draws[:2] - 0.5) * 0.7 * TILE_SIDE)
        square, zoom = self._square(picture, centre[0], centre[1], TILE_SIDE, _ZOOM ** (2 * draws[2] - 1))
        objects = self._objects[picture].copy()
        objects[:, :4] = (objects[:, :4] - [*centre, 0, 0]) * zoom + [TILE_SIDE / 2, TILE_SIDE / 2, 0, 0]
        near = objects[(np.abs(objects[:, :2] - TILE_SIDE / 2) < TILE_SIDE / 2 + 16).all(axis=1)][:_MOST_OBJECTS]
        layers, near = turn_field(square.transpose(2, 0, 1), near, int(draws[3] * VIEWS) % VIEWS)
        padded = np.pad(near, ((0, _MOST_OBJECTS - len(near)), (0, 0)), constant_values=-1)
        return layers.transpose(1, 2, 0), padded, np.array(self._annotated[picture], dtype=np.float32)

    def _square(self, picture: int, x: float, y: float, size: int, zoom: float) -> tuple[np.ndarray, float]:
        side = 2 * round(size / zoom / 2)
        return resize_pixels(cut_square(self._fields[picture].pixels, x, y, side, BACKGROUND), size, size), size / side


def _objects_of(boxes: pd.DataFrame) -> np.ndarray:
    """As `giemsa.fields.targets.object_array` has them. The third kind is neither learned as a parasite nor as none."""
    kinds = pd.Index([INFECTED, WHITE_CELL, IGNORED]).get_indexer(boxes["kind"])
    return np.column_stack([numbers_in(boxes, BOX), kinds])[kinds >= 0].astype(np.float32)
