"""The settings that a checkpoint keeps, and how later commands start from them."""

import copy
from pathlib import Path
from typing import Any

import yaml

from giemsa import checkpoint as checkpoints
from giemsa.checkpoint import Checkpoint
from giemsa.commands import presets
from giemsa.commands.arguments import take
from giemsa.errors import UserError

Settings = dict[str, Any]

ONE_CHECKPOINT = "--ckpt_path is given more than once. Run the command for each model, then use giemsa compare."
_CARRIED = ("seed_everything", "model", "data", "evaluation", "explanations")
# Paths and patients: kept in the private section, and away from W&B.
_PRIVATE = {"data": ("path", "patient_pattern", "local_patients", "splits"), "explanations": ("patients",)}
_OF_ONE_COMMAND = {"data": ("path", "local_patients", "own_split", "splits"), "explanations": ("patients", "thorough")}
# All else about a model is fixed by its weights.
_TRAINING_ONLY = ("dropout", "lr", "weight_decay", "class_weights", "augmentation", "test_time_flips")


def shared_and_private(settings: Settings) -> tuple[Settings, Settings]:
    shared: Settings = copy.deepcopy({name: settings.get(name) for name in (*_CARRIED, "finetuning")})
    private = {
        group: {name: arguments.pop(name) for name in names if name in arguments}
        for group, names in _PRIVATE.items()
        if (arguments := (shared[group] or {}).get("init_args"))
    }
    model = shared["model"].get("init_args", {})
    if model.get("weights") not in (None, "none", "pretrained"):
        private["model"], model["weights"] = {"weights": model["weights"]}, "none"
    return shared, private


def checkpoint_in(flags: list[str]) -> Checkpoint | None:
    """The checkpoint that the flags or their config files name. Its settings must be known before parsing."""
    paths = take(flags, "--ckpt_path")[0]
    if len(set(paths)) > 1:
        raise UserError(ONE_CHECKPOINT)
    for config in reversed(take(flags, "--config", "-c")[0]):
        try:
            content = yaml.safe_load(presets.resolve(config)[-1].read_bytes())
        except yaml.YAMLError as error:
            raise UserError(f"{config} is not valid YAML: {' '.join(str(error).split())}") from error
        if not paths and isinstance(content, dict) and content.get("ckpt_path"):
            paths = [content["ckpt_path"]]
    return checkpoints.load(Path(paths[-1]).expanduser()) if paths else None


def settings_from(checkpoint: Checkpoint) -> Settings:
    entry = checkpoint[checkpoints.KEY]
    settings = copy.deepcopy(
        {name: entry["config"][name] for name in _CARRIED if entry["config"].get(name) is not None}
    )
    if "model" not in settings:
        raise UserError("This checkpoint was not written by the giemsa command. Open it with load_from_checkpoint.")
    for group, values in entry["private"].get("config", {}).items():
        settings[group]["init_args"] |= values
    for group, names in _OF_ONE_COMMAND.items():
        for name in names if group in settings else ():
            settings[group].get("init_args", {}).pop(name, None)
    return settings


def flat(settings: Any, prefix: str = "") -> Settings:
    """Nested settings under the names that their flags have."""
    if not isinstance(settings, dict):
        return {prefix: settings}
    names = {key: prefix if key == "init_args" else f"{prefix}.{key}".lstrip(".") for key in settings}
    return {name: value for key, part in settings.items() for name, value in flat(part, names[key]).items()}


def differences(before: Settings, after: Settings) -> list[str]:
    """The flat settings that both have, with other values."""
    return [
        f"{name} was {before[name]}, and is now {after[name]}"
        for name in after
        if name in before and before[name] != after[name]
    ]


def refuse_changes(stored: Settings, given: Settings, groups: tuple[str, ...], training: bool = False) -> None:
    """An override takes effect or is refused; it is never dropped in silence."""
    before, after = (flat({group: settings.get(group) for group in groups}) for settings in (stored, given))
    if training:
        after = {name: value for name, value in after.items() if name.split(".")[1] not in _TRAINING_ONLY}
    if changed := differences(before, after):
        hint = " To set it anew on another laboratory's data, give --data.local_patients." * changed[0].startswith(
            "evaluation"
        )
        raise UserError(f"The checkpoint fixes this setting: {changed[0]}. Leave it out, or train again with it.{hint}")
