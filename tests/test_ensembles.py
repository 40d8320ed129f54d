import shutil
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightning import Trainer
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score

from giemsa import workflows
from giemsa.callbacks import Evaluation
from giemsa.datamodules import AnnotatedFields, CellImages, ClinicalTable
from giemsa.datamodules.tables.synthetic import draw_table
from giemsa.errors import UserError
from giemsa.evaluation.decision import Decision
from giemsa.evaluation.ensemble import join_predictions, joint_decision
from giemsa.evaluation.pooling import pooled_runs
from giemsa.evaluation.predictions import Reason, predictions_table, refer, withhold
from giemsa.lightning_modules import ClinicalEnsembles, Ensemble, FieldClassifier, ImageClassifier, ThickClassifier
from tests.helpers import ROOT, TINY, TINY_TABLE, best, giemsa, predictions, read_json, refusal

pytestmark = pytest.mark.usefixtures("no_plots")


def trainer(folder):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    return Trainer(default_root_dir=folder, accelerator="cpu", callbacks=[Evaluation()], **quiet)


def recalibrated(model, **changes):
    other = deepcopy(model)
    other.decision = replace(model.decision, **changes)
    return other


def test_seeds_with_one_split_are_tested_on_it_at_their_own_image_sizes(tiny_run, cells):
    other = ("--model.image_size", 16, "--data.batch_size", 7, "--seed_everything", 1, "--data.split_seed", 42)
    other += ("--finetuning.stages", '[{"epochs": 1, "lr": 0.001}]', "--evaluation.threshold", 0.3)
    giemsa("fit", *TINY, *other, "--data.path", cells / "manifest.csv", "--run_dir", "small")
    output = giemsa("test", "--ckpt_path", best(tiny_run), "--ckpt_path", best("small"), "--run_dir", "out")
    each = pd.concat([predictions(run).query("split == 'test'") for run in (tiny_run, "small")])
    by_image, joined = each.groupby("id")["probability"], predictions("out").set_index("id").sort_index()
    assert joined["probability"].to_dict() == pytest.approx(by_image.mean().to_dict(), abs=1e-5)
    assert joined["member_spread"].to_dict() == pytest.approx(by_image.agg(np.ptp).to_dict(), abs=1e-5)
    assert (joined["prediction"] == "Parasitized").equals(joined["probability"] >= 0.4)
    assert "thresholds run from 0.3 to 0.5" in output
    auc = roc_auc_score(joined["label"] == "Parasitized", by_image.mean())
    assert read_json("out/metrics.json")["test"]["roc_auc"]["value"] == pytest.approx(auc)
    single, ensemble = pooled_runs([tiny_run, Path("out")])
    assert ensemble.summary["ensemble"] == 2
    assert ensemble.summary["data_fingerprint"] == single.summary["data_fingerprint"]


def test_folds_are_refused_their_own_data_and_each_keeps_its_columns_and_guards():
    frame = draw_table(160, seed=0).assign(patient=lambda rows: "P" + rows.index.astype(str))
    frame.to_csv("table.csv", index=False)
    for fold, dropped in enumerate(("[district]", "[temperature]")):
        flags = ("--data.folds", 2, "--data.fold", fold, "--data.drop", dropped, "--run_dir", f"fold-{fold}")
        giemsa("fit", *TINY_TABLE, "--data.path", "table.csv", *flags)
    paths = [best("fold-0"), best("fold-1")]
    assert "learn from each other's test patients" in refusal("test", "--ckpt_path", *paths)

    models, new = list(map(ClinicalEnsembles.load_from_checkpoint, paths)), draw_table(30, seed=1)
    # Only the second member learned from this patient, and the values are new.
    known = predictions("fold-0").query("split == 'test'")["patient"].iloc[0]
    new.assign(patient=[known, *(f"N{number}" for number in range(29))]).to_csv("known.csv", index=False)
    with pytest.raises(UserError, match=f"Member 2 .* trained or tuned on patients {known},"):
        workflows.test(trainer("known"), models, ClinicalTable("known.csv"))

    new.loc[0, "temperature"], new.loc[1, "district"] = 900, "Lake"
    new["ward"] = [*"ab"] * 15
    new.to_csv("new.csv", index=False)
    output = giemsa(
        "predict", "--ckpt_path", "fold-*/checkpoints/best.ckpt", "--data.path", "new.csv", "--run_dir", "out"
    )
    alone = [workflows.predict(trainer(f"{id(one)}"), one, ClinicalTable("new.csv")).predictions for one in models]
    joined = predictions("out")
    assert joined["probability"].tolist() == pytest.approx(list((alone[0].probability + alone[1].probability) / 2))
    assert "outside the training range (temperature: 900)" in joined["reason"][0]
    assert "never saw (district: Lake)" in joined["reason"][1]
    assert joined["ward"].tolist() == new["ward"].tolist()
    assert "Member 1: Column 'temperature' holds 900" in output
    with pytest.raises(UserError, match="holds another run: checkpoint differs"):
        workflows.predict(trainer("out"), [models[0], recalibrated(models[1], shift=1)], ClinicalTable("new.csv"))


