"""Fitted pipelines as byte tensors, without pickle: skops, and the boosters' own formats."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import catboost
import skops.io
import torch
import xgboost
from torch import Tensor

from giemsa.cache import cache_root
from giemsa.errors import UserError, some
from giemsa.lightning_modules.table_models import ModelName
from giemsa.lightning_modules.table_pipelines import FittedPipeline

# All that our pipelines hold beyond what skops trusts by itself.
_TRUSTED = [
    "giemsa.lightning_modules.table_pipelines.SpearmanSelector",
    "numpy.dtype",
    "sklearn.tree._tree.Tree",
]


def stored(name: ModelName, pipeline: FittedPipeline) -> dict[str, Tensor]:
    if name == "xgboost":
        model = pipeline.model.get_booster().save_raw("ubj")
    elif name == "catboost":
        with tempfile.TemporaryDirectory(dir=cache_root()) as folder:
            pipeline.model.save_model(f"{folder}/model")
            model = Path(folder, "model").read_bytes()
    else:
        model = _to_skops(pipeline.model)
    parts = {"preparation": _to_skops(pipeline.preparation), "model": model}
    return {part: torch.frombuffer(bytearray(content), dtype=torch.uint8) for part, content in parts.items()}


def restored(name: ModelName, parts: dict[str, Tensor]) -> FittedPipeline:
    content = parts["model"].numpy().tobytes()
    if name == "xgboost":
        model = xgboost.XGBClassifier()
        model.load_model(bytearray(content))
    elif name == "catboost":
        model = catboost.CatBoostClassifier().load_model(blob=content)
    else:
        model = _from_skops(content)
    return FittedPipeline(_from_skops(parts["preparation"].numpy().tobytes()), model)


def _to_skops(estimator: object) -> bytes:
    return skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED)


def _from_skops(content: bytes) -> Any:
    try:
        return skops.io.loads(content, trusted=_TRUSTED)
    except skops.io.exceptions.UntrustedTypesFoundException as error:
        foreign = set(skops.io.get_untrusted_types(data=content)) - set(_TRUSTED)
        raise UserError(f"The checkpoint holds types that giemsa does not write ({some(foreign)}).") from error
