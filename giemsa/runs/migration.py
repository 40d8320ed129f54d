"""Bringing the training state in a format-1 last.ckpt up to date, so that its run resumes."""

import math

from giemsa.checkpoint import Checkpoint


def migrate_training_state(checkpoint: Checkpoint) -> None:
    """In place. It leaves a current checkpoint, and one without a trainer's state, as they are."""
    callbacks, history = checkpoint.get("callbacks", {}), checkpoint.pop("history", None)
    if history is not None:
        callbacks["History"] = {"rows": history["rows"]}
        checkpoint["train_loss_totals"] = history["totals"]
    for state in callbacks.values():
        if "best_loss" in state and "rate_factor" in state:
            del state["best_loss"], state["rate_factor"], state["epochs_since_best"]
            rows = [row for row in (history or {}).get("rows", []) if row["epoch"] >= state["first_epoch"]]
            state |= {"steps": None, "monitored": [row.get("val_loss") for row in rows]}
        elif state.keys() == {"best_loss"}:
            loss = state.pop("best_loss")
            state["best_score"] = loss if loss is not None and math.isfinite(loss) else None
