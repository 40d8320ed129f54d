"""Building a timm backbone, with weights by name, from a file, or none.

timm is imported only where it is used, since it takes most of a second and a table needs none of it.
"""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from torch import nn

from giemsa.errors import UserError, format_list
from giemsa.lightning_modules.base import require_module
from giemsa.runtime.console import say

PRETRAINED = "pretrained"
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")


def require_known(name: str) -> None:
    import timm

    if not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models(), n=3)
        raise UserError(f"timm has no backbone '{name}'." + (f" Did you mean {format_list(close)}?" if close else ""))
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        known = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise UserError(f"timm has no weights '{name}'. It has: {format_list(known, 12)}.") from error


def create_backbone(name: str, weights: str | None, image_size: int, drop_layers: Sequence[str]) -> nn.Module:
    """A module from normalised images to pooled features."""
    import timm

    config = timm.get_pretrained_cfg(name)
    arguments: dict[str, Any] = {"num_classes": 0}
    if config is not None and config.fixed_input_size:
        arguments["img_size"] = image_size
    if weights is None:
        backbone = timm.create_model(name, **arguments)
    else:
        # Weights that lie elsewhere, or under another name, are left to timm.
        repository = config.hf_hub_id if config and not config.hf_hub_filename else None
        file = _local_weights(weights) if weights != PRETRAINED else repository and _cached_weights(repository)
        try:
            if repository and not file:
                # Without a network this fails at once, where the download would retry for most of a minute.
                huggingface_hub.file_exists(repository, _HUB_FILES[0])
                say(f"Downloading the weights of {name}")
            overlay = {"file": file, "custom_load": file.endswith(".npz")} if file else None
            backbone = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
        except Exception as error:  # Hub, HTTP and file readers each raise their own.
            cause = (
                f"{file} does not hold weights for {name}" if file else f"The weights of {name} could not be downloaded"
            )
            raise UserError(
                f"{cause} ({type(error).__name__}). Run `giemsa check` with this config on a machine that is online, "
                "give a file with --model.weights, or train from scratch with --model.weights none."
            ) from error
    for layer in drop_layers:
        require_module(backbone, layer, "--model.drop_layers")
        backbone.set_submodule(layer, nn.Identity())
    return backbone


def normalisation_of(name: str) -> tuple[Sequence[float], Sequence[float]]:
    import timm
    from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    config = timm.get_pretrained_cfg(name)
    return (config.mean, config.std) if config else (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


def _cached_weights(repository: str) -> str | None:
    """Looked up first, so that an offline compute node need not ask the hub."""
    files = (huggingface_hub.try_to_load_from_cache(repository, name) for name in _HUB_FILES)
    return next((file for file in files if isinstance(file, str)), None)


def _local_weights(weights: str) -> str:
    path = Path(weights).expanduser()
    if not path.is_file():
        raise UserError(
            f"--model.weights is '{PRETRAINED}', 'none' or a file, and there is no file {path}. "
            "Other weights by name go with the backbone, as in --model.backbone resnet18.tv_in1k."
        )
    return str(path)
