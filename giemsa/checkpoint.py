"""The checkpoint format: a Lightning checkpoint whose `giemsa` entry makes it a whole model."""

import hashlib
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

from giemsa.errors import UserError
from giemsa.files import Guard, replacing
from giemsa.paths import require_checkpoint

FORMAT_VERSION = 3
KEY = "giemsa"
_MODEL_ENTRIES = ("state_dict", "hyper_parameters", "pytorch-lightning_version")

Checkpoint = dict[str, Any]


def load(path: Path) -> Checkpoint:
    """The checkpoint, checked for damage. `giemsa.migration` brings an earlier format up to date."""
    import torch  # Late, so that reading a run folder does not load it.

    require_whole(path)
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise UserError(f"{path} is damaged, or is not a giemsa checkpoint.") from error
    if not isinstance(checkpoint, dict) or KEY not in checkpoint:
        raise UserError(f"{path} is not a giemsa checkpoint. Give plain backbone weights as --model.weights.")
    if checkpoint[KEY]["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer giemsa. Upgrade giemsa to open it.")
    return checkpoint


def require_whole(path: Path) -> None:
    """torch writes a CRC for each tensor, and does not check it when it reads."""
    require_checkpoint(path)
    with path.open("rb") as file:
        try:
            whole = zipfile.ZipFile(file).testzip() is None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError):
            whole = False
    if not whole:
        raise UserError(f"{path} is damaged, or is not a giemsa checkpoint. Restore it from a copy, or train again.")


def save(checkpoint: Checkpoint, path: Path, guard: Guard | None = None) -> None:
    import torch

    with replacing(path, guard) as partial, partial.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch hides a full disk behind the failure to close its archive.
            if isinstance(error.__context__, OSError):
                raise OSError(error.__context__.errno, error.__context__.strerror, str(path)) from error
            raise


def public(checkpoint: Checkpoint) -> Checkpoint:
    """The model without anything about the training data or the machine: fit to be shared."""
    return {**{name: checkpoint[name] for name in _MODEL_ENTRIES}, KEY: {**checkpoint[KEY], "private": {}}}


def fingerprint_of(checkpoint: Checkpoint) -> str:
    """The same for checkpoints that make the same predictions."""
    entry, state = checkpoint[KEY], checkpoint[KEY]["model"]
    decision = entry.get("decision") or state.get("operating_point", {}).get("decision")
    digest = hashlib.sha256(repr((decision, state.get("search"))).encode())
    for tensor in checkpoint["state_dict"].values():
        digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()[:32]
