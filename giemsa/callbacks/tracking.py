"""The one module that talks to Weights & Biases. It logs the run folder's files, less what identifies anyone."""

import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import pandas as pd
from lightning import Callback, LightningModule, Trainer

from giemsa import checkpoint as checkpoints
from giemsa.callbacks.context import callbacks_of, files_of, is_first
from giemsa.callbacks.history import History
from giemsa.console import say
from giemsa.files import write_text
from giemsa.run_files import RunFiles, csv_if_there, json_if_there

# Of predictions.csv; a table's rows and an image's name or patient stay out.
_ANONYMOUS_COLUMNS = r"^(split|label|probability.*|prediction|refer)$"
_MOST_ROWS = 10_000
_MOST_CASES = 32


class Wandb(Callback):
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

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_first(trainer):
            self.start(files_of(trainer), self._config_of(pl_module))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._run is not None:
            with self._never_failing():
                for history in callbacks_of(trainer, History):
                    self._run.log(history.rows[-1])

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        files = files_of(trainer)
        if (
            is_first(trainer)
            and stage in ("test", "predict")
            and (files.metrics.exists() or files.explanations.exists())
        ):
            self.start(files, self._config_of(pl_module))
        if self._run is not None:
            with self._never_failing():
                self._log_results(files)
            self.finish()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.finish(exit_code=1)

    def start(self, files: RunFiles, config: dict[str, Any]) -> None:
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

    def log_tables_and_plots(self, tables: dict[str, pd.DataFrame], plots: dict[str, Any]) -> None:
        if self._run is None:
            return
        with self._never_failing():
            import wandb

            logged: dict[str, Any] = {name: wandb.Image(str(path)) for name, path in plots.items()}
            logged |= {
                name: wandb.Table(dataframe=table.head(_MOST_ROWS)) for name, table in tables.items() if len(table)
            }
            self._run.log(logged)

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

    def _init(self, files: RunFiles, run_id: str, config: dict[str, Any]) -> Any:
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

    def _config_of(self, model: Any) -> dict[str, Any]:
        return {**model.run_config, "private": model.private_config} if self.include_private else model.run_config

    def _log_results(self, files: RunFiles) -> None:
        import wandb

        from giemsa.report.figures import figures_of

        metrics, faithfulness = json_if_there(files.metrics), json_if_there(files.faithfulness)
        estimates = [
            {"split": split, "metric": name, **estimate}
            for split, values in metrics.items()
            for name, estimate in values.items()
            if isinstance(estimate, dict) and set(estimate) == {"value", "low", "high"}
        ]
        self._run.log({f"{row['split']}/{row['metric']}": row["value"] for row in estimates})
        self._run.summary.update({"faithfulness": faithfulness})
        predictions = csv_if_there(files.predictions)
        models = [
            {"model": row["model"], "variant": row["variant"], "roc_auc": row["test"]["roc_auc"]["value"]}
            for row in json_if_there(files.models)
        ]
        tables = {
            "metrics": pd.DataFrame(estimates),
            "models": pd.DataFrame(models),
            "importance": csv_if_there(files.importance),
            "faithfulness_table": pd.json_normalize([{"method": name, **row} for name, row in faithfulness.items()]),
        }
        if self.include_private:
            tables["predictions"] = predictions
        elif json_if_there(files.summary)["unit"] == "image":
            # Sorted, since the order of the files could identify a row.
            anonymous = predictions.filter(regex=_ANONYMOUS_COLUMNS)
            tables["predictions"] = anonymous.sample(min(len(anonymous), _MOST_ROWS), random_state=0).sort_values(
                list(anonymous)
            )
        figures = [figure for figure in figures_of(files) if self.include_private or not figure.private]
        self.log_tables_and_plots(tables, {f"plots/{figure.path.stem}": figure.path for figure in figures})
        self._log_cases(files)
        if files.best.exists():
            best = checkpoints.load(files.best)
            shared = files.wandb / "staging" / "model.ckpt"
            checkpoints.save(best if self.include_private else checkpoints.public(best), shared)
            artifact = wandb.Artifact(f"model-{self._run.id}", type="model")
            artifact.add_file(str(shared), policy="immutable", skip_cache=True)
            self._run.log_artifact(artifact)

    def _log_cases(self, files: RunFiles) -> None:
        import wandb

        cases = csv_if_there(files.cases)
        pictures: dict[str, list[Any]] = {}
        if cases.empty or not (files.methods.exists() or self.include_private):
            return
        for case in cases.groupby("outcome").head(_MOST_CASES // cases["outcome"].nunique()).itertuples():
            caption = f"{case.case}: {case.outcome}" + (f", {case.id}" if self.include_private else "")
            for path in files.explanations.glob(f"{case.case}*.png"):
                kind = path.stem.removeprefix(str(case.case)).lstrip("-") or "patient"
                pictures.setdefault(f"explanations/{kind}", []).append(wandb.Image(str(path), caption=caption))
        self._run.log(pictures)

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            say(f"W&B failed ({type(error).__name__}: {error}). The run goes on, and its folder holds everything.")
