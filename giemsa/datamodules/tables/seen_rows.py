"""Finding a model's training rows in another table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from giemsa.datamodules.tables.copies import beyond_chance, chance_of_agreeing, copies_among, hash_rows
from giemsa.datamodules.tables.overlap import altered_copies
from giemsa.datamodules.tables.readings import Reading
from giemsa.errors import UserError, format_list
from giemsa.runs.provenance import Provenance

# Of each row's signatures, these are of its features, and any further ones of the whole row.
_OF_THE_FEATURES = 2


@dataclass
class SeenRows:
    """`features` and `whole` are the other table's. `background` holds some of the training rows."""

    provenance: Provenance
    features: Reading
    whole: Reading | None
    background: np.ndarray | None
    rows_are_distinctive: bool

    def among(self, samples: pd.DataFrame) -> np.ndarray:
        values = self.features.values[samples.index]
        reference, altered = self.features.values, np.zeros(len(samples), dtype=bool)
        if self.background is not None and self.background.shape[1] == values.shape[1]:
            reference, altered = self.background, altered_copies(values, self.background)
        if self.provenance.signatures is None:
            copies = self._copies_in_format_1(samples, reference)
        else:
            signatures = self.provenance.signatures.numpy()
            copies = self.features.copies_among(samples.index, signatures, reference)
            if self.whole is not None and self._knows_whole_rows:
                copies |= self.whole.copies_among(samples.index, signatures[:, _OF_THE_FEATURES:], self.whole.values)
        # Only the stored training rows can be found when they are altered, so removing those would leave the rest.
        if (altered & ~copies).any() and len(reference) < len(self.provenance.seen_contents):
            raise UserError(
                f"The model was trained or tuned on at least {altered.sum():,} of these rows "
                f"({format_list(samples['id'][altered], 3)}), with some values changed since. Not all such rows can "
                "be listed. Give a table that holds none of the training table's patients."
            )
        return copies | altered

    def caveats(self, samples: pd.DataFrame) -> list[str]:
        has_no_evidence = self.whole is None and not self.rows_are_distinctive and samples["patient"].eq("").any()
        if not (self._knows_whole_rows and has_no_evidence):
            return []
        return [
            "This table has neither ids nor all of the training table's columns, and many people agree in the "
            "model's own. So it could hold training patients without that being noticed."
        ]

    @property
    def _knows_whole_rows(self) -> bool:
        return self.provenance.signatures is not None and self.provenance.signatures.shape[1] > _OF_THE_FEATURES

    def _copies_in_format_1(self, samples: pd.DataFrame, reference: np.ndarray) -> np.ndarray:
        """A narrow table's digests match only in the same order, so the stored training rows stand in for them."""
        values = self.features.values[samples.index]
        tries = len(self.provenance.seen_contents) if self.rows_are_distinctive else 1
        copies = beyond_chance(self.provenance.saw_content(samples), tries * chance_of_agreeing(values, reference))
        if reference is self.background:
            copies |= copies_among(values, hash_rows(reference), reference)
        return copies
