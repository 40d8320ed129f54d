"""The cells that a model of whole fields keeps in its checkpoint's private section, to practise when it is adapted."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from giemsa.datamodules.fields.sources import CellSource, Origin
from giemsa.datamodules.images.near_copies import SIGNATURE_BYTES
from giemsa.inputs import Memory

# For each class.
_KEPT = {"train": 300, "val": 150}
_COLUMNS = ["label", "split", "stage", "species", "can_host", "on_black"]


def choose_memory(cells: pd.DataFrame, pixels: np.ndarray, hard_rows: Sequence[int], seed: int) -> Memory:
    """The sources take turns, and half of the healthy training cells are hard ones. `cells` is indexed by pixel row."""
    cells = cells[cells["split"].isin(_KEPT) & cells["found"]].sample(frac=1, random_state=seed)
    cells = cells.assign(origin=cells["source"].mask(cells.index.isin(hard_rows), ""))
    turn = cells.groupby(["split", "label", "origin"]).cumcount()
    cells = cells.loc[
        turn.where(cells["origin"] != "", turn / cells["source"].nunique()).sort_values(kind="stable").index
    ]
    kept = cells[cells.groupby(["split", "label"]).cumcount() < cells["split"].map(_KEPT)].sort_index()
    return Memory(
        pixels=torch.from_numpy(np.array(pixels[kept.index.to_numpy()])), cells=kept[_COLUMNS].to_dict("list")
    )


def remembered_source(memory: Memory) -> CellSource:
    pixels, cells = memory["pixels"].cpu().numpy(), pd.DataFrame(memory["cells"])
    digests = [hashlib.sha256(cell.tobytes()).hexdigest()[:32] for cell in pixels]
    cells = cells.assign(id=[f"cell-{row + 1}" for row in cells.index], digest=digests, patient="", in_field=False)
    signatures = np.zeros((len(cells), SIGNATURE_BYTES), np.uint8)
    pictures = cells[["id", "patient", "split", "digest"]]
    cells, origin = cells.assign(picture=cells.index, found=True), Origin.REMEMBERED
    return CellSource(origin.value, "remembered cells", pictures, signatures, cells, pixels, origin=origin)
