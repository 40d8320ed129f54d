"""Collecting a job's rows from all batches and ranks, with each sample once."""

from collections import defaultdict

import torch

from giemsa.batches import Batch, Outputs
from giemsa.jobs.base import AnyJob, Rows
from giemsa.runtime.console import Progress
from giemsa.runtime.ranks import concatenate_from_ranks, device_of

_PADDING = -1


class RowCollector:
    def __init__(self, job: AnyJob, n_batches: int) -> None:
        self.job, self.progress = job, Progress("Scoring", n_batches)
        self._parts: dict[str, list[Rows]] = defaultdict(list)

    def add(self, batch: Batch, outputs: Outputs) -> None:
        samples = batch["row"].cpu().masked_fill(batch["weight"].cpu() == 0, _PADDING)
        for name, rows in self.job.rows(samples, {name: values.cpu() for name, values in outputs.items()}).items():
            real = rows.samples != _PADDING
            self._parts[name].append(Rows(rows.samples[real], rows.values[real]))
        self.progress.advance()

    def gather(self) -> dict[str, Rows]:
        """All ranks call this. Afterwards the first can work alone for as long as it needs."""
        self.progress.close()
        tables = {}
        for name, parts in self._parts.items():
            columns = zip(*parts, strict=True)
            samples, values = (concatenate_from_ranks(self.job.trainer, torch.cat(column)) for column in columns)
            order = samples.argsort(stable=True)
            tables[name] = Rows(samples[order], values[order])
        return tables


def score_held_out(job: AnyJob) -> dict[str, Rows]:
    """The rows of the validation and test samples, once the trainer's own loops have ended."""
    device, batches = device_of(job.trainer), job.data.loader(job.data.rows("val", "test"))
    collector = RowCollector(job, len(batches))
    job.model.to(device).eval()
    with torch.no_grad(), collector.progress:
        for batch in batches:
            collector.add(batch, job.model.predict_step(job.trainer.strategy.batch_to_device(batch, device)))
    job.model.cpu()
    return collector.gather()
