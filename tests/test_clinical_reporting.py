import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from giemsa.datamodules.tables.synthetic import draw_table
from tests.helpers import ROOT, TINY, TINY_TABLE, best, giemsa, predictions, refusal

pytestmark = pytest.mark.usefixtures("no_plots")
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"


def figures(run):
    return pd.read_csv(Path(run, "tables", "clinical-value.csv")).set_index("measure")["value"]


def test_fit_reports_at_the_prevalence_of_its_test_rows(tiny_table_run):
    test = predictions(tiny_table_run).query("split == 'test'")
    expected = (test["label"][test["prediction"] == "0"] == "0").mean()
    assert figures(tiny_table_run)["negative_predictive_value"] == pytest.approx(expected)
    assert "at the prevalence of those rows" in (tiny_table_run / "report.html").read_text()
    assert (tiny_table_run / "plots" / "decision-curve.svg").exists()


def test_odds_ratios_are_unpenalised_in_the_tables_units_and_from_training_rows_alone(tiny_table_run, table):
    rows = pd.read_csv(table)[pd.read_csv(tiny_table_run / "splits.csv")["split"] == "train"].dropna()
    features = pd.get_dummies(rows.drop(columns="severe_malaria"), drop_first=True)
    fit = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10).fit(features, rows["severe_malaria"])
    expected = pd.Series(np.exp(fit.coef_[0]), features.columns)[["haemoglobin", "convulsions_yes"]]
    found = pd.read_csv(tiny_table_run / "tables" / "odds-ratios.csv").set_index("column")["odds_ratio"]
    assert found[["haemoglobin", "convulsions"]].tolist() == pytest.approx(expected.tolist(), rel=1e-5)


def test_a_prevalence_given_to_test_changes_the_predictive_values_and_no_call(tiny_table_run):
    giemsa("test", "--ckpt_path", best(tiny_table_run), "--evaluation.prevalence", 0.05, "--run_dir", "out")
    before, after = figures(tiny_table_run), figures("out")
    true, false = 0.05 * before["sensitivity"], 0.95 * (1 - before["specificity"])
    assert after["positive_predictive_value"] == pytest.approx(true / (true + false))
    assert after["calibration_intercept"] == pytest.approx(before["calibration_intercept"])
    assert "stated prevalence of 5%" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_an_ensemble_takes_a_prevalence_too(tiny_table_run, table_run):
    draw_table(60, seed=11).to_csv("new.csv", index=False)
    members = ("--ckpt_path", best(tiny_table_run), "--ckpt_path", best(table_run))
    giemsa("test", *members, "--data.path", "new.csv", "--evaluation.prevalence", 0.05, "--run_dir", "out")
    assert figures("out")["prevalence"] == 0.05
    assert not Path("out/tables/odds-ratios.csv").exists()


def test_a_prevalence_that_would_have_no_effect_is_refused(cells, table):
    stated, released = ("--evaluation.prevalence", 0.1), shutil.copytree(FORMAT_1 / "table", "released")
    assert "no effect on predict" in refusal("predict", "--ckpt_path", best(released), "--data.path", table, *stated)
    assert "no effect on ImageClassifier" in refusal("fit", *TINY, "--data.path", cells / "manifest.csv", *stated)
    finished = ("--config", Path(released, "config.yaml"), "--run_dir", released)
    assert "evaluation.prevalence was None" in refusal("fit", *finished, *stated)
    assert "For 15%, give 0.15" in refusal("fit", *TINY_TABLE, "--data.path", table, "--evaluation.prevalence", 15)
