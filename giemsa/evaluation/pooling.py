"""Reading finished runs, and pooling the folds of one config."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from giemsa.errors import UserError, format_list
from giemsa.evaluation.predictions import called
from giemsa.evaluation.records import Summary
from giemsa.files import read_csv, read_json
from giemsa.runs.files import RunFiles, json_if_there
from giemsa.runs.folder import RunFolder, RunState

MAX_MODELS = 30


@dataclass
class Pooled:
    """One config's test predictions."""

    name: str
    runs: list[Path]
    summary: Summary
    table: pd.DataFrame
    missing_folds: list[int]

    @property
    def classes(self) -> list[str]:
        return self.summary["classes"]


def pooled_runs(paths: Sequence[Path]) -> list[Pooled]:
    groups: dict[tuple[str, int], dict[int, Path]] = {}
    for folder in dict.fromkeys(run for path in paths for run in _runs_in(path)):
        key, fold = _config_and_fold(folder)
        # A fold that comes again is a repeat of the run, and starts a pool of its own.
        repeat = sum(fold in folds for (other, _), folds in groups.items() if other == key)
        groups.setdefault((key, repeat), {})[fold] = folder
    if len(groups) > MAX_MODELS:
        raise UserError(f"These runs have {len(groups)} configs, and at most {MAX_MODELS} can be compared.")
    models: list[Pooled] = []
    for folds in groups.values():
        runs = [folds[fold] for fold in sorted(folds)]
        table = pd.concat([_test_predictions(RunFiles(run)) for run in runs], ignore_index=True)
        if table["id"].duplicated().any():
            raise UserError(f"The folds in {format_list(runs)} share test samples, so they cannot be pooled.")
        name = _name_of(runs)
        if sum(_name_of(list(other.values())) == name for other in groups.values()) > 1:
            name = f"{runs[0].parent.name}/{name}"
        taken = sum(model.name == name or model.name.startswith(f"{name} (") for model in models)
        missing = sorted(set(range(_data_settings(runs[0]).get("folds") or 0)) - set(folds))
        summary = read_json(RunFiles(runs[0]).summary)
        models.append(
            Pooled(
                f"{name} ({taken + 1})" if taken else name, runs, summary, table, missing if summary["own_data"] else []
            )
        )
    return models


def _test_predictions(files: RunFiles) -> pd.DataFrame:
    edited = [path for path in files.ledger.changed() if path in (files.predictions, files.summary)]
    if not edited and files.predictions.exists():
        table = read_csv(files.predictions)
        # A model of whole fields is measured on those, and not on the cut-outs beside them.
        test, scored = (
            called(table[(table["split"] == "test") & table.get("in_metrics", True)]),
            read_json(files.metrics)["test"],
        )
        # A folder of format 1 has no ledger, but its rows must still give its score.
        right = int((test["label"] == test["prediction"]).sum())
        if (len(test), right) == (scored["n"], round(scored["n"] * scored["accuracy"]["value"])):
            return test
    raise UserError(
        f"{format_list(edited or [files.predictions])} is not as the run left it, so its scores would be wrong. "
        "Restore it, or score the run's checkpoint again with giemsa test and compare that folder."
    )


def _name_of(runs: list[Path]) -> str:
    """The folder's name; for folds, less the fold's number, or else that of the folder around them."""
    if len(runs) == 1:
        return runs[0].name
    return re.sub(r"[-_. ]*(task|fold|f)?[-_. ]*\d+$", "", runs[0].name) or runs[0].parent.name


def _runs_in(path: Path) -> list[Path]:
    folders = [path] if RunFiles(path).state.exists() else [state.parent for state in sorted(path.rglob("run.json"))]
    if folders != [path]:
        folders = [folder for folder in folders if _state_of(folder).command in ("fit", "test")]
    if not folders:
        raise UserError(f"{path} is not the folder of a run, nor a folder of such folders.")
    if unfinished := [folder for folder in folders if not RunFiles(folder).metrics.exists()]:
        raise UserError(f"There are no test results in {format_list(unfinished)}. Finish the run first.")
    if others := [folder for folder in folders if "classes" not in json_if_there(RunFiles(folder).summary)]:
        raise UserError(f"compare takes the runs of classifiers, and these are none: {format_list(others)}.")
    if others := [
        folder for folder in folders if "accuracy" not in read_json(RunFiles(folder).metrics).get("test", {})
    ]:
        raise UserError(
            f"compare takes neither adapt runs nor those of thick smears: {format_list(others)}. "
            "Score an adapted model on new fields with giemsa test, and compare that folder."
        )
    return [folder.resolve() for folder in folders]


def _state_of(folder: Path) -> RunState:
    state = RunFolder(RunFiles(folder)).state
    assert state is not None
    return state


def _config(folder: Path) -> dict[str, Any]:
    return yaml.safe_load(RunFiles(folder).config.read_bytes())


def _data_settings(folder: Path) -> dict[str, Any]:
    return _config(folder)["data"].get("init_args", {})


def _config_and_fold(folder: Path) -> tuple[str, int]:
    files, data = RunFiles(folder), _data_settings(folder)
    state, summary = _state_of(folder), read_json(files.summary)
    if not (data.get("folds") and summary["own_data"]):
        return str(folder), 0
    if state.command == "fit":
        shaping = {name: value for name, value in state.identity.items() if name != "split"}
    else:
        shaping = {name: _config(folder).get(name) for name in ("seed_everything", "model", "evaluation")}
    split = [data.get(name) for name in ("folds", "split_seed", "split_by")]
    return repr((shaping, split, summary["data_fingerprint"])), data["fold"]
