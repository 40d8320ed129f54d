"""How well objects are found in whole fields, where there is no fixed set of samples to call.

One table holds both the parasites and the fields. A parasite's row says whether it is `boxed`, was `found` and is
`called`, with its `probability`. A field's row has its `FIELD_COUNTS`. Each kind lacks the other's columns.
"""

import numpy as np
import pandas as pd

from giemsa.evaluation.intervals import Statistics
from giemsa.evaluation.metrics import Ranking

# Whether its parasites have boxes; and its white cells that have a box, that were counted, and both.
FIELD_COUNTS = ["boxes_parasites", "white_cells_boxed", "white_cells_counted", "white_cells_matched"]
DETECTION_METRICS = ("average_precision", "sensitivity", "precision", "false_alarms_a_field", "white_cell_f1")


def detection_statistics(rows: pd.DataFrame) -> Statistics:
    """A boxed parasite that was never proposed counts as missed."""
    boxed, called, found = (rows[name].eq(True).to_numpy() for name in ("boxed", "called", "found"))
    counts = np.column_stack([boxed & called, boxed, called, boxed & found, rows[FIELD_COUNTS].astype(float).fillna(0)])
    ranking = Ranking(rows["probability"].to_numpy(float)[found], boxed[found].astype(float)) if found.any() else None

    def statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
        hits, truths, calls, reached, fields, white_boxed, white_counted, white_matched = (weights @ counts).T
        precision = 0 if ranking is None else np.nan_to_num(ranking.areas(weights[:, found])[1])
        return {
            "average_precision": precision * reached / truths,
            "sensitivity": hits / truths,
            "precision": hits / calls,
            "false_alarms_a_field": (calls - hits) / fields,
            "white_cell_f1": 2 * white_matched / (white_boxed + white_counted),
        }

    return statistics
