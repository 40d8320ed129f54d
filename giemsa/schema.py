"""The columns that a clinical model takes."""

import math
from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Column:
    """One feature. Its values are numbers, 0/1, or indices into `levels`; NaN is missing.

    Columns travel in the shareable checkpoint, so nothing here may describe a single patient.
    """

    name: str
    kind: Literal["number", "binary", "category"]
    levels: list[str] = field(default_factory=list)
    # As the training table wrote it after its numbers.
    unit: str = ""
    # The lowest and highest number that is not referred.
    bounds: list[float] = field(default_factory=list)
    # A few common whole numbers, such as 1 and 2 for sex.
    holds_codes: bool = False
    # In a table without ids, these columns together tell which rows are one patient's.
    marks_patient: bool = False
    # The share of the training rows that lacked a value, in whole percents. Format 1 has none.
    missing_share: float | None = None

    def reads(self, value: float) -> str:
        """A value as the table would give it."""
        if math.isnan(value):
            return "missing"
        return f"{value:.6g}" if self.kind == "number" else self.levels[int(value)]
