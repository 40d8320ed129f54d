"""Any loss module, as one loss for each sample, so that padding can be given a weight of 0."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from giemsa.errors import UserError
from giemsa.runs.settings import Settings

_CALL = "It is called with logits (N x classes) and class indices (N), as CrossEntropyLoss is."


class SampleLoss:
    """It is no module itself, which keeps the loss out of the checkpoint's weights and out of weight averaging."""

    def __init__(self, loss: nn.Module | None) -> None:
        self.description = None if loss is None else _describe(loss)
        self._loss = nn.CrossEntropyLoss() if loss is None else deepcopy(loss)
        self._device, self._averages = torch.device("cpu"), False
        if any(weights.requires_grad for weights in self._loss.parameters()):
            raise UserError("--model.loss has parameters, which would not be trained. Put them in a model subclass.")
        if isinstance(self._loss, nn.NLLLoss):
            raise UserError("NLLLoss takes log-probabilities, and the model gives logits. Use CrossEntropyLoss.")
        if getattr(self._loss, "reduction", None) == "sum":
            raise UserError("The loss is averaged over the global batch. Leave out the reduction of --model.loss.")
        if hasattr(self._loss, "reduction"):
            self._loss.reduction = "none"  # type: ignore[assignment]

    def prepare(self, n_classes: int) -> None:
        """Try it, to refuse what does not fit and to see whether it gives only the batch's mean."""
        labels = torch.arange(n_classes + 1, device=self._device) % n_classes
        try:
            result = self._loss(torch.zeros(len(labels), n_classes, device=self._device), labels)
            self._averages = result.dim() == 0
        except (RuntimeError, ValueError, TypeError, AttributeError, IndexError, NotImplementedError) as error:
            raise UserError(f"--model.loss does not fit: {error}. {_CALL}") from error
        if not self._averages and len(result) != len(labels):
            raise UserError(f"--model.loss gives neither one number nor one for each sample. {_CALL}")

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self._device != logits.device:
            self._loss, self._device = self._loss.to(logits.device), logits.device
        if self._averages:
            return torch.stack([self._loss(*one) for one in zip(logits.split(1), labels.split(1), strict=True)])
        losses = self._loss(logits, labels)
        return losses if losses.dim() == 1 else losses.flatten(1).mean(dim=1)


def _describe(loss: nn.Module) -> Settings:
    values = {name: value for name, value in vars(loss).items() if not name.startswith("_") and name != "training"}
    plain = {name: value for name, value in values.items() if isinstance(value, str | float | int | list | tuple)}
    buffers = {name: buffer.tolist() for name, buffer in loss.named_buffers()}
    return {"class_path": type(loss).__qualname__, **plain, **buffers}
