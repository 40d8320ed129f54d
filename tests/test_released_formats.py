"""What format version 1 stored, from synthetic data, must open in every later release. Never regenerate it."""

import shutil

import pandas as pd
import pytest

from giemsa.report.run_page import write_report
from giemsa.run_files import RunFiles
from tests.helpers import ROOT, best, giemsa, predictions

pytestmark = pytest.mark.usefixtures("no_plots")
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"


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
    write_report(files)
    assert "synthetic" in files.report.read_text()
    assert "Ready" in giemsa("check", "--config", files.config, "--run_dir", "again")
