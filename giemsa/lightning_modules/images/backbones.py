"""Building a timm backbone, with weights by name, from a file, or none.

timm is imported only where it is used, since it takes most of a second and a table needs none of it.
"""

import difflib
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from torch import nn

from giemsa.errors import UserError, format_list
from giemsa.lightning_modules.base import require_module
from giemsa.runtime.console import say

# What timm needs of a config.json to build a backbone. A checkpoint keeps it, and so opens without the source.
BackboneConfig = dict[str, Any]

PRETRAINED = "pretrained"
_CONFIG = "config.json"
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
# Not the label names, nor where the weights came from.
_KEPT_OF_THE_WEIGHTS = ("input_size", "fixed_input_size", "mean", "std")
_FETCH_FIRST = "Run `giemsa check` with this config on a machine that is online"


def require_known(name: str) -> None:
    """It reads no folder and no hub, which a trained model does not need."""
    import timm

    if _parsed(name)[0] is not None:
        return
    if not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models(), n=3)
        raise UserError(f"timm has no backbone '{name}'." + (f" Did you mean {format_list(close)}?" if close else ""))
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        known = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise UserError(f"timm has no weights '{name}'. It has: {format_list(known, 12)}.") from error


def config_of(name: str) -> BackboneConfig | None:
    """That of a model on the hub or in a folder. One of timm's own has none."""
    if _parsed(name)[0] is None:
        return None
    folder = _folder_of(name)
    try:
        whole = json.loads((folder / _CONFIG).read_bytes())
        # Early configs have no such section.
        architecture, of_weights = whole["architecture"], whole.get("pretrained_cfg", whole)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder} does not hold the {_CONFIG} of a timm model. Check --model.backbone.") from error
    require_known(architecture)
    kept = {key: of_weights[key] for key in _KEPT_OF_THE_WEIGHTS if key in of_weights}
    if kept.get("input_size", [3])[0] != 3:
        raise UserError(f"{name} does not take colour images. Give another --model.backbone.")
    return {"architecture": architecture, "model_args": whole.get("model_args") or {}, "pretrained_cfg": kept}


def name_without_path(name: str, config: BackboneConfig | None) -> str:
    """A folder's path is private, so a backbone from one goes by its architecture."""
    return name if config is None or _parsed(name)[0] == "hf-hub" else config["architecture"]


def create_backbone(
    name: str, weights: str | None, image_size: int, drop_layers: Sequence[str], config: BackboneConfig | None = None
) -> nn.Module:
    """A module from normalised images to pooled features. `config` is what `config_of` gave for the name."""
    import timm

    arguments: dict[str, Any] = {"num_classes": 0}
    if _takes_one_size(name, config):
        arguments["img_size"] = image_size
    if weights is not None:
        backbone = _create_with_weights(name, weights, arguments)
    elif config is None:
        backbone = timm.create_model(name, **arguments)
    else:
        # Through a folder, so that timm reads the config as it read the source's.
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, _CONFIG).write_text(json.dumps(config))
            backbone = timm.create_model(f"local-dir:{folder}", **arguments)
    for layer in drop_layers:
        require_module(backbone, layer, "--model.drop_layers")
        backbone.set_submodule(layer, nn.Identity())
    return backbone


def normalisation_of(backbone: Any) -> tuple[Sequence[float], Sequence[float]]:
    """The mean and the standard deviation that its weights were trained with."""
    return backbone.pretrained_cfg["mean"], backbone.pretrained_cfg["std"]


def _parsed(name: str) -> tuple[str | None, str]:
    """The source, which is `hf-hub`, `local-dir` or None for timm's own, and the rest of the name."""
    from timm.models import parse_model_name

    try:
        return parse_model_name(name)
    except (ValueError, AssertionError) as error:
        raise UserError(f"timm has no backbone '{name}'. {error}") from error


def _takes_one_size(name: str, config: BackboneConfig | None) -> bool:
    import timm

    if config is not None:
        return config["pretrained_cfg"].get("fixed_input_size", False)
    registered = timm.get_pretrained_cfg(name)
    return registered is not None and registered.fixed_input_size


def _create_with_weights(name: str, weights: str, arguments: dict[str, Any]) -> nn.Module:
    import timm

    source, repository = _parsed(name)[0], _repository_of(name)
    file = _local_weights(weights) if weights != PRETRAINED else repository and _cached(repository, *_HUB_FILES)
    # Under its own name, a model of the hub would be looked up there even if all of it is at hand.
    folder = _folder_of(name) if source == "local-dir" or (source and file) else None
    overlay = {"file": file, "source": "file", "custom_load": file.endswith(".npz")} if file else None
    try:
        if repository and not file:
            _require_hub(repository)
            say(f"Downloading the weights of {name}")
        timm_name = f"local-dir:{folder}" if folder else name
        return timm.create_model(timm_name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
    except Exception as error:  # Hub, HTTP and file readers each raise their own.
        at_hand = file or folder
        cause = (
            f"{at_hand} does not hold weights for {name}"
            if at_hand
            else f"The weights of {name} could not be downloaded"
        )
        raise UserError(
            f"{cause} ({type(error).__name__}). {_FETCH_FIRST}, "
            "give a file with --model.weights, or train from scratch with --model.weights none."
        ) from error


def _repository_of(name: str) -> str | None:
    """Where its weights are on the hub. Those that lie elsewhere, or under another file name, are left to timm."""
    import timm

    source, location = _parsed(name)
    if source is not None:
        return location if source == "hf-hub" else None
    registered = timm.get_pretrained_cfg(name)
    return registered.hf_hub_id if registered and not registered.hf_hub_filename else None


def _folder_of(name: str) -> Path:
    """The folder with its config.json, which for a model of the hub is in Hugging Face's cache."""
    source, location = _parsed(name)
    if source == "local-dir":
        return Path(location).expanduser()
    try:
        if not (file := _cached(location, _CONFIG)):
            _require_hub(location)
            file = huggingface_hub.hf_hub_download(filename=_CONFIG, **_address(location))
    except Exception as error:  # The hub and HTTP each raise their own.
        raise UserError(
            f"The {_CONFIG} of {name} could not be downloaded ({type(error).__name__}). {_FETCH_FIRST}, "
            "or bring the model's folder and give it as --model.backbone local-dir:FOLDER."
        ) from error
    return Path(file).parent


def _address(repository: str) -> dict[str, Any]:
    """timm writes a revision after an @."""
    repository, _, revision = repository.partition("@")
    return {"repo_id": repository, "revision": revision or None}


def _cached(repository: str, *names: str) -> str | None:
    """The first of these files in the cache. It is looked up first, so that an offline node need not ask the hub."""
    files = (huggingface_hub.try_to_load_from_cache(filename=name, **_address(repository)) for name in names)
    return next((file for file in files if isinstance(file, str)), None)


def _require_hub(repository: str) -> None:
    """Without a network this fails at once, where a download would retry for most of a minute."""
    huggingface_hub.file_exists(filename=_CONFIG, **_address(repository))


def _local_weights(weights: str) -> str:
    path = Path(weights).expanduser()
    if not path.is_file():
        raise UserError(
            f"--model.weights is '{PRETRAINED}', 'none' or a file, and there is no file {path}. "
            "Other weights by name go with the backbone, as in --model.backbone resnet18.tv_in1k."
        )
    return str(path)
