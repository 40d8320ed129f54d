"""The settings that a checkpoint keeps, and how later commands start from them."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

from giemsa import checkpoint as checkpoints
from giemsa.checkpoint import Checkpoint
from giemsa.errors import UserError
from giemsa.runs.privacy import without_private

# A config as YAML holds it.
Settings = dict[str, Any]

_CARRIED = ("seed_everything", "model", "data", "evaluation", "explanations")
_OF_TRAINING = ("finetuning", "optimizer", "lr_scheduler")
# These are in the checkpoint's provenance, and hold for its own data only.
_OF_ITS_SOURCES = ("also", "class_names", "only_parasites_boxed", "confirmed")
_OF_ONE_COMMAND = {
    "data": (
        "path",
        "local_patients",
        "own_split",
        "splits",
        "corrections",
        "positive_class",
        "subgroups",
        "unlabelled",
        *_OF_ITS_SOURCES,
    ),
    "explanations": ("patients", "thorough"),
}


def shared_and_private(settings: Settings) -> tuple[Settings, Settings]:
    """Every group of settings without its paths and patients, and those of them that a later command needs."""
    shared = without_private({name: settings.get(name) for name in (*_CARRIED, *settings)})
    private: Settings = {}
    for group in _CARRIED:
        given, kept = _arguments(settings.get(group)), _arguments(shared[group])
        if hidden := {name: value for name, value in given.items() if name not in kept or kept[name] != value}:
            private[group] = copy.deepcopy(hidden)
    model = _arguments(settings["model"])
    if model.get("weights") not in (None, "none", "pretrained"):
        private.setdefault("model", {})["weights"], _arguments(shared["model"])["weights"] = model["weights"], "none"
    return shared, private


def settings_to_share(settings: Settings) -> Settings:
    """Those that describe the model and its training. A run's name and tags are free text, so they stay behind."""
    kept = {name: settings[name] for name in (*_CARRIED, *_OF_TRAINING) if name in settings}
    # Format 1 hid fewer of them.
    return shared_and_private(kept)[0] if kept else {}


def _arguments(group: object) -> Settings:
    return group.get("init_args", group) if isinstance(group, dict) else {}


def settings_from(checkpoint: Checkpoint) -> Settings:
    entry = checkpoint[checkpoints.KEY]
    settings = copy.deepcopy(
        {name: entry["config"][name] for name in _CARRIED if entry["config"].get(name) is not None}
    )
    if "model" not in settings:
        raise UserError("This checkpoint was not written by the giemsa command. Open it with load_from_checkpoint.")
    for group, values in entry["private"].get("config", {}).items():
        _arguments(settings[group]).update(values)
    # Another laboratory names its patients in another way, and the provenance keeps the pattern for the model's own.
    if "patient_pattern" in (entry["private"].get("provenance") or {}).get("data_settings", ()):
        _arguments(settings["data"]).pop("patient_pattern", None)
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


def common_settings(each: Sequence[Settings]) -> Settings:
    """Those that all of them have with one value."""
    common: Settings = {}
    for name, first in each[0].items():
        values = [settings.get(name) for settings in each]
        if all(isinstance(value, dict) for value in values):
            common[name] = common_settings(values)  # type: ignore[arg-type]
        elif all(value == first for value in values):
            common[name] = first
    return common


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
