"""Training progress on the console, and history.csv."""

import math
from typing import Any

import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer

from giemsa.callbacks.context import callbacks_of, files_of, gathered
from giemsa.callbacks.finetuning import StagedFinetuning
from giemsa.console import Progress, mute, say
from giemsa.errors import UserError
from giemsa.files import write_csv
from giemsa.lightning_modules import ClinicalEnsembles


class History(Callback):
    """One row an epoch. The rows travel in the checkpoint, so the file is whole after any resume."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        # Sums of the loss and of the samples so far in this epoch; on the device, so that no step waits for it.
        self._totals = torch.zeros(2)
        self._progress: Progress | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        mute(not trainer.is_global_zero)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The checkpoint holds all ranks' sums.
        self._totals = (self._totals * trainer.is_global_zero).to(trainer.strategy.root_device)
        if self.rows:
            self._write(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._progress is None and not isinstance(pl_module, ClinicalEnsembles):
            self._progress = Progress(self._epoch_name(trainer), trainer.num_training_batches, batch_idx)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._progress is not None:
            loss_sum = outputs["loss"].detach() * trainer.accumulate_grad_batches / batch["scale"]
            self._totals = self._totals + torch.stack([loss_sum, batch["weight"].sum()])
            self._progress.advance()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close()
        if isinstance(pl_module, ClinicalEnsembles):
            assert pl_module.winner is not None
            self.rows = [{"epoch": 0, "stage": 1, "val_roc_auc": pl_module.search[pl_module.winner]["cv_auc"]}]
        else:
            self.rows.append(self._epoch_row(trainer))
        self._write(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._close()

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = {"rows": self.rows, "totals": gathered(trainer, self._totals).sum(dim=0)}

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if "history" in checkpoint:
            self.rows, self._totals = checkpoint["history"]["rows"], checkpoint["history"]["totals"]

    def _epoch_row(self, trainer: Trainer) -> dict[str, Any]:
        loss, count = gathered(trainer, self._totals).sum(dim=0).tolist()
        self._totals = torch.zeros_like(self._totals)
        if not math.isfinite(loss):
            raise UserError("Training diverged: the loss is not finite. Lower the stage's lr, and use a new --run_dir.")
        scores = {"train_loss": loss / count} | {name: float(value) for name, value in trainer.callback_metrics.items()}
        stage = next((callback.stage_number for callback in callbacks_of(trainer, StagedFinetuning)), 1)
        listed = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in scores.items())
        say(f"{self._epoch_name(trainer)}, stage {stage}: {listed}")
        return {
            "epoch": trainer.current_epoch,
            "stage": stage,
            "lr": trainer.optimizers[0].param_groups[0]["lr"],
            **scores,
        }

    def _epoch_name(self, trainer: Trainer) -> str:
        return f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"

    def _write(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            write_csv(files_of(trainer).history, pd.DataFrame(self.rows))

    def _close(self) -> None:
        if self._progress is not None:
            self._progress.close()
        self._progress = None
