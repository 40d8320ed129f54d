"""Collecting a model's outputs from all ranks, with each sample once."""

import numpy as np
import torch
from lightning import Trainer

from giemsa.batches import Batch
from giemsa.callbacks.context import data_of, gathered
from giemsa.console import Progress

# t-SNE is slow beyond this, and no clearer.
EMBEDDED_A_SPLIT = 1000


class Scores:
    """Every rank fills in its own rows and leaves the others 0, so the sum over ranks is the whole."""

    def __init__(self, trainer: Trainer, n_batches: int) -> None:
        data = data_of(trainer)
        self._trainer = trainer
        random = np.random.default_rng(data.seed)
        chosen = [random.permutation(data.rows(split))[:EMBEDDED_A_SPLIT] for split in ("val", "test")]
        self._embedded_rows = np.sort(np.concatenate(chosen))
        self._logits = torch.zeros(len(data.samples), len(data.classes))
        self._counts = torch.zeros(len(data.samples))
        self._embeddings: torch.Tensor | None = None
        self.progress = Progress("Scoring", n_batches)

    def add(self, batch: Batch, outputs: Batch) -> None:
        real = batch["weight"].cpu() > 0
        rows = batch["row"].cpu()[real]
        self._logits = self._logits.to(outputs["logits"].dtype)
        self._logits[rows] = outputs["logits"].cpu()[real]
        self._counts[rows] += 1
        if "embedding" in outputs:
            if self._embeddings is None:
                self._embeddings = torch.zeros(len(self._embedded_rows), outputs["embedding"].shape[1])
            wanted = np.isin(rows.numpy(), self._embedded_rows)
            slots = np.searchsorted(self._embedded_rows, rows.numpy()[wanted])
            self._embeddings[torch.from_numpy(slots)] = outputs["embedding"].cpu()[real][torch.from_numpy(wanted)]
        self.progress.advance()

    def gather(self) -> None:
        """All ranks call this. Afterwards rank 0 can work alone for as long as it needs."""
        self.progress.close()
        self.rows = np.flatnonzero(gathered(self._trainer, self._counts).sum(dim=0).numpy())
        self.logits = gathered(self._trainer, self._logits).sum(dim=0).numpy()[self.rows]
        self.embedded_rows, self.embeddings = np.empty(0, dtype=int), np.empty((0, 0))
        if self._embeddings is not None and len(self._embedded_rows):
            scored = np.isin(self._embedded_rows, self.rows)
            self.embedded_rows = self._embedded_rows[scored]
            self.embeddings = gathered(self._trainer, self._embeddings).sum(dim=0).numpy()[scored]
