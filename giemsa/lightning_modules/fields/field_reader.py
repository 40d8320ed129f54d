"""The model of `diagnose`, which has a trained model's scorer score photographs under a Trainer."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from jsonargparse import ArgumentParser
from torch import Tensor

from giemsa.batches import Outputs, PhotographBatch, to_object_array
from giemsa.checkpoint import KEY, Checkpoint
from giemsa.errors import UserError
from giemsa.fields.gauge import GAUGE_WEIGHTS
from giemsa.fields.network import SHIPPED_WEIGHTS
from giemsa.fields.records import Photograph, record_all
from giemsa.inputs import PhotographInputs
from giemsa.lightning_modules.base import Model
from giemsa.lightning_modules.images.model import ImageModel
from giemsa.migration import migrate_checkpoint
from giemsa.runtime.cache import key_of
from giemsa.runtime.checksums import checksum_of

# Raise it when the same photograph and models would give other scores.
_SCORES_VERSION = 8


class FieldReader(Model):
    """Scores the photographs of thin or thick smears.

    Args:
        classifier: A trained model of whole fields or of single cells. The command takes it from `--ckpt_path`.
    """

    job = "giemsa.jobs.diagnosis.job.DiagnosisJob"
    trainer_arguments: ClassVar[Mapping[str, str | int]] = {"precision": "32-true"}
    trainer_arguments_reason = "Cells are called in fp32, so that a patient's result does not depend on the hardware."

    def __init__(self, classifier: ImageModel | None = None) -> None:
        super().__init__()
        if classifier is not None:
            self.classifier = require_validated(classifier).eval()

    @property
    def title(self) -> str:
        return self.classifier.title

    @property
    def inputs(self) -> PhotographInputs:
        scorer = self.classifier.field_scorer()
        effort = scorer.classifier.flips, scorer.classifier.screening
        key = key_of(_SCORES_VERSION, self.fingerprint, effort, *map(checksum_of, (SHIPPED_WEIGHTS, GAUGE_WEIGHTS)))
        return PhotographInputs((), self.classifier.provenance, scorer.film, key)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.classifier = open_classifier(checkpoint)

    def to_checkpoint(self, weights: Mapping[str, Tensor] | None = None) -> Checkpoint:
        """The finder ships with giemsa, so the classifier is all that there is to keep."""
        return self.classifier.to_checkpoint()

    def predict_step(self, batch: PhotographBatch, batch_idx: int = 0) -> Outputs:
        photographs = batch["photographs"].tolist()
        records = record_all(self.classifier.field_scorer(), photographs)
        is_new = np.array([isinstance(photograph, Photograph) for photograph in photographs])
        return {"records": to_object_array(records), "is_new": is_new}


def open_classifier(checkpoint: Checkpoint) -> ImageModel:
    """The model in a checkpoint, ready to score photographs."""
    entry = migrate_checkpoint(checkpoint)[KEY]
    if "operating_point" not in entry["model"]:
        raise UserError("diagnose needs a model that calls cells: the checkpoints/best.ckpt of a fields or cells run.")
    # One that was made from Python has no config.
    settings = entry["config"].get("model") or {
        "class_path": entry["model"]["scorer_class"],
        "init_args": checkpoint["hyper_parameters"],
    }
    # The class of its loss may be the trainer's own, which the people who use the model lack.
    arguments = {name: value for name, value in settings.get("init_args", {}).items() if name != "loss"}
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(ImageModel, "model")
    classifier = parser.instantiate(parser.parse_object({"model": settings | {"init_args": arguments}})).model
    classifier.restore(checkpoint)
    return require_validated(classifier).eval()


def require_validated(classifier: ImageModel) -> ImageModel:
    # It refuses a model that cannot score cells at all.
    classifier.field_scorer()
    if not classifier.operating_point.infected:
        raise UserError("diagnose needs a model that was validated. Give the checkpoints/best.ckpt of a finished run.")
    return classifier
