"""The methods paragraph, against the run's other files."""

import re
import shutil
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
import torch

from giemsa import checkpoint
from giemsa.report.methods import Methods, known_references
from tests.helpers import ROOT, TINY, best, giemsa, read_json
from tests.published_files import assert_tables_and_plots_are_files, methods_of
from tests.test_diagnose import command, diagnosed, photos  # noqa: F401
from tests.test_thick_fields import thick, thick_run  # noqa: F401


def test_it_gives_the_counts_the_stages_and_the_chosen_epoch(tiny_run):
    text = methods_of(tiny_run)
    splits, history = (pd.read_csv(tiny_run / f"{name}.csv") for name in ("splits", "history"))
    for split, title in (("train", "training"), ("val", "validation"), ("test", "test")):
        part = splits[splits["split"] == split]
        assert f"a {title} set ({len(part)} images from {part['patient'].nunique()} patients)" in text
    assert "No patient was in more than one set." in text
    assert "2 epochs of the head, with an initial learning rate of 0.001; then 2 epochs of the head and layer2" in text
    assert f"lowest validation loss, those of epoch {history['val_loss'].idxmin() + 1}, were kept" in text
    assert f"timm {version('timm')}" in text
    assert "random weights" in text
    # Its config names three explanations, and asks for no case.
    assert not re.search("Grad-CAM|Captum|ImageNet", text)


@pytest.mark.usefixtures("no_plots")
def test_it_follows_a_run_that_departs_from_its_preset_and_keeps_its_versions(cells, monkeypatch):
    flags = ("--data.path", cells / "manifest.csv", "--trainer.max_epochs", 1, "--data.split_by", "image")
    flags += ("--optimizer", "SGD", "--optimizer.lr", 0.05, "--evaluation.calibrate", False, "--run_dir", "run")
    flags += ("--explanations.samples", 1, "--explanations.methods", "[giemsa.explain.GradCam]")
    real = torch.__version__
    with monkeypatch.context() as patch:
        patch.setattr("giemsa.jobs.cells.job.CellsJob.explain", lambda *_: 1 / 0)
        giemsa("fit", *TINY, *flags)
    text = methods_of("run")
    assert "1 epoch (of 2 planned) of the head, with an initial learning rate of 0.05." in text
    assert all(words in text for words in ("minimised by SGD", "not by patient", "were not calibrated"))
    assert not re.search("layer2|Adam|Platt|Grad-CAM", text)
    # The repeat only explains, and does so after an upgrade.
    monkeypatch.setattr(torch, "__version__", type(real)("99.0"))
    giemsa("fit", *TINY, *flags)
    assert all(words in methods_of("run") for words in (f"PyTorch {real}", "explained by Grad-CAM", "Captum"))


def test_a_table_cites_the_models_that_ran(tiny_table_run, table_run):
    few, every = methods_of(tiny_table_run), methods_of(table_run)
    assert "over 2 settings, for the mean ROC AUC in 3-fold cross-validation" in few
    threshold = read_json(tiny_table_run, "summary.json")["decision"]["threshold"]
    assert f"threshold was {threshold:.3g}, which maximised Youden's index" in few
    for name in ("XGBoost", "CatBoost", "Random forests", "SHAP"):
        assert (name in every, name in few) == (True, False)
    (winner,) = (row["model"] for row in read_json(table_run, "models.json") if row["winner"])
    assert f"that was {winner.lower()} (" in every.lower()


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.usefixtures("no_plots")
def test_a_test_claims_no_training(tiny_run, other_cells, members):
    other = checkpoint.load(best(tiny_run))
    other[checkpoint.KEY]["decision"]["scale"] *= 2
    checkpoint.save(other, Path("other.ckpt"))
    paths = [best(tiny_run), "other.ckpt"][:members]
    giemsa("test", "--ckpt_path", *paths, "--data.path", other_cells, "--run_dir", "out")
    text = methods_of("out")
    assert f"{len(pd.read_csv(other_cells))} images from 9 patients" in text
    assert "found none of them in the model's training" in text
    assert ("an ensemble of 2 models" in text) == (members == 2)
    assert not re.search("epoch|Adam|Platt", text)


@pytest.mark.usefixtures("no_plots")
def test_whole_fields_are_counted_as_fields(fields_run, laboratory, thick_run):  # noqa: F811
    thin, thick_text = methods_of(fields_run), methods_of(thick_run)
    n_fields = sum(path.suffix in (".jpg", ".png") for path in laboratory.rglob("*"))
    assert f"They came from {n_fields} whole fields and " in thin
    assert "The weights of the last epoch were kept." in thin
    assert "shading" not in thin
    giemsa("test", "--ckpt_path", best(fields_run), "--explanations.samples", 0, "--run_dir", "own")
    tested = pd.read_csv("own/predictions.csv").query("source == 'north'")["id"].str.partition("#")[0].nunique()
    assert f"They came from {tested} whole fields and " in methods_of("own")
    assert f"a test set ({read_json(thick_run, 'metrics.json')['test']['n']} thick-smear fields" in thick_text
    assert ("Muon" in thick_text, "Muon" in thin) == (True, False)
    assert assert_tables_and_plots_are_files(thick_run)[0] >= 4


def test_diagnose_gives_its_controls_and_the_threshold_that_it_used(diagnosed):  # noqa: F811
    text, fields = methods_of(diagnosed), pd.read_csv(diagnosed / "fields.csv")
    assert f"{fields['red_cells'][fields['used']].sum():,} red cells were counted" in text
    assert f"and {pd.read_csv(diagnosed / 'controls.csv')['patient'].nunique()} healthy controls" in text
    assert "at a threshold of 0.8." in text
    assert "30 times as likely as none" in text


@pytest.mark.usefixtures("no_plots")
def test_a_released_run_gets_no_paragraph_with_todays_versions():
    run = shutil.copytree(ROOT / "tests/fixtures/format-1/table", "run")
    giemsa("compare", run, "--run_dir", "out")
    assert "Methods paragraph" not in Path("out/report.html").read_text()


@pytest.mark.usefixtures("no_plots")
def test_a_paragraph_that_fails_costs_no_result(tiny_table_run, monkeypatch):
    monkeypatch.setattr("giemsa.jobs.clinical.job.describe_clinical", lambda *_: 1 / 0)
    output = giemsa("test", "--ckpt_path", best(tiny_table_run), "--run_dir", "out")
    assert "The methods paragraph could not be written (ZeroDivisionError" in output
    assert (Path("out/report.html").exists(), Path("out/methods.txt").exists()) == (True, False)


def test_every_citation_in_the_source_has_its_reference():
    source = "".join(path.read_text() for path in (ROOT / "giemsa").rglob("*.py"))
    assert set(re.findall(r"\[@(\w+)\]", source)) - {"key"} <= set(known_references())
    methods = Methods({"one": "A [@wilson] b [@platt] c [@wilson] “[@mine]”."})
    assert methods.text == "A [1] b [2] c [1] “[@mine]”."
    assert "journal = {Journal of the American Statistical Association},\n  volume = {22}" in (
        methods.references["wilson"].to_bibtex("wilson")
    )
