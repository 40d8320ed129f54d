import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

from giemsa.errors import UserError
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.tables.models import TITLES
from giemsa.lightning_modules.tables.pipelines import Recipe, SpearmanSelector
from giemsa.lightning_modules.tables.search import Folds
from giemsa.lightning_modules.tables.storage import dump_pipeline, load_pipeline
from giemsa.schema import Column
from tests.helpers import TINY_TABLE, best, giemsa, loaded_table, predictions, read_json, refusal, spawn

pytestmark = pytest.mark.usefixtures("no_plots")


def fit(frame, *flags, run="run"):
    frame.to_csv("table.csv", index=False)
    return giemsa("fit", *TINY_TABLE, "--data.path", "table.csv", "--run_dir", run, *flags)


@pytest.mark.slow
def test_it_finds_the_signal_in_the_breast_cancer_table():
    output = fit(load_breast_cancer(as_frame=True).frame, "--data.target", "target")
    assert read_json("run/metrics.json")["test"]["roc_auc"]["value"] > 0.97
    assert "beat chance" not in output
    assert "Predicting 'target' from 30 columns: mean radius, mean texture" in output
    assert sorted(path.name for path in Path().iterdir()) == ["run", "table.csv"]


@pytest.mark.slow
def test_it_invents_none_with_oversampling_on(table):
    frame, aucs, outputs = pd.read_csv(table), [], []
    for seed in range(4):
        frame["severe_malaria"] = np.random.default_rng(seed).permutation(frame["severe_malaria"])
        flags = ("--model.models", "[xgboost]", "--model.candidates", 1, "--model.balancing", "oversample")
        outputs.append(fit(frame, *flags, "--seed_everything", seed, run=f"run{seed}"))
        aucs.append([split["roc_auc"]["value"] for split in read_json(f"run{seed}/metrics.json").values()])
    # Oversampling before the split would give about 0.8.
    assert np.mean(aucs, axis=0) == pytest.approx([0.5, 0.5], abs=0.06)
    assert "not shown to beat chance" in outputs[0]
    assert '<h1 class="doubtful">The model is not shown to beat chance' in Path("run0/report.html").read_text()


def test_the_test_rows_play_no_part_in_the_model(table):
    frame = pd.read_csv(table).assign(split=["train"] * 300 + ["test"] * 100)
    fit(frame, "--config", "clinical_study")
    frame.loc[300:, "haemoglobin"] *= 3
    frame.loc[300:, "severe_malaria"] = 1 - frame["severe_malaria"]
    fit(frame, "--config", "clinical_study", run="other")
    for run in ("run", "other"):
        giemsa("predict", "--ckpt_path", best(run), "--data.path", table, "--run_dir", f"{run}-calls")
    assert predictions("run-calls").equals(predictions("other-calls"))


