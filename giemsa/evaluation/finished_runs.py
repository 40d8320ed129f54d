"""Reading the finished runs of classifiers, for `compare`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from giemsa.errors import UserError, format_list
from giemsa.evaluation.yardsticks import Calls, Detections, Yardstick
from giemsa.runs.files import RunFiles, json_if_there
from giemsa.runs.folder import RunFolder, RunState
from giemsa.runs.migration import migrate_config, migrate_identity
from giemsa.runs.settings import Settings, flatten, shared_and_private

SEEDS = ("seed_everything", "data.split_seed")
# They say where the data lay, which fold was tested or what was reported, and change no model.
_NOT_SHAPING = ("data.path", "data.download", "data.own_split", "data.num_workers", "data.fold", "data.subgroups")
_FINGERPRINTS = ("data", "split", "checkpoint")


class Run:
    def __init__(self, folder: Path, state: RunState) -> None:
        self.folder, self.state, self.files = folder, state, RunFiles(folder)
        self.is_fit = state.command == "fit"
        self.summary: dict[str, Any] = json_if_there(self.files.summary)
        self.test: dict[str, Any] = json_if_there(self.files.metrics).get("test", {})

    @cached_property
    def config(self) -> Settings:
        """Empty for a run that was started from Python."""
        stored = yaml.safe_load(self.files.config.read_bytes()) if self.files.config.exists() else {}
        return migrate_config(stored, self.state.format_version)

    @cached_property
    def settings(self) -> Settings:
        """All that shaped its model and its split, under the names of their flags."""
        groups = ("data",) if self.is_fit else ("seed_everything", "model", "data", "evaluation")
        settings = flatten({group: self.config[group] for group in groups if group in self.config})
        if self.is_fit:
            settings |= migrate_identity(self.state.identity, self.state.format_version)
        # The identity names each class twice.
        repeated = [name for name in settings if f"{name}.class_path" in settings]
        return {name: settings[name] for name in settings if name not in (*_NOT_SHAPING, *_FINGERPRINTS, *repeated)}

    @cached_property
    def shared_settings(self) -> Settings:
        """Those whose values may leave the machine."""
        shared = flatten(shared_and_private(self.config)[0]) if self.config else {}
        return {
            name: value
            for name, value in self.settings.items()
            if shared.get(name) == value or (name.startswith("trainer.") and isinstance(value, int | float))
        }

    @property
    def origin(self) -> tuple[object, ...]:
        """Tells apart the data that it read, and the trained model that it started from."""
        trained_from = [self.state.identity.get(name) for name in ("data", "checkpoint")] if self.is_fit else []
        return self.state.command, self.summary["data_fingerprint"], *trained_from

    @property
    def folds(self) -> int:
        """0 unless it is one fold of a cross-validation."""
        return (self.summary.get("folds") or self.settings.get("data.folds") or 0) if self.summary["own_data"] else 0

    @property
    def fold(self) -> int:
        return (self.summary.get("fold") or flatten(self.config).get("data.fold") or 0) if self.folds else 0

    @property
    def fold_name(self) -> str:
        """That of its site, for folds by site."""
        return self.summary.get("held_out", "").partition(" is ")[2] or f"Fold {self.fold}"

    @property
    def yardstick(self) -> Yardstick:
        return (Calls if "accuracy" in self.test else Detections)(self.summary["classes"])

    def test_predictions(self) -> pd.DataFrame:
        files = self.files
        read = (files.predictions, files.scored_fields, files.summary, files.metrics)
        edited = [path for path in files.ledger.changed() if path in read]
        # A folder of format 1 has no ledger, but its rows must still give its score.
        is_whole = not edited and files.predictions.exists()
        if is_whole and self.yardstick.gives(test := self.yardstick.read(files), self.test):
            return test
        raise UserError(
            f"{format_list(edited or [files.predictions])} is not as the run left it, so its scores would be wrong. "
            "Restore it, or score the run's checkpoint again with giemsa test and compare that folder."
        )


def _can_be_compared(run: Run) -> bool:
    return "accuracy" in run.test or bool(run.test and run.files.scored_fields.exists())


def finished_runs(paths: Sequence[Path]) -> list[Run]:
    runs = list({run.folder: run for path in paths for run in _runs_in(path)}.values())
    if len({type(run.yardstick) for run in runs}) > 1:
        raise UserError("Runs of thick smears have other metrics than the rest. Compare them among themselves.")
    return runs


def _runs_in(path: Path) -> list[Run]:
    if state := RunFolder(RunFiles(path)).state:
        runs = [Run(path, state)]
    else:
        states = {file.parent: RunFolder(RunFiles(file.parent)).state for file in sorted(path.rglob("run.json"))}
        runs = [Run(folder, state) for folder, state in states.items() if state and state.command in ("fit", "test")]
    if not runs:
        raise UserError(f"{path} is not the folder of a run, nor a folder of such folders.")
    if unfinished := [run.folder for run in runs if not run.files.metrics.exists()]:
        raise UserError(f"There are no test results in {format_list(unfinished)}. Finish the run first.")
    if others := [run.folder for run in runs if "classes" not in run.summary]:
        raise UserError(f"compare takes the runs of classifiers, and these are none: {format_list(others)}.")
    if others := [run.folder for run in runs if not _can_be_compared(run)]:
        raise UserError(
            f"These runs do not list what they were tested on: {format_list(others)}. "
            "Score each one's model with giemsa test, an adapted one on new fields, and compare those folders."
        )
    return [Run(run.folder.resolve(), run.state) for run in runs]
