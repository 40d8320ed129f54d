"""Explaining images, and measuring the explanations."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Trainer

from giemsa.batches import to_images
from giemsa.callbacks.context import data_of, device_of, files_of
from giemsa.callbacks.explanations import Explanations
from giemsa.console import say, track
from giemsa.datamodules.labels import means_infected
from giemsa.errors import UserError
from giemsa.explain import (
    Attribution,
    GradCam,
    GradCamPlusPlus,
    IntegratedGradients,
    Lime,
    Method,
    Shap,
    Subject,
    faithfulness,
    sanity,
)
from giemsa.explain.cases import FINDINGS, choose_cases
from giemsa.files import write_csv, write_json
from giemsa.lightning_modules import ImageClassifier
from giemsa.run_files import RunFiles

DEFAULT_SAMPLES = 96
CHECKED_CASES = 8


@dataclass
class _Explained:
    image: torch.Tensor
    target: int
    seed: int
    maps: dict[str, Attribution]


class ImageExplanations(Explanations):
    """Maps for true and false positives and negatives, each measured against a random map.

    Args:
        methods: Grad-CAM, SHAP and LIME by default. Any subclass of `giemsa.explain.Method` can be listed.
        samples_on_cpu: The number of cases on a CPU, where `samples` is not set. On a GPU it is 96.
        colormap: A Matplotlib colour map for maps without a sign. The default suits colour-blind readers.
        opacity: How strongly a map covers the image.
    """

    def __init__(
        self,
        methods: Sequence[Method] | None = None,
        samples_on_cpu: int = DEFAULT_SAMPLES,
        colormap: str = "viridis",
        opacity: float = 0.55,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.methods = list(methods or [GradCam(), Shap(), Lime()])
        if self.thorough:
            cam = next((method for method in self.methods if isinstance(method, GradCam)), GradCam())
            listed = {method.name for method in self.methods}
            self.methods += [
                method
                for method in (GradCamPlusPlus(cam.layer, cam.recentre), IntegratedGradients())
                if method.name not in listed
            ]
        names = [method.name for method in self.methods] + [faithfulness.RandomMap.name, "image"]
        if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
            raise UserError(f"Each of explanations.methods needs a one-word name of its own; they are {names[:-2]}.")
        self.samples_on_cpu, self.colormap, self.opacity = samples_on_cpu, colormap, opacity

    def check(self, model: Any, data: Any) -> None:
        import matplotlib

        if not isinstance(model, ImageClassifier):
            raise UserError("ImageExplanations needs an image model. Use one preset, such as cells or clinical.")
        if self.colormap not in matplotlib.colormaps:
            raise UserError(f"--explanations.colormap '{self.colormap}' is not a Matplotlib colour map.")
        for method in self.methods:
            method.check(model.network, model.image_size)

    def explain(self, trainer: Trainer, model: ImageClassifier, predictions: pd.DataFrame) -> None:
        from giemsa.report import pictures, plots, style

        files, data = files_of(trainer), data_of(trainer)
        device, subject = _subject(trainer, model)
        methods = [method for method in self.methods if subject.background is not None or not method.needs_background]
        if len(methods) < len(self.methods):
            say("SHAP is left out: a shared checkpoint holds no training images for its background.")
        count = self.samples or (self.samples_on_cpu if device.type == "cpu" else DEFAULT_SAMPLES)
        cases = choose_cases(predictions, model.classes, count, data.seed)
        cases["measured"] = cases["outcome"].isin(FINDINGS)
        if len(model.classes) > 2:
            cases["measured"] &= cases["prediction"].map(means_infected).ne(False)
        scores, curves = [], []
        checked: list[_Explained] = []
        for row, case in track(cases.iterrows(), "Explaining", len(cases)):
            pixels = np.array(data.pixels.array[row])
            image, target = to_images(pixels[None])[0].to(device), model.classes.index(case["prediction"])
            # From the content, so that a cell's maps do not depend on which others are explained.
            seed = (int(data.samples["digest"][row][:8], 16) + data.seed) % 2**32
            maps = {method.name: method.attribute(subject, image, target, seed) for method in methods}
            pictures.save_case(files.explanations, case["case"], pixels, maps, self.colormap, self.opacity)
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
            if self.thorough and case["measured"] and len(checked) < DEFAULT_SAMPLES:
                checked.append(_Explained(image, target, seed, maps))
        titles = {method.name: method.title for method in (*methods, floor)}
        signed = {name: attribution.signed for name, attribution in maps.items()}
        write_json(files.methods, {"titles": titles, "signed": signed, "colormap": self.colormap})
        _write_scores(files, cases, pd.DataFrame(scores))
        if curves:
            style.save(plots.faithfulness(curves, titles), files.explanations / "faithfulness.png")
        if checked:
            write_json(files.checks, _checks(subject, methods, checked))


def _subject(trainer: Trainer, model: ImageClassifier) -> tuple[torch.device, Subject]:
    device = device_of(trainer)
    # XLA would compile every new shape, and cannot differentiate a frozen BatchNorm.
    if device.type == "xla":
        device = torch.device("cpu")
        torch.set_num_threads(min(16, os.cpu_count() or 1))
    background = None if model.background is None else to_images(model.background)
    # fp16 is left out: its gradients underflow without a loss scale.
    dtype = torch.bfloat16 if trainer.precision == "bf16-mixed" else None
    network = copy.deepcopy(model.network).to(device)
    return device, Subject(network, model.decision.scale, model.decision.shift, background, dtype)


def _write_scores(files: RunFiles, cases: pd.DataFrame, scores: pd.DataFrame) -> None:
    write_csv(files.cases, cases[["case", "id", "patient", "label", "prediction", "confidence", "outcome", "measured"]])
    write_csv(files.case_scores, scores)
    measured = scores.merge(cases.loc[cases["measured"], ["case", "patient"]], on="case")
    write_json(files.faithfulness, faithfulness.summarise(measured) if len(measured) else {})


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
