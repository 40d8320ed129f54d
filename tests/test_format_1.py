"""What format version 1 stored, from synthetic data, must open in every later release. Never regenerate it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from giemsa import checkpoint
from giemsa.commands.fit import open_session
from giemsa.commands.options import parse_options
from giemsa.datamodules import ClinicalTable
from giemsa.inputs import Purpose
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.report.page import render_report
from giemsa.runs.files import RunFiles
from tests.helpers import ROOT, best, giemsa, predictions, refusal

pytestmark = pytest.mark.usefixtures("no_plots")
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"
# All six clinical models as each version of scikit-learn trained them, with the probabilities that they gave.
BY_VERSION = FORMAT_1 / "scikit-learn"
VERSIONS = ["1.6", "1.7", "1.8", "1.9"]


@pytest.mark.parametrize(("kind", "data"), [("images", "cells"), ("table", "rows.csv")])
def test_a_released_checkpoint_predicts_and_explains_as_it_did(kind, data):
    flags = ("--data.path", FORMAT_1 / data, "--explanations.samples", 1, "--run_dir", "out")
    giemsa("explain", "--ckpt_path", best(FORMAT_1 / kind), *flags)
    expected = pd.read_csv(FORMAT_1 / f"{kind}-expected.csv", dtype={"prediction": str})
    assert predictions("out")["probability"].tolist() == pytest.approx(expected["probability"].tolist(), abs=1e-4)
    assert predictions("out")["prediction"].tolist() == expected["prediction"].tolist()


@pytest.mark.parametrize("kind", ["images", "table"])
def test_a_released_run_folder_opens(kind):
    files = RunFiles(shutil.copytree(FORMAT_1 / kind, "run"))
    assert "test samples correctly" in giemsa("compare", "run")
    job = open_session(parse_options("fit", ["--config", str(files.config), "--run_dir", "run"])).job
    assert "synthetic" in render_report(job.results())
    assert "This run is finished" in giemsa("fit", "--config", files.config, "--run_dir", "run")
    assert "Ready" in giemsa("check", "--config", files.config, "--run_dir", "again")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_clinical_model_of_any_scikit_learn_predicts_as_it_did(version):
    path = BY_VERSION / f"{version}.ckpt"
    giemsa("predict", "--ckpt_path", path, "--data.path", BY_VERSION / "rows.csv", "--run_dir", "out")
    expected = pd.read_csv(BY_VERSION / f"{version}-expected.csv", dtype={"prediction": str})
    assert predictions("out")["probability"].tolist() == pytest.approx(expected["probability"].tolist(), abs=1e-7)
    assert predictions("out")["prediction"].tolist() == expected["prediction"].tolist()


@pytest.mark.parametrize("version", VERSIONS)
def test_all_six_models_are_migrated_and_saved_again(version):
    migrated = ClinicalEnsembles.load_from_checkpoint(BY_VERSION / f"{version}.ckpt")
    checkpoint.save(migrated.to_checkpoint(), Path("again.ckpt"))
    assert b"schema.json" not in Path("again.ckpt").read_bytes()
    data = ClinicalTable(str(BY_VERSION / "rows.csv"))
    data.load(migrated.inputs, Purpose.PREDICT)
    expected = pd.read_csv(BY_VERSION / f"{version}-expected.csv").drop(columns=["probability", "prediction"])
    for model in (migrated, ClinicalEnsembles.load_from_checkpoint("again.ckpt")):
        found = {" ".join(names): model.probabilities(data.values, *names)[:, 1] for names in model.variants}
        pd.testing.assert_frame_equal(pd.DataFrame(found), expected, rtol=0, atol=1e-7)


def test_a_released_clinical_model_with_a_broken_archive_is_refused():
    released = torch.load(BY_VERSION / "1.6.ckpt", weights_only=True)
    released["giemsa"]["model"]["pipelines"]["random_forest"]["tuned"]["model"][200:400] = 0
    torch.save(released, "broken.ckpt")
    assert "damaged" in refusal("predict", "--ckpt_path", "broken.ckpt", "--data.path", BY_VERSION / "rows.csv")
