"""Lightning's WandbLogger behind giemsa's privacy filter."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from giemsa import checkpoint as checkpoints
from giemsa.callbacks.wandb_attempt import Attempt, Destination, never_failing
from giemsa.report.results import Results
from giemsa.runs.privacy import without_private
from giemsa.runs.settings import Settings
from giemsa.runtime.lightning_internals import OpenWandbLogger, plain_hyperparameters
from giemsa.runtime.ranks import is_first_rank

MOST_ROWS = 10_000
_STEP = "trainer/global_step"


class FilteredWandbLogger(OpenWandbLogger):
    """Starts its run only when there is something to log, and lets no failure of W&B reach the trainer.

    The `Wandb` callback makes one, or turns the user's own `WandbLogger` into one.
    """

    destination: Destination
    include_private: bool
    trainer: Trainer | None = None
    _users_class: type[WandbLogger] = WandbLogger
    _attempt: Attempt | None = None
    _has_failed = False

    @classmethod
    def take_over(cls, logger: WandbLogger) -> "FilteredWandbLogger":
        """In place, since the user's program may go on using its own reference."""
        if not isinstance(logger, cls):
            users_class, logger.__class__ = type(logger), _filtered_class(type(logger))
            vars(logger).update(_users_class=users_class, _config={}, _with_an_axis=set())
        assert isinstance(logger, cls)
        return logger

    @property
    def experiment(self) -> Any:
        """The `wandb.Run`. Lightning asks for it before every job, so until it is used it is only a promise."""
        if not self._is_first_rank:
            return _IgnoredRun()
        return _RunOnFirstUse(self) if self._attempt is None else self._attempt.run

    @property
    def version(self) -> str:
        return self.destination.arguments["id"] if self._attempt is None else self._attempt.run.id

    @property
    def save_dir(self) -> str:
        return str(self.destination.arguments["dir"])

    @property
    def has_started(self) -> bool:
        return self._attempt is not None

    def start(self) -> Attempt | None:
        """The running attempt; None where nothing is logged."""
        if not (self._attempt or self._has_failed or self.destination.mode == "disabled") and self._is_first_rank:
            self._has_failed = True
            with never_failing():
                self._attempt, self._with_an_axis = Attempt(self.destination, self.given_run), set[str]()
                self._has_failed = False
                self._attempt.run.config.update(self._config, allow_val_change=True)
                self._attempt.run.define_metric("val_*", step_metric="epoch")
        return self._attempt

    def log_hyperparams(self, params: dict[str, Any] | Namespace) -> None:
        with never_failing():
            config = plain_hyperparameters(params)
            config = config if self.include_private else without_private(config)
            self._config: Settings = self._config | config
            if self._attempt is not None:
                self._attempt.run.config.update(config, allow_val_change=True)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if (attempt := self.start()) is None:
            return
        with never_failing():
            row = self.prefixed(metrics)
            if step is not None:
                for name in row.keys() - self._with_an_axis - {"epoch"}:
                    by_epoch = name == "stage" or (name.startswith(("train_", "val_")) and not name.endswith("_step"))
                    attempt.run.define_metric(name, step_metric="epoch" if by_epoch and "epoch" in row else _STEP)
                self._with_an_axis |= row.keys()
                row[_STEP] = step
            attempt.run.log(row)

    def log_results(self, results: Results, model: Path) -> None:
        """All but the scalar metrics, which every logger gets."""
        if (attempt := self.start()) is None:
            return
        with never_failing():
            attempt.run.summary.update(results.shared_summary)
            self.log_metrics(self._tables(results) | self._pictures(results))
        # First, so that the calibrated model is the latest.
        self.upload_waiting_checkpoints()
        if model.exists():
            self._log_checkpoint(model, ["latest"])

    def upload_checkpoint(self, saver: ModelCheckpoint, path: str, score: float | None) -> None:
        """Lightning would upload the file whole, and with its name."""
        aliases = ["latest", "best"] if path == saver.best_model_path else ["latest"]
        self._log_checkpoint(Path(path), aliases, {"score": score, "monitor": saver.monitor})

    def finalize(self, status: str) -> None:
        if status == "success":
            self.upload_waiting_checkpoints()
        attempt, self._attempt, self._has_failed = self._attempt, None, False
        if attempt is not None:
            with never_failing():
                attempt.finish(succeeded=status == "success")

    def __reduce__(self) -> tuple[Any, ...]:
        # Lightning's own state would start a run in the launching process. The first rank starts it instead.
        return _blank_logger, (self._users_class,), self.state_without_run() | {"_attempt": None}

    @property
    def _is_first_rank(self) -> bool:
        # Lightning's rank is one for the process, but XLA's ranks can be threads.
        return getattr(rank_zero_only, "rank", 0) == 0 if self.trainer is None else is_first_rank(self.trainer)

    def _tables(self, results: Results) -> dict[str, Any]:
        import wandb

        every = (results.metrics_table, *results.tables)
        tables = {table.name: table.rows for table in every if self.include_private or not table.private}
        if self.include_private:
            tables["predictions"] = results.predictions
        return {name: wandb.Table(dataframe=rows.head(MOST_ROWS)) for name, rows in tables.items() if len(rows)}

    def _pictures(self, results: Results) -> dict[str, Any]:
        import wandb

        pictures: dict[str, Any] = {
            f"plots/{figure.name}": wandb.Image(str(figure.path))
            for figure in results.figures
            if self.include_private or not figure.private
        }
        for case in results.cases:
            if self.include_private or not case.private:
                caption = f"{case.caption}, {case.sample}" if self.include_private and case.sample else case.caption
                pictures.setdefault(f"explanations/{case.name}", []).append(
                    wandb.Image(str(case.path), caption=caption)
                )
        return pictures

    def _log_checkpoint(self, path: Path, aliases: Sequence[str], metadata: Settings | None = None) -> None:
        if (attempt := self.start()) is None:
            return
        with never_failing():
            import wandb

            # Lightning leaves this entry out for a model that has none.
            checkpoint = {"hyper_parameters": {}, **checkpoints.load(path)}
            staged = attempt.folder / "staging" / "model.ckpt"
            checkpoints.save(checkpoint if self.include_private else checkpoints.public(checkpoint), staged)
            artifact = wandb.Artifact(self.artifact_name or f"model-{attempt.run.id}", "model", metadata=metadata)
            artifact.add_file(str(staged), skip_cache=True)
            staged.unlink()
            attempt.log_artifact(artifact, aliases)


class _RunOnFirstUse:
    def __init__(self, logger: FilteredWandbLogger) -> None:
        self._logger = logger

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        attempt = self._logger.start()
        return getattr(_IgnoredRun() if attempt is None else attempt.run, name)


class _IgnoredRun(dict[str, Any]):
    """Accepts what a callback does to a run, such as `run.summary["x"] = 1`, where nothing is logged."""

    def __getattr__(self, name: str) -> "_IgnoredRun":
        return _IgnoredRun()

    def __call__(self, *args: Any, **kwargs: Any) -> "_IgnoredRun":
        return self


def _filtered_class(users_class: type[WandbLogger]) -> type[FilteredWandbLogger]:
    """A subclass keeps its own methods, whose calls of `super()` pass through the filter."""
    if users_class is WandbLogger:
        return FilteredWandbLogger
    return type(users_class.__name__, (users_class, FilteredWandbLogger), {})


def _blank_logger(users_class: type[WandbLogger]) -> FilteredWandbLogger:
    return object.__new__(_filtered_class(users_class))
