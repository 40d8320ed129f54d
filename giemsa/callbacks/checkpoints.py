"""best.ckpt and last.ckpt, and stopping cleanly for a signal or a time limit."""

import math
import signal
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from types import FrameType
from typing import Any, Literal

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO, XLACheckpointIO

from giemsa import checkpoint as checkpoints
from giemsa.callbacks.base import JobCallback, callbacks_of
from giemsa.callbacks.checkpoint_io import WholeFileIO, WholeFileXlaIO
from giemsa.callbacks.monitor import Monitor, choose_monitor, own_monitor
from giemsa.callbacks.scores import EpochScores, Scores
from giemsa.callbacks.time_limit import TimeLimit
from giemsa.errors import UserError
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob, job_of
from giemsa.jobs.finishing import FinishingPlan
from giemsa.lightning_modules.averaging import validated_weights
from giemsa.runs.provenance import provenance_of
from giemsa.runs.settings import Settings
from giemsa.runtime.console import say
from giemsa.runtime.lightning_internals import can_stop_early, is_validation_due, log_epoch_now, resume_by_epochs
from giemsa.runtime.ranks import gather_from_ranks, is_first_rank
from giemsa.runtime.signals import Interrupted, handle_stop_signals, stop_now
from giemsa.runtime.trainers import is_dev_run

# Agreeing makes the host wait for the device, so ranks on accelerators do it only now and then.
_STEPS_BETWEEN_AGREEMENTS = 20
# An epoch on cached features can be shorter than a save. Such epochs are saved several at a time.
_SHARE_OF_TIME_FOR_SAVING = 0.05
_ASSUMED_BYTES_A_SECOND = 200e6


