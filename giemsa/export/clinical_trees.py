"""XGBoost's and CatBoost's models as the plain arrays that the other tree models already are."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from giemsa.lightning_modules.tables.predictors import NONE, Booster, Tree, Trees
from giemsa.runtime.cache import cache_root, require_writable


def as_trees(booster: Booster) -> Trees:
    return _read_xgboost(booster.model) if booster.library == "xgboost" else _read_catboost(booster.model)


def _read_xgboost(model: Any) -> Trees:
    learner = json.loads(model.save_raw("json"))["learner"]
    forest, settings = learner["gradient_booster"]["model"], learner["learner_model_param"]
    n_scores = max(1, int(settings["num_class"]))
    # A probability for two classes, and log-odds for more. Before XGBoost 3.1, all classes shared one.
    base = np.broadcast_to(json.loads(settings["base_score"]), n_scores)
    trees = []
    for tree, score in zip(forest["trees"], forest["tree_info"], strict=True):
        # A leaf's value stands in place of a threshold, and a row goes left where it is below the threshold.
        numbers = np.array(tree["split_conditions"], dtype=np.float32)
        left, right, feature = (np.array(tree[name]) for name in ("left_children", "right_children", "split_indices"))
        threshold, value = np.nextafter(numbers, -np.inf), np.outer(numbers, np.eye(n_scores)[score])
        trees.append(Tree(left, right, feature, threshold, value))
    return Trees.join(trees, logit(base) if n_scores == 1 else base)


def _read_catboost(model: Any) -> Trees:
    require_writable(cache_root())  # CatBoost dumps its trees only into a file.
    with tempfile.TemporaryDirectory(dir=cache_root()) as folder:
        model.save_model(f"{folder}/model.json", format="json")
        dump = json.loads(Path(folder, "model.json").read_bytes())
    scale, bias = dump["scale_and_bias"]
    return Trees.join([_unfold(tree, scale) for tree in dump["oblivious_trees"]], np.array(bias, dtype=float))


def _unfold(tree: dict[str, Any], scale: float) -> Tree:
    """All nodes of one depth ask the same question, and the last question gives the highest bit of a leaf's index."""
    splits = (tree["splits"] or [])[::-1]
    n_leaves, widths = 2 ** len(splits), 2 ** np.arange(len(splits) + 1)
    left = np.append(2 * np.arange(n_leaves - 1) + 1, np.full(n_leaves, NONE))
    feature, border = (
        np.repeat([*(split[name] for split in splits), 0], widths) for name in ("float_feature_index", "border")
    )
    value = np.pad(scale * np.reshape(tree["leaf_values"], (n_leaves, -1)), ((n_leaves - 1, 0), (0, 0)))
    return Tree(left, np.where(left == NONE, NONE, left + 1), feature, border.astype(np.float32), value)