@pytest.mark.slow
def test_all_models_are_compared_and_cross_validation_picks_the_winner(table_run):
    rows = read_json(table_run, "models.json")
    assert [(row["model"], row["variant"]) for row in rows] == [
        (title, variant) for title in TITLES.values() for variant in ("unbalanced", "balanced", "tuned")
    ]
    winner = max(rows, key=lambda row: row.get("cv_auc", 0))
    assert [row for row in rows if row["winner"]] == [winner]
    table, splits = predictions(table_run), pd.read_csv(table_run / "splits.csv", dtype=str)
    assert set(table["id"][table["split"] == "val"]) == set(splits["id"][splits["split"] == "train"])
    test = table[table["split"] == "test"]
    assert winner["test"]["roc_auc"]["value"] == pytest.approx(roc_auc_score(test["label"] == "1", test["probability"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", TITLES)
def test_shap_sums_to_the_probability(table_run, table, name):
    model, values = ClinicalEnsembles.load_from_checkpoint(best(table_run)), loaded_table(table).values
    shap = pd.read_csv(table_run / "explanations" / f"shap-{name}.csv")
    if name == model.winner:
        expected = predictions(table_run).set_index("id")["probability"][shap["id"].astype(str)]
    else:
        expected = model.probabilities(values[shap["id"] - 1], name)[:, 1]
    assert (shap["base_value"] + shap.filter(like="shap_").sum(axis=1)).tolist() == pytest.approx(
        list(expected), abs=1e-6
    )


@pytest.mark.slow
def test_planted_features_rank_first_and_symptoms_read_yes_or_no(table_run):
    importance = pd.read_csv(table_run / "explanations/importance.csv", index_col="feature")
    winner = torch.load(best(table_run), weights_only=True)["giemsa"]["model"]["winner"]
    for measure in (f"shap_{winner}", "lime_mean_abs", "permutation_mean"):
        assert set(importance[measure].nlargest(2).index) == {"haemoglobin", "convulsions"}
    facts = pd.read_csv(table_run / "explanations/patients.csv")["feature"]
    assert set(facts[facts.str.startswith("convulsions")]) <= {"convulsions = yes", "convulsions = no"}


def test_a_patients_explanation_does_not_depend_on_the_others(tiny_table_run, table):
    flags = ("explain", "--ckpt_path", best(tiny_table_run), "--data.path", table, "--explanations.samples", 2)
    results = []
    for run, patients in (("one", "[7]"), ("three", "[3, 7, 9]")):
        giemsa(*flags, "--explanations.patients", patients, "--run_dir", run)
        case = pd.read_csv(f"{run}/explanations/cases.csv").set_index("id")["case"][7]
        results.append(pd.read_csv(f"{run}/explanations/patients.csv").set_index("case").loc[case].to_numpy().tolist())
    assert results[0] == results[1]
    assert f"haemoglobin = {pd.read_csv(table)['haemoglobin'][6]:g}" in [row[0] for row in results[0]]


@pytest.mark.slow
def test_a_fresh_process_predicts_the_same_from_columns_in_any_order_and_spelling(table_run, table):
    frame = pd.read_csv(table).drop(columns="severe_malaria").iloc[:, ::-1].rename(columns=str.upper)
    frame.replace({"yes": "1", "no": "0", "Female": "1", "Male": "0", "North": "NORTH"}).to_csv("new.csv", index=False)
    done = spawn("predict", "--ckpt_path", best(table_run), "--data.path", "new.csv", "--run_dir", "out")
    expected = predictions(table_run).query("split == 'test'").set_index("id")
    assert predictions("out").set_index("id")["probability"][expected.index].tolist() == pytest.approx(
        expected["probability"].tolist(), abs=1e-12
    )
    assert done.stderr == ""


def test_a_missing_column_is_named_and_an_unseen_category_is_reported(tiny_table_run, table):
    flags, frame = (
        ("predict", "--ckpt_path", best(tiny_table_run), "--data.path", "new.csv", "--run_dir", "out"),
        pd.read_csv(table),
    )
    frame.drop(columns="age").to_csv("new.csv", index=False)
    assert "lacks columns that the model needs: age" in refusal(*flags)
    frame[:2].assign(district=["North", "Hills"]).to_csv("new.csv", index=False)
    assert "never saw (Hills; row 3)" in giemsa(*flags)
    assert predictions("out")["unseen"].tolist() == ["", "district: Hills"]
    assert predictions("out")["refer"][1]


def test_test_takes_its_own_split_or_new_patients_but_not_training_rows(tiny_table_run, table):
    from giemsa.datamodules.tables.synthetic import draw_table

    flags = ("test", "--ckpt_path", best(tiny_table_run))
    giemsa(*flags, "--run_dir", "own")
    assert read_json("own/metrics.json")["test"] == read_json(tiny_table_run, "metrics.json")["test"]
    draw_table(50, seed=9).to_csv("new.csv", index=False)
    giemsa(*flags, "--data.path", "new.csv", "--run_dir", "new")
    assert read_json("new/metrics.json")["test"]["n"] == 50
    pd.concat([draw_table(50, seed=9), pd.read_csv(table)[:10]]).to_csv("mixed.csv", index=False)
    assert "trained or tuned on" in refusal(*flags, "--data.path", "mixed.csv")


def recipe_of(name, columns, balancing="none", spearman_threshold=0.0):
    parameters = {} if name == "logistic_regression" else {"n_estimators": 5}
    return Recipe(name, parameters, columns, balancing, spearman_threshold, 0)


def assert_predicts_as_scikit_learn(recipe, values, labels, new_values):
    pipeline = load_pipeline(
        recipe.model, dump_pipeline(recipe.fit(values, labels)), len(recipe.columns), len(set(labels))
    )
    rows = recipe.prepare(values, labels)[1]
    estimator = recipe.build_estimator(rows).fit(rows.features, rows.labels, sample_weight=rows.weights)
    expected = estimator.predict_proba(recipe.build_preparation().fit(values, labels).transform(new_values))
    # XGBoost works in float32.
    rounding = 1e-7 if recipe.model == "xgboost" else 1e-14
    np.testing.assert_allclose(pipeline.probabilities(new_values), expected, rtol=0, atol=rounding)


@pytest.mark.parametrize(("name", "balancing"), list(zip(TITLES, ["smote", "class_weights", "none"] * 2, strict=True)))
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_stored_pipeline_predicts_as_scikit_learn_does_and_writes_nothing(table, name, balancing, n_classes):
    data = loaded_table(table)
    labels = data.class_indices() + 2 * (np.arange(400) % (n_classes // 2))
    values = np.where(np.random.default_rng(0).random(data.values.shape) < 0.1, np.nan, data.values)
    recipe = recipe_of(name, data.columns, balancing, 0.02)
    assert_predicts_as_scikit_learn(recipe, values[:300], labels[:300], values)
    assert os.listdir() == []  # noqa: PTH208


@pytest.mark.parametrize("name", ["random_forest", "adaboost", "gradient_boosting"])
def test_a_value_at_a_threshold_goes_the_way_that_it_went_in_training(name):
    values = np.repeat([[0.0], [1.0], [2.0]], [30, 10, 20], axis=0)
    # In float64 the threshold between 0 and 1 would cut through these; in float32 several round across it.
    near = 0.5 + np.linspace(-1e-7, 1e-7, 201)[:, None]
    assert_predicts_as_scikit_learn(recipe_of(name, [Column("x", "number")]), values, 1 * (values[:, 0] > 0), near)


def test_a_table_of_categories_alone_is_stored():
    values, columns = np.resize([0, 1, 2, np.nan], (40, 1)), [Column("district", "category", ["a", "b", "c"])]
    assert_predicts_as_scikit_learn(recipe_of("logistic_regression", columns), values, 1 * (values[:, 0] == 1), values)


@pytest.mark.parametrize(
    ("name", "part", "array", "damage"),
    [
        ("random_forest", "predictor", "left", torch.zeros_like),
        ("random_forest", "predictor", "right", lambda right: right + 10**6),
        ("random_forest", "predictor", "feature", lambda feature: feature + 99),
        ("random_forest", "predictor", "roots", lambda roots: roots - 1),
        ("random_forest", "predictor", "value", lambda value: value + 1),
        ("adaboost", "predictor", "threshold", lambda threshold: threshold[:-1]),
        ("adaboost", "predictor", "value", lambda value: value.repeat(1, 3)),
        ("adaboost", "predictor", "start", lambda start: start[:0]),
        ("adaboost", "predictor", "left", torch.Tensor.double),
        ("adaboost", "predictor", "value", lambda value: value * np.nan),
        ("adaboost", "predictor", "divisor", lambda divisor: 0.0),
        ("adaboost", "preparation", "column", lambda column: column - 1),
        ("adaboost", "preparation", "scale", torch.zeros_like),
        ("logistic_regression", "predictor", "weights", lambda weights: weights[:, :1]),
        ("logistic_regression", "predictor", "weights", lambda weights: None),
        ("xgboost", "predictor", "content", torch.zeros_like),
        ("catboost", "predictor", "content", lambda content: content[:100]),
    ],
)
def test_malformed_arrays_are_refused(name, part, array, damage):
    values = np.random.default_rng(0).random((40, 2))
    recipe = recipe_of(name, [Column("x", "number"), Column("y", "number")])
    state = dump_pipeline(recipe.fit(values, 1 * (values.sum(axis=1) > 1)))
    state[part][array] = damage(state[part][array])
    with pytest.raises(UserError, match=f"damaged.*{name}"):
        load_pipeline(name, state, 2, 2).probabilities(values)


@pytest.mark.parametrize("balancing", ["oversample", "smote", "class_weights"])
def test_balancing_raises_the_rare_class(table, balancing):
    data = loaded_table(table)
    folds = Folds(data.values[:, :2], data.class_indices(), np.arange(400) % 2)
    plain, balanced = (
        folds.cross_validate([Recipe("logistic_regression", {}, data.columns[:2], kind, 0, 0)])[0].out_of_fold[:, 1]
        for kind in ("none", balancing)
    )
    assert (plain.mean(), balanced.mean()) == pytest.approx((folds.labels.mean(), 0.5), abs=0.03)


def test_spearman_selection(table):
    data = loaded_table(table)
    values, labels = np.nan_to_num(data.values), data.class_indices()
    expected = [abs(spearmanr(column, labels).statistic) >= 0.05 for column in values.T]
    assert SpearmanSelector(0.05).fit(values, labels).get_support().tolist() == expected
    assert SpearmanSelector().fit(values, labels).get_support().all()


@pytest.mark.parametrize("flags", [("--trainer.devices", 2), ("--config", "tpu"), ("--config", "multi_node")])
def test_several_devices_get_a_clear_answer(flags):
    assert "trees that train on the CPU of one machine" in refusal("fit", "--config", "clinical_demo", *flags)


def test_each_arrow_of_the_waterfall_spans_its_contribution():
    from matplotlib.patches import FancyArrow

    from giemsa.jobs.clinical import plots

    shap = np.array([0.35, -0.06, 0.004, -0.002])
    arrows = plots.patient(list("abcd"), 0.3, shap, shap, 0.5).axes[0].findobj(FancyArrow)
    # An arrow's first corner is its tip.
    spans = [arrow.get_xy()[0, 0] - arrow.get_xy()[3, 0] for arrow in arrows]
    assert sorted(spans) == pytest.approx(sorted(shap), abs=1e-6)
