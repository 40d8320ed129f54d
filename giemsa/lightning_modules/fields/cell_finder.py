"""Trains the network that finds objects in a field."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from giemsa.batches import FinderBatch, Outputs
from giemsa.errors import UserError
from giemsa.fields.density import network_input, optical_density
from giemsa.fields.network import FinderNetwork, Maps
from giemsa.fields.objects import RED_CELL, WHITE_CELL
from giemsa.fields.targets import finder_loss
from giemsa.inputs import FinderInputs
from giemsa.lightning_modules.base import Model
from giemsa.lightning_modules.epoch_metrics import TrainingLoss
from giemsa.runtime import hardware

_WARM_UP_STEPS = 20
# The learning rate falls to zero over this last share of the steps.
_DECAY_SHARE = 0.7


class CellFinder(Model):
    """Finds the centre, size and kind of each object in a field. Give its `network` to `find_cells`.

    Args:
        kinds: The kinds of object to find. The first sets the magnification.
        working_width: Fields are reduced until that kind is this many pixels wide.
        lr: The highest learning rate.
        weight_decay: Of the inner convolutions.
    """

    job = "giemsa.jobs.finder.job.FinderJob"
    training_settings = ("lr", "weight_decay")

    def __init__(
        self,
        kinds: Sequence[str] = (RED_CELL, WHITE_CELL),
        working_width: float = 20.0,
        lr: float = 0.006,
        weight_decay: float = 0.03,
    ) -> None:
        super().__init__()
        if lr <= 0 or weight_decay < 0:
            raise UserError("--model.lr must be above 0, and --model.weight_decay 0 or more.")
        self.save_hyperparameters(logger=False)
        self.network = FinderNetwork(kinds, working_width)
        self.lr, self.weight_decay = lr, weight_decay
        self._validation_loss = TrainingLoss()

    @property
    def title(self) -> str:
        return "Cell finder"

    @property
    def inputs(self) -> FinderInputs:
        return FinderInputs(tuple(self.classes), self.provenance, self.network.kinds, self.network.working_width)

    def forward(self, pixels: Tensor, lit: Tensor) -> Maps:
        return self.network(network_input(optical_density(pixels, lit), lit))

    def training_step(self, batch: FinderBatch, batch_idx: int) -> Tensor:
        return (self._losses(batch) * batch["weight"]).sum() * batch["scale"]

    def validation_step(self, batch: FinderBatch, batch_idx: int) -> None:
        self._validation_loss.add(self._losses(batch), batch["weight"])

    def on_validation_epoch_end(self) -> None:
        if not math.isfinite(loss := self._validation_loss.finish_epoch(self.trainer)):
            raise UserError("Training diverged: the loss is not finite. Lower --model.lr, and use a new --run_dir.")
        self.log("val_loss", loss)

    def predict_step(self, batch: FinderBatch, batch_idx: int = 0) -> Outputs:
        with hardware.autocast(self.device, None):
            return vars(self(batch["pixels"], batch["lit"]))

    def configure_optimizers(self) -> Any:
        optimizer = muon(finder_groups(self.network, self.lr), self.lr, self.weight_decay)
        steps = max(self.trainer.estimated_stepping_batches, 1)

        def share_of_rate(step: int) -> float:
            return min((step + 1) / _WARM_UP_STEPS, 1, max(1 - step / steps, 0) / _DECAY_SHARE)

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _losses(self, batch: FinderBatch) -> Tensor:
        return finder_loss(self(batch["pixels"], batch["lit"]), batch["objects"], self.network.working_width)


def finder_groups(finder: FinderNetwork, lr: float) -> list[dict[str, Any]]:
    """For `muon`: only the inner convolutions are Muon's own."""
    kernels = [layer.weight for layer in finder.modules() if isinstance(layer, nn.Conv2d) and layer.bias is None]
    others = [values for values in finder.parameters() if all(values is not kernel for kernel in kernels)]
    return [
        {"params": others, "lr": lr, "weight_decay": 0, "use_fallback": True},
        {"params": kernels, "lr": lr, "nesterov": True},
    ]


def muon(groups: list[dict[str, Any]], lr: float, weight_decay: float) -> torch.optim.Optimizer:
    """A group with `use_fallback` gets AdamW."""
    from timm.optim import Muon

    return Muon(groups, lr, weight_decay, momentum=0.9, ns_coefficients="original", eps=1e-8, betas=(0.9, 0.98))
