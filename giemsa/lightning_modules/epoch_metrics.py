"""Metrics of an epoch from torchmetrics. It does not synchronise under XLA, so the strategy gathers for it."""

import torch
from lightning import Trainer
from torch import Tensor
from torchmetrics import MeanMetric
from torchmetrics.functional.classification import multiclass_accuracy

from giemsa.checkpoint import Checkpoint
from giemsa.runtime.ranks import gather_from_ranks

_TOTALS = "train_loss_totals"


class TrainingLoss:
    """The mean over all ranks' samples so far in this epoch. It survives a resume, and no step waits for it."""

    def __init__(self) -> None:
        self._mean = MeanMetric(nan_strategy="disable", sync_on_compute=False)

    def add(self, losses: Tensor, weight: Tensor) -> None:
        if self._mean.device != losses.device:
            self._mean.to(losses.device)
        self._mean.update(losses.detach().float(), weight)

    def finish_epoch(self, trainer: Trainer) -> float:
        total, count = self._totals(trainer).tolist()
        self._mean.reset()
        return total / count

    def save(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        checkpoint[_TOTALS] = self._totals(trainer)

    def restore(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        self._mean.reset()
        # The checkpoint holds all ranks' sums.
        if trainer.is_global_zero and _TOTALS in checkpoint:
            self._mean.mean_value, self._mean.weight = checkpoint[_TOTALS].to(self._mean.device).unbind()

    def _totals(self, trainer: Trainer) -> Tensor:
        return gather_from_ranks(trainer, torch.stack([self._mean.mean_value, self._mean.weight])).sum(dim=0)


class ValidationScores:
    """Keeps each batch's outputs on the device, in one shape, and measures them on the CPU at the end."""

    def __init__(self) -> None:
        self._batches: list[Tensor] = []

    def add(self, logits: Tensor, losses: Tensor, labels: Tensor, weight: Tensor) -> None:
        self._batches.append(torch.cat([torch.stack([weight, labels.float(), losses.float()], dim=1), logits], dim=1))

    def finish_epoch(self, trainer: Trainer) -> dict[str, float]:
        rows = gather_from_ranks(trainer, torch.cat(self._batches)).flatten(0, 1).double()
        self._batches.clear()
        rows = rows[rows[:, 0] > 0]
        labels, losses, logits = rows[:, 1].long(), rows[:, 2], rows[:, 3:]
        accuracy = multiclass_accuracy(logits.argmax(dim=1), labels, logits.shape[1], average="micro")
        return {"val_loss": float(losses.mean()), "val_accuracy": float(accuracy)}
