"""Metrics of an epoch from torchmetrics. It does not synchronise under XLA, so the strategy gathers for it."""

import torch
from lightning import Trainer
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_recall, binary_specificity, multiclass_accuracy

from giemsa.checkpoint import Checkpoint
from giemsa.evaluation.decision import Decision
from giemsa.runtime.ranks import gather_from_ranks

_TOTALS = "train_loss_totals"
# What `ValidationScores` measures, and whether its lowest or highest value is best.
VALIDATION_MODES = {
    "val_loss": "min",
    "val_accuracy": "max",
    "val_roc_auc": "max",
    "val_sensitivity": "max",
    "val_specificity": "max",
}


class TrainingLoss:
    """The mean over all ranks' samples so far in this epoch. It survives a resume, and no step waits for it."""

    def __init__(self) -> None:
        # Not a MeanMetric: it either looks for NaN, which waits for the device, or drops the weights.
        self._sums = torch.zeros(2)

    def add(self, losses: Tensor, weight: Tensor) -> None:
        step = torch.stack([(losses.detach().float() * weight).sum(), weight.sum()])
        self._sums = self._sums.to(step.device) + step

    def finish_epoch(self, trainer: Trainer) -> float:
        total, count = self._totals(trainer).tolist()
        self._sums = torch.zeros(2)
        return total / count

    def save(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        checkpoint[_TOTALS] = self._totals(trainer)

    def restore(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        # The checkpoint holds all ranks' sums.
        self._sums = checkpoint.get(_TOTALS, torch.zeros(2)) * trainer.is_global_zero

    def _totals(self, trainer: Trainer) -> Tensor:
        return gather_from_ranks(trainer, self._sums).sum(dim=0)


class ValidationScores:
    """Keeps each batch's outputs on the device, in one shape, and measures them on the CPU at the end."""

    def __init__(self) -> None:
        self._batches: list[Tensor] = []

    def add(self, logits: Tensor, losses: Tensor, labels: Tensor, weight: Tensor) -> None:
        self._batches.append(torch.cat([torch.stack([weight, labels.float(), losses.float()], dim=1), logits], dim=1))

    def finish_epoch(self, trainer: Trainer) -> dict[str, float]:
        """Before calibration, with the likeliest class as the call."""
        labels, losses, logits = self._gather(trainer)
        scores = _measure(logits.softmax(dim=1), logits.argmax(dim=1), labels)
        return {"val_loss": float(losses.mean()), **{f"val_{name}": value for name, value in scores.items()}}

    def finish_test(self, trainer: Trainer, decision: Decision) -> dict[str, float]:
        """With the model's calibration and threshold."""
        labels, _, logits = self._gather(trainer)
        probabilities = decision.probabilities(logits.numpy())
        scores = _measure(torch.from_numpy(probabilities), torch.from_numpy(decision.calls(probabilities)), labels)
        return {f"test/{name}": value for name, value in scores.items()}

    def _gather(self, trainer: Trainer) -> tuple[Tensor, Tensor, Tensor]:
        rows = gather_from_ranks(trainer, torch.cat(self._batches)).flatten(0, 1).double()
        self._batches.clear()
        rows = rows[rows[:, 0] > 0]
        return rows[:, 1].long(), rows[:, 2], rows[:, 3:]


def _measure(probabilities: Tensor, calls: Tensor, labels: Tensor) -> dict[str, float]:
    """As in the report: for the infected class of two, or else the mean of each class against the rest."""
    n_classes, present = probabilities.shape[1], labels.unique().tolist()
    scores = {"accuracy": float(multiclass_accuracy(calls, labels, n_classes, average="micro"))}
    # With one class, torchmetrics would give 0 for what cannot be measured.
    if len(present) > 1:
        by_class = []
        for index in [1] if n_classes == 2 else present:
            truth, called = (labels == index).long(), (calls == index).long()
            auc = binary_auroc(probabilities[:, index], truth)
            by_class.append(torch.stack([auc, binary_recall(called, truth), binary_specificity(called, truth)]))
        means = torch.stack(by_class).mean(dim=0).tolist()
        scores |= dict(zip(("roc_auc", "sensitivity", "specificity"), means, strict=True))
    return scores
