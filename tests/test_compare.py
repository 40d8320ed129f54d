import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.helpers import TINY_TABLE, giemsa, predictions, read_json, refusal

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def folds(shared, table):
    """Two folds each of a model that sees the planted features and of one that does not."""

    def build(folder):
        for fold in (0, 1):
            flags = ("fit", *TINY_TABLE, "--data.path", table, "--data.folds", 2, "--data.fold", fold)
            giemsa(*flags, "--run_dir", folder / f"full-{fold}")
            giemsa(*flags, "--run_dir", folder / f"blind-{fold}", "--data.drop", "[haemoglobin, convulsions]")

    return shared("folds", build)


def test_folds_are_pooled_and_models_are_paired(folds):
    assert "full has a higher ROC AUC than every other model" in giemsa("compare", folds, "--run_dir", "out")
    comparison, aucs, wrong = read_json("out/comparison.json"), {}, []
    for name in ("blind", "full"):
        table = pd.concat(predictions(folds / f"{name}-{fold}") for fold in (0, 1)).query("split == 'test'")
        aucs[name] = roc_auc_score(table["label"] == "1", table["probability"])
        wrong.append(set(table["id"][table["label"] != table["prediction"]]))
        assert comparison["models"][name]["test"]["n"] == 400
        assert comparison["models"][name]["test"]["roc_auc"]["value"] == pytest.approx(aucs[name])
    (pair,) = comparison["differences"]
    assert pair["roc_auc"]["value"] == pytest.approx(aucs["blind"] - aucs["full"])
    assert set(pd.read_csv("out/always_wrong.csv", dtype=str)["id"]) == wrong[0] & wrong[1]
    assert comparison["caveats"] == []
    assert "Paired differences" in Path("out/report.html").read_text()


def test_it_says_when_runs_are_not_comparable(folds, tiny_table_run, tiny_run):
    output = giemsa("compare", folds / "full-0", tiny_table_run, tiny_run, "--run_dir", "out")
    assert "full-0 lacks fold 1" in output
    assert "full-0 and tiny-table have different test sets" in output
    assert "full-0 and tiny are not comparable" in output


@pytest.mark.parametrize("has_ledger", [True, False])
def test_edited_predictions_are_refused(tiny_table_run, has_ledger):
    run, table = Path(shutil.copytree(tiny_table_run, "edited")), predictions(tiny_table_run)
    if has_ledger:
        table["probability"] = table["label"]
    else:
        (run / ".giemsa-files").unlink()
        table = table[table["label"] == table["prediction"]]
    table.to_csv(run / "predictions.csv", index=False)
    assert "predictions.csv is not as the run left it" in refusal("compare", run, "--run_dir", "out")