def test_a_released_model_joins_and_what_is_no_cell_gets_no_call(tiny_run, cells):
    released = ROOT / "tests/fixtures/format-1/images"
    shutil.copytree(released.parent / "cells/Parasitized", "new")
    Image.new("RGB", (60, 60), "white").save("new/blank.png")
    models = [ImageClassifier.load_from_checkpoint(best(run)) for run in (released, tiny_run)]
    calls = workflows.predict(trainer("out"), models, CellImages("new")).predictions
    assert calls["id"][calls["prediction"] == ""].tolist() == ["blank.png"]
    assert calls["reason"][calls["prediction"] == ""].item().count("not a single cell") == 1


def test_models_of_whole_fields_are_measured_on_the_cells_of_fields(fields_run):
    model = FieldClassifier.load_from_checkpoint(best(fields_run))
    other = recalibrated(model, shift=model.decision.shift + np.log(3))
    results = workflows.test(trainer("out"), [model, other], AnnotatedFields())
    # Alone, the model takes a shortcut on the cells that are far from a call.
    alone = predictions(fields_run).query("prediction == 'infected'").merge(results.predictions, on="id")
    first = alone["probability_x"]
    assert len(alone) > 10
    assert alone["probability_y"].tolist() == pytest.approx(list((first + 3 * first / (1 + 2 * first)) / 2), abs=1e-4)
    scored, metrics = results.predictions.query("source == 'north'"), results.metrics["test"]
    precision = average_precision_score(scored["label"] == "infected", scored["probability"])
    assert metrics["average_precision"]["value"] == pytest.approx(precision)
    assert metrics["detection_limit"]["value"] is None


def test_members_that_answer_another_question_are_refused(tiny_run, tiny_table_run):
    cells = ImageClassifier.load_from_checkpoint(best(tiny_run))
    table = ClinicalEnsembles.load_from_checkpoint(best(tiny_table_run))
    turned, other_target, unfinished = (recalibrated(table, shift=1) for _ in range(3))
    turned.classes, other_target.card["target"], unfinished.card = ["1", "0"], "died", {}
    for other, message in (
        (cells, "kind Cells, and member 1 has Clinical"),
        (turned, r"classes \['1', '0'\]"),
        (other_target, "target 'died'"),
        (unfinished, "never calibrated"),
        (deepcopy(table), "same model as member 1"),
        (ThickClassifier(weights=None), "cannot be averaged"),
    ):
        with pytest.raises(UserError, match=f"Member 2 .*{message}"):
            Ensemble([table, other])
    with pytest.raises(UserError, match="recalibrates one model"):
        workflows.test(trainer("out"), [table, recalibrated(table, shift=1)], ClinicalTable(local_patients=3))


def test_only_predict_and_test_take_several_checkpoints_and_no_more_than_twenty():
    for command in (("fit",), ("check",), ("validate",), ("explain",), ("export", "--output", "model.onnx")):
        assert "takes one checkpoint" in refusal(*command, "--ckpt_path", "a", "--ckpt_path", "b")
    assert "false-alarm rate" in refusal("diagnose", "--ckpt_path", "a", "b")
    assert "2 to 20 members, not 21" in refusal("predict", "--ckpt_path", *range(21))


@pytest.mark.parametrize("seed", range(6))
def test_joined_calls_follow_the_mean_by_class_name_and_keep_every_guard(seed):
    random, classes = np.random.default_rng(seed), list("abcd"[: 2 + seed % 3])
    samples = pd.DataFrame({"id": range(50), "patient": "", "split": "", "label": ""})
    tables, decisions, each = [], [], []
    for member in range(3):
        order = random.permutation(len(classes)) if len(classes) > 2 else [0, 1]
        each.append(random.dirichlet(np.full(len(classes), 0.5), 50))
        decisions.append(Decision(threshold=random.uniform(0.2, 0.8), refer_below=0.5 + member / 10))
        tables.append(predictions_table(samples, np.log(each[-1][:, order]), np.take(classes, order), decisions[-1]))
        refer(tables[-1], Reason.OUT_OF_RANGE, np.where(samples["id"] == 0, "x: 1; y: 2" if member else "", ""))
    withhold(tables[2], Reason.NOT_A_CELL, np.where(samples["id"] == 1, "blank", ""))
    joined = join_predictions(tables, classes, joint_decision(decisions))
    assert joined["reason"][0].removeprefix("too uncertain; ") == "far outside the training range (x: 1; y: 2)"
    assert joined.loc[1, ["prediction", "reason", "refer"]].tolist() == ["", "not a single cell (blank)", True]
    for row, values in list(enumerate(np.stack(each, axis=1)))[2:]:
        mean, threshold = values.mean(axis=0), np.mean([decision.threshold for decision in decisions])
        call = int(mean[1] >= threshold) if len(classes) == 2 else mean.argmax()
        votes = [table["prediction"][row] for table in tables].count(classes[call])
        expected = [classes[call], mean[call] < 0.7, votes, pytest.approx(np.ptp(values[:, call]))]
        assert joined.loc[row, ["prediction", "refer", "members_agreeing", "member_spread"]].tolist() == expected
