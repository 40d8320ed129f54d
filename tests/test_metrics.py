import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binomtest
from sklearn import metrics as sk

from giemsa.evaluation.decision import Decision, calibration_of, threshold_for
from giemsa.evaluation.metrics import measure, statistics_of
from giemsa.evaluation.patients import healthy_false_positive_rates, likely_mislabelled, per_patient
from giemsa.evaluation.predictions import predictions_table, probabilities_of
from giemsa.files import read_csv, write_csv

TWO = ["healthy", "infected"]
seeds = st.integers(0, 10_000)


def table_of(labels, logits, patients, classes=TWO):
    samples = pd.DataFrame({"patient": np.asarray(patients).astype(str), "label": np.array(classes)[labels]})
    return predictions_table(samples.assign(id=samples.index, split="test"), logits, classes, Decision())


def binary(log_odds):
    return np.column_stack([np.zeros(len(log_odds)), log_odds])


@given(seeds, st.integers(2, 4))
def test_weighted_metrics_equal_scikit_learns(seed, n_classes):
    random, classes = np.random.default_rng(seed), list("abcd")[:n_classes]
    labels = np.concatenate([np.arange(n_classes), random.integers(n_classes, size=60)])
    # Rounded, so that there are ties.
    logits = (random.normal(size=(len(labels), n_classes)) + np.eye(n_classes)[labels]).round()
    table, weights = table_of(labels, logits, labels, classes), random.integers(1, 4, len(labels)).astype(float)
    calls, scores = table["prediction"].map(classes.index), probabilities_of(table, classes)
    averaged = {"average": "binary" if n_classes == 2 else "macro", "sample_weight": weights, "zero_division": 0}
    truth, ranked = (labels, scores[:, 1]) if n_classes == 2 else (np.eye(n_classes)[labels], scores)
    expected = {
        "accuracy": sk.accuracy_score(labels, calls, sample_weight=weights),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, calls, sample_weight=weights),
        "sensitivity": sk.recall_score(labels, calls, **averaged),
        "precision": sk.precision_score(labels, calls, **averaged),
        "f1": sk.f1_score(labels, calls, **averaged),
        "f1/0": sk.f1_score(labels == 0, calls == 0, sample_weight=weights),
        "mcc": sk.matthews_corrcoef(labels, calls, sample_weight=weights),
        "kappa": sk.cohen_kappa_score(labels, calls, sample_weight=weights),
        "roc_auc": sk.roc_auc_score(truth, ranked, sample_weight=weights),
        "average_precision": sk.average_precision_score(truth, ranked, sample_weight=weights),
        "brier": sk.brier_score_loss(labels, ranked, sample_weight=weights),
    }
    if n_classes == 2:
        expected["specificity"] = sk.recall_score(labels, calls, pos_label=0, sample_weight=weights)
    ours = statistics_of(table, classes)(weights[None])
    assert {name: ours[name][0] for name in expected} == pytest.approx(expected)


def test_large_logits_keep_their_order():
    table = table_of([0, 0, 1, 1], binary(np.array([7, 9, 18, 20], dtype=np.float32)), range(4))
    assert measure(table, TWO)["roc_auc"]["value"] == 1


def test_intervals_cover_the_truth_when_errors_cluster_in_patients():
    random, patients, covered = np.random.default_rng(0), np.repeat(np.arange(30), 20), []
    for _ in range(40):
        right = random.random(len(patients)) < random.beta(2, 0.5, 30)[patients]
        labels = random.integers(2, size=len(patients))
        accuracy = measure(table_of(labels, binary(np.where(right == labels, 3, -3)), patients), TWO)["accuracy"]
        covered.append(accuracy["low"] <= 0.8 <= accuracy["high"])
    # Resampling cells would cover about half.
    assert np.mean(covered) >= 0.85


