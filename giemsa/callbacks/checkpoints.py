"""best.ckpt and last.ckpt, and stopping cleanly for a signal."""

import math
import signal
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO, XLACheckpointIO

from giemsa import checkpoint as checkpoints
from giemsa.callbacks.context import files_of, gathered
from giemsa.interruption import Interrupted, handle_stop_signals, stop_now
from giemsa.lightning_modules import ClinicalEnsembles

# Agreeing makes the host wait for the device, so ranks on accelerators do it only now and then.
_STEPS_BETWEEN_AGREEMENTS = 20
# An epoch on cached features can be shorter than a save. Such epochs are saved several at a time.
_SHARE_OF_TIME_FOR_SAVING = 0.05
_ASSUMED_BYTES_A_SECOND = 200e6


class Checkpoints(Checkpoint):
    """Keeps the model with the lowest validation loss, and the latest state for resuming.

    On SIGUSR1, SIGTERM or Ctrl-C the ranks agree between two steps, save, and stop.

    Args:
        every_minutes: Save within an epoch this often, as well as at its end.
    """

    def __init__(self, every_minutes: float = 10.0) -> None:
        self.every_minutes = every_minutes
        self.best_loss: float | None = None
        self._signal = 0
        self._best: dict[str, torch.Tensor] = {}
        self._best_is_unsaved = False
        self._saved_at = self._seconds_a_save = 0.0
        self._restore_handlers: Callable[[], None] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        on_xla = trainer.strategy.root_device.type == "xla"
        trainer.strategy.checkpoint_io = _WholeFileXlaIO() if on_xla else _WholeFileIO()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_at, self._signal = time.monotonic(), 0
        self._seconds_a_save = sum(weights.nbytes for weights in pl_module.parameters()) / _ASSUMED_BYTES_A_SECOND
        # The trees train in one long step with nothing to save, so a signal stops them at once.
        handler = stop_now if isinstance(pl_module, ClinicalEnsembles) else self._note_signal
        # This also replaces Lightning's handlers, which save or communicate from inside the handler.
        self._restore_handlers = handle_stop_signals(handler)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        steps, within_step = divmod(batch_idx + 1, trainer.accumulate_grad_batches)
        sparse = trainer.world_size > 1 and pl_module.device.type != "cpu"
        if trainer.is_last_batch or batch_idx + 1 >= trainer.num_training_batches or within_step:
            return
        if sparse and steps % _STEPS_BETWEEN_AGREEMENTS:
            return
        self._save_or_stop(trainer, 60 * self.every_minutes)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loss = float(trainer.callback_metrics.get("val_loss", math.inf))
        if self.best_loss is None or not math.isfinite(self.best_loss) or loss < self.best_loss:
            self.best_loss, self._best_is_unsaved = loss, True
            for name, tensor in pl_module.state_dict().items() if trainer.is_global_zero else ():
                if name not in self._best:
                    self._best[name] = torch.empty(tensor.shape, dtype=tensor.dtype)
                self._best[name].copy_(tensor.cpu())
        ends = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        ends = ends or trainer.global_step == trainer.max_steps
        affordable = min(60 * self.every_minutes, self._seconds_a_save / _SHARE_OF_TIME_FOR_SAVING)
        self._save_or_stop(trainer, 0 if ends else affordable)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        stop_signal = self._agree(trainer, math.inf)[0]
        self._best = {}
        if self._restore_handlers is not None:
            self._restore_handlers()
            self._restore_handlers = None
        if stop_signal:
            raise Interrupted(stop_signal)

    def state_dict(self) -> dict[str, Any]:
        return {"best_loss": self.best_loss}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_loss = state_dict["best_loss"]

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT:
            raise Interrupted(number)
        self._signal = self._signal or number

    def _agree(self, trainer: Trainer, seconds: float) -> tuple[int, bool]:
        """The signal that any rank got, and whether the last save is `seconds` old by any rank's clock."""
        due = time.monotonic() - self._saved_at >= seconds
        stop_signal, any_due = gathered(trainer, torch.tensor([float(self._signal), float(due)])).amax(dim=0).tolist()
        return int(stop_signal), bool(any_due)

    def _save_or_stop(self, trainer: Trainer, seconds: float) -> None:
        stop_signal, due = self._agree(trainer, seconds)
        if stop_signal or due:
            started, files, model = time.monotonic(), files_of(trainer), trainer.lightning_module
            # The best comes first: if a kill falls between the two, its epoch is run again and finds it again.
            if self._best_is_unsaved and trainer.is_global_zero:
                checkpoints.save(checkpoints.of_model(model, self._best), files.best)
            trainer.save_checkpoint(files.last, weights_only=False)
            self._best_is_unsaved, self._saved_at = False, time.monotonic()
            self._seconds_a_save = self._saved_at - started
        if stop_signal:
            raise Interrupted(stop_signal)


class _WholeFileIO(TorchCheckpointIO):
    """Lightning stages a checkpoint in TMPDIR, and moving it across file systems is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        checkpoints.save(move_data_to_device(checkpoint, "cpu"), Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        checkpoints.require_whole(Path(path))
        return super().load_checkpoint(path, "cpu", weights_only)


class _WholeFileXlaIO(_WholeFileIO, XLACheckpointIO):
    """The XLA strategies accept only their own kind."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        from torch_xla import runtime

        # XLA's launcher calls this on every rank, with one path.
        if runtime.local_ordinal() == 0:
            super().save_checkpoint(checkpoint, path)
