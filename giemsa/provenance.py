"""What a model remembers of its data, so that it is never scored on what it learned from."""

import hashlib
import secrets
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from giemsa.spelling import word


@dataclass
class Provenance:
    """Salted hashes of patients and sample contents. It belongs in the checkpoint's private section."""

    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    data_path: str | None = None
    # Of everything that shaped the model: training, validation, and those of a model that it started from.
    seen_patients: list[str] = field(default_factory=list)
    seen_contents: list[str] = field(default_factory=list)
    contents_by_split: dict[str, list[str]] = field(default_factory=dict)
    # One row for each sample that was seen, in the data module's own terms. Format 1 has none.
    signatures: Tensor | None = None

    def after_learning_from(
        self, samples: pd.DataFrame, signatures: Tensor | None, data_path: str | None
    ) -> "Provenance":
        seen = samples[samples["split"] != "test"]
        known = [part for part in (self.signatures, signatures) if part is not None]
        return Provenance(
            self.salt,
            data_path,
            sorted({*self.seen_patients, *self._hashes(seen["patient"][seen["patient"] != ""])}),
            sorted({*self.seen_contents, *self._hashes(seen["digest"])}),
            {str(name): sorted(self._hashes(part["digest"])) for name, part in samples.groupby("split")},
            torch.cat(known) if known else None,
        )

    def saw_patient(self, samples: pd.DataFrame) -> np.ndarray:
        return self._hashes(samples["patient"]).isin(self.seen_patients).to_numpy()

    def saw_content(self, samples: pd.DataFrame) -> np.ndarray:
        return self._hashes(samples["digest"]).isin(self.seen_contents).to_numpy()

    def splits_of(self, samples: pd.DataFrame) -> pd.Series:
        """The split that each sample had in the model's run; empty for one that was not there."""
        split_of = {content: name for name, contents in self.contents_by_split.items() for content in contents}
        return self._hashes(samples["digest"]).map(lambda content: split_of.get(content, ""))

    def _hashes(self, values: pd.Series) -> pd.Series:
        return values.map(lambda value: hashlib.sha256((self.salt + word(value)).encode()).hexdigest()[:20])
