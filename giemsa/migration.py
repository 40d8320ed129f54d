"""Bringing a checkpoint of an earlier format up to date, once, as it is opened."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from giemsa.checkpoint import FORMAT_VERSION, KEY, Checkpoint
from giemsa.evaluation.decision import Decision
from giemsa.evaluation.image_domain import ImageDomain
from giemsa.fields.classifier import healthy_class
from giemsa.fields.laboratories import Laboratory
from giemsa.fields.objects import RED_CELL
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.screening import Screening
from giemsa.runs.migration import UNREAD_BY_THICK_MODELS, migrate_config


def migrate_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    """In place. A clinical model converts the pipelines of format 1 itself, since that needs its libraries."""
    entry = checkpoint[KEY]
    if entry["format_version"] < 2:
        _from_format_1(checkpoint)
    if entry["format_version"] < 3:
        _from_format_2(checkpoint)
    entry["format_version"] = FORMAT_VERSION
    return checkpoint


def _from_format_1(checkpoint: Checkpoint) -> None:
    model, private = checkpoint[KEY]["model"], checkpoint[KEY]["private"]
    if provenance := private.get("provenance"):
        provenance["holds_typed_ids"] = True
    if "usual_appearance" in model:
        background = None if private.get("background") is None else private["background"].cpu().numpy()
        size = checkpoint["hyper_parameters"]["image_size"]
        model["domain"] = asdict(ImageDomain.from_format_1(model.pop("usual_appearance"), background, size))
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


def _from_format_2(checkpoint: Checkpoint) -> None:
    entry, model = checkpoint[KEY], checkpoint[KEY]["model"]
    entry.setdefault("card", {})
    migrate_config(entry["config"], 2)
    for optimizer in checkpoint.get("optimizer_states", ()):
        if any(state.keys() == {"step", "momentum"} for state in optimizer["state"].values()):
            _to_timms_muon(optimizer)
    if "white_cell_floor" in model:
        model |= {"film": "thick", "scorer_class": "giemsa.lightning_modules.ThickClassifier"}
        for name in UNREAD_BY_THICK_MODELS:
            checkpoint["hyper_parameters"].pop(name, None)
        if memory := entry["private"].get("memory"):
            memory["cells"]["annotated"] = memory["cells"].pop("teaches")
    elif "shortcut" in model:
        model |= {"film": "thin", "scorer_class": "giemsa.lightning_modules.FieldClassifier"}
        model["scored_kinds"] = [RED_CELL]
    elif "domain" in model:
        model["scorer_class"] = "giemsa.lightning_modules.ImageClassifier"
    else:
        return
    model["operating_point"] = (_point_of_fields if "film" in model else _point_of_cells)(entry).to_stored()


def _point_of_fields(entry: dict[str, Any]) -> OperatingPoint:
    model = entry["model"]
    del model["domain"]
    return OperatingPoint(
        Decision(**entry.pop("decision")),
        Screening(**model.pop("shortcut")),
        model.pop("white_cell_floor", 0.0),
        *_found_and_infected(entry),
        bool(entry["card"].pop("borrows_sensitivity", False)),
        [Laboratory(**laboratory) for laboratory in model.pop("laboratories")],
    )


def _point_of_cells(entry: dict[str, Any]) -> OperatingPoint:
    (found, infected), threshold = _found_and_infected(entry), entry["decision"]["threshold"]
    # Format 1 does not say what a higher threshold would find.
    confident = entry["card"].pop("confident_positives", None)
    if confident is not None and threshold == 0.5 and len(entry["classes"]) == 2:
        found, threshold = confident, max(threshold, entry["decision"]["refer_below"])
    return OperatingPoint(Decision(threshold=threshold), white_cell_floor=0.0, found=found, infected=infected)


def _found_and_infected(entry: dict[str, Any]) -> tuple[int, int]:
    if not entry["card"]:
        return 0, 0
    confusion = np.array(entry["card"]["metrics"]["val"]["confusion"])
    ill = np.array(entry["classes"]) != healthy_class(entry["classes"])
    return int(confusion[ill][:, ill].sum()), int(confusion[ill].sum())


def _to_timms_muon(optimizer: dict[str, Any]) -> None:
    """From giemsa's own, whose second group held the kernels, and whose other groups were AdamW's."""
    from timm.optim import Muon

    defaults = Muon([torch.zeros(1)], momentum=0.9, ns_coefficients="original").defaults
    for number, group in enumerate(optimizer["param_groups"]):
        group |= defaults | group | {"nesterov": number == 1, "use_fallback": number != 1}
    for state in optimizer["state"].values():
        if "momentum" in state:
            state["momentum_buffer"] = state.pop("momentum")
