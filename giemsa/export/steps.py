"""From a trained model to the checked content of an ONNX file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx

from giemsa.datamodules.images.pictures import PictureDataModule
from giemsa.explain import Subject
from giemsa.export import checks, graph
from giemsa.export.card import metadata
from giemsa.lightning_modules.images.model import ImageModel

_CALIBRATION_IMAGES = 512


def checked_export(model: ImageModel, int8_data: PictureDataModule | None) -> tuple[bytes, list[str]]:
    """The file's content, and a sentence on each check. Given the run's data, the model is quantised on it."""
    subject, random = Subject(model, model.decision.scale, model.decision.shift), np.random.default_rng(0)
    # A shared checkpoint has no training images, so it is checked on noise.
    shape = (7, model.image_size, model.image_size, 3)
    examples = (
        random.integers(256, size=shape, dtype=np.uint8) if model.background is None else model.background.numpy()
    )
    with quiet():
        exported = graph.to_onnx(subject, model.image_size)
        fp32 = graph.Runner(exported)
        results = [
            f"In fp32 its probabilities are within {gap:.1e} of the checkpoint's, on images {name}."
            for name, gap in checks.require_agreement(fp32, subject, examples).items()
        ]
        if int8_data is not None:
            pixels, train, validation = int8_data.pixels.array, int8_data.rows("train"), int8_data.rows("val")
            exported = graph.quantised(exported, pixels[random.permutation(train)[:_CALIBRATION_IMAGES]])
            calls = (model.decision.calls(run.on_rows(pixels, validation)) for run in (fp32, graph.Runner(exported)))
            results += [
                f"In int8, validation {name} changes by {-100 * loss + 0:+.2f} points."
                for name, loss in checks.require_little_loss(int8_data.class_indices()[validation], *calls).items()
            ]
    onnx.helper.set_model_props(exported, metadata(model.classes, model.decision))
    return exported.SerializeToString(), results


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter and the quantiser talk at length about their own workings."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
