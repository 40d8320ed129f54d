"""Bringing a checkpoint of an earlier format up to date, once, as it is opened."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from giemsa.checkpoint import FORMAT_VERSION, KEY, Checkpoint
from giemsa.evaluation.decision import Decision
from giemsa.evaluation.image_domain import ImageDomain
from giemsa.fields.classifier import healthy_class
from giemsa.fields.laboratories import Laboratory
from giemsa.fields.objects import RED_CELL
from giemsa.fields.operating_point import OperatingPoint, faintest_of
from giemsa.fields.screening import Screening
from giemsa.fields.sensitivity import Parasites
from giemsa.fields.tally import LEVELS, Tally, levels_of
from giemsa.runs.migration import UNREAD_BY_THICK_MODELS, migrate_config

# A shared model held a distribution of false-alarm rates, which is taken to rest on so many chances.
_CHANCES_OF_A_RATE = 3000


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
    prevalence = checkpoint["hyper_parameters"].get("prevalence")
    point = _point_of_fields(entry, prevalence) if "film" in model else _point_of_cells(entry)
    model["operating_point"] = point.to_stored()


def _point_of_fields(entry: dict[str, Any], prevalence: float | None) -> OperatingPoint:
    model, decision = entry["model"], Decision(**entry.pop("decision"))
    del model["domain"]
    point = OperatingPoint.from_counts(
        decision,
        *_found_and_infected(entry),
        screening=Screening(**model.pop("shortcut")),
        white_cell_floor=model.pop("white_cell_floor", 0.0),
        borrows_sensitivity=bool(entry["card"].pop("borrows_sensitivity", False)),
        faintest=faintest_of(decision, prevalence),
    )
    return replace(point, laboratories=[_laboratory(stored, point) for stored in model.pop("laboratories")])


def _laboratory(stored: dict[str, Any], point: OperatingPoint) -> Laboratory:
    """Only its false alarms were stored, and not their scores, so they are taken to have scored as parasites do."""
    alarms, chances = sum(stored["alarms"]), sum(stored["cells"])
    if stored.get("rate"):
        alarms, chances = _CHANCES_OF_A_RATE * np.dot(*stored["rate"]), _CHANCES_OF_A_RATE
    if not chances:
        return Laboratory(stored["low"], stored["high"])
    sensitivity, lowest = point.sensitivity, int(levels_of(point.strengths(point.decision.threshold)))
    shares = softmax(-(((np.arange(max(lowest, 0), LEVELS) - sensitivity.median) / sensitivity.spread) ** 2) / 2)
    slides = [Tally([None] * (LEVELS - len(shares)) + (alarms * shares).tolist(), chances, point.infected)]
    parasites = None if point.borrows_sensitivity else Parasites(sensitivity.median, max(point.infected, 1))
    return Laboratory(stored["low"], stored["high"], slides, parasites)


def _point_of_cells(entry: dict[str, Any]) -> OperatingPoint:
    (found, infected), threshold = _found_and_infected(entry), entry["decision"]["threshold"]
    # Format 1 does not say what a higher threshold would find.
    confident = entry["card"].pop("confident_positives", None)
    if confident is not None and threshold == 0.5 and len(entry["classes"]) == 2:
        found, threshold = confident, max(threshold, entry["decision"]["refer_below"])
    return OperatingPoint.from_counts(Decision(threshold=threshold), found, infected, white_cell_floor=0.0)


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
