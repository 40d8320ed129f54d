"""Explaining images, and measuring the explanations."""

import copy
import os
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Trainer

from giemsa.batches import to_images
from giemsa.class_names import means_infected
from giemsa.datamodules.fields.joined_pixels import Crops
from giemsa.errors import UserError
from giemsa.explain import (
    Attribution,
    Lime,
    Method,
    Shap,
    Subject,
    faithfulness,
    sanity,
)
from giemsa.explain.cases import FINDINGS, choose_cases
from giemsa.explain.settings import ExplanationSettings, ImageExplanationSettings
from giemsa.jobs.base import Job
from giemsa.lightning_modules.images.model import ImageModel
from giemsa.runs.files import RunFiles
from giemsa.runtime.console import say, track
from giemsa.runtime.ranks import device_of

DEFAULT_SAMPLES = 96
CHECKED_CASES = 8


@dataclass
class _Explained:
    image: torch.Tensor
    target: int
    seed: int
    maps: dict[str, Attribution]


def check_settings(settings: ExplanationSettings, model: ImageModel) -> None:
    import matplotlib

    assert isinstance(settings, ImageExplanationSettings)
    if settings.colormap not in matplotlib.colormaps:
        raise UserError(f"--explanations.colormap '{settings.colormap}' is not a Matplotlib colour map.")
    for method in settings.methods:
        method.check(model.network, model.image_size)


def explain_images(
    job: Job, predictions: pd.DataFrame, crops: Crops, digests: pd.Series, settings: ExplanationSettings
) -> None:
    """`crops` and `digests` are indexed as the `predictions` are."""
    assert isinstance(settings, ImageExplanationSettings)
    if predictions.empty:
        return
    from giemsa.report import pictures, plots, style

    model, data, files = job.model, job.data, job.files
    device, subject = _subject(job.trainer, model)
    methods = [method for method in settings.methods if subject.background is not None or not method.needs_background]
    if len(methods) < len(settings.methods):
        say("SHAP is left out: a shared checkpoint holds no training images for its background.")
    count = settings.samples or (settings.samples_on_cpu if device.type == "cpu" else DEFAULT_SAMPLES)
    cases = choose_cases(predictions, model.classes, count, data.seed)
    cases["measured"] = cases["outcome"].isin(FINDINGS)
    if len(model.classes) > 2:
        cases["measured"] &= cases["prediction"].map(means_infected).ne(False)
    scores, curves = [], []
    checked: list[_Explained] = []
    for row, case in track(cases.iterrows(), "Explaining", len(cases)):
        pixels = crops[np.array([row])][0]
        image, target = to_images(pixels[None])[0].to(device), model.classes.index(case["prediction"])
        # From the content, so that a cell's maps do not depend on which others are explained.
        seed = (int(digests[row][:8], 16) + data.seed) % 2**32
        maps = {method.name: method.attribute(subject, image, target, seed) for method in methods}
        pictures.save_case(files, case["case"], pixels, maps, settings.colormap, settings.opacity)
        floor = faithfulness.RandomMap()
        for name, attribution in {**maps, floor.name: floor.attribute(subject, image, target, seed)}.items():
            score = {"case": case["case"], "method": name, "blank": attribution.blank, "fit": attribution.fit}
            score |= faithfulness.placement(pixels, attribution.map)
            if case["measured"]:
                deletion, insertion = faithfulness.curves(subject, image, target, attribution.map)
                drop = faithfulness.average_drop(subject, image, target, attribution.map)
                score |= {"deletion_auc": deletion.mean(), "insertion_auc": insertion.mean(), "average_drop": drop}
                curves.append((name, deletion, insertion))
            scores.append(score)
        if settings.thorough and case["measured"] and len(checked) < DEFAULT_SAMPLES:
            checked.append(_Explained(image, target, seed, maps))
    titles = {method.name: method.title for method in (*methods, floor)}
    signed = {name: attribution.signed for name, attribution in maps.items()}
    files.write(files.methods, {"titles": titles, "signed": signed, "colormap": settings.colormap})
    _write_scores(files, cases, pd.DataFrame(scores))
    if curves:
        style.save_all(files, files.explanations, {"faithfulness": plots.faithfulness(curves, titles)})
    if checked:
        files.write(files.checks, _checks(subject, methods, checked))


def _subject(trainer: Trainer, model: ImageModel) -> tuple[torch.device, Subject]:
    device = device_of(trainer)
    # fp16 is left out: its gradients underflow without a loss scale.
    dtype = torch.bfloat16 if trainer.precision == "bf16-mixed" else None
    # XLA would compile every new shape, and cannot differentiate a frozen BatchNorm.
    if device.type == "xla":
        device, dtype = torch.device("cpu"), None
        torch.set_num_threads(min(16, os.cpu_count() or 1))
    background = None if model.background is None else to_images(model.background)
    network = copy.deepcopy(model.network).to(device)
    return device, Subject(network, model.decision.scale, model.decision.shift, background, dtype)


def _write_scores(files: RunFiles, cases: pd.DataFrame, scores: pd.DataFrame) -> None:
    files.write(
        files.cases, cases[["case", "id", "patient", "label", "prediction", "confidence", "outcome", "measured"]]
    )
    files.write(files.case_scores, scores)
    measured = scores.merge(cases.loc[cases["measured"], ["case", "patient"]], on="case")
    files.write(files.faithfulness, faithfulness.summarise(measured) if len(measured) else {})


def _checks(subject: Subject, methods: list[Method], explained: list[_Explained]) -> dict[str, Any]:
    few, twin = explained[:CHECKED_CASES], sanity.scrambled(subject)
    checks: dict[str, Any] = {"n": len(few), "agreement": [], "stability": {}, "randomisation": {}}
    for first, second in combinations([method.name for method in methods], 2):
        pairs = [(case.maps[first].map, case.maps[second].map) for case in explained]
        checks["agreement"].append({"methods": [first, second], "n": len(pairs), **sanity.similarity(pairs)})
    for method in track(methods, "Checking the methods", len(methods)):
        if isinstance(method, Lime | Shap):
            pairs = [pair for case in few for pair in sanity.reseeded_pairs(method, subject, case.image, case.target)]
            checks["stability"][method.name] = sanity.similarity(pairs)
        checks["randomisation"][method.name] = sanity.randomisation_result(
            [(case.maps[method.name], method.attribute(twin, case.image, case.target, case.seed)) for case in few]
        )
    return checks
