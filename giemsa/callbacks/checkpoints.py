"""best.ckpt and last.ckpt, and stopping cleanly for a signal."""

import math
import signal
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from giemsa import checkpoint as checkpoints
from giemsa.callbacks.base import JobCallback
from giemsa.callbacks.checkpoint_io import WholeFileIO, WholeFileXlaIO
from giemsa.errors import UserError
from giemsa.jobs.base import AnyJob, job_of
from giemsa.runs.provenance import provenance_of
from giemsa.runtime.ranks import gather_from_ranks, is_first_rank
from giemsa.runtime.signals import Interrupted, handle_stop_signals, stop_now

# Agreeing makes the host wait for the device, so ranks on accelerators do it only now and then.
_STEPS_BETWEEN_AGREEMENTS = 20
# An epoch on cached features can be shorter than a save. Such epochs are saved several at a time.
_SHARE_OF_TIME_FOR_SAVING = 0.05
_ASSUMED_BYTES_A_SECOND = 200e6


class Checkpoints(JobCallback, Checkpoint):
    """Keeps the best model by the metric that it monitors, and the latest state for resuming.

    After fit, the model has its best weights. On SIGUSR1, SIGTERM or Ctrl-C the ranks agree between two steps,
    save, and stop.

    Args:
        every_minutes: Save within an epoch this often, as well as at its end.
    """

    def __init__(self, every_minutes: float = 10.0) -> None:
        self.every_minutes = every_minutes
        self.best_score: float | None = None
        self._signal = 0
        self._best: dict[str, torch.Tensor] = {}
        self._best_is_unsaved = False
        self._saved_at = self._seconds_a_save = 0.0
        self._restore_handlers: Callable[[], None] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        on_xla = trainer.strategy.root_device.type == "xla"
        trainer.strategy.checkpoint_io = (WholeFileXlaIO if on_xla else WholeFileIO)(job_of(trainer).files)
        if stage == "fit" and trainer.global_step == 0:
            self.best_score, self._best = None, {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_at, self._signal = time.monotonic(), 0
        self._seconds_a_save = sum(weights.nbytes for weights in pl_module.parameters()) / _ASSUMED_BYTES_A_SECOND
        handler = stop_now if job_of(trainer).model.trains_in_one_step else self._note_signal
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

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = job_of(trainer).model
        if trainer.sanity_checking or trainer.state.fn != "fit" or model.monitor not in trainer.callback_metrics:
            return
        score, sign = float(trainer.callback_metrics[model.monitor]), 1 if model.mode == "max" else -1
        if math.isfinite(score) and (self.best_score is None or sign * score > sign * self.best_score):
            self.best_score = score
            self._keep_as_best(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.best_score is None:
            self._keep_as_best(trainer)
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

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        job = job_of(trainer)
        best = _own_best(job) if is_first_rank(trainer) else None
        # Another node may not see the file yet, so only the first rank reads it.
        if (best := trainer.strategy.broadcast(best) if trainer.world_size > 1 else best) is not None:
            job.model.restore(best)

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]

    def _keep_as_best(self, trainer: Trainer) -> None:
        self._best_is_unsaved = True
        for name, tensor in trainer.lightning_module.state_dict().items() if trainer.is_global_zero else ():
            if name not in self._best:
                self._best[name] = torch.empty(tensor.shape, dtype=tensor.dtype)
            self._best[name].copy_(tensor.cpu())

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT:
            raise Interrupted(number)
        self._signal = self._signal or number

    def _agree(self, trainer: Trainer, seconds: float) -> tuple[int, bool]:
        """The signal that any rank got, and whether the last save is `seconds` old by any rank's clock."""
        own = torch.tensor([float(self._signal), float(time.monotonic() - self._saved_at >= seconds)])
        stop_signal, due = gather_from_ranks(trainer, own).amax(dim=0).tolist()
        return int(stop_signal), bool(due)

    def _save_or_stop(self, trainer: Trainer, seconds: float) -> None:
        stop_signal, due = self._agree(trainer, seconds)
        if stop_signal or due:
            started, job = time.monotonic(), job_of(trainer)
            # The best comes first: if a kill falls between the two, its epoch is run again and finds it again.
            if self._best_is_unsaved and trainer.is_global_zero:
                job.files.save_checkpoint(job.files.best, job.model.to_checkpoint(self._best))
            trainer.save_checkpoint(job.files.last, weights_only=False)
            self._best_is_unsaved, self._saved_at = False, time.monotonic()
            self._seconds_a_save = self._saved_at - started
        if stop_signal:
            raise Interrupted(stop_signal)


def _own_best(job: AnyJob) -> checkpoints.Checkpoint:
    best = checkpoints.load(job.files.best)
    theirs, ours = provenance_of(best), job.model.provenance
    if theirs is None or ours is None or (theirs.salt, theirs.run_id) != (ours.salt, ours.run_id):
        raise UserError(f"{job.files.best} is from another run. Put this run's back, or train again in a new folder.")
    return best
