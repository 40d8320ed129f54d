"""A made-up clinic's table with known predictors, for the demo and for checking explanations."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from giemsa.datamodules.tables.clinical_table import ClinicalTable
from giemsa.runtime import cache

# Raise it when the table changes.
_TABLE_VERSION = 1


class SyntheticTable(ClinicalTable):
    """A table drawn from a seed. With a path, it reads that table instead.

    Args:
        n_rows: How many patients.
    """

    def __init__(self, n_rows: int = 500, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n_rows = n_rows

    def locate(self) -> Path:
        if self.path is not None:
            return self.path
        self.synthetic = True

        def write(folder: Path) -> None:
            draw_table(self.n_rows, self.seed).to_csv(folder / "table.csv", index=False)

        return cache.built_once("synthetic", cache.key_of(_TABLE_VERSION, self.n_rows, self.seed), write) / "table.csv"


def draw_table(n_rows: int, seed: int) -> pd.DataFrame:
    """Only `haemoglobin` and `convulsions` bear on `severe_malaria`."""
    random = np.random.default_rng(seed)
    haemoglobin = random.normal(10.5, 2, n_rows).round(1)
    convulsions = random.random(n_rows) < 0.3
    risk = expit(-1.9 - 0.9 * (haemoglobin - 10.5) + 3 * convulsions)
    return pd.DataFrame(
        {
            "age": random.integers(1, 80, n_rows),
            "sex": random.choice(["Female", "Male"], n_rows),
            "temperature": np.where(random.random(n_rows) < 0.05, np.nan, random.normal(38.4, 0.9, n_rows).round(1)),
            "haemoglobin": haemoglobin,
            "convulsions": np.where(convulsions, "yes", "no"),
            "headache": random.choice(["yes", "no"], n_rows),
            "vomiting": random.choice(["yes", "no"], n_rows, p=[0.25, 0.75]),
            "district": random.choice(["North", "River", "Town"], n_rows),
            "severe_malaria": (random.random(n_rows) < risk).astype(int),
        }
    )
