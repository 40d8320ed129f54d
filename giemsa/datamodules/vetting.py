"""Checking data against a trained model's record of its own."""

import numpy as np
import pandas as pd

from giemsa.errors import UserError, format_list
from giemsa.runs.provenance import Provenance


def own_splits(samples: pd.DataFrame, provenance: Provenance | None, unit: str) -> pd.Series:
    """The split that each sample had when the model was trained."""
    if provenance is None:
        raise UserError("This shared checkpoint does not know its split. Leave out --data.own_split.")
    split = provenance.splits_of(samples)
    found, expected = int((split == "test").sum()), len(provenance.contents_by_split["test"])
    if found != expected:
        raise UserError(
            f"The data has changed since training: {found:,} {unit}s match the test split of "
            f"{expected:,}. Restore it, or give other data with --data.path."
        )
    return split


def refuse_overlap(samples: pd.DataFrame, is_copy: np.ndarray, provenance: Provenance, unit: str) -> None:
    way_on = "Remove them, or leave out --data.path to score the run's own test split."
    if len(copies := samples["id"][is_copy]):
        raise UserError(
            f"The model was trained or tuned on {len(copies):,} of these {unit}s ({format_list(copies, 3)}), "
            f"so its score would be too high. {way_on}"
        )
    if len(patients := samples["patient"][provenance.saw_patient(samples)].unique()):
        raise UserError(
            f"The model was trained or tuned on patients {format_list(patients)}, so its score would be too high. "
            f"{way_on} If they are other people with the same ids, give them new ids."
        )


def about_relabelled(test_ids: pd.Series, unit: str) -> list[str]:
    if test_ids.empty:
        return []
    return [
        f"{len(test_ids):,} of the test labels have changed since the split was made ({unit} "
        f"{format_list(test_ids, 3)}). If they were corrected after seeing the model's calls, the score is too high."
    ]
