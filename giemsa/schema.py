"""The columns that a clinical model takes."""

import math
from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Column:
    """One feature. Its values are numbers, 0/1, or indices into `levels`; NaN is missing."""

    name: str
    kind: Literal["number", "binary", "category"]
    levels: list[str] = field(default_factory=list)

    def reads(self, value: float) -> str:
        """A value as the table would give it."""
        if math.isnan(value):
            return "missing"
        return f"{value:.6g}" if self.kind == "number" else self.levels[int(value)]
