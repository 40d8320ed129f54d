"""Every use of Lightning's private names. Before its version is raised, tests/test_lightning_internals.py must pass."""

from abc import abstractmethod
from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import torch
from lightning import LightningModule, Trainer
from lightning.fabric.utilities.logger import _add_prefix, _convert_json_serializable, _convert_params
from lightning.pytorch.callbacks import DeviceStatsMonitor, EarlyStopping, ModelCheckpoint, Timer, WeightAveraging
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.loggers.utilities import _scan_checkpoints
from lightning.pytorch.plugins import LayerSync, TorchSyncBatchNorm
from lightning.pytorch.strategies import Strategy
from lightning.pytorch.strategies.launchers.xla import _XLALauncher
from lightning.pytorch.trainer import call
from torch import Tensor
from torch.optim.swa_utils import AveragedModel

# The trainer and its loops


def has_trainer(module: LightningModule) -> bool:
    return module._trainer is not None


def can_stop_early(trainer: Trainer) -> bool:
    """Whether `min_epochs` and `min_steps` are met. Until then Lightning ignores `should_stop`."""
    return trainer.fit_loop._can_stop_early


def is_validation_due(trainer: Trainer) -> bool:
    """Whether a validation follows the current training step."""
    loop = trainer.fit_loop
    return loop._data_fetcher is not None and loop.epoch_loop._should_check_val_fx(loop._data_fetcher)


def validates_by_the_clock(trainer: Trainer) -> bool:
    return trainer._val_check_time_interval is not None  # type: ignore[attr-defined]


def resume_by_epochs(trainer: Trainer) -> None:
    """With `max_steps`, Lightning would resume from an epoch's end by ending that epoch once more."""
    trainer.fit_loop._iteration_based_training = _never  # type: ignore[method-assign]


def _never() -> bool:
    """Not a lambda, since a launcher may pickle the trainer."""
    return False


def replace_batch_norm_sync(trainer: Trainer, replacement: LayerSync) -> None:
    """It takes the place of torch's conversion, if `sync_batchnorm` asks for that."""
    if isinstance(getattr(trainer.strategy, "_layer_sync", None), TorchSyncBatchNorm):
        trainer.strategy._layer_sync = replacement  # type: ignore[attr-defined]


def interrupt(trainer: Trainer, error: BaseException) -> None:
    """Call the `on_exception` hooks and close the loggers."""
    call._interrupt(trainer, error)


# Logged metrics


def is_logging_step(trainer: Trainer) -> bool:
    """Whether the loggers get what is logged in the current training step."""
    return trainer._logger_connector.should_update_logs


def validation_metrics(trainer: Trainer) -> Mapping[str, Tensor]:
    """In `on_validation_end`, what this validation logged. `callback_metrics` also holds older values."""
    return {} if trainer._results is None else trainer._results.metrics(on_step=False)["callback"]


def log_epoch_now(trainer: Trainer) -> None:
    """Give the loggers the epoch's metrics, which Lightning does only after the last `on_train_epoch_end`."""
    trainer._logger_connector.update_train_epoch_metrics()


def returned_by_test(trainer: Trainer) -> list[Any]:
    """In `on_test_epoch_end`, the very dictionaries that `trainer.test` will return."""
    return trainer.test_loop._logged_outputs


def add_final_metrics(trainer: Trainer, scalars: Mapping[str, float], returned: list[Any]) -> None:
    """Treat metrics that are known only after the loop as logged. `returned` is `returned_by_test`'s, or empty."""
    tensors = {name: torch.tensor(value) for name, value in scalars.items()}
    trainer._logger_connector._callback_metrics |= tensors
    for metrics in returned:
        metrics.update(scalars)
    if returned and trainer.test_loop.verbose:
        trainer.test_loop._print_results([tensors], "test")


# Lightning's callbacks


def check_after_validation(stopper: EarlyStopping) -> None:
    """In place of checking at the end of the training epoch."""
    stopper._check_on_train_epoch_end = False