def test_a_test_without_errors_does_not_claim_certainty():
    labels = np.arange(20) % 2
    accuracy = measure(table_of(labels, binary(labels * 6 - 3), np.arange(20) // 4), TWO)["accuracy"]
    assert accuracy["low"] == pytest.approx(binomtest(20, 20).proportion_ci(method="wilson").low)


@given(st.lists(st.integers(2, 30), min_size=2, max_size=4))
def test_no_score_of_a_test_without_errors_claims_certainty(sizes):
    classes, labels = list("abcd")[: len(sizes)], np.repeat(np.arange(len(sizes)), sizes)
    result = measure(table_of(labels, 9 * np.eye(len(sizes))[labels], np.arange(len(labels)), classes), classes)
    scores = [*result.values(), *(score for figures in result["per_class"].values() for score in figures.values())]
    perfect = [score for score in scores if isinstance(score, dict) and score.get("value") == pytest.approx(1)]
    assert len(perfect) == 12 + 3 * len(sizes)
    assert all(-1 <= score["low"] < 0.999 for score in perfect)
    lows = [binomtest(size, size).proportion_ci(method="wilson").low for size in sizes]
    assert result["balanced_accuracy"]["low"] == pytest.approx(np.mean(lows))


def test_one_class_has_no_auc():
    result = measure(table_of([0, 0, 0, 0], binary([-1, -2, 3, -1]), range(4)), TWO)
    assert (result["roc_auc"]["value"], result["sensitivity"]["value"], result["specificity"]["value"]) == (
        None,
        None,
        0.75,
    )


def test_calibration_recovers_the_true_probabilities():
    random = np.random.default_rng(0)
    logits = random.normal(0, 6, 20_000)
    labels = (random.random(len(logits)) < expit(0.4 * logits - 1)).astype(int)
    scale, shift = calibration_of(binary(logits), labels)
    assert (scale, shift) == pytest.approx((0.4, -1), abs=0.05)
    errors = [
        statistics_of(table_of(labels, binary(values), labels), TWO)(np.ones((1, len(labels))))["calibration_error"][0]
        for values in (logits, scale * logits + shift)
    ]
    assert errors[0] > 0.1 > 0.015 > errors[1]


def test_calibration_never_reverses_the_ranking():
    assert calibration_of(binary([3.0, 2, -2, -3]), np.array([0, 0, 1, 1]))[0] > 0


@given(seeds, st.sampled_from([0.5, 0.9, 0.99, 1.0]))
def test_the_threshold_is_the_highest_that_reaches_the_sensitivity(seed, goal):
    random = np.random.default_rng(seed)
    infected = np.arange(80) % 2 == 0
    probability = expit(random.normal(infected * 2.0)).round(2)
    called = probability >= threshold_for(probability, infected, goal)
    assert called[infected].mean() >= goal
    assert (probability > probability[called].min())[infected].mean() < goal


def test_figures_for_each_patient():
    table = table_of([0, 0, 0, 0, 1, 1, 0, 0], binary([-3, -3, -3, 3, 3, -5, -3, -3]), list("aaaabbcc"))
    patients = per_patient(table, TWO)
    assert patients[["cells", "called_infected", "errors"]].to_numpy().tolist() == [[4, 1, 1], [2, 1, 1], [2, 0, 0]]
    assert patients["share_high"][0] == pytest.approx(binomtest(1, 4).proportion_ci(method="wilson").high)
    assert healthy_false_positive_rates(patients) == {
        "patients": 2,
        "min": 0,
        "median": 0.125,
        "p90": 0.225,
        "max": 0.25,
    }
    assert likely_mislabelled(table, TWO)["id"].tolist() == [5, 3]


@given(st.lists(st.text("=+-@'\" ,1aN\tA.", max_size=5), min_size=1, max_size=8))
def test_text_stays_text_in_a_csv_and_reads_back(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    write_csv(path, pd.DataFrame({"id": names, "=value": -1.5}))
    raw = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert not any(cell.startswith(tuple("=+@\t")) for cell in [*raw["id"], *raw.columns])
    assert all(float(cell) < 0 for cell in raw["id"] if cell.startswith("-"))
    assert read_csv(path).to_dict("list") == {"id": names, "=value": [-1.5] * len(names)}
