"""What summary.json and the model card say of a classifier's run."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from giemsa.evaluation.records import Summary
from giemsa.inputs import Purpose
from giemsa.jobs.base import Job
from giemsa.lightning_modules.base import Model
from giemsa.runs.provenance import about_public_data
from giemsa.runtime.ranks import describe_hardware

_LEARNED_FROM_CONFOUNDED = (
    "In this model's training data, the site or period nearly decided the label. It may have learned those, and not "
    "the disease."
)
_ON_THE_CARD = ("counts", "unit", "synthetic", "split_by", "confounded", "merged_classes", "target")


def card_of(summary: Summary, metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in summary.items() if name in _ON_THE_CARD} | {"metrics": metrics}


def summarise(job: Job, purpose: Purpose) -> Summary:
    """For a job whose model has a `decision`."""
    model, data = job.model, job.data
    counts, caveats = data.counts(), list(data.caveats)
    if model.card.get("synthetic") and not data.synthetic:
        caveats.insert(0, "The model was trained on synthetic data. Its calls say nothing about real patients.")
    if not model.card and not purpose.learns and not model.decision.calibrated:
        caveats.append("This checkpoint was never calibrated. A finished run's model is its best.ckpt.")
    caveats += about_public_data(model.card)
    if data.own_split and (shift := _changed_test_classes(model, counts)):
        caveats.append(shift)
    summary: Summary = {
        "purpose": purpose.value,
        "model": model.title,
        "classes": model.classes,
        "unit": data.unit,
        "synthetic": data.synthetic,
        "own_data": purpose.learns or data.own_split,
        "split_by": "patient" if data.by_patient else "image",
        "data_fingerprint": data.fingerprint(*data.identifying),
        "decision": asdict(model.decision),
        "counts": {
            "columns": counts.columns.tolist(),
            "rows": dict(zip(counts.index, counts.to_numpy().tolist(), strict=True)),
        },
        "caveats": caveats,
        "notes": list(data.notes),
        "hardware": describe_hardware(job.trainer),
    }
    if data.grouping.is_confounded if purpose.learns else model.card.get("confounded"):
        summary["confounded"] = True
        caveats += [] if data.grouping.is_confounded else [_LEARNED_FROM_CONFOUNDED]
    held_out = data.grouping.held_out
    if held_out is not None:
        summary["held_out"] = held_out.phrase
    if summary["own_data"] and (folds := held_out.folds if held_out else data.folds):
        summary["fold"], summary["folds"] = data.fold, folds
    return summary


def _changed_test_classes(model: Model, counts: pd.DataFrame) -> str | None:
    """Format 1 kept no test labels, so a change shows only in the sizes of the classes."""
    provenance, card = model.provenance, model.card
    if provenance is None or provenance.test_labels or not card:
        return None
    before, now = card["counts"]["rows"]["test"][1:], counts.loc["test"].tolist()[1:]
    return None if before == now else f"Test labels have changed: the classes had {before}, not {now}."
