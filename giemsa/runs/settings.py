"""The settings that a checkpoint keeps, and how later commands start from them."""

import copy
from collections.abc import Collection
from typing import Any

from giemsa import checkpoint as checkpoints
from giemsa.checkpoint import Checkpoint
from giemsa.errors import UserError

# A config as YAML holds it.
Settings = dict[str, Any]

_CARRIED = ("seed_everything", "model", "data", "evaluation", "explanations")
# Paths and patients: kept in the private section, and away from the loggers.
_PRIVATE = {
    "data": ("path", "patient_pattern", "controls", "local_patients", "splits", "corrections"),
    "explanations": ("patients",),
}
_OF_ONE_COMMAND = {
    "data": ("path", "local_patients", "own_split", "splits", "corrections", "positive_class"),
    "explanations": ("patients", "thorough"),
}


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


def flatten(settings: object, prefix: str = "") -> Settings:
    """Nested settings under the names that their flags have."""
    if not isinstance(settings, dict):
        return {prefix: settings}
    names = {key: prefix if key == "init_args" else f"{prefix}.{key}".lstrip(".") for key in settings}
    return {name: value for key, part in settings.items() for name, value in flatten(part, names[key]).items()}


def differences(before: Settings, after: Settings) -> dict[str, str]:
    """A sentence on each flat setting that both have, with other values."""
    return {
        name: f"{name} was {before[name]}, and is now {after[name]}"
        for name in after
        if name in before and before[name] != after[name]
    }


def refuse_changes(stored: Settings, given: Settings, groups: Collection[str], free: Collection[str] = ()) -> None:
    """An override takes effect or is refused; it is never dropped in silence. Those named in `free` take effect."""
    before, after = (flatten({group: settings.get(group) for group in groups}) for settings in (stored, given))
    for name, change in differences(before, after).items():
        if name.split(".")[1] not in free:
            recalibrate = " To set it anew on another laboratory's data, give --data.local_patients."
            hint = recalibrate if name.startswith("evaluation") else ""
            raise UserError(f"The checkpoint fixes this setting: {change}. Leave it out, or train again with it.{hint}")
