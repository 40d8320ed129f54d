"""Training progress on the console, and history.csv."""

import math
from dataclasses import asdict
from typing import Any

import pandas as pd
from lightning import LightningModule, Trainer

from giemsa.callbacks.base import JobCallback, is_paused
from giemsa.callbacks.scores import EpochScores
from giemsa.errors import UserError
from giemsa.runs.files import RunFiles
from giemsa.runtime.console import Progress, mute, say
from giemsa.runtime.trainers import is_dev_run


class History(JobCallback):
    """One row an epoch, of what was logged. The rows travel in the checkpoint, so the file is whole after a resume."""

    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []
        self._rate: dict[str, float] = {}
        self._scores = EpochScores()
        self._progress: Progress | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        mute(not trainer.is_global_zero)
        if stage == "fit" and trainer.global_step == 0:
            self.rows, self._scores = [], EpochScores()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.rows:
            self._write(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        # Read here, since by the end of the epoch a scheduler may have set the next one's.
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        self._rate = {"lr": groups[0]["lr"]} if groups else {}
        if self._progress is None and trainer.num_training_batches > 1 and trainer.progress_bar_callback is None:
            self._progress = Progress(_epoch_name(trainer), trainer.num_training_batches, batch_idx)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._progress is not None:
            self._progress.advance()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._scores.after_validation(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close()
        logged = self._scores.finish_epoch(trainer)
        if is_paused(trainer):
            return
        logged.pop("lr", None)
        pl_module.log_dict(self._rate)
        stage = int(logged.pop("stage", 1))
        if not math.isfinite(logged.get("train_loss", 0)):
            raise UserError("Training diverged: the loss is not finite. Lower the stage's lr, and use a new --run_dir.")
        # Training first, as it comes.
        scores = dict(sorted(logged.items(), key=lambda score: not score[0].startswith("train")))
        self.rows.append({"epoch": trainer.current_epoch, "stage": stage, **self._rate, **scores})
        listed = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in scores.items())
        say(f"{_epoch_name(trainer)}, stage {stage}: {listed}")
        self._write(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._close()

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "scores": asdict(self._scores)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows, self._scores = state_dict["rows"], EpochScores(**state_dict["scores"])

    def _write(self, trainer: Trainer) -> None:
        if trainer.is_global_zero and not is_dev_run(trainer):
            files = RunFiles(trainer.default_root_dir)
            files.write(files.history, pd.DataFrame(self.rows))

    def _close(self) -> None:
        if self._progress is not None:
            self._progress.close()
        self._progress = None


def _epoch_name(trainer: Trainer) -> str:
    return f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
