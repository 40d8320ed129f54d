"""A finder and a cell classifier together: from a photograph to its cells and their calls."""

import hashlib
import io
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from jsonargparse import ArgumentParser
from PIL import Image
from torch import Tensor

from giemsa.batches import Outputs, Photograph, PhotographBatch, to_images
from giemsa.checkpoint import KEY, Checkpoint
from giemsa.errors import UserError
from giemsa.fields.crops import close_up
from giemsa.fields.network import SHIPPED_WEIGHTS
from giemsa.fields.objects import RED_CELL, WHITE_CELL, centres, diameters
from giemsa.fields.overlay import draw_overlay
from giemsa.fields.records import FieldRecord, FieldRecords
from giemsa.inputs import Inputs
from giemsa.lightning_modules.base import Model
from giemsa.lightning_modules.fields.callers import caller_for
from giemsa.lightning_modules.fields.field_classifier import FieldClassifier
from giemsa.lightning_modules.fields.thick_classifier import ThickClassifier
from giemsa.lightning_modules.images.classifier import ImageClassifier
from giemsa.runtime.cache import key_of
from giemsa.runtime.checksums import checksum_of
from giemsa.runtime.modes import forward_only

# Raise it when the same photograph and models would give another record.
_RECORD_VERSION = 3
_CLOSE_UP_SIDE = 192
_OVERLAY_SIDE, _THUMBNAIL_SIDE = 1000, 400


class FieldReader(Model):
    """Finds the cells of a thin smear or the parasites of a thick one, and has a trained classifier call each.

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
            raise UserError(
                "diagnose needs a model that calls cells: the checkpoints/best.ckpt of a fields or cells run."
            )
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
        return max(
            (index for index, name in enumerate(classes) if name != self.caller.healthy_class), key=logits.__getitem__
        )

    def _adopt(self, classifier: ImageClassifier) -> None:
        self.caller, self.classifier, self.provenance = caller_for(classifier), classifier.eval(), classifier.provenance
        self._key = key_of(_RECORD_VERSION, self.caller.decision, classifier.fingerprint, checksum_of(SHIPPED_WEIGHTS))

    def _read(self, picture: Image.Image, signature: np.ndarray) -> FieldRecord:
        pixels = np.asarray(picture)
        reading = self.caller.read(picture, pixels)
        if isinstance(reading, str):
            overlay = _to_jpeg(draw_overlay(pixels, FieldRecord().objects, _THUMBNAIL_SIDE))
            return FieldRecord(reading, signature=signature, overlay=overlay)
        objects, calls = reading
        judged = np.flatnonzero(objects["kind"].to_numpy() != WHITE_CELL)
        probability, prediction = np.full(len(objects), np.nan), np.full(len(objects), "", dtype=object)
        probability[judged], prediction[judged] = calls.probability, calls.prediction
        objects = objects.reset_index(drop=True).assign(probability=probability, prediction=prediction)
        called, suspects = judged[calls.prediction != self.caller.healthy_class], judged[calls.suspects]
        close_ups = [
            _to_jpeg(close_up(picture, x, y, diameter, _CLOSE_UP_SIDE), quality=92)
            for (x, y), diameter in zip(centres(objects)[suspects], diameters(objects)[suspects], strict=True)
        ]
        return FieldRecord(
            "",
            objects,
            signature,
            calls.look,
            np.array(calls.unlike),
            _to_jpeg(_draw_view(pixels, objects, objects.iloc[called])),
            suspects,
            calls.crops,
            np.concatenate([np.empty(0, np.uint8), *close_ups]),
            np.array([len(content) for content in close_ups], dtype=int),
        )


def _draw_view(pixels: np.ndarray, objects: pd.DataFrame, called: pd.DataFrame) -> Image.Image:
    """Only the part that holds cells, since an eyepiece's view fills a third of a phone's photograph."""
    if not (objects["kind"] == RED_CELL).any():
        return draw_overlay(pixels, objects[objects["kind"] == WHITE_CELL], _OVERLAY_SIDE, called)
    margin = diameters(objects).max()
    left, top = np.maximum(centres(objects).min(axis=0) - margin, 0).astype(int)
    right, bottom = (centres(objects).max(axis=0) + margin).astype(int)
    objects, called = (table.assign(x=table["x"] - left, y=table["y"] - top) for table in (objects, called))
    return draw_overlay(pixels[top:bottom, left:right], objects, _OVERLAY_SIDE, called)


def _build_classifier(checkpoint: Checkpoint) -> ImageClassifier:
    settings: Any = checkpoint[KEY]["config"].get("model")
    if settings is None:  # It was made from Python.
        state, arguments = checkpoint[KEY]["model"], checkpoint["hyper_parameters"]
        if "shortcut" in state:
            return (ThickClassifier if "white_cell_floor" in state else FieldClassifier)(**arguments)
        return ImageClassifier(**arguments)
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(ImageClassifier, "model")
    return parser.instantiate(parser.parse_object({"model": settings})).model


def _to_jpeg(picture: Image.Image, quality: int = 80) -> np.ndarray:
    picture.save(content := io.BytesIO(), "JPEG", quality=quality, subsampling=0 if quality > 90 else 2)
    return np.frombuffer(content.getvalue(), dtype=np.uint8)
