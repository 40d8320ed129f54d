"""A wheel, and pip from a git URL, each work from an empty folder outside the checkout."""

import os
import site
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from giemsa.datamodules.fields.drawn_patients import draw_patients
from tests.cluster.conftest import offline  # noqa: F401
from tests.helpers import ROOT, read_json, spawn

DEMOS = ("demo", "clinical_demo")


@pytest.fixture
def installed(shared):
    """Gives a folder whose `venv` has giemsa from a source, and whose `empty` has had both demos run in it."""
    del os.environ["PYTHONPATH"], os.environ["WANDB_MODE"]

    def build(folder, source):
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        # The dependencies are borrowed, to spare gigabytes; the checkout's editable giemsa is not among them.
        (packages,) = folder.glob("venv/lib/*/site-packages")
        (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
        pip = (folder / "venv/bin/pip", "--quiet")
        if source == "wheel":
            spawn("wheel", "--no-deps", "--wheel-dir", "dist", ROOT, command=pip)
        package = next(Path("dist").glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
        spawn("install", "--no-deps", "--ignore-installed", package, command=pip)
        (empty := folder / "empty").mkdir()
        found = spawn("-c", "import giemsa; print(giemsa.__file__)", command=(folder / "venv/bin/python",), cwd=empty)
        assert str(packages) in found.stdout
        for preset in DEMOS:
            assert spawn("fit", "--config", preset, command=(folder / "venv/bin/giemsa",), cwd=empty).stderr == ""

    return lambda source: shared(f"installed-{source}", lambda folder: build(folder, source))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_both_demos_run_from_an_installed_copy(installed, source):
    for run in (installed(source) / "empty/runs" / preset for preset in DEMOS):
        assert "synthetic" in (run / "report.html").read_text()
        assert read_json(run, "metrics.json")["test"]["roc_auc"]["value"] > 0.8


def test_the_wheel_diagnoses_photographs_with_no_checkpoint_and_no_network(installed, offline):  # noqa: F811
    folder = installed("wheel")
    interfaces = spawn("-c", "import socket; print(*socket.if_nameindex())", command=(*offline, sys.executable))
    assert interfaces.stdout.strip() == "(1, 'lo')"
    draw_patients(Path("photographs"), {"ill": 0.2, "well": 0}, fields=3, seed=7)
    draw_patients(Path("controls"), {f"H{number}": 0 for number in range(4)}, fields=2, seed=8)
    for manifest in list(Path().glob("*/manifest.csv")):
        manifest.unlink()
    # No cache that an earlier command has filled.
    os.environ |= dict.fromkeys(("HOME", "XDG_CACHE_HOME", "GIEMSA_CACHE", "HF_HOME"), str(Path("home").absolute()))
    flags = ("--data.path", "photographs", "--data.controls", "controls")
    spawn("diagnose", *flags, "--run_dir", "out", command=(*offline, folder / "venv/bin/giemsa"))
    results = pd.read_csv("out/patients.csv").set_index("patient")["result"]
    # Whether a healthy slide is inconclusive turns on one or two cells, which the processor's precision can change.
    assert results.eq("detected").to_dict() == {"ill": True, "well": False}
