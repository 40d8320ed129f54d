"""The sentences of a methods paragraph that several jobs share. Each says what was done, not what was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pandas as pd
import torch
from lightning import Trainer

from giemsa.datamodules.samples import SampleDataModule
from giemsa.errors import format_series
from giemsa.evaluation.decision import Decision, DecisionSettings
from giemsa.inputs import Purpose
from giemsa.report.wording import INTERVALS_SENTENCE, describe_samples, format_count
from giemsa.runs.provenance import UNUSED, Provenance
from giemsa.runtime.ranks import device_of

_SETS = {"train": "training", "val": "validation", "test": "test"}


class DescribedStage(Protocol):
    lr: float

    def describe(self, rates: Sequence[float], lr: float, scheduler: str) -> str: ...


@dataclass
class Training:
    """What the callbacks know of the training that they ran."""

    stages: Sequence[DescribedStage] = ()
    # The class of a scheduler that replaced the stages' own.
    scheduler: str = ""
    freezes_batchnorm: bool = False
    # The metric that chose the weights, its mode, and its value for them; None if the last were kept.
    best: tuple[str, str, float] | None = None


@dataclass(frozen=True)
class Procedure:
    """How a run went, beyond what its files say."""

    purpose: Purpose
    decision: DecisionSettings
    training: Training = field(default_factory=Training)


def describe_data(samples: pd.DataFrame, unit: str, data: SampleDataModule, procedure: Procedure) -> str:
    samples = used_samples(samples, data, procedure)
    kind = f"synthetic {unit}" if data.synthetic else unit
    corrected = f" A review gave the labels of {len(data.corrected):,}." if data.corrected else ""
    return f"The data were {describe_samples(samples, kind, by_label=procedure.purpose.needs_labels)}.{corrected}"


def describe_split(
    samples: pd.DataFrame,
    unit: str,
    data: SampleDataModule,
    summary: Mapping[str, Any],
    procedure: Procedure,
    provenance: Provenance | None,
) -> dict[str, str]:
    if not procedure.purpose.learns:
        return {"split": _describe_scored(samples, unit, data, procedure, provenance)}
    unused, samples = int(samples["split"].eq(UNUSED).sum()), used_samples(samples, data, procedure)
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


def used_samples(samples: pd.DataFrame, data: SampleDataModule, procedure: Procedure) -> pd.DataFrame:
    """Those that this run learned from or scored."""
    if data.own_split and not procedure.purpose.learns:
        return samples[samples["split"] == "test"]
    return samples[samples["split"].isin(_SETS)] if procedure.purpose.needs_labels else samples


def _describe_patients(samples: pd.DataFrame, unit: str) -> str:
    """From the split itself, whatever setting made it."""
    known = samples[samples["patient"] != ""]
    if known.empty:
        division = f"No patient identifiers were given, so the division was by {unit}"
        if samples["copies"].is_unique:
            return f"{division}."
        return f"{division}, with {unit}s that seemed to be copies or of one patient kept together."
    if crossing := int((known.groupby("patient")["split"].nunique() > 1).sum()):
        return f"The division was not by patient: {format_count(crossing, 'patient')} had {unit}s in more than one set."
    unknown = len(samples) - len(known)
    return "No patient was in more than one set" + (f"; that of {unknown:,} {unit}s is unknown." if unknown else ".")


def _describe_scored(
    samples: pd.DataFrame, unit: str, data: SampleDataModule, procedure: Procedure, provenance: Provenance | None
) -> str:
    if data.own_split:
        return "They were the test set of the run that trained the model."
    if not procedure.purpose.needs_labels:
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
    fitted = Decision(**decision)
    threshold = f"The decision threshold was {fitted.threshold:.3g}"
    threshold += ", which was fixed before this run" if settings is None else settings.describe_threshold(on)
    calibration = fitted.describe_calibration(n_classes, on)
    if fitted.calibrated and settings is None:
        calibration = "The calibration was left as the model's training had set it."
    return {
        "calibration": calibration,
        "threshold": f"{threshold}." if n_classes == 2 else "The most probable class was called.",
    }


def describe_intervals(samples: pd.DataFrame, unit: str, summary: Mapping[str, Any], metrics: Mapping[str, Any]) -> str:
    scores = metrics[min(metrics)]
    if scores["patients"] == 1 and all(scores.get(name, {}).get("low") is None for name in ("sensitivity", "accuracy")):
        return "The scored data came from one patient, so there were no bootstrap intervals."
    has_patients = samples["patient"][samples["split"] != "train"].ne("").any()
    subgroups = format_series(f"“{name}”" for name in summary.get("subgroups", ()))
    by_subgroup = f" Metrics were also computed for each subgroup of {subgroups}." if subgroups else ""
    return INTERVALS_SENTENCE.format(units="patients" if has_patients else f"{unit}s") + by_subgroup


def describe_computing(trainer: Trainer, data: SampleDataModule, procedure: Procedure) -> dict[str, str]:
    if not procedure.purpose.learns:
        return {"hardware": name_hardware(trainer)}
    division = "" if data.split_seed == data.seed else f", and that of the division {data.split_seed}"
    precision = "" if trainer.precision == "32-true" else f", with training in {trainer.precision} precision"
    return {"seed": f"The random seed was {data.seed}{division}.", "hardware": name_hardware(trainer, precision)}


def name_hardware(trainer: Trainer, remark: str = "") -> str:
    device, count = device_of(trainer), trainer.num_devices * trainer.num_nodes
    if device.type == "cpu":
        hardware = f"the CPU, in {count} processes" if count > 1 else "the CPU"
    else:
        name = f"{torch.cuda.get_device_name(device)} GPU" if device.type == "cuda" else f"{device.type.upper()} device"
        hardware = format_count(count, name)
    return f"The computation ran on {hardware}{remark}."
