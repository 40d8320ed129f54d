"""From a clinical model to the checked content of an ONNX file."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime

from giemsa.errors import UserError
from giemsa.export.card import metadata
from giemsa.export.clinical_graph import INPUT, round_down, to_onnx
from giemsa.export.clinical_trees import as_trees
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.tables.predictors import NONE, Booster, Linear, Preparation, Trees
from giemsa.schema import Column

TOLERANCE = 0.001
_DRAWN_ROWS = 2000


def checked_export(model: ClinicalEnsembles) -> tuple[bytes, list[str]]:
    """The content of the chosen model's file, and a sentence on its check."""
    pipeline = model.chosen["tuned"]
    preparation = pipeline.preparation
    predictor = as_trees(pipeline.predictor) if isinstance(pipeline.predictor, Booster) else pipeline.predictor
    exported = to_onnx(preparation, predictor, model.decision, len(model.columns), len(model.classes))
    columns = [{"name": column.name, "unit": column.unit, "levels": column.levels} for column in model.columns]
    onnx.helper.set_model_props(exported, metadata(model.classes, model.decision, columns=columns))
    onnx.checker.check_model(exported)
    content = exported.SerializeToString()
    rows = _draw_rows(model.columns, preparation, predictor)
    if model.background is not None:
        rows = np.concatenate([rows, model.background.numpy()])
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    expected = model.calibrated_probabilities(rows)
    gap = np.max([np.abs(session.run(None, {INPUT: rows[:n]})[0] - expected[:n]).max() for n in (1, len(rows))])
    if not gap <= TOLERANCE:
        raise UserError(
            f"Nothing was written: the export differs from the checkpoint by {gap:.3g}, and the limit is {TOLERANCE}. "
            "Use this model with giemsa predict."
        )
    return content, [
        f"Its probabilities are within {gap:.1e} of the checkpoint's, on {len(rows):,} rows, some with missing values."
    ]


def _draw_rows(columns: Sequence[Column], preparation: Preparation, predictor: Linear | Trees) -> np.ndarray:
    """Made-up rows, since a shared checkpoint has no real ones. Many values lie on a tree's threshold, or just over."""
    random = np.random.default_rng(0)
    rows = np.column_stack([random.integers(len(column.levels) or 1, size=_DRAWN_ROWS) for column in columns]) * 1.0
    for feature, column in enumerate(preparation.column):
        if columns[column].kind != "number":
            continue
        standardised = random.normal(size=_DRAWN_ROWS)
        if isinstance(predictor, Trees):
            cuts = round_down(predictor.threshold[(predictor.feature == feature) & (predictor.left != NONE)])
            if len(cuts):
                standardised[::2] = random.choice(np.append(cuts, np.nextafter(cuts, np.inf)), _DRAWN_ROWS // 2)
        rows[:, column] = preparation.mean[feature] + preparation.scale[feature] * standardised
    rows[random.random(rows.shape) < 0.05] = np.nan
    return rows
