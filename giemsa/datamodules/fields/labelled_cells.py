"""Gives the cells that the finder found the labels of the annotations that lie on them."""

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED
from giemsa.fields.objects import BOX, PARASITE, RED_CELL, centres, diameters, inside_boxes

COLUMNS = [*BOX, "kind", "at_edge", "found", "label", "stage", "species"]
# An annotation smaller than this share of a cell's width marks something in or on the cell, and not the cell.
_CELL_SIZED = 0.6


def label_cells(cells: pd.DataFrame, boxes: pd.DataFrame) -> pd.DataFrame:
    """The cells with their `label`, and after them the infected ones that the finder missed.

    The label is empty for a cell without a box, and `IGNORED` for one that cannot be judged.
    """
    cells = cells.reset_index(drop=True).assign(found=True, label="", stage="", species="")
    typical = float(np.median(diameters(cells[cells["kind"] == RED_CELL])))
    widths = np.nan_to_num(diameters(boxes), nan=typical)
    kinds, distances = boxes["kind"].to_numpy(), np.linalg.norm(centres(boxes)[:, None] - centres(cells), axis=2)
    depths = 2 * distances / diameters(cells)
    nearest, is_on_cell = depths.argmin(axis=1), depths.min(axis=1, initial=np.inf) <= 1
    is_infected, is_doubtful = kinds == INFECTED, np.isin(kinds, (INFECTED, IGNORED))
    # What the finder takes for a red cell within a white cell's box is a false alarm in the making.
    is_clean = ~is_doubtful & (widths >= _CELL_SIZED * typical)
    cells.loc[(distances[is_clean] <= 0.4 * widths[is_clean, None]).any(axis=0), "label"] = UNINFECTED
    cells.loc[nearest[is_on_cell & (kinds == UNINFECTED)], "label"] = UNINFECTED
    # A large infected cell may be found twice.
    cells.loc[(distances[is_doubtful] <= 0.4 * widths[is_doubtful, None]).any(axis=0), "label"] = IGNORED
    # So may a parasite at a cell's rim, as that cell and as a spot.
    is_spot = (cells["kind"] == PARASITE).to_numpy()
    is_shared = ((depths <= 1) & (is_spot | is_spot[nearest, None])) | (inside_boxes(boxes, centres(cells)) & is_spot)
    cells.loc[is_shared[is_doubtful].any(axis=0), "label"] = IGNORED
    cells.loc[nearest[is_on_cell & is_doubtful], "label"] = IGNORED
    marks = boxes[["stage", "species"]].assign(label=INFECTED)
    on_cells = marks[is_infected & is_on_cell].groupby(nearest[is_infected & is_on_cell]).agg(_agreed)
    cells.loc[on_cells.index, list(marks)] = on_cells
    sides = np.maximum(0.8 * widths, typical)
    missed = marks.assign(
        x=boxes["x"], y=boxes["y"], width=sides, height=sides, kind=PARASITE, at_edge=False, found=False
    )
    return pd.concat([cells, missed[is_infected & ~is_on_cell]], ignore_index=True)[COLUMNS]


def _agreed(names: pd.Series) -> str:
    """A cell with parasites of two stages has neither."""
    given = set(names) - {""}
    return given.pop() if len(given) == 1 else ""
