"""Collecting a job's rows from all batches and ranks, with each sample once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device

from giemsa.batches import Batch, Outputs
from giemsa.datamodules.loader import Loader
from giemsa.jobs.base import AnyJob, Job, Rows
from giemsa.lightning_modules.base import Model
from giemsa.runtime.console import Progress
from giemsa.runtime.ranks import device_of, objects_from_ranks

_PADDING = -1


class RowCollector:
    def __init__(self, job: Job, n_batches: int) -> None:
        self.job, self.progress = job, Progress("Scoring", n_batches)
        self._parts: list[Mapping[str, Rows]] = []

    def add(self, batch: Batch, outputs: Outputs) -> None:
        samples = batch["row"].cpu().masked_fill(batch["weight"].cpu() == 0, _PADDING)
        self._parts.append(self.job.rows(samples, move_data_to_device(outputs, "cpu")))
        self.progress.advance()

    def own(self) -> dict[str, Rows]:
        """Those of this rank alone."""
        self.progress.close()
        return _joined(self._parts)

    def gather(self) -> dict[str, Rows]:
        """All ranks call this. Afterwards the first can work alone for as long as it needs."""
        return _joined(objects_from_ranks(self.job.trainer, self.own()))


def score_batches(job: Job, model: Model, batches: Loader) -> RowCollector:
    """Outside the trainer's own loops, on its device."""
    device, collector = device_of(job.trainer), RowCollector(job, len(batches))
    model.to(device).eval()
    with torch.no_grad(), collector.progress:
        for batch in batches:
            collector.add(batch, model.predict_step(job.trainer.strategy.batch_to_device(batch, device)))
    model.cpu()
    return collector


def score_held_out(job: AnyJob) -> dict[str, Rows]:
    """The rows of the validation and test samples, once training has ended."""
    return score_batches(job, job.model, job.data.scoring_loader(job.data.rows("val", "test"))).gather()


def _joined(parts: Iterable[Mapping[str, Rows]]) -> dict[str, Rows]:
    by_name = defaultdict(list)
    for part in parts:
        for name, rows in part.items():
            by_name[name].append(rows)
    return {name: _in_order(rows) for name, rows in by_name.items()}


def _in_order(parts: Sequence[Rows]) -> Rows:
    samples, values = torch.cat([rows.samples for rows in parts]), [rows.values for rows in parts]
    order = samples.argsort(stable=True)[int((samples == _PADDING).sum()) :].numpy()
    return Rows(samples[order], (torch.cat(values) if torch.is_tensor(values[0]) else np.concatenate(values))[order])
