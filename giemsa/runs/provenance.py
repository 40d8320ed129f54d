"""What a model remembers of its data, so that it is never scored on what it learned from."""

import hashlib
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from giemsa.checkpoint import KEY, Checkpoint
from giemsa.spelling import normalise_value, patient_key

# The split of a sample that is neither learned from nor scored, such as a tested patient's visit at another site.
UNUSED = "unused"
_MOST_DIGITS = 16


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
    # Each test sample together with its label. Format 1 has none.
    test_labels: list[str] = field(default_factory=list)
    # Format 1 hashed patients' ids as they were typed, with their leading zeros.
    holds_typed_ids: bool = False
    # Tells this training from any other that used the same folder.
    run_id: str = ""
    # What else the patients were known by, from the samples' optional column `aliases`. Format 1 has none.
    seen_aliases: list[str] = field(default_factory=list)
    # It started from a shared checkpoint, whose own training data is unknown.
    is_partial: bool = False
    # How the data at `data_path` was read, where the data module needs that to read it again.
    data_settings: dict[str, Any] = field(default_factory=dict)

    def after_learning_from(
        self, samples: pd.DataFrame, signatures: Tensor | None, data_path: str | None
    ) -> "Provenance":
        samples = samples[samples["split"] != UNUSED]
        seen, test = samples[samples["split"] != "test"], samples[samples["split"] == "test"]
        # Those who were named for a copy of a sample that was left out.
        others = {name for line in set(seen.get("other_patients", ())) for name in line.splitlines()}
        patients = {self._hash(patient_key(patient)) for patient in {*seen["patient"], *others} - {""}}
        aliases = {alias for line in seen.get("aliases", ()) for alias in line.splitlines() if alias}
        known = [part for part in (self.signatures, signatures) if part is not None]
        # A model of single cells that is adapted to whole fields keeps the leading part, which both kinds have.
        known = [part[:, : known[-1].shape[1]] for part in known]
        return Provenance(
            self.salt,
            data_path,
            sorted({*self.seen_patients, *patients}),
            sorted({*self.seen_contents, *self._hashes(seen["digest"])}),
            {str(name): sorted(self._hashes(part["digest"])) for name, part in samples.groupby("split")},
            torch.cat(known) if known else None,
            sorted(self._label_hashes(test)),
            self.holds_typed_ids,
            secrets.token_hex(8),
            sorted({*self.seen_aliases, *map(self._hash, aliases)}),
            self.is_partial,
        )

    def saw_patient(self, samples: pd.DataFrame) -> np.ndarray:
        seen = set(self.seen_patients)
        known = [
            patient
            for patient in set(samples["patient"]) - {""}
            if any(self._hash(spelling) in seen for spelling in self._spellings(patient))
        ]
        return samples["patient"].isin(known).to_numpy()

    def saw_alias(self, aliases: pd.Series) -> np.ndarray:
        return self._hashes(aliases).isin(self.seen_aliases).to_numpy()

    def saw_content(self, samples: pd.DataFrame) -> np.ndarray:
        return self._hashes(samples["digest"]).isin(self.seen_contents).to_numpy()

    def splits_of(self, samples: pd.DataFrame) -> pd.Series:
        """The split that each sample had in the model's run; empty for one that was not there."""
        split_of = {content: name for name, contents in self.contents_by_split.items() for content in contents}
        return self._hashes(samples["digest"]).map(lambda content: split_of.get(content, ""))

    def relabelled(self, test_samples: pd.DataFrame) -> np.ndarray:
        """Which of the run's test samples had another label then."""
        return ~self._label_hashes(test_samples).isin(self.test_labels).to_numpy()

    def _spellings(self, patient: str) -> Iterator[str]:
        yield patient_key(patient)
        if self.holds_typed_ids:
            yield (typed := normalise_value(patient))
            if number := re.fullmatch(r"(.*?)0*(\d+)(?:[.,]0+)?", typed):
                for digits in (number[2].zfill(width) for width in range(len(number[2]), _MOST_DIGITS + 1)):
                    yield from (number[1] + digits, f"{number[1]}{digits}.0")

    def _label_hashes(self, samples: pd.DataFrame) -> pd.Series:
        return self._hashes(samples["digest"].astype(str) + " " + samples["label"].astype(str))

    def _hashes(self, values: pd.Series) -> pd.Series:
        return values.map(self._hash)

    def _hash(self, value: str) -> str:
        return hashlib.sha256((self.salt + value).encode()).hexdigest()[:20]


def provenance_of(checkpoint: Checkpoint) -> Provenance | None:
    """None for a checkpoint that was made for sharing."""
    fields = checkpoint[KEY]["private"].get("provenance")
    return Provenance(**fields) if fields else None


def about_public_data(card: dict[str, Any]) -> list[str]:
    """A caveat for the shipped model and those adapted from it, whose card credits data that they cannot recognise."""
    credits = card.get("credits")
    return [f"The model learned from drawn fields, {credits}. Results on those are no test."] if credits else []
