"""The ONNX graph of a clinical model: a table's values in, calibrated probabilities out."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from giemsa.evaluation.decision import Decision
from giemsa.lightning_modules.tables.ensembles import SMOOTHING
from giemsa.lightning_modules.tables.predictors import NONE, Linear, Preparation, Trees

INPUT, OUTPUT = "values", "probabilities"
_OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | np.ndarray | float, output: str = "", **attributes: Any) -> str:
        """Returns the name of the node's output. Inputs that are no names become constants."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: np.ndarray | float) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def to_onnx(
    preparation: Preparation, predictor: Linear | Trees, decision: Decision, n_columns: int, n_classes: int
) -> onnx.ModelProto:
    """The input is float64, since a value rounded to float32 before it is standardised can change sides at a split."""
    graph = _Graph()
    features = _prepare(graph, preparation)
    if isinstance(predictor, Linear):
        scores = graph.add("Add", graph.add("MatMul", features, predictor.weights.T), predictor.intercept)
    else:
        scores = _walk_trees(graph, features, predictor)
    is_log_odds = isinstance(predictor, Linear) or predictor.score == "log_odds"
    if n_classes == 2:
        # The one score is the second class's. The first has log-odds of 0, or the rest of the probability.
        weights, start = ([0.0, 1.0], [0.0, 0.0]) if is_log_odds else ([-1.0, 1.0], [1.0, 0.0])
        scores = graph.add("Add", graph.add("Mul", scores, np.array(weights)), np.array(start))
    _calibrate(graph, graph.add("Softmax", scores) if is_log_odds else scores, decision, n_classes)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows", width])]
        for name, width in ((INPUT, n_columns), (OUTPUT, n_classes))
    )
    whole = helper.make_graph(graph.nodes, "clinical_model", inputs, outputs, graph.constants)
    return helper.make_model_gen_version(whole, opset_imports=_OPSETS, producer_name="giemsa")


def _prepare(graph: _Graph, preparation: Preparation) -> str:
    chosen = graph.add("Gather", INPUT, preparation.column.astype(np.int64), axis=1)
    filled = graph.add("Where", graph.add("IsNaN", chosen), preparation.fill, chosen)
    is_level = graph.add("Cast", graph.add("Equal", chosen, preparation.level.astype(float)), to=TensorProto.DOUBLE)
    features = graph.add("Where", preparation.level == NONE, filled, is_level)
    return graph.add("Div", graph.add("Sub", features, preparation.mean), preparation.scale)


def _walk_trees(graph: _Graph, features: str, trees: Trees) -> str:
    tree_of = np.searchsorted(trees.roots, np.arange(len(trees.left)), side="right") - 1
    root_of, is_leaf = trees.roots[tree_of], trees.left == NONE
    node_ids = np.arange(len(tree_of)) - root_of
    # A weight of 0 need not be stored, but each leaf needs one.
    stored = trees.value != 0
    stored[:, 0] |= ~stored.any(axis=1)
    leaves, scores = np.nonzero(stored & is_leaf[:, None])
    totals = graph.add(
        "TreeEnsembleRegressor",
        graph.add("Cast", features, to=TensorProto.FLOAT),
        domain="ai.onnx.ml",
        n_targets=len(trees.start),
        nodes_treeids=tree_of.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=np.where(is_leaf, 0, trees.feature).tolist(),
        nodes_values=np.where(is_leaf, 0.0, round_down(trees.threshold)).tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, trees.left - root_of).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, trees.right - root_of).tolist(),
        target_treeids=tree_of[leaves].tolist(),
        target_nodeids=node_ids[leaves].tolist(),
        target_ids=scores.tolist(),
        target_weights=trees.value[leaves, scores].tolist(),
    )
    totals = graph.add("Add", graph.add("Cast", totals, to=TensorProto.DOUBLE), trees.start)
    return graph.add("Div", totals, float(trees.divisor))


def round_down(thresholds: np.ndarray) -> np.ndarray:
    """To float32. The nearest one may lie above the threshold, and would let a larger feature go left."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)


def _calibrate(graph: _Graph, probabilities: str, decision: Decision, n_classes: int) -> None:
    smoothed = graph.add("Add", graph.add("Mul", probabilities, 1 - SMOOTHING), SMOOTHING / n_classes)
    scaled = graph.add("Mul", graph.add("Log", smoothed), float(decision.scale))
    graph.add("Softmax", graph.add("Add", scaled, decision.shifts(n_classes)), output=OUTPUT)
