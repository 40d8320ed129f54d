"""Opening the pipelines of checkpoint format 1, which kept scikit-learn's objects in skops archives.

An archive is a zip of `schema.json` and `.npy` files. It is read as data: no class that it names is imported.
"""

import io
import json
import zipfile
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor

from giemsa.lightning_modules.tables.extraction import extract_predictor, extract_preparation
from giemsa.lightning_modules.tables.models import ModelName
from giemsa.lightning_modules.tables.predictors import Booster, FittedPipeline


def migrate_pipeline(name: ModelName, parts: dict[str, Tensor]) -> FittedPipeline:
    preparation = extract_preparation(dict(_read_archive(parts["preparation"]).steps))
    if name in ("xgboost", "catboost"):
        return FittedPipeline(preparation, Booster(name, parts["model"].numpy()))
    return FittedPipeline(preparation, extract_predictor(name, _read_archive(parts["model"])))


def _read_archive(content: Tensor) -> Any:
    with zipfile.ZipFile(io.BytesIO(content.numpy().tobytes())) as archive:
        return _read_node(json.loads(archive.read("schema.json")), archive)


def _read_node(node: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    """An object becomes a record of its attributes. What prediction never needs, such as a type, becomes None."""
    match node["__loader__"]:
        case "JsonNode":
            return json.loads(node["content"])
        case "NdArrayNode" if node["type"] == "numpy":
            return np.load(io.BytesIO(archive.read(node["file"])), allow_pickle=False)
        case "ListNode" | "TupleNode" | "NdArrayNode":
            return [_read_node(item, archive) for item in node["content"]]
        case "DictNode":
            return {key: _read_node(item, archive) for key, item in node["content"].items()}
        case "ObjectNode" if node.get("content", {}).get("__loader__") == "DictNode":
            return SimpleNamespace(**_read_node(node["content"], archive))
        case "TreeNode":
            tree = _read_node(node["content"], archive)
            nodes = tree["nodes"]
            return SimpleNamespace(
                children_left=nodes["left_child"],
                children_right=nodes["right_child"],
                feature=nodes["feature"],
                threshold=nodes["threshold"],
                value=tree["values"],
            )
    return None
