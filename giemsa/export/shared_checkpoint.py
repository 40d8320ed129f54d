"""A checkpoint without patient data, and its model card."""

import io
import pkgutil
from copy import deepcopy
from pathlib import Path

import torch

from giemsa.checkpoint import public
from giemsa.export.card import checkpoint_card
from giemsa.export.output import require_replaceable, write_export
from giemsa.lightning_modules.base import Model
from giemsa.runs.settings import settings_to_share


def write_shared_checkpoint(model: Model, output: Path | str) -> Path:
    """Returns the card's path. The model itself is left as it is."""
    require_replaceable(output := Path(output).expanduser())
    # Saved anew from the model, so that nothing of a trainer's state or of an earlier format comes along.
    model = deepcopy(model)
    contents = pkgutil.resolve_name(model.job).prepare_to_share(model)
    model.run_config = settings_to_share(model.run_config)
    torch.save(public(model.to_checkpoint()), content := io.BytesIO())
    decision, scores = getattr(model, "decision", None), model.card
    command = "diagnose" if hasattr(model, "film") else "predict"
    card = checkpoint_card(model.title, model.classes, decision, scores, contents, command)
    return write_export(output, content.getvalue(), card)
