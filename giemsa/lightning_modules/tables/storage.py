"""Fitted pipelines in a checkpoint: tensors and plain values, with nothing of scikit-learn's."""

import zipfile
import zlib
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from giemsa.errors import UserError
from giemsa.lightning_modules.tables.migration import migrate_pipeline
from giemsa.lightning_modules.tables.models import ModelName
from giemsa.lightning_modules.tables.predictors import Booster, FittedPipeline, Linear, Predictor, Preparation, Trees

_PREDICTORS: dict[str, type[Predictor]] = {"linear": Linear, "trees": Trees, "booster": Booster}
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error)


def dump_pipeline(pipeline: FittedPipeline) -> dict[str, Any]:
    return {
        "preparation": _to_tensors(pipeline.preparation),
        "kind": next(kind for kind, cls in _PREDICTORS.items() if isinstance(pipeline.predictor, cls)),
        "predictor": _to_tensors(pipeline.predictor),
    }


def load_pipeline(name: ModelName, state: dict[str, Any], n_columns: int, n_classes: int) -> FittedPipeline:
    try:
        if isinstance(state["preparation"], Tensor):
            pipeline = migrate_pipeline(name, state)
        else:
            predictor = _PREDICTORS[state["kind"]](**_to_arrays(state["predictor"]))
            pipeline = FittedPipeline(Preparation(**_to_arrays(state["preparation"])), predictor)
        pipeline.check(n_columns, n_classes)
    except _MALFORMED as error:
        raise UserError(f"The checkpoint is damaged: its {name} model cannot be read ({error}).") from error
    return pipeline


def _to_tensors(part: Preparation | Predictor) -> dict[str, Any]:
    values = {field.name: getattr(part, field.name) for field in fields(part)}
    return {name: torch.tensor(value) if isinstance(value, np.ndarray) else value for name, value in values.items()}


def _to_arrays(state: dict[str, Any]) -> dict[str, Any]:
    return {name: value.numpy() if isinstance(value, Tensor) else value for name, value in state.items()}
