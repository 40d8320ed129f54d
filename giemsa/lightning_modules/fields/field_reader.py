"""A finder and a cell classifier together: from a photograph to its cells and their calls."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from jsonargparse import ArgumentParser
from PIL import Image
from torch import Tensor

from giemsa.batches import Outputs, Photograph, PhotographBatch, to_images
from giemsa.checkpoint import KEY, Checkpoint, fingerprint_of
from giemsa.class_names import means_infected
from giemsa.errors import UserError, format_list
from giemsa.evaluation.appearance import measure_traits, unusual_traits
from giemsa.fields.crops import close_up, crop_cells
from giemsa.fields.finding import find_cells
from giemsa.fields.network import SHIPPED_WEIGHTS
from giemsa.fields.objects import RED_CELL, centres, diameters
from giemsa.fields.overlay import draw_overlay
from giemsa.fields.records import FieldRecord, FieldRecords
from giemsa.inputs import Inputs
from giemsa.lightning_modules.base import Model
from giemsa.lightning_modules.images.classifier import ImageClassifier
from giemsa.runtime import hardware
from giemsa.runtime.cache import key_of
from giemsa.runtime.checksums import checksum_of
from giemsa.runtime.modes import forward_only

# Raise it when the same photograph and models would give another record.
_RECORD_VERSION = 1
# A cell that is less suspect than this in one orientation is not scored in the others.
_PLAINLY_HEALTHY = 0.05
_CELLS_AT_ONCE, _CELLS_FOR_THE_LOOK = 64, 24
_FEWEST_SUSPECTS, _MOST_SUSPECTS = 3, 48
_CLOSE_UP_SIDE = 192
_OVERLAY_SIDE, _THUMBNAIL_SIDE = 1000, 400


class FieldReader(Model):
    """Finds the cells of a thin smear, and has a trained classifier call each red one.

    Args:
        classifier: A trained cell model. The command takes it from `--ckpt_path`.
    """

    job = "giemsa.jobs.diagnosis.job.DiagnosisJob"
    trainer_arguments: ClassVar[Mapping[str, str | int]] = {"precision": "32-true"}
    trainer_arguments_reason = "Cells are called in fp32, so that a patient's result does not depend on the hardware."

    def __init__(self, classifier: ImageClassifier | None = None) -> None:
        super().__init__()
        if classifier is not None:
            self._adopt(classifier)

    @property
    def title(self) -> str:
        return self.classifier.title

    @property
    def inputs(self) -> Inputs:
        return Inputs((), self.provenance)

    def restore(self, checkpoint: Checkpoint) -> None:
        if "backbone" not in checkpoint["hyper_parameters"]:
            raise UserError("diagnose needs a model of single cells, such as the checkpoints/best.ckpt of a cells run.")
        classifier = _build_classifier(checkpoint)
        classifier.restore(checkpoint)
        self._adopt(classifier)

    def to_checkpoint(self, weights: Mapping[str, Tensor] | None = None) -> Checkpoint:
        """The finder ships with giemsa, so the classifier is all that there is to keep."""
        return self.classifier.to_checkpoint()

    def predict_step(self, batch: PhotographBatch, batch_idx: int = 0) -> Outputs:
        """The records go into the run folder, so that a stopped run goes on. Their keys come back."""
        records = FieldRecords(self.trainer.default_root_dir)
        keys = [
            self.record_of(photograph, records)[0] if weight else "0" * 32
            for photograph, weight in zip(batch["photographs"], batch["weight"].tolist(), strict=True)
        ]
        return {"keys": torch.tensor([list(bytes.fromhex(key)) for key in keys], dtype=torch.int32)}

    def record_of(self, photograph: Photograph, records: FieldRecords) -> tuple[str, FieldRecord]:
        """The photograph's key and record. It is read only if there is no record of it yet."""
        key = key_of(self._key, hashlib.sha256(photograph.content).digest(), photograph.problem)
        if (record := records.load(key)) is None:
            picture, signature, problem = photograph.open()
            record = FieldRecord(problem) if picture is None else self._read(picture, signature)
            records.save(key, record)
        return key, record

    def suspected_class(self, crop: np.ndarray) -> int:
        """The likeliest class of infection for a cell, even if the cell is called healthy."""
        classes = self.classifier.classes
        if len(classes) == 2:
            return 1
        with forward_only(self.device):
            logits = self.classifier.network(to_images(crop[None]).to(self.device))[0]
        return max((index for index, name in enumerate(classes) if name != self.healthy_class), key=logits.__getitem__)

    def _adopt(self, classifier: ImageClassifier) -> None:
        if not classifier.card:
            raise UserError(
                "diagnose needs a model that was validated. Give the checkpoints/best.ckpt of a finished run."
            )
        if not classifier.domain.takes_cells:
            raise UserError("This model was trained on whole fields, and diagnose needs a model of single cells.")
        classes = classifier.classes
        healthy = classes[:1] if len(classes) == 2 else [name for name in classes if means_infected(name) is False]
        if not healthy:
            raise UserError(
                f"diagnose needs a model with a class of uninfected cells, and this one has {format_list(classes)}."
            )
        self.classifier, self.healthy_class, self.provenance = classifier.eval(), healthy[0], classifier.provenance
        # Of the infected validation cells, how many were called infected, whatever their stage.
        confusion, ill = np.array(classifier.card["metrics"]["val"]["confusion"]), np.array(classes) != healthy[0]
        self.decision, self.found, self.infected = (
            classifier.decision,
            confusion[ill][:, ill].sum(),
            confusion[ill].sum(),
        )
        # Far more of a field's cells are healthy than of a curated set's, so an uncertain call is mostly false.
        # A threshold that was set on purpose stays, and format 1 does not say what a higher one would find.
        if len(classes) == 2 and self.decision.threshold == 0.5 and "confident_positives" in classifier.card:
            self.decision = replace(self.decision, threshold=max(0.5, self.decision.refer_below))
            self.found = classifier.card["confident_positives"]
        self._key = key_of(
            _RECORD_VERSION, self.decision, fingerprint_of(classifier.to_checkpoint()), checksum_of(SHIPPED_WEIGHTS)
        )

    def _read(self, picture: Image.Image, signature: np.ndarray) -> FieldRecord:
        pixels = np.asarray(picture)
        finding = find_cells(pixels)
        objects = finding.objects.reset_index(drop=True).assign(probability=np.nan, prediction="")
        if not (objects["kind"] == RED_CELL).any():
            overlay = _to_jpeg(draw_overlay(pixels, objects, _THUMBNAIL_SIDE))
            return FieldRecord(finding.problem or "it shows no red cell", signature=signature, overlay=overlay)
        red = objects[objects["kind"] == RED_CELL]
        colours = []
        for start in range(0, len(red), _CELLS_AT_ONCE):
            cells = red[start : start + _CELLS_AT_ONCE]
            crops = self._crop(picture, cells)
            objects.loc[cells.index, "probability"], objects.loc[cells.index, "prediction"] = self._call(crops)
            quarter = len(crops[0]) // 4
            colours.append(crops[:, quarter:-quarter:2, quarter:-quarter:2].mean(axis=(1, 2)))
        called = objects[~objects["prediction"].isin(["", self.healthy_class])]
        ranked = objects.loc[red.index].sort_values("probability", ascending=False, kind="stable")
        suspects = ranked.head(int(np.clip(len(called), _FEWEST_SUSPECTS, _MOST_SUSPECTS)))
        close_ups = [
            _to_jpeg(close_up(picture, x, y, diameter, _CLOSE_UP_SIDE), quality=92)
            for x, y, diameter in zip(suspects["x"], suspects["y"], diameters(suspects), strict=True)
        ]
        return FieldRecord(
            "",
            objects,
            signature,
            np.median(np.concatenate(colours), axis=0),
            self._share_unlike(self._crop(picture, red[:: max(1, len(red) // _CELLS_FOR_THE_LOOK)])),
            _to_jpeg(_draw_view(pixels, objects, called)),
            suspects.index.to_numpy(),
            self._crop(picture, suspects),
            np.concatenate(close_ups),
            np.array([len(content) for content in close_ups]),
        )

    def _crop(self, picture: Image.Image, cells: pd.DataFrame) -> np.ndarray:
        return crop_cells(picture, cells, self.classifier.image_size, self.classifier.domain.knows_only_cut_outs)

    def _share_unlike(self, crops: np.ndarray) -> np.ndarray:
        # Not by their surround, which is ours and not the laboratory's.
        laboratories = [{**ranges, "background": [0.0, 1.0]} for ranges in self.classifier.domain.laboratories]
        return np.array(np.mean([traits != "" for traits in unusual_traits(measure_traits(crops), laboratories)]))

    def _call(self, crops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's probability of infection, and its class."""
        classifier, decision = self.classifier, self.decision
        healthy = classifier.classes.index(self.healthy_class)
        images = to_images(torch.from_numpy(crops).to(self.device))
        with forward_only(self.device), hardware.autocast(self.device, None):
            probabilities = decision.probabilities(classifier.network(images).cpu().numpy())
            doubtful = 1 - probabilities[:, healthy] >= min(_PLAINLY_HEALTHY, decision.threshold / 10)
            if classifier.test_time_flips and doubtful.any():
                probabilities[doubtful] = decision.probabilities(classifier(images[doubtful]).cpu().numpy())
        if not np.isfinite(probabilities).all():
            raise UserError("The model's outputs are not finite: its training diverged. Train with a lower rate.")
        return 1 - probabilities[:, healthy], np.array(classifier.classes)[decision.calls(probabilities)]


def _draw_view(pixels: np.ndarray, objects: pd.DataFrame, called: pd.DataFrame) -> Image.Image:
    """Only the part that holds cells, since an eyepiece's view fills a third of a phone's photograph."""
    margin = diameters(objects).max()
    left, top = np.maximum(centres(objects).min(axis=0) - margin, 0).astype(int)
    right, bottom = (centres(objects).max(axis=0) + margin).astype(int)
    objects, called = (table.assign(x=table["x"] - left, y=table["y"] - top) for table in (objects, called))
    return draw_overlay(pixels[top:bottom, left:right], objects, _OVERLAY_SIDE, called)


def _build_classifier(checkpoint: Checkpoint) -> ImageClassifier:
    settings: Any = checkpoint[KEY]["config"].get("model")
    if settings is None:  # It was made from Python.
        return ImageClassifier(**checkpoint["hyper_parameters"])
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(ImageClassifier, "model")
    return parser.instantiate(parser.parse_object({"model": settings})).model


def _to_jpeg(picture: Image.Image, quality: int = 80) -> np.ndarray:
    picture.save(content := io.BytesIO(), "JPEG", quality=quality, subsampling=0 if quality > 90 else 2)
    return np.frombuffer(content.getvalue(), dtype=np.uint8)
