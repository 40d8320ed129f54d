import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from giemsa.errors import UserError
from giemsa.evaluation.decision import Decision
from giemsa.export import clinical_graph, clinical_steps
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.tables.models import TITLES
from giemsa.lightning_modules.tables.pipelines import Recipe
from giemsa.schema import Column
from tests.helpers import ROOT, best, giemsa, refusal

RELEASED = ROOT / "tests" / "fixtures" / "format-1" / "scikit-learn"


def run(content, values):
    return onnxruntime.InferenceSession(content).run(["probabilities"], {"values": values})[0]


def encoded(table, columns):
    """As a user would, from what the file says about its columns."""
    codes = {column["name"]: {level.lower(): code for code, level in enumerate(column["levels"])} for column in columns}
    parts = [table[name].str.lower().map(code) if code else table[name] for name, code in codes.items()]
    return np.column_stack(parts).astype(float)


def test_a_released_checkpoint_without_its_patients_exports_with_a_card_whose_example_runs():
    shared = torch.load(RELEASED / "1.6.ckpt", weights_only=True)
    shared["giemsa"]["private"] = {}
    torch.save(shared, "shared.ckpt")
    giemsa("export", "--ckpt_path", "shared.ckpt", "--output", "model.onnx")
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    columns = json.loads(metadata["columns"])
    values = encoded(pd.read_csv(RELEASED / "rows.csv"), columns)
    expected = pd.read_csv(RELEASED / "1.6-expected.csv")["probability"].to_numpy()
    assert np.isnan(values).any()
    assert run("model.onnx", values)[:, 1] == pytest.approx(expected, abs=1e-5)
    card = Path("model.card.md").read_text()
    assert "| 1 | sex | 0 = male; 1 = female |" in card
    assert f"from a probability of {json.loads(metadata['threshold']):.8g} on" in card
    assert "The split was by row" in card
    example = {}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], example)
    assert example["probabilities"].sum() == pytest.approx(1)


@pytest.fixture(scope="module")
def six_models(table_run):
    return ClinicalEnsembles.load_from_checkpoint(best(table_run))


@pytest.mark.slow
@pytest.mark.parametrize("name", TITLES)
def test_each_model_exports_with_its_calibration_and_without_a_row(six_models, name):
    six_models.winner, rows = name, six_models.background.numpy()
    content, _ = clinical_steps.checked_export(six_models)
    assert run(content, rows) == pytest.approx(six_models.calibrated_probabilities(rows), abs=1e-4)
    assert not any(row.tobytes() in content for row in rows[:20])


def three_classes(name):
    random = np.random.default_rng(0)
    values = np.column_stack([random.normal(37, 1, 150), random.integers(3, size=150), random.integers(2, size=150)])
    labels = np.digitize(values.sum(axis=1) + random.normal(size=150), [38, 39.5])
    values[random.random(values.shape) < 0.1] = np.nan
    model = ClinicalEnsembles()
    model.classes, model.winner = ["a", "b", "c"], name
    model.columns = [Column("x", "number"), Column("y", "category", ["p", "q", "r"]), Column("z", "binary", ["n", "y"])]
    parameters = {} if name == "logistic_regression" else {"n_estimators": 8}
    model.pipelines = {name: {"tuned": Recipe(name, parameters, model.columns, "none", 0, 0).fit(values, labels)}}
    model.decision = Decision(scale=1.7, class_shifts=[0, 0.4, -0.8])
    return model, values


@pytest.mark.parametrize("name", TITLES)
def test_each_model_exports_with_three_classes(name):
    model, values = three_classes(name)
    values[0, 1] = 7
    assert run(clinical_steps.checked_export(model)[0], values) == pytest.approx(
        model.calibrated_probabilities(values), abs=1e-4
    )


def test_the_check_finds_thresholds_that_were_rounded_to_the_nearest(monkeypatch):
    monkeypatch.setattr(clinical_graph, "round_down", np.float32)
    with pytest.raises(UserError, match="Nothing was written: the export differs"):
        clinical_steps.checked_export(three_classes("random_forest")[0])


def test_int8_is_refused(tiny_table_run):
    assert "--int8" in refusal("export", "--ckpt_path", best(tiny_table_run), "--output", "model.onnx", "--int8")
    assert not Path("model.onnx").exists()
