"""Bringing the training state in a format-1 last.ckpt up to date, so that its run resumes."""

import math

from giemsa.checkpoint import Checkpoint
from giemsa.runs.settings import Settings

# Format 1 had no way to set these.
_LATER_SETTINGS = (
    "optimizer",
    "lr_scheduler",
    "model.loss",
    "checkpoints.monitor",
    "weight averaging",
    "evaluation.prevalence",
)


def migrate_identity(identity: Settings) -> Settings:
    """Settings are compared only where both runs have them, so those that came later are filled in."""
    return dict.fromkeys(_LATER_SETTINGS) | identity


def migrate_training_state(checkpoint: Checkpoint) -> None:
    """In place. It leaves a current checkpoint, and one without a trainer's state, as they are."""
    callbacks, history = checkpoint.get("callbacks", {}), checkpoint.pop("history", None)
    if history is not None:
        callbacks["History"] = {"rows": history["rows"], "scores": {}}
        checkpoint["train_loss_totals"] = history["totals"]
    for state in callbacks.values():
        if "best_loss" in state and "rate_factor" in state:
            del state["best_loss"], state["rate_factor"], state["epochs_since_best"]
            rows = [row for row in (history or {}).get("rows", []) if row["epoch"] >= state["first_epoch"]]
            progress = {name: state.pop(name) for name in ("stage", "first_epoch")}
            state |= {"progress": {**progress, "steps": None, "epochs": rows}, "scores": {}}
        elif state.keys() == {"best_loss"}:
            loss = state.pop("best_loss")
            state["best_score"] = loss if loss is not None and math.isfinite(loss) else None
            state |= {"has_stopped_early": False, "scores": {}}
