"""fit, test, predict, explain and check on images, as a user runs them."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as sk

from giemsa import checkpoint
from giemsa.lightning_modules import ImageClassifier
from tests.helpers import (
    COMMAND,
    TINY,
    assert_same_run,
    best,
    giemsa,
    largest_gap,
    predictions,
    read_json,
    refusal,
    spawn,
    weights,
)

pytestmark = pytest.mark.usefixtures("no_plots")
QUIET = ("--explanations.samples", 0, "--run_dir", "out")


@pytest.mark.slow
def test_the_config_reproduces_the_run_in_a_fresh_process_that_leaves_no_trace(tiny_run):
    script = "import sys, giemsa.cli; giemsa.cli.main(); assert not {'xgboost', 'catboost'} & set(sys.modules)"
    done = spawn(
        "fit", "--config", tiny_run / "config.yaml", "--run_dir", "é run", command=(sys.executable, "-c", script)
    )
    assert_same_run("é run", tiny_run)
    assert done.stderr == ""
    assert "\x1b" not in done.stdout
    assert done.stdout.endswith("Report: é run/report.html\n")
    assert [path.name for path in Path().iterdir()] == ["é run"]


@pytest.mark.slow
def test_the_demo_learns_and_its_metrics_are_scikit_learns(demo_run):
    table, metrics = predictions(demo_run), read_json(demo_run, "metrics.json")
    for split in ("val", "test"):
        rows = table[table["split"] == split]
        assert metrics[split]["n"] == len(rows) == (pd.read_csv(demo_run / "splits.csv")["split"] == split).sum()
        assert metrics[split]["accuracy"]["value"] == pytest.approx(
            sk.accuracy_score(rows["label"], rows["prediction"])
        )
        assert metrics[split]["roc_auc"]["value"] == pytest.approx(
            sk.roc_auc_score(rows["label"] == "Parasitized", rows["probability"])
        )
    assert metrics["test"]["roc_auc"]["value"] > 0.98


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.slow
def test_shuffled_labels_give_chance(shared, shuffled):
    from giemsa.datamodules.images.synthetic import draw_cells

    folder = shared("marked", lambda folder: draw_cells(folder, 24, 30, seed=5, corner_mark=True))
    manifest = pd.read_csv(folder / "manifest.csv")
    labels = np.random.default_rng(0).permutation(manifest["label"]) if shuffled else manifest["label"]
    manifest.assign(path=[folder / name for name in manifest["path"]], label=labels).to_csv("list.csv", index=False)
    stages = '[{"epochs": 4, "lr": 0.002, "unfreeze": "all", "schedule": "one_cycle"}]'
    unturned = ("--model.augmentation.flips", "false", "--model.test_time_flips", "false", "--data.batch_size", 8)
    giemsa("fit", *TINY, "--data.path", "list.csv", "--data.folds", 2, "--finetuning.stages", stages, *unturned, *QUIET)
    auc = read_json("out/metrics.json")["test"]["roc_auc"]["value"]
    assert auc == pytest.approx(0.5, abs=0.1) if shuffled else auc > 0.95


def test_test_scores_the_runs_own_split_alike_at_any_batch_size_and_precision(tiny_run):
    shutil.copy(best(tiny_run), "alone.ckpt")
    giemsa("test", "--ckpt_path", "alone.ckpt", "--data.batch_size", 3, "--trainer.precision", "bf16-mixed", *QUIET)
    expected = predictions(tiny_run).query("split == 'test'").reset_index(drop=True)
    pd.testing.assert_frame_equal(predictions("out"), expected, atol=1e-5)
    assert read_json("out/summary.json")["batch_size"] == 3


def test_data_that_moved(tiny_run, cells):
    shutil.copytree(cells, "moved")
    flags = (
        "test",
        "--ckpt_path",
        best(tiny_run),
        "--data.path",
        "moved/manifest.csv",
        "--data.own_split",
        "true",
        *QUIET,
    )
    giemsa(*flags)
    assert read_json("out/metrics.json")["test"]["n"] == read_json(tiny_run, "metrics.json")["test"]["n"]
    manifest = pd.read_csv("moved/manifest.csv")
    manifest[manifest["path"] != predictions("out")["id"][0]].to_csv("moved/manifest.csv", index=False)
    assert "has changed since training" in refusal(*flags)


def test_other_data_is_scored_whole_and_called_unlike(tiny_run, other_cells):
    output = giemsa("test", "--ckpt_path", best(tiny_run), "--data.path", other_cells, *QUIET)
    assert "unlike the training data (in background" in output
    table, manifest = predictions("out").set_index("id"), pd.read_csv(other_cells).set_index("path")
    assert len(table) == len(manifest)
    assert ((table["label"] == "Parasitized") == (manifest["label"][table.index] == "positive")).all()
    assert not Path("out/checkpoints").exists()


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("leak", ["image", "patient"])
def test_what_the_model_learned_from_is_refused(tiny_run, cells, other_cells, split, leak):
    seen = pd.read_csv(tiny_run / "splits.csv").query("split == @split").iloc[0]
    manifest = pd.read_csv(other_cells)
    manifest["path"] = [str(other_cells.parent / name) for name in manifest["path"]]
    if leak == "image":
        manifest.loc[0, "path"] = str(Path(shutil.copy(cells / seen["id"], "renamed.png")).absolute())
    else:
        manifest.loc[0, "patient"] = seen["patient"].lower()
    manifest.to_csv("list.csv", index=False)
    message = refusal("test", "--ckpt_path", best(tiny_run), "--data.path", "list.csv", *QUIET)
    assert ("renamed.png" if leak == "image" else seen["patient"].lower()) in message


@pytest.mark.slow
def test_a_cohort_of_healthy_patients_has_a_specificity_and_no_auc(demo_run, other_cells):
    manifest = pd.read_csv(other_cells).query("label == 'negative'")
    manifest.assign(path=[other_cells.parent / name for name in manifest["path"]]).to_csv("list.csv", index=False)
    giemsa("test", "--ckpt_path", best(demo_run), "--data.path", "list.csv", *QUIET, "--explanations.samples", 2)
    metrics = read_json("out/metrics.json")["test"]
    assert metrics["specificity"]["value"] == (predictions("out")["prediction"] == "Uninfected").mean()
    assert metrics["roc_auc"]["value"] is None


def test_predict_takes_a_plain_folder_or_one_image(tiny_run, cells):
    expected = predictions(tiny_run).set_index("id")["probability"][:5]
    Path("plain").mkdir()
    for number, name in enumerate(expected.index):
        shutil.copy(cells / name, f"plain/{number}.png")
    assert "unlike" not in giemsa("predict", "--ckpt_path", best(tiny_run), "--data.path", "plain", "--run_dir", "out")
    assert predictions("out")["probability"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    assert not Path("out/metrics.json").exists()
    giemsa("explain", "--ckpt_path", best(tiny_run), "--data.path", "plain/2.png", "--run_dir", "one")
    assert predictions("one")["probability"].tolist() == pytest.approx([expected.iloc[2]], abs=1e-5)
    assert Path("one/explanations/case-001-integrated_gradients.png").exists()


def test_recalibration_is_scored_on_the_other_patients_only(tiny_run, other_cells):
    giemsa(
        "test",
        "--ckpt_path",
        best(tiny_run),
        "--data.path",
        other_cells,
        "--data.local_patients",
        "[LS001, ls002]",
        "--evaluation.target_sensitivity",
        1,
        *QUIET,
    )
    table, metrics = predictions("out"), read_json("out/metrics.json")
    assert set(table["patient"][table["split"] == "val"]) == {"LS001", "LS002"}
    assert (metrics["test"]["patients"], metrics["val"]["sensitivity"]["value"]) == (7, 1)
    assert largest_gap(weights("out", "best"), weights(tiny_run, "best")) == 0
    assert "trained or tuned on" in refusal("test", "--ckpt_path", best("out"), "--data.path", other_cells)
    giemsa("test", "--ckpt_path", best("out"), "--run_dir", "again")
    assert read_json("again/metrics.json")["test"]["confusion"] == metrics["test"]["confusion"]


def test_recalibration_sets_the_threshold_with_the_best_balanced_accuracy(tiny_run, other_cells):
    giemsa("test", "--ckpt_path", best(tiny_run), "--data.path", other_cells, "--data.local_patients", 5, *QUIET)
    local = predictions("out").query("split == 'val'")
    false_rate, true_rate, _ = sk.roc_curve(local["label"] == "Parasitized", local["probability"])
    ours = read_json("out/metrics.json")["val"]["balanced_accuracy"]["value"]
    assert ours == pytest.approx((true_rate + 1 - false_rate).max() / 2)


@pytest.mark.slow
def test_fine_tuning_starts_from_the_checkpoint_and_remembers_both_data_sets(tiny_run, cells, other_cells):
    flags = ("--config", "finetune", "--data.local_patients", 4, "--trainer.max_steps", 1)
    giemsa("fit", "--ckpt_path", best(tiny_run), "--data.path", other_cells, *flags, *QUIET)
    patients = pd.read_csv("out/splits.csv").groupby("split")["patient"].nunique()
    assert (patients["train"] + patients["val"], patients["test"]) == (4, 5)
    assert 0 < largest_gap(weights("out"), weights(tiny_run, "best")) < 1e-3
    for data in (cells / "manifest.csv", other_cells):
        assert "trained or tuned on" in refusal("test", "--ckpt_path", best("out"), "--data.path", data)


@pytest.mark.slow
def test_three_classes(cells):
    manifest = pd.read_csv(cells / "manifest.csv")
    labels = manifest["label"].mask(manifest["parasite_x"] > 0.5, "right").replace("Parasitized", "left")
    manifest.assign(path=[cells / name for name in manifest["path"]], label=labels).to_csv("list.csv", index=False)
    flags = ("--model.class_weights", "balanced", "--explanations.samples", 6, "--trainer.max_epochs", 1)
    giemsa("fit", *TINY, "--data.path", "list.csv", "--run_dir", "out", *flags)
    table = predictions("out").query("split == 'test'")
    columns = ["probability_left", "probability_right", "probability_Uninfected"]
    assert table[columns].sum(axis=1).tolist() == pytest.approx([1] * len(table))
    assert table[columns].idxmax(axis=1).tolist() == ["probability_" + name for name in table["prediction"]]
    recall = read_json("out/metrics.json")["test"]["per_class"]["left"]["recall"]["value"]
    assert recall == sk.recall_score(table["label"] == "left", table["prediction"] == "left")
    assert len(pd.read_csv("out/explanations/cases.csv")) == 6


def test_checkpoints_need_no_pickle_and_their_public_part_names_nothing(tiny_run, cells):
    for name in ("best", "last"):
        content = torch.load(tiny_run / "checkpoints" / f"{name}.ckpt", weights_only=True)
        assert content["giemsa"]["format_version"] == 3
        assert "S00" not in repr(content["giemsa"])
        assert str(cells) not in repr(checkpoint.public(content))
    assert ImageClassifier.load_from_checkpoint(best(tiny_run)).classes == ["Uninfected", "Parasitized"]


def test_a_shared_checkpoint_works_and_says_what_it_cannot_check(tiny_run, other_cells):
    checkpoint.save(checkpoint.public(checkpoint.load(best(tiny_run))), Path("shared.ckpt"))
    assert "Give --data.path" in refusal("test", "--ckpt_path", "shared.ckpt")
    output = giemsa("test", "--ckpt_path", "shared.ckpt", "--data.path", other_cells, "--explanations.samples", 1)
    assert "overlap was not checked" in output
    assert "SHAP is left out" in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--model.image_size", 64), "model.image_size was 32, and is now 64"),
        (("--evaluation.threshold", 0.2), "evaluation.threshold was None, and is now 0.2"),
        (("--data.split_by", "image"), "data.split_by was patient"),
    ],
)
def test_an_override_that_cannot_take_effect_is_refused(tiny_run, flags, message):
    assert message in refusal("test", "--ckpt_path", best(tiny_run), *flags)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("fitt",), "Use fit"),
        (("fit",), "Start with a preset"),
        (("fit", "--config", "one_stage"), "Start with a preset"),
        (("fit", "--config", "cell"), "Presets: adapt, cells"),
        (("fit", "--config", "demo", "--run_dri", "x"), "Did you mean --run_dir?"),
        (("fit", "--config", "demo", "--data.pth", "x"), "Did you mean --data.path?"),
        (("fit", "--config", "demo", "--trainer.device_count", "2"), "no setting"),
        (("fit", "--config", "demo", "--data.batch_size", "many"), "batch_size"),
        (("fit", "--config", "demo", "--model.augmentation.flip", "true"), "no augmentation 'flip'"),
        (("fit", "--config", "demo", "--model.backbone", "resnett18"), "Did you mean resnet18"),
        (("fit", "--config", "demo", "--model.weights", "absent.pt"), "no file absent.pt"),
        (("fit", "--config", "demo", "--trainer.accelerator", "tpu"), "No TPU was found"),
        (("fit", "--config", "demo", "--data.path", "absent"), "The data is not there"),
        (("fit", "--config", "demo", "--data.path", "File/cells"), "/file/cells?"),
        (("fit", "--config", "demo", "--data.path", "my", "cells"), "'cells' follows no flag. Put quotes"),
        (("export", "--ckpt_path", "file", "--output", "my", "a.onnx"), "'a.onnx' follows no flag. Put quotes"),
        (("fit", "--config", "demo", "--run_dir", "file/run"), "Cannot write to file/run"),
        (("fit", "--config", "file"), "not valid YAML"),
        (("fit", "--config", "clinical"), "Give --data.path"),
        (("check", "--config", "demo", "--run_dir", "file/run"), "Cannot write to file/run"),
        (("test",), "Give --ckpt_path"),
        (("test", "--ckpt_path", "file"), "not a giemsa checkpoint"),
        (("compare", "."), "not the folder of a run"),
    ],
)
def test_a_mistake_gets_one_short_message(args, message):
    Path("file").write_text("a: [")
    text = refusal(*args)
    assert message in text
    assert len(text) < 450
    assert list(Path().glob("runs/*")) == []


@pytest.mark.slow
def test_without_a_network_missing_weights_get_one_message_and_no_retries(cells):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_CACHE": "hub", "no_proxy": "*"}
        command = [*COMMAND, "fit", "--config", "cells", "--data.path", cells / "manifest.csv"]
        done = subprocess.run(command, env=os.environ | hub, capture_output=True, text=True, check=False)
    (message,) = done.stderr.splitlines()
    assert "resnet18.a1_in1k could not be downloaded" in message


@pytest.mark.parametrize("command", ["fit", "test", "predict", "explain", "export", "compare", "check"])
def test_help(command):
    assert command in giemsa("--help")
    assert giemsa(command, "--help").startswith(f"usage: giemsa {command} ")


def test_flags_beat_configs_wherever_they_stand(capsys):
    from giemsa.cli import main

    with pytest.raises(SystemExit, match="0"):
        main(["fit", "--data.batch_size", "7", "--config", "cells", "--print_config"])
    assert "batch_size: 7" in capsys.readouterr().out


def test_check_reports_counts_and_disk_and_writes_no_run(cells, monkeypatch):
    flags = ("check", *TINY, "--config", "multi_node", "--data.path", cells / "manifest.csv", "--run_dir", "run")
    output = giemsa(*flags)
    assert all(word in output for word in ("patients", "Parasitized", "train", "Feature cache", "Ready"))
    assert not Path("run").exists()
    monkeypatch.setattr("giemsa.runtime.cache.SPARE_BYTES", 2**60)
    assert "GIEMSA_CACHE" in refusal(*flags)
