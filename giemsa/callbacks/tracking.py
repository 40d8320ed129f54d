"""The Weights & Biases callback. It gives the trainer one filtered W&B logger, and hands that the results."""

import os
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger, WandbLogger

from giemsa.callbacks.base import JobCallback, callbacks_of
from giemsa.callbacks.wandb_attempt import Destination, Mode, choose_run_id, lowest_mode
from giemsa.callbacks.wandb_logger import FilteredWandbLogger
from giemsa.errors import UserError
from giemsa.jobs.base import job_of
from giemsa.jobs.finishing import FinishingPlan
from giemsa.report.results import Results
from giemsa.runs.files import RunFiles
from giemsa.runs.privacy import without_private


class Wandb(JobCallback):
    """Logs curves, tables, pictures and the model. Whatever goes wrong here, the run goes on.

    If the trainer has a `WandbLogger` of yours, that one is used, under these settings.

    Args:
        mode: `offline` writes into the run folder, `online` sends as it goes, and `disabled` does nothing.
        project: The W&B project; by default WANDB_PROJECT, or `giemsa`.
        entity: The W&B team or user.
        name: The run's name in W&B.
        group: Groups runs, such as the folds of one config.
        include_private: Also log file names, patient ids, paths, single patients' explanations and the
            checkpoint's private section.
        timeout: Seconds to wait for the server at the start; six times that at the end, for the upload.
        tags: The run's tags, such as `[baseline, thin-smears]`.
    """

    def __init__(
        self,
        mode: Mode = "offline",
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        include_private: bool = False,
        timeout: float = 20.0,
        tags: list[str] | str | None = None,
    ) -> None:
        # W&B reads a timeout of 0 as none at all.
        if timeout <= 0:
            raise UserError("--wandb.timeout must be above 0. To run without W&B, give --wandb.mode disabled.")
        # The environment can hold a run back, but only the user's own switch makes it live.
        self.mode = lowest_mode(mode, os.environ.get("WANDB_MODE"))
        self.project, self.entity, self.name, self.group = project, entity, name, group
        self.include_private, self.timeout = include_private, timeout
        self.tags = tags.split(",") if isinstance(tags, str) else tags or []
        if not all(0 < len(tag) <= 64 for tag in self.tags):
            raise UserError("Each of --wandb.tags must have 1 to 64 characters.")
        self._logger: FilteredWandbLogger | None = None
        self._own_logger: WandbLogger | None = None

    def loggers(self, asked: Any, run_dir: Path | str) -> Any:
        """The trainer's `logger` argument, given the user's. It starts no run, and writes nothing."""
        # With None or True, Lightning chooses a logger. Ours then joins when the trainer starts, and so does a
        # disabled one, which is only there for callbacks that use the experiment.
        if asked is True or asked is None or (self.mode == "disabled" and not asked):
            return asked
        return self._with_wandb([asked] if isinstance(asked, Logger) else list(asked or ()), run_dir)

    # Lightning opens a WandbLogger's run before it calls any hook. Handing each callback the module's `log` is
    # the one thing that it does earlier, so this is where a user's logger can still be put behind the filter.
    @property
    def log(self) -> Any:
        return self._log

    @log.setter
    def log(self, log_of_module: Any) -> None:
        self._log = log_of_module
        self._join(log_of_module.__self__.trainer)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._job = job_of(trainer)
        if self._logger is not None and trainer.enable_autolog_hparams:
            model = self._job.model
            private = {"private": model.private_config} if self.include_private else {}
            self._logger.log_hyperparams(model.run_config | private)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._logger is not None:
            self._logger.start()

    def add_step(self, plan: FinishingPlan) -> None:
        plan.publishers.append(self._log_results)

    def publish(self, files: RunFiles, results: Results) -> None:
        """Log results that no trainer made, as a run of their own."""
        logger = self._configure(_default_logger(), files)
        logger.log_results(results, files.best)
        logger.finalize("success")

    def _log_results(self, results: Results) -> None:
        files = self._job.files
        # Bare predictions start no run.
        if self._logger is not None and (self._logger.has_started or results.scalars() or files.explanations.exists()):
            self._logger.log_results(results, files.best)

    def _join(self, trainer: Trainer) -> None:
        if trainer.fast_dev_run or trainer.barebones:  # type: ignore[attr-defined]
            self._logger = None
            return
        trainer.loggers = self._with_wandb(trainer.loggers, trainer.default_root_dir)
        assert self._logger is not None
        self._logger.trainer = trainer
        if trainer.logger is self._own_logger:
            # Lightning would move them into a folder named after the W&B run.
            for callback in callbacks_of(trainer, ModelCheckpoint):
                callback.dirpath = callback.dirpath or str(RunFiles(trainer.default_root_dir).checkpoints.resolve())

    def _with_wandb(self, loggers: list[Logger], run_dir: Path | str) -> list[Logger]:
        for_wandb = [logger for logger in loggers if isinstance(logger, WandbLogger)]
        if len(for_wandb) > 1:
            raise UserError("A run is logged to W&B once. Give the trainer one WandbLogger at most.")
        if not for_wandb:
            self._own_logger = _default_logger()
            for_wandb = [self._own_logger]
            loggers = [*loggers, *for_wandb]
        self._logger = self._configure(for_wandb[0], RunFiles(run_dir))
        return loggers

    def _configure(self, asked: WandbLogger, files: RunFiles) -> FilteredWandbLogger:
        logger = FilteredWandbLogger.take_over(asked)
        if logger.has_started:
            return logger
        ours = {"project": self.project, "entity": self.entity, "name": self.name, "group": self.group}
        given = [*logger.init_arguments.items(), *ours.items()]
        arguments: dict[str, Any] = {name: value for name, value in given if value is not None}
        if tags := [*arguments.get("tags", ()), *self.tags]:
            arguments["tags"] = list(dict.fromkeys(tags))
        if arguments.get("dir", ".") == ".":
            arguments["dir"] = files.root
        if isinstance(config := arguments.get("config"), dict) and not self.include_private:
            arguments["config"] = without_private(config)
        id_file, asked_mode = files.wandb / "id", arguments.pop("mode", None)
        arguments["id"] = choose_run_id(id_file, arguments.get("id"))
        mode = "online" if (asked_mode, self.mode) == ("online", "offline") else self.mode
        mode = lowest_mode(mode, asked_mode, logger.asks_for_offline and "offline", os.environ.get("WANDB_MODE"))
        logger.destination = Destination(mode, self.timeout, id_file, arguments)
        logger.include_private = self.include_private
        return logger


def _default_logger() -> WandbLogger:
    return WandbLogger(project=os.environ.get("WANDB_PROJECT", "giemsa"))


def missing_callbacks(trainer: Trainer) -> list[Wandb]:
    """A user's own WandbLogger is filtered too, although the trainer was given no `Wandb`."""
    has_logger = any(isinstance(logger, WandbLogger) for logger in trainer.loggers)
    return [Wandb()] if has_logger and not callbacks_of(trainer, Wandb) else []