class Checkpoints(JobCallback, Checkpoint):
    """Keeps the best model by the metric that it monitors, and the latest state for resuming.

    After fit, the model has its best weights. On SIGUSR1, SIGTERM or Ctrl-C the ranks agree between two steps,
    save, and stop. They do the same at the trainer's `max_time`, which leaves the run unfinished.

    Args:
        every_minutes: Save within an epoch this often, as well as at its end.
        monitor: The metric that chooses the best model, such as `val_roc_auc`. By default it is that of your
            ModelCheckpoint if you have one, and otherwise the model's own.
        mode: Whether its lowest or highest value is best. It is needed only for a metric that you log yourself.
    """

    def __init__(
        self, every_minutes: float = 10.0, monitor: str | None = None, mode: Literal["min", "max"] | None = None
    ) -> None:
        self.every_minutes, self.monitor, self.mode = every_minutes, monitor, mode
        self.best_score: float | None = None
        # Where `trainer.test(ckpt_path="best")` looks.
        self.best_model_path = ""
        self._monitor: Monitor | None = None
        self._is_own_monitor, self._has_stopped_early = True, False
        self._scores, self._time_limit = EpochScores(), TimeLimit()
        self._signal = 0
        self._best: dict[str, torch.Tensor] = {}
        self._best_is_unsaved = False
        self._saved_at = self._seconds_a_save = 0.0
        self._restore_handlers: Callable[[], None] | None = None

    def check(self, job: AnyJob, purpose: Purpose) -> None:
        if not purpose.learns:
            return
        self._monitor = choose_monitor(job.trainer, job.model, self.monitor, self.mode)
        self._is_own_monitor = self._monitor == own_monitor(job.model)
        saver = job.trainer.strategy.checkpoint_io
        if type(saver) not in (TorchCheckpointIO, XLACheckpointIO) and not isinstance(saver, WholeFileIO):
            raise UserError(f"giemsa writes each checkpoint whole or not at all. Leave out {type(saver).__name__}.")
        _move_other_checkpoints(job)

    def monitor_settings(self, job: AnyJob) -> Settings:
        """What a resume must repeat. It depends on the model and on the other callbacks."""
        monitor = choose_monitor(job.trainer, job.model, self.monitor, self.mode)
        return {"checkpoints.monitor": None if monitor == own_monitor(job.model) else " ".join(monitor or ())}

    def add_step(self, plan: FinishingPlan) -> None:
        if self._monitor is not None and self.best_score is not None:
            plan.training.best = (*self._monitor, self.best_score)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        job, self.has_paused_training = job_of(trainer), False
        if stage == "fit":
            self.check(job, Purpose.FIT)
            self._time_limit.take_over(trainer)
            resume_by_epochs(trainer)
            self._has_stopped_early = False
            if trainer.global_step == 0:
                self.best_score, self._best, self._scores = None, {}, EpochScores()
        on_xla = trainer.strategy.root_device.type == "xla"
        trainer.strategy.checkpoint_io = (WholeFileXlaIO if on_xla else WholeFileIO)(job.files)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning forgets an early stop, and would train on.
        trainer.should_stop |= self._has_stopped_early

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._time_limit.start()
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
        # A resume would skip the validation that is due after this step.
        if not is_validation_due(trainer):
            self._save_or_stop(trainer, 60 * self.every_minutes, self._time_limit.is_over(at_epoch_end=False))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._consider(trainer, self._scores.after_validation(trainer))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.has_paused_training:
            trainer.should_stop = True
            return
        self._has_stopped_early, scores = trainer.should_stop, self._scores.finish_epoch(trainer)
        ends = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        ends = ends or trainer.global_step == trainer.max_steps
        if self._monitor is not None:
            self._scores.require(self._monitor.name, scores, "The best checkpoint", ends and not self._is_own_monitor)
        self._consider(trainer, scores)
        if self.best_score is None:
            self._keep_as_best(trainer)
        affordable = min(60 * self.every_minutes, self._seconds_a_save / _SHARE_OF_TIME_FOR_SAVING)
        try:
            self._save_or_stop(trainer, 0 if ends else affordable, self._time_limit.is_over(True) and not ends)
        except Interrupted:
            # Lightning would have logged the epoch after this hook, and a resume does not repeat it.
            log_epoch_now(trainer)
            raise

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
        if is_dev_run(trainer) or self.has_paused_training:
            return
        self.best_model_path = str(job.files.best)
        best = _own_best(job) if is_first_rank(trainer) else None
        # Another node may not see the file yet, so only the first rank reads it.
        if (best := trainer.strategy.broadcast(best) if trainer.world_size > 1 else best) is not None:
            job.model.restore(best)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._time_limit.hand_back()

    def state_dict(self) -> dict[str, Any]:
        scores = asdict(self._scores)
        return {"best_score": self.best_score, "has_stopped_early": self._has_stopped_early, "scores": scores}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self._has_stopped_early = state_dict["best_score"], state_dict["has_stopped_early"]
        self._scores = EpochScores(**state_dict["scores"])

    def _consider(self, trainer: Trainer, scores: Scores) -> None:
        score = scores.get(self._monitor.name, math.nan) if self._monitor else math.nan
        if self._monitor and math.isfinite(score) and self._monitor.prefers(score, to=self.best_score):
            self.best_score = score
            self._keep_as_best(trainer)

    def _keep_as_best(self, trainer: Trainer) -> None:
        self._best_is_unsaved = True
        for name, tensor in validated_weights(trainer).items() if trainer.is_global_zero else ():
            if name not in self._best:
                self._best[name] = torch.empty(tensor.shape, dtype=tensor.dtype)
            self._best[name].copy_(tensor.cpu())

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT:
            raise Interrupted(number)
        self._signal = self._signal or number

    def _agree(self, trainer: Trainer, seconds: float, is_out_of_time: bool = False) -> tuple[int, bool, bool]:
        """The signal that any rank got, whether any finds the last save `seconds` old, and whether time is up."""
        own = torch.tensor([self._signal, time.monotonic() - self._saved_at >= seconds, is_out_of_time]).float()
        stop_signal, due, pauses = gather_from_ranks(trainer, own).amax(dim=0).tolist()
        return int(stop_signal), bool(due), bool(pauses)

    def _save_or_stop(self, trainer: Trainer, seconds: float, is_out_of_time: bool) -> None:
        stop_signal, due, pauses = self._agree(trainer, seconds, is_out_of_time and can_stop_early(trainer))
        if (stop_signal or due or pauses) and not is_dev_run(trainer):
            started, job = time.monotonic(), job_of(trainer)
            # The best comes first: if a kill falls between the two, its epoch is run again and finds it again.
            if self._best_is_unsaved and trainer.is_global_zero:
                job.files.save_checkpoint(job.files.best, job.model.to_checkpoint(self._best))
            trainer.save_checkpoint(job.files.last, weights_only=False)
            self._best_is_unsaved, self._saved_at = False, time.monotonic()
            self._seconds_a_save = self._saved_at - started
        if stop_signal:
            raise Interrupted(stop_signal)
        if pauses:
            self.has_paused_training = trainer.should_stop = True
            say("Stopped at max_time. The run is unfinished and untested; the same command goes on from here.")


def _move_other_checkpoints(job: AnyJob) -> None:
    """A ModelCheckpoint would write its own last.ckpt or best.ckpt over ours."""
    for saver in callbacks_of(job.trainer, ModelCheckpoint):
        if saver.dirpath is None or Path(saver.dirpath).resolve() == job.files.checkpoints.resolve():
            saver.dirpath = str((job.files.checkpoints / "lightning").resolve())
            say(f"{type(saver).__name__} saves into {saver.dirpath}.")


def _own_best(job: AnyJob) -> checkpoints.Checkpoint:
    best = checkpoints.load(job.files.best)
    theirs, ours = provenance_of(best), job.model.provenance
    if theirs is None or ours is None or (theirs.salt, theirs.run_id) != (ours.salt, ours.run_id):
        raise UserError(f"{job.files.best} is from another run. Put this run's back, or train again in a new folder.")
    return best
