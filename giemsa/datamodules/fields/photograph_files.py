"""From photographs' files to what a scorer takes, with workers that decode while the device scores."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import torch
from PIL import Image

from giemsa.batches import PhotographBatch, to_object_array
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.datamodules.images.near_copies import signature_of
from giemsa.datamodules.loader import RankShard
from giemsa.fields.film import Film
from giemsa.fields.records import TOO_LARGE, FieldRecord, Photograph
from giemsa.runtime.memory import within_memory
from giemsa.runtime.ranks import ALONE, Place
from giemsa.runtime.threads import map_ahead, spare_threads


def photographs_at_once(device: torch.device) -> int:
    return 1 if device.type == "cpu" else 4


def prepare_photograph(picture: Callable[[], Image.Image], film: Film) -> Photograph:
    """One that cannot be read, or is too large for the memory, says so in its `problem`."""

    def prepared() -> Photograph:
        upright = picture()
        return Photograph(film.prepare(np.asarray(upright)), upright.size, signature_of(upright))

    try:
        return within_memory(prepared) or Photograph(problem=TOO_LARGE)
    except UnreadableImage as error:
        return Photograph.unreadable(error)


class PhotographLoader:
    """One rank's batches of photographs, for some rows of a samples table.

    Its workers are threads. Processes would have to copy each photograph to the trainer, and would share their place
    in an open zip. By default a CPU takes one photograph at a time, and has no workers.
    """

    def __init__(
        self,
        read: Callable[[int], Photograph | FieldRecord],
        rows: np.ndarray,
        device: torch.device,
        place: Place = ALONE,
        batch_size: int | None = None,
        num_workers: int | None = None,
    ) -> None:
        def read_all(rows: np.ndarray, draws: object) -> dict[str, np.ndarray]:
            return {"photographs": to_object_array(map(read, rows))}

        batch_size = batch_size or photographs_at_once(device)
        labels = np.full(rows.max(initial=0) + 1, -1)
        self._shard = RankShard(read_all, labels, rows, batch_size * place.world_size, *place)
        self.num_workers = spare_threads(device) if num_workers is None else num_workers

    def __len__(self) -> int:
        return len(self._shard)

    def __iter__(self) -> Iterator[PhotographBatch]:
        return cast(Iterator[PhotographBatch], map_ahead(self._shard.__getitem__, range(len(self)), self.num_workers))
