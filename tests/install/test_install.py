"""A wheel, and pip from a git URL, each run both demos from an empty folder outside the checkout."""

import os
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, read_json, spawn


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_both_demos_run_from_an_installed_copy(source):
    del os.environ["PYTHONPATH"], os.environ["WANDB_MODE"]
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    # The dependencies are borrowed, to spare gigabytes; the checkout's editable giemsa is not among them.
    (packages,) = Path("venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    pip = ("venv/bin/pip", "--quiet")
    if source == "wheel":
        spawn("wheel", "--no-deps", "--wheel-dir", "dist", ROOT, command=pip)
    package = next(Path("dist").glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    spawn("install", "--no-deps", "--ignore-installed", package, command=pip)
    Path("empty").mkdir()
    venv = Path("venv/bin").absolute()
    assert (
        str(packages)
        in spawn("-c", "import giemsa; print(giemsa.__file__)", command=(venv / "python",), cwd="empty").stdout
    )
    for preset in ("demo", "clinical_demo"):
        done = spawn("fit", "--config", preset, command=(venv / "giemsa",), cwd="empty")
        assert done.stderr == ""
        assert "synthetic" in Path("empty/runs", preset, "report.html").read_text()
        assert read_json("empty/runs", preset, "metrics.json")["test"]["roc_auc"]["value"] > 0.8
