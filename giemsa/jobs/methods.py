"""The sentences of a methods paragraph that several jobs share. Each says what was done, not what was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch
from lightning import Trainer

from giemsa.datamodules.base import SampleDataModule
from giemsa.evaluation.decision import DecisionSettings
from giemsa.inputs import Purpose
from giemsa.report.wording import INTERVALS_SENTENCE, describe_samples, format_count, format_series
from giemsa.runs.provenance import UNUSED, Provenance
from giemsa.runtime.ranks import device_of

_SETS = {"train": "training", "val": "validation", "test": "test"}


@dataclass
class Training:
    """What the callbacks know of the training that they ran."""

    # Each with the fields of a `Stage`.
    stages: Sequence[Mapping[str, Any]] = ()
    # The class of a scheduler that replaced the stages' own.
    scheduler: str = ""
    freezes_batchnorm: bool = False
    # The metric that chose the weights, its mode, and its value for them; None if the last were kept.
    best: tuple[str, str, float] | None = None


@dataclass(frozen=True)
class Course:
    """How a run went, beyond what its files say."""

    purpose: Purpose
    decision: DecisionSettings
    training: Training = field(default_factory=Training)


def describe_data(samples: pd.DataFrame, unit: str, data: SampleDataModule, course: Course) -> str:
    samples = used_samples(samples, data, course)
    kind = f"synthetic {unit}" if data.synthetic else unit
    corrected = f" A review gave the labels of {len(data.corrected):,}." if data.corrected else ""
    return f"The data were {describe_samples(samples, kind, by_label=course.purpose.needs_labels)}.{corrected}"


def describe_split(
    samples: pd.DataFrame,
    unit: str,
    data: SampleDataModule,
    summary: Mapping[str, Any],
    course: Course,
    provenance: Provenance | None,
) -> dict[str, str]:
    if not course.purpose.learns:
        return {"split": _describe_scored(samples, unit, data, course, provenance)}
    unused, samples = int(samples["split"].eq(UNUSED).sum()), used_samples(samples, data, course)
    sets = [
        f"a {title} set ({describe_samples(part, unit)})"
        for split, title in _SETS.items()
        if len(part := samples[samples["split"] == split])
    ]
    sentences = [f"They were divided into {format_series(sets)}."]
    if summary.get("held_out"):
        sentences.append(f"The test set was the {unit}s whose {summary['held_out']}.")
        if unused:
            sentences.append(
                f"A further {unused:,} were left out, for lacking that value or repeating a tested patient."
            )
    elif data.splits is not None:
        sentences.append("The division was that of an earlier run.")
    elif data.folds:
        sentences.append(f"The test set was one of {data.folds} cross-validation folds (fold {data.fold}, from 0).")
    return {"split": " ".join(sentences), "patients": _describe_patients(samples, unit)}


def used_samples(samples: pd.DataFrame, data: SampleDataModule, course: Course) -> pd.DataFrame:
    """Those that this run learned from or scored."""
    if data.own_split and not course.purpose.learns:
        return samples[samples["split"] == "test"]
    return samples[samples["split"].isin(_SETS)] if course.purpose.needs_labels else samples


def _describe_patients(samples: pd.DataFrame, unit: str) -> str:
    """From the split itself, whatever setting made it."""
    known = samples[samples["patient"] != ""]
    if known.empty:
        is_linked = samples["copies"].duplicated().any()
        linked = f", with {unit}s that seemed to be copies or of one patient kept together" * bool(is_linked)
        return f"No patient identifiers were given, so the division was by {unit}{linked}."
    if crossing := int((known.groupby("patient")["split"].nunique() > 1).sum()):
        return f"The division was not by patient: {format_count(crossing, 'patient')} had {unit}s in more than one set."
    unknown = len(samples) - len(known)
    return "No patient was in more than one set" + (f"; that of {unknown:,} {unit}s is unknown." if unknown else ".")


def _describe_scored(
    samples: pd.DataFrame, unit: str, data: SampleDataModule, course: Course, provenance: Provenance | None
) -> str:
    if data.own_split:
        return "They were the test set of the run that trained the model."
    if not course.purpose.needs_labels:
        return ""
    checked_by = "content and by patient identifier" if samples["patient"].ne("").any() else "content"
    overlap = f"A check by {checked_by} found none of them in the model's training or validation data."
    if provenance is None or provenance.is_partial:
        overlap = "Their overlap with the model's training data could not be checked in full."
    if not data.local_patients:
        return overlap
    local, tested = (describe_samples(samples[samples["split"] == split], unit) for split in ("val", "test"))
    return f"{overlap} Of these, {local} were the validation set, and the other {tested} were the test set."


def describe_decision(
    decision: Mapping[str, Any], n_classes: int, settings: DecisionSettings | None, on: str = "the validation set"
) -> dict[str, str]:
    """`settings` is None where the decision came with the checkpoint, and was not fitted in this run."""
    method = "Platt scaling [@platt]" if n_classes == 2 else "temperature scaling [@temperature]"
    method += " with a shift for each class" * bool(decision.get("class_shifts"))
    calibration = f"Probabilities were calibrated on {on} by {method}."
    if not decision["calibrated"]:
        calibration = "Probabilities were not calibrated."
    elif settings is None:
        calibration = "The calibration was left as the model's training had set it."
    threshold = f"The decision threshold was {decision['threshold']:.3g}"
    if n_classes > 2:
        threshold = "The most probable class was called"
    elif settings is None:
        threshold += ", which was fixed before this run"
    elif settings.target_sensitivity is not None:
        threshold += f", the highest that reached a sensitivity of {100 * settings.target_sensitivity:g}% on {on}"
    elif settings.threshold == "balanced":
        threshold += f", which maximised Youden's index [@youden] on {on}"
    return {"calibration": calibration, "threshold": f"{threshold}."}


def describe_intervals(samples: pd.DataFrame, unit: str, summary: Mapping[str, Any], metrics: Mapping[str, Any]) -> str:
    scores = metrics[min(metrics)]
    if scores["patients"] == 1 and all(scores.get(name, {}).get("low") is None for name in ("sensitivity", "accuracy")):
        return "The scored data came from one patient, so there were no bootstrap intervals."
    has_patients = samples["patient"][samples["split"] != "train"].ne("").any()
    subgroups = format_series(f"“{name}”" for name in summary.get("subgroups", ()))
    by_subgroup = f" Metrics were also computed for each subgroup of {subgroups}." if subgroups else ""
    return INTERVALS_SENTENCE.format(units="patients" if has_patients else f"{unit}s") + by_subgroup


def describe_computing(trainer: Trainer, data: SampleDataModule, course: Course) -> dict[str, str]:
    device, count = device_of(trainer), trainer.num_devices * trainer.num_nodes
    if device.type == "cpu":
        hardware = "the CPU" + f", in {count} processes" * (count > 1)
    else:
        name = f"{torch.cuda.get_device_name(device)} GPU" if device.type == "cuda" else f"{device.type.upper()} device"
        hardware = format_count(count, name)
    is_mixed = course.purpose.learns and trainer.precision != "32-true"
    seeds = f"The random seed was {data.seed}"
    seeds += f", and that of the division {data.split_seed}" * (data.split_seed != data.seed)
    hardware += f", with training in {trainer.precision} precision" * is_mixed
    return {"seed": f"{seeds}." * course.purpose.learns, "hardware": f"The computation ran on {hardware}."}
