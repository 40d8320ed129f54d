"""The one module that talks to Weights & Biases."""

import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from lightning import LightningModule, Trainer

from giemsa import checkpoint as checkpoints
from giemsa.callbacks.base import JobCallback, callbacks_of
from giemsa.callbacks.evaluation import Evaluation
from giemsa.files import write_text
from giemsa.jobs.base import job_of
from giemsa.jobs.finishing import FinishingPlan
from giemsa.report.results import Results
from giemsa.runs.files import RunFiles
from giemsa.runs.settings import Settings
from giemsa.runtime.console import say
from giemsa.runtime.ranks import is_first_rank

MOST_ROWS = 10_000


class Wandb(JobCallback):
    """Logs curves, tables, pictures and the model. Whatever goes wrong here, the run goes on.

    Args:
        mode: `offline` writes into the run folder, `online` sends as it goes, and `disabled` does nothing.
        project: The W&B project; by default WANDB_PROJECT, or `giemsa`.
        entity: The W&B team or user.
        name: The run's name in W&B.
        group: Groups runs, such as the folds of one config.
        include_private: Also log file names, patient ids, paths, single patients' explanations and the
            checkpoint's private section.
        timeout: Seconds to wait for the server at the start; six times that at the end, for the upload.
    """

    def __init__(
        self,
        mode: Literal["offline", "online", "disabled"] = "offline",
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        include_private: bool = False,
        timeout: float = 20.0,
    ) -> None:
        # The environment can hold a run back, but only our own switch makes it live.
        asked = os.environ.get("WANDB_MODE")
        self.mode = "disabled" if "disabled" in (mode, asked) else "offline" if asked == "offline" else mode
        self.project, self.entity, self.name, self.group = project, entity, name, group
        self.include_private, self.timeout = include_private, timeout
        self._run: Any = None

    def loggers(self, asked: Any, run_dir: Path) -> Any:
        """The trainer's `logger` argument, given the user's."""
        return asked

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._job = job_of(trainer)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_first_rank(trainer):
            self.start(self._job.files, self._config())

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = {name: float(value) for name, value in trainer.callback_metrics.items()}
        if self._run is not None:
            with self._never_failing():
                self._run.log({"epoch": trainer.current_epoch, **scores})

    def add_step(self, plan: FinishingPlan) -> None:
        plan.publishers.append(lambda results: self.publish(self._job.files, self._config(), results))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not callbacks_of(trainer, Evaluation):
            self.finish()

    def publish(self, files: RunFiles, config: Settings, results: Results) -> None:
        """Log the results and end the run. Bare predictions start none."""
        if self._run is None and (results.metrics or results.figures or results.cases):
            self.start(files, config)
        if self._run is not None:
            with self._never_failing():
                self._log_results(files, results)
            self.finish()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.finish(exit_code=1)

    def start(self, files: RunFiles, config: Settings) -> None:
        if self.mode == "disabled":
            return
        with self._never_failing():
            import wandb

            for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_ARTIFACT_DIR"):
                os.environ[name] = str(files.wandb.absolute() / "staging")
            os.environ |= {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
            id_file = files.wandb / "id"
            if not id_file.exists():
                write_text(id_file, os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6))
            if self.mode == "online":
                try:
                    self._run = self._init(files, id_file.read_text(), config)
                    return
                except Exception as error:  # No key, no server and a refused key each raise their own.
                    say(f"W&B logs offline: it has no key or no network ({type(error).__name__}).")
                    self.mode = "offline"
                    # The failed attempt still holds the run's id.
                    wandb.teardown(exit_code=1)
            self._run = self._init(files, id_file.read_text(), config)

    def finish(self, exit_code: int = 0) -> None:
        run, self._run = self._run, None
        if run is None:
            return
        with self._never_failing():
            sync = f"wandb sync {shlex.quote(run.settings.sync_dir)}"
            try:
                run.finish(exit_code)
            except TimeoutError:
                say(f"W&B did not answer. To send the rest later: {sync}")
            if self.mode == "offline":
                say(f"To send this run to W&B: {sync}")

    def _init(self, files: RunFiles, run_id: str, config: Settings) -> Any:
        import wandb

        # These would record the command line, the console, paths and the machine's name.
        settings = wandb.Settings(
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_disable_stats=True,
            x_save_requirements=False,
            console="off",
            disable_git=True,
            disable_code=True,
            save_code=False,
            host="giemsa",
            silent=True,
            init_timeout=self.timeout,
            finish_timeout=6 * self.timeout,
            finish_timeout_raises=True,
        )
        if self.mode == "online" and not wandb.login(prompt=False, verify=False):
            raise PermissionError
        run = wandb.init(
            mode=self.mode,
            project=self.project or os.environ.get("WANDB_PROJECT", "giemsa"),
            entity=self.entity,
            name=self.name,
            group=self.group,
            id=run_id,
            resume="allow" if self.mode == "online" else None,
            dir=files.root,
            config=config,
            settings=settings,
        )
        # W&B's own step starts again at 0 when an offline run resumes.
        for pattern in ("train_*", "val_*", "lr", "stage"):
            run.define_metric(pattern, step_metric="epoch")
        return run

    def _config(self) -> Settings:
        model = self._job.model
        return {**model.run_config, "private": model.private_config} if self.include_private else model.run_config

    def _log_results(self, files: RunFiles, results: Results) -> None:
        import wandb

        tables = {table.name: table.rows for table in results.tables if self.include_private or not table.private}
        if self.include_private:
            tables["predictions"] = results.predictions
        logged: dict[str, Any] = {**results.scalars()}
        logged |= {name: wandb.Table(dataframe=rows.head(MOST_ROWS)) for name, rows in tables.items() if len(rows)}
        for figure in results.figures:
            if self.include_private or not figure.private:
                logged[f"plots/{figure.name}"] = wandb.Image(str(figure.path))
        for case in results.cases:
            if self.include_private or not case.private:
                picture = wandb.Image(str(case.path), caption=case.caption)
                logged.setdefault(f"explanations/{case.name}", []).append(picture)
        self._run.log(logged)
        if files.best.exists():
            best, shared = checkpoints.load(files.best), files.wandb / "staging" / "model.ckpt"
            checkpoints.save(best if self.include_private else checkpoints.public(best), shared)
            artifact = wandb.Artifact(f"model-{self._run.id}", type="model")
            artifact.add_file(str(shared), policy="immutable", skip_cache=True)
            self._run.log_artifact(artifact)

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            say(f"W&B failed ({type(error).__name__}: {error}). The run goes on, and its folder holds everything.")
