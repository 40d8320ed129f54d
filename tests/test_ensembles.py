import shutil
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightning import Trainer
from PIL import Image
from sklearn.metrics import average_precision_score

from giemsa import checkpoint, workflows
from giemsa.callbacks import Evaluation
from giemsa.datamodules import AnnotatedFields, CellImages, ClinicalTable
from giemsa.datamodules.tables.synthetic import draw_table
from giemsa.errors import UserError
from giemsa.evaluation.decision import Decision
from giemsa.evaluation.ensemble import join_predictions, joint_decision
from giemsa.evaluation.predictions import Reason, predictions_table, refer, withhold
from giemsa.lightning_modules import ClinicalEnsembles, Ensemble, FieldClassifier, ImageClassifier, ThickClassifier
from giemsa.paths import SHIPPED, checkpoint_file
from tests.helpers import ROOT, TINY_TABLE, best, giemsa, predictions, read_json, refusal

pytestmark = pytest.mark.usefixtures("no_plots")


def trainer(folder):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    return Trainer(default_root_dir=folder, accelerator="cpu", callbacks=[Evaluation()], **quiet)


def recalibrated(model, **changes):
    other = deepcopy(model)
    other.decision = replace(model.decision, **changes)
    return other


def with_thrice_the_odds(probability):
    return 3 * probability / (1 + 2 * probability)


def test_members_with_one_split_are_tested_on_it_and_compared(tiny_run):
    other = checkpoint.load(best(tiny_run))
    decision = other["giemsa"]["decision"]
    decision |= {"shift": decision["shift"] + float(np.log(3)), "threshold": 0.3}
    checkpoint.save(other, Path("other.ckpt"))
    output = giemsa("test", "--ckpt_path", best(tiny_run), "--ckpt_path", "other.ckpt", "--run_dir", "out")
    first, joined = predictions(tiny_run).query("split == 'test'")["probability"].to_numpy(), predictions("out")
    second = with_thrice_the_odds(first)
    assert joined["probability"].to_numpy() == pytest.approx((first + second) / 2, abs=1e-5)
    assert joined["member_spread"].to_numpy() == pytest.approx(second - first, abs=1e-5)
    assert "thresholds run from 0.3 to 0.5" in output
    accuracy = ((first + second >= 0.8) == (joined["label"] == "Parasitized")).mean()
    assert read_json("out/metrics.json")["test"]["accuracy"]["value"] == pytest.approx(accuracy)
    assert read_json("out/summary.json")["ensemble"] == 2
    assert f"out: accuracy {accuracy:.1%}" in giemsa("compare", tiny_run, "out")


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


def test_members_differ_in_backbone_size_and_format_and_what_is_no_cell_gets_no_call(demo_run):
    released = ROOT / "tests/fixtures/format-1/images"
    shutil.copytree(released.parent / "cells/Parasitized", "new")
    Image.new("RGB", (60, 60), "white").save("new/blank.png")
    models = [ImageClassifier.load_from_checkpoint(best(run)) for run in (released, demo_run)]
    assert models[0].image_size != models[1].image_size
    first, second, both = (
        workflows.predict(trainer(name), given, CellImages("new", batch_size=3)).predictions.set_index("id")
        for name, given in zip("abc", [*models, models], strict=True)
    )
    pd.testing.assert_series_equal(both["probability"], (first["probability"] + second["probability"]) / 2)
    assert both.index[both["prediction"] == ""].tolist() == ["blank.png"]
    assert both["reason"]["blank.png"].count("not a single cell") == 1


def test_models_of_whole_fields_are_measured_on_the_cells_of_fields(fields_run):
    model = FieldClassifier.load_from_checkpoint(best(fields_run))
    other = recalibrated(model, shift=model.decision.shift + np.log(3))
    results = workflows.test(trainer("out"), [model, other], AnnotatedFields())
    # Alone, the model screens out the cells that are far from a call.
    alone = predictions(fields_run).query("prediction == 'infected'").merge(results.predictions, on="id")
    first = alone["probability_x"]
    assert len(alone) > 10
    assert alone["probability_y"].tolist() == pytest.approx(list((first + with_thrice_the_odds(first)) / 2), abs=1e-4)
    scored, metrics = results.predictions.query("source == 'north'"), results.metrics["test"]
    precision = average_precision_score(scored["label"] == "infected", scored["probability"])
    assert metrics["average_precision"]["value"] == pytest.approx(precision)


@pytest.mark.slow
@pytest.mark.parametrize("members", [1, 2])
def test_a_model_that_is_sure_of_its_parasites_has_a_limit_of_detection(laboratory, members):
    model = FieldClassifier.load_from_checkpoint(checkpoint_file(SHIPPED))
    models = [model, recalibrated(model, shift=model.decision.shift + 0.1)][:members]
    metrics = workflows.test(trainer("out"), models, AnnotatedFields(str(laboratory))).metrics["test"]
    # Even a perfect reader of 5,000 cells needs 3,000 parasites a microlitre, and 50,000 are an infection of 1%.
    assert 3000 < metrics["detection_limit"]["value"] < 50_000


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
    released = ClinicalEnsembles.load_from_checkpoint(best(ROOT / "tests/fixtures/format-1/table"))
    assert len(Ensemble([table, released]).members) == 2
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
