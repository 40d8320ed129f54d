"""The checkpoint format: a Lightning checkpoint whose `giemsa` entry makes it a whole model."""

import hashlib
import io
import pickle
from pathlib import Path
from typing import Any

import torch

from giemsa.errors import UserError
from giemsa.files import replacing

FORMAT_VERSION = 1
KEY = "giemsa"
_MODEL_ENTRIES = ("state_dict", "hyper_parameters", "hparams_name", "pytorch-lightning_version", "epoch", KEY)

Checkpoint = dict[str, Any]


def load(path: Path) -> Checkpoint:
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}. A run keeps its model in checkpoints/best.ckpt.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise UserError(f"{path} is damaged, or is not a giemsa checkpoint.") from error
    if not isinstance(checkpoint, dict) or KEY not in checkpoint:
        raise UserError(f"{path} is not a giemsa checkpoint. Give plain backbone weights as --model.weights.")
    if checkpoint[KEY]["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer giemsa. Upgrade giemsa to open it.")
    return checkpoint


def save(checkpoint: Checkpoint, path: Path) -> None:
    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    with replacing(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def model_only(checkpoint: Checkpoint) -> Checkpoint:
    """Without the state that only resuming needs."""
    return {name: checkpoint[name] for name in _MODEL_ENTRIES if name in checkpoint}


def public(checkpoint: Checkpoint) -> Checkpoint:
    """The model without anything about the training data or the machine: fit to be shared."""
    return {**model_only(checkpoint), KEY: {**checkpoint[KEY], "private": {}}}


def fingerprint_of(checkpoint: Checkpoint) -> str:
    """The same for checkpoints that make the same predictions."""
    digest = hashlib.sha256(repr((checkpoint[KEY]["decision"], checkpoint[KEY]["model"].get("search"))).encode())
    for tensor in checkpoint["state_dict"].values():
        digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()[:32]
