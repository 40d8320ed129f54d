import shutil
import statistics
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from giemsa.evaluation.pooling import _name_pools
from tests.helpers import TINY_TABLE, giemsa, predictions, read_json, refusal, spawn
from tests.published_files import assert_tables_and_plots_are_files, methods_of
from tests.wandb_records import history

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


@pytest.mark.slow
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
    assert comparison["settings"] == {"data.drop": {"blind": ["haemoglobin", "convulsions"], "full": None}}
    each = pd.read_csv("out/tables/folds.csv").query("model == 'full'")
    expected = [auc_of(folds / f"full-{fold}") for fold in (0, 1)]
    assert each[["fold", "n"]].to_numpy().tolist() == [["Fold 0", 200], ["Fold 1", 200]]
    assert each["roc_auc"].tolist() == pytest.approx(expected)
    spread = pd.read_csv("out/tables/fold-spread.csv").set_index(["model", "metric"]).loc["full", "roc_auc"]
    assert spread["sd"] == pytest.approx(statistics.stdev(expected))
    text = methods_of("out")
    assert text.count("evaluated by 2-fold cross-validation") == text.count("test predictions (400 rows)") == 2
    assert f"threshold was {read_json(folds / 'full-1/summary.json')['decision']['threshold']:.3g}" in text


def auc_of(*runs):
    table = pd.concat(predictions(run) for run in runs).query("split == 'test'")
    return roc_auc_score(table["label"] == "1", table["probability"])


@pytest.mark.slow
def test_seeds_are_averaged_and_never_count_as_more_patients(tiny_table_run, table):
    shutil.copytree(tiny_table_run, "runs/seed-42")
    flags = ("fit", *TINY_TABLE, "--data.path", table, "--seed_everything", 7)
    giemsa(*flags, "--run_dir", "runs/seed-7")
    assert "The split varied with the seed too." in giemsa("compare", "runs", "--run_dir", "varied")
    ((name, seeds),) = read_json("varied/comparison.json")["seeds"].items()
    aucs = [auc_of("runs/seed-42"), auc_of("runs/seed-7")]
    assert name == "runs, 2 seeds"
    assert seeds["test"]["roc_auc"]["value"] == pytest.approx(statistics.mean(aucs))
    assert seeds["spread"]["roc_auc"]["sd"] == pytest.approx(statistics.stdev(aucs))
    assert "repeated with seed 7, each with a division of its own" in methods_of("varied")
    # A seed that changes nothing adds no evidence, so the interval must stay that of one run.
    state = Path(shutil.copytree(tiny_table_run, "twin")) / "run.json"
    state.write_text(state.read_text().replace('"seed_everything": 42', '"seed_everything": 1'))
    assert "The split was the same" in giemsa("compare", "twin", "runs/seed-42", "--run_dir", "same")
    (twins,) = read_json("same/comparison.json")["seeds"].values()
    alone = read_json(tiny_table_run, "metrics.json")["test"]
    assert twins["test"]["n"] == alone["n"]
    assert twins["test"]["roc_auc"] == pytest.approx(alone["roc_auc"], abs=0.012)


@pytest.mark.slow
def test_sites_are_named_and_three_classes_are_pooled_by_subgroup(table):
    frame = pd.read_csv(table).assign(site=["Accra", "Tamale"] * 200)
    frame["severe_malaria"] = pd.qcut(frame["haemoglobin"].fillna(9) + frame.index % 5, 3, ["low", "mid", "high"])
    frame.to_csv("sites.csv", index=False)
    flags = ("--data.path", "sites.csv", "--data.target", "severe_malaria", "--data.folds_by", "site")
    for fold in (0, 1):
        giemsa("fit", *TINY_TABLE, *flags, "--data.subgroups", "[sex]", "--data.fold", fold, "--run_dir", f"cv/{fold}")
    assert "of 400 test samples correctly, pooled over 2 folds" in giemsa("compare", "cv", "--run_dir", "out")
    assert pd.read_csv("out/tables/folds.csv")["fold"].tolist() == ["Accra", "Tamale"]
    tested = pd.concat(predictions(f"cv/{fold}") for fold in (0, 1)).query("split == 'test'")
    expected = {
        sex: roc_auc_score(part["label"], part.filter(like="probability_").sort_index(axis=1), multi_class="ovr")
        for sex, part in tested.groupby("sex")
    }
    found = pd.read_csv("out/tables/subgroups.csv").set_index("subgroup")["roc_auc"]
    assert found.to_dict() == pytest.approx(expected)
    assert "2-fold cross-validation by “site” (Accra; Tamale)" in methods_of("out")
    assert "lacks fold 1" in giemsa("compare", "cv/0", "--run_dir", "half")


@pytest.mark.slow
def test_it_needs_no_torch_and_writes_each_table_and_plot(folds):
    code = "import sys; from giemsa.cli import main; main(); assert not {'torch', 'lightning'} & set(sys.modules)"
    spawn("compare", folds, "--run_dir", "out", "--wandb.mode", "disabled", command=(sys.executable, "-c", code))
    assert assert_tables_and_plots_are_files("out") == (7, 3)


def test_a_path_among_the_settings_stays_on_the_machine(tiny_table_run, monkeypatch):
    state = Path(shutil.copytree(tiny_table_run, "other")) / "run.json"
    state.write_text(state.read_text().replace('"model.candidates": 2', '"model.candidates": "/home/P007"'))
    monkeypatch.setenv("WANDB_MODE", "offline")
    giemsa("compare", tiny_table_run, "other", "--run_dir", "out")
    assert "/home/P007" in Path("out/tables/settings.csv").read_text()
    assert "differing_settings" in set().union(*history("out"))
    sent = b"".join(path.read_bytes() for path in Path("out/wandb").rglob("*") if path.is_file())
    assert (b"model.candidates" in sent, b"P007" in sent) == (True, False)


@pytest.mark.parametrize(
    ("pools", "names"),
    [
        (["cv/fold-0 cv/fold-1", "a/vgg19-f10 a/vgg19-f11", "a/leaf-0 a/leaf-1"], ["cv", "vgg19", "leaf"]),
        (["sites/Kintampo sites/Kumasi"], ["sites"]),
        (["a/seed-1/0 a/seed-1/1", "b/seed-1/0 b/seed-1/1"], ["a/seed-1", "b/seed-1"]),
    ],
)
def test_folds_are_named_by_what_their_folders_share(pools, names):
    assert _name_pools([[Path("/runs", folder) for folder in pool.split()] for pool in pools]) == names


@pytest.mark.slow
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
