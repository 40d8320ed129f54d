"""The pictures of all sources, end to end, as a cell's `picture` numbers them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from PIL import Image

from giemsa.datamodules.fields.joined_sources import name_parts
from giemsa.datamodules.fields.sources import CellSource
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images.near_copies import SIGNATURE_BYTES, are_near_copies
from giemsa.runs.provenance import Provenance


class SourcePictures:
    def __init__(self, sources: Sequence[CellSource], signatures: np.ndarray, names: pd.Series) -> None:
        self._signatures, self._names = signatures, names
        # Each one's source, and its row there.
        self.places = [(source, row) for source in sources for row in range(len(source.pictures))]

    def decoded(self, picture: int) -> Image.Image:
        """A field that the user gave."""
        source, row = self.places[picture]
        assert source.listing is not None
        return decode(source.listing.source.read(source.pictures["id"][row]))

    def signatures_of(self, cells: pd.DataFrame) -> torch.Tensor:
        """Those of their pictures, since another copy of a field would give slightly other cells."""
        return torch.from_numpy(self._signatures[cells["picture"].unique()])

    def were_seen(self, cells: pd.DataFrame, provenance: Provenance) -> np.ndarray:
        """Whether a model learned from a copy of each cell's picture, or from the field that it was cut from."""
        pictures, picture_of = np.unique(cells["picture"], return_inverse=True)
        seen = (
            np.empty((0, SIGNATURE_BYTES), np.uint8) if provenance.signatures is None else provenance.signatures.numpy()
        )
        names = self._names[cells["picture"][~cells["in_field"]]]
        parts = names.map(lambda name: [*name_parts(name)]).explode().dropna()
        is_cut_from_seen = np.isin(pictures, parts.index[provenance.saw_alias(parts)])
        return (is_cut_from_seen | are_near_copies(self._signatures[pictures], seen))[picture_of]
