"""Refusing those of Lightning's settings and callbacks that would fail, or be ignored, with giemsa's models."""

from importlib.util import find_spec

from lightning import Callback, Trainer
from lightning.pytorch import callbacks as built_in
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy

from giemsa.errors import UserError
from giemsa.runtime.lightning_internals import measures_cpu, validates_by_the_clock
from giemsa.runtime.trainers import callbacks_of, is_dev_run

_UNSUPPORTED: dict[type[Callback], str] = {
    built_in.StochasticWeightAveraging: (
        "its average is never validated, so it cannot become the best checkpoint. "
        "Use WeightAveraging or EMAWeightAveraging"
    ),
    built_in.BaseFinetuning: "it neither resumes nor keeps several devices in step. Use finetuning.stages",
    built_in.BatchSizeFinder: "the batch size is part of a run's recipe. Set --data.batch_size",
    built_in.LearningRateFinder: "its trial steps would count as training. Compare runs with several --model.lr",
    built_in.GradientAccumulationScheduler: "a run has one global batch size. Use --trainer.accumulate_grad_batches",
    built_in.ModelPruning: "a pruned checkpoint would not open. For a smaller model, use giemsa export --int8",
    built_in.OnExceptionCheckpoint: "it saves in the middle of a step. Use --checkpoints.every_minutes",
    built_in.SpikeDetection: "Lightning cannot resume it. Use --trainer.gradient_clip_val",
}
_NEED_A_LOGGER = (built_in.LearningRateMonitor, built_in.DeviceStatsMonitor, built_in.ThroughputMonitor)
_NEED_STEPS = (built_in.EarlyStopping, built_in.WeightAveraging, built_in.LearningRateMonitor, built_in.Timer)
_SHARDING = (FSDPStrategy, DeepSpeedStrategy, ModelParallelStrategy)
# The trainer's settings that act on steps and epochs, each with the value that it has when the user gives none.
_STEP_SETTINGS = {
    "max_steps": -1,
    "min_epochs": None,
    "min_steps": None,
    "limit_train_batches": 1.0,
    "limit_val_batches": 1.0,
    "overfit_batches": 0.0,
    "val_check_interval": 1.0,
    "check_val_every_n_epoch": 1,
    "accumulate_grad_batches": 1,
    "gradient_clip_val": None,
    "gradient_clip_algorithm": None,
}


def refuse_unsupported(trainer: Trainer, one_step_model: str | None) -> None:
    """Before training. `one_step_model` names the model if it has no steps or epochs."""
    if isinstance(trainer.strategy, _SHARDING):
        raise UserError("giemsa does not shard a model over devices. Use --trainer.strategy ddp.")
    if trainer.limit_train_batches == 0:
        raise UserError("With no batches there is nothing to train. To score a model, use giemsa test.")
    if validates_by_the_clock(trainer):
        raise UserError("Validating by the clock cannot be repeated. Give --trainer.val_check_interval in batches.")
    if len(callbacks_of(trainer, built_in.WeightAveraging)) > 1:
        raise UserError("Only one average can be validated. Keep one weight averaging callback.")
    if one_step_model is not None:
        _refuse_step_settings(trainer, one_step_model)
    for callback in callbacks_of(trainer, Callback):
        name = type(callback).__name__
        for kind, reason in _UNSUPPORTED.items():
            if isinstance(callback, kind):
                raise UserError(f"giemsa cannot use {name}: {reason}.")
        if isinstance(callback, _NEED_A_LOGGER) and not trainer.loggers:
            raise UserError(f"{name} needs a logger. Add one, as with --trainer.logger true.")
    for monitor in callbacks_of(trainer, built_in.DeviceStatsMonitor):
        if not find_spec("psutil") and measures_cpu(monitor, trainer.strategy.root_device):
            raise UserError(f"{type(monitor).__name__} needs psutil to measure a CPU: pip install psutil.")


def _refuse_step_settings(trainer: Trainer, model: str) -> None:
    callbacks = [type(one).__name__ for one in callbacks_of(trainer, Callback) if isinstance(one, _NEED_STEPS)]
    given = ["--trainer.max_time" if name == "Timer" else name for name in callbacks]
    if not is_dev_run(trainer):
        for name, unset in _STEP_SETTINGS.items():
            # Lightning turns a missing minimum into 0 as it starts.
            if (getattr(trainer, name) or None) != (unset or None):
                given.append(f"--trainer.{name}")
    if given:
        raise UserError(f"{model} is fitted in one step, so {given[0]} would have no effect. Leave it out.")