def swap_duration(timer: Timer, seconds: float | None) -> float | None:
    """Give the timer another duration, and return its earlier one. With None it stops nothing."""
    earlier, timer._duration = timer._duration, seconds
    return earlier


def checks_every_step(timer: Timer) -> bool:
    return timer._interval == "step"


def measures_cpu(monitor: DeviceStatsMonitor, device: torch.device) -> bool:
    return device.type == "cpu" if monitor._cpu_stats is None else monitor._cpu_stats


def average_of(averaging: WeightAveraging) -> AveragedModel | None:
    return averaging._average_model


def discard_average(averaging: WeightAveraging) -> None:
    """Leave the callback as it was built."""
    averaging._average_model = None
    averaging._latest_update_step, averaging._latest_update_epoch = 0, -1


def averaging_arguments(averaging: WeightAveraging) -> dict[str, Any]:
    """Those that it builds its `AveragedModel` with."""
    return {"use_buffers": averaging._use_buffers, **averaging._kwargs}


# W&B


def plain_hyperparameters(params: dict[str, Any] | Namespace) -> dict[str, Any]:
    """As `WandbLogger` sends them: what JSON cannot hold becomes text."""
    return _convert_json_serializable(_convert_params(params))


class OpenWandbLogger(WandbLogger):
    """Shows a subclass the logger's arguments, and leaves the upload of checkpoints to it."""

    @property
    def init_arguments(self) -> dict[str, Any]:
        """Those for `wandb.init`."""
        return self._wandb_init

    @property
    def asks_for_offline(self) -> bool:
        return self._offline

    @property
    def artifact_name(self) -> str | None:
        return self._checkpoint_name

    @property
    def given_run(self) -> Any:
        """The run that it was given as `experiment`, or that Lightning has started for it."""
        return self._experiment

    def state_without_run(self) -> dict[str, Any]:
        return vars(self) | {"_experiment": None}

    def prefixed(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        return dict(_add_prefix(metrics, self._prefix, self.LOGGER_JOIN_CHAR))

    def upload_checkpoint(self, saver: ModelCheckpoint, path: str, score: float | None) -> None:
        """Called once for each file that `log_model` asks for."""
        raise NotImplementedError

    def upload_waiting_checkpoints(self) -> None:
        """Those that `log_model=True` leaves for the end."""
        for saver in self._checkpoint_callbacks.values():
            self._scan_and_log_checkpoints(saver)

    def _scan_and_log_checkpoints(self, checkpoint_callback: ModelCheckpoint) -> None:
        for saved_at, path, score, _ in _scan_checkpoints(checkpoint_callback, self._logged_model_time):
            self.upload_checkpoint(checkpoint_callback, path, None if score is None else float(score))
            self._logged_model_time[path] = saved_at


# XLA's launcher


class Work(NamedTuple):
    """What each rank runs: one of the trainer's methods, with its arguments."""

    trainer: Trainer
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class StartsOwnRanks(Strategy):
    """Mixed into an XLA strategy, it replaces the launcher's way of starting the ranks, and keeps the rest."""

    @abstractmethod
    def run_ranks(self, work: Work) -> Any:
        """Returns the first rank's `output_for_launcher`."""

    def _configure_launcher(self) -> None:
        self._launcher = _Launcher(cast(Any, self))


def output_for_launcher(trainer: Trainer, results: Any) -> Any:
    """What the first rank hands back: its results, its metrics, and after `fit` its weights."""
    return cast(_Launcher, trainer.strategy.launcher)._collect_rank_zero_results(trainer, results)


class _Launcher(_XLALauncher):
    def launch(self, function: Callable[..., Any], *args: Any, trainer: Trainer | None = None, **kwargs: Any) -> Any:
        assert trainer is not None
        if self._already_fit and trainer.state.fn == "fit":
            raise NotImplementedError("On several TPU cores a Trainer can fit only once. Create a new one.")
        output = cast(StartsOwnRanks, self._strategy).run_ranks(Work(trainer, function, args, kwargs))
        self._already_fit |= trainer.state.fn == "fit"
        self._recover_results_in_main_process(output, trainer)
        return output.trainer_results
