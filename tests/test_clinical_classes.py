"""Tables whose target has more than two classes, and the page for a new patient."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from giemsa.evaluation.decision import DecisionSettings, fit_decision
from giemsa.explain.tables import permutation_importance, shap_values
from giemsa.lightning_modules.tables.pipelines import SpearmanSelector
from tests.helpers import TINY_TABLE, best, giemsa, predictions, read_json

pytestmark = pytest.mark.usefixtures("no_plots")
CLASSES = ["mild", "none", "severe"]
PROBABILITIES = [f"probability_{name}" for name in CLASSES]


@pytest.fixture(scope="module")
def three_classes(shared, table):
    """Convulsions mark the severe cases, and low haemoglobin the mild ones."""

    def build(folder):
        folder.mkdir()
        frame, noise = pd.read_csv(table).drop(columns="severe_malaria"), np.random.default_rng(0).normal(size=(2, 400))
        is_severe, is_mild = (frame["convulsions"] == "yes") & (noise[0] > -0.5), frame["haemoglobin"] + noise[1] < 9
        frame.assign(kind=np.select([is_severe, is_mild], ["severe", "mild"], "none")).to_csv(
            folder / "t.csv", index=False
        )
        flags = ("--data.path", folder / "t.csv", "--data.target", "kind", "--explanations.samples", 2)
        giemsa("fit", *TINY_TABLE, *flags, "--run_dir", folder / "run")

    return shared("three-classes", build) / "run"


def report_text(run):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", Path(run, "report.html").read_text())).split())


def predict(checkpoint, frame, run="out"):
    frame.to_csv("new.csv", index=False)
    return giemsa("predict", "--ckpt_path", checkpoint, "--data.path", "new.csv", "--run_dir", run)


def patients(table, count=1):
    frame = pd.read_csv(table).drop(columns="severe_malaria")[:count]
    return frame.assign(haemoglobin=[6.0, 13.0][:count], convulsions=["yes", "no"][:count], temperature=38.0)


@pytest.mark.slow
def test_three_classes_are_learned_and_calibrated_to_their_shares(three_classes):
    calls = predictions(three_classes)
    test, validation = (calls[calls["split"] == split] for split in ("test", "val"))
    auc = roc_auc_score(test["label"], test[PROBABILITIES], multi_class="ovr")
    assert read_json(three_classes, "metrics.json")["test"]["roc_auc"]["value"] == pytest.approx(auc)
    assert auc > 0.85
    shares = validation["label"].value_counts(normalize=True)[CLASSES]
    assert validation[PROBABILITIES].mean().tolist() == pytest.approx(shares.tolist(), abs=0.01)


@pytest.mark.slow
def test_each_class_is_explained_by_its_own_column(three_classes):
    shap = pd.read_csv(three_classes / "explanations/shap-logistic_regression.csv", dtype={"id": str})
    calls = predictions(three_classes).set_index("id")
    expected = [calls[f"probability_{name}"][row] for row, name in zip(shap["id"], shap["class"], strict=True)]
    assert (shap["base_value"] + shap.filter(like="shap_").sum(axis=1)).tolist() == pytest.approx(expected, abs=1e-6)
    assert shap[shap["class"] == "severe"].filter(like="shap_").abs().mean().idxmax() == "shap_convulsions"
    importance = pd.read_csv(three_classes / "explanations/importance.csv", index_col="feature")
    assert set(importance["permutation_mean"].nlargest(2).index) == {"haemoglobin", "convulsions"}
    cases, facts = (pd.read_csv(three_classes / f"explanations/{name}.csv") for name in ("cases", "patients"))
    severe = facts[facts["case"].isin(cases["case"][cases["prediction"] == "severe"])]
    assert severe.loc[[severe["lime"].idxmax(), severe["shap"].idxmax()], "feature"].eq("convulsions = yes").all()
    assert report_text(three_classes).count("SHAP for one class") == 3


def test_calibration_undoes_a_known_scale_and_shifts():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (20_000, 3))
    labels = (softmax(0.5 * logits + [0, -1, -2], axis=1).cumsum(axis=1) < random.random((20_000, 1))).sum(axis=1)
    decision = fit_decision(logits, labels, DecisionSettings(shift_each_class=True))
    assert [decision.scale, *decision.class_shifts] == pytest.approx([0.5, 0, -1, -2], abs=0.06)


def test_spearman_selection_finds_a_column_that_marks_the_middle_class():
    labels, values = np.arange(300) % 3, np.random.default_rng(0).normal(size=(300, 3))
    values[:, 0] += 2 * (labels == 1)
    values[:, 1] += labels
    assert abs(spearmanr(values[:, 0], labels).statistic) < 0.2
    assert SpearmanSelector(0.2).fit(values, labels).get_support().tolist() == [True, True, False]


def curved(values):
    a, b, c, d = np.nan_to_num(values, nan=2).T
    return softmax(np.column_stack([a * b * c, b - d, a * d]), axis=1)


def test_shap_values_are_those_of_the_definition():
    from itertools import permutations

    rows, background = np.split(np.random.default_rng(0).choice([0, 1, -1.5, np.nan], (8, 4)), [3])
    rows[0] = background[0]
    expected = np.zeros((3, 4, 3))
    for index, row in enumerate(rows):
        for order in permutations(range(4)):
            means = [curved(np.where(np.isin(range(4), order[:n]), row, background)).mean(axis=0) for n in range(5)]
            expected[index, order] += np.diff(means, axis=0) / 24
    base, found = shap_values(curved, rows, np.tile(background, (400, 1)), 0, evaluations=16_000)
    np.testing.assert_allclose(found, expected, atol=0.01)
    np.testing.assert_allclose(base + found.sum(axis=1), curved(rows), atol=1e-12)


def test_shuffling_the_only_useful_column_leaves_chance():
    labels = np.arange(300) % 3
    rows = np.random.default_rng(0).normal(labels[:, None] * [1.0, 0])

    def predict_classes(values):
        return softmax(-((values[:, :1] - np.arange(3)) ** 2), axis=1)

    whole = roc_auc_score(labels, predict_classes(rows), multi_class="ovr")
    losses = permutation_importance(predict_classes, rows, labels, 0).mean(axis=1)
    assert losses.tolist() == pytest.approx([whole - 0.5, 0], abs=0.015)


@pytest.mark.parametrize("is_shared", [False, True])
def test_one_patient_gets_their_risk_and_the_reasons(tiny_table_run, table, is_shared):
    checkpoint = torch.load(best(tiny_table_run), weights_only=True)
    if is_shared:
        checkpoint["giemsa"]["private"] = {}
    torch.save(checkpoint, "model.ckpt")
    output, text = predict("model.ckpt", patients(table).assign(patient="<i>P1")), report_text("out")
    risk, (page,) = predictions("out")["probability"][0], read_json("out/reasons.json")["pages"]
    assert "called this patient positive for severe malaria. The risk of severe malaria is" in output
    assert float(re.search(r"Risk of severe malaria (?:above )?(\d+)%", text)[1]) == pytest.approx(100 * risk, abs=1)
    assert page["base_value"] + sum(one["change"] for one in page["contributions"]) == pytest.approx(risk)
    typical = re.search(r"Haemoglobin is 6 \(typical: ([\d.]+).*?\)\. This raises the risk by \d\d percentage", text)[1]
    assert float(typical) == pytest.approx(pd.read_csv(table)["haemoglobin"].median(), abs=0.3)
    assert re.search(r"Convulsions is yes \((typical: no|as in [23]\d% of the training patients)\)\. This raises", text)
    assert "Patient <i>P1 (row 2)" in text
    assert "not marked for referral" in text
    assert ("holds no training rows" in text) == is_shared
    assert "Do not rely" not in text


@pytest.mark.slow
def test_a_few_patients_each_get_their_class_and_any_referral(three_classes, table):
    predict(best(three_classes), patients(table, 2).assign(district=["Hills", "North"]))
    first, second = report_text("out").split("Row 2: called ")[1].split("Row 3: called ")
    assert first.startswith("“severe”")
    assert "The model never saw one of these categories (district: Hills)." in first
    assert re.search(r"Convulsions is yes \(.*?\)\. This raises the probability", first)
    assert second.startswith("“none”")
    assert "the probability of “severe” is" in first
    assert "the probability of “none” is" in second
    assert "never saw" not in second.split("How to read")[0]
    assert all(f"Probability of “{name}”" in second for name in CLASSES)


def test_the_page_warns_of_a_model_that_is_no_better_than_chance(tiny_table_run, table):
    checkpoint = torch.load(best(tiny_table_run), weights_only=True)
    checkpoint["giemsa"]["card"]["metrics"]["test"]["roc_auc"] = {"value": 0.55, "low": 0.45, "high": 0.65}
    torch.save(checkpoint, "weak.ckpt")
    assert "Do not rely on this model" in predict("weak.ckpt", patients(table))


def test_a_larger_table_gets_no_pages(tiny_table_run, table):
    predict(best(tiny_table_run), pd.read_csv(table)[:11])
    assert not Path("out/reasons.json").exists()
