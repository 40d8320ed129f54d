"""Real torch-xla on its CPU device. No TPU is involved."""

import os
from pathlib import Path

import pandas as pd
import pytest
import torch

from tests.helpers import ROOT, TINY, best, callback, giemsa, largest_gap, predictions, spawn, weights

pytestmark = pytest.mark.usefixtures("no_plots")
PYTHON = ROOT / ".venv-tpu" / "bin" / "python"
# Without the last two, looking for a TPU would ask a cloud metadata address.
ON_THE_CPU = {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": "v4-8"}
STAGES = '[{"epochs": 2, "lr": 0.001}, {"epochs": 3, "lr": 0.0002, "unfreeze": ["layer2"], "schedule": "one_cycle"}]'


@pytest.mark.parametrize("ranks", [1, 2])
def test_both_stages_match_the_cpu_with_few_compilations(offline, cells, ranks):
    if not PYTHON.exists():
        pytest.skip("needs the environment that make test-cluster builds")
    flags = (*TINY, "--data.path", cells / "manifest.csv", "--finetuning.stages", STAGES, "--model.dropout", 0)
    flags += ("--finetuning.freeze_batchnorm", "true", "--explanations.samples", 1)
    giemsa("fit", *flags, "--run_dir", "cpu")
    Path("giemsa").write_text(f'#!/bin/sh\nexec "{PYTHON}" "{Path(__file__).with_name("xla_main.py")}" "$@"\n')
    Path("giemsa").chmod(0o755)
    environment = os.environ | ON_THE_CPU | {"RANKS": str(ranks), "PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    probes = (*callback("Record"), *callback("Compilations"))
    done = spawn(
        *flags, *probes, "--run_dir", "xla", command=(*offline, "bash", ROOT / "slurm/tpu_vm.sh"), env=environment
    )
    assert f"on {ranks} × xla" in done.stdout

    assert largest_gap(weights("cpu"), weights("xla")) < 1e-4
    pd.testing.assert_frame_equal(pd.read_csv("cpu/history.csv"), pd.read_csv("xla/history.csv"), atol=1e-4)
    pd.testing.assert_frame_equal(predictions("cpu"), predictions("xla"), atol=1e-2)
    start, *_, end = torch.load("xla/record-0.pt")["states"]
    assert all(start[name].equal(end[name]) for name in start if "running_" in name or "layer1" in name)
    assert largest_gap(end, torch.load(f"xla/record-{ranks - 1}.pt")["states"][-1]) == 0
    assert Path("xla/explanations/case-001-shap.png").exists()

    by_epoch = [int(count) for count in Path("xla/compilations").read_text().split()]
    # The stand-in for the collectives compiles a little too, for each tensor that it moves.
    assert 0 < by_epoch[-2] == by_epoch[-1] <= 30 * ranks, by_epoch

    # This process has no torch-xla.
    giemsa("test", "--ckpt_path", best("xla"), "--explanations.samples", 0, "--run_dir", "again")
    expected = predictions("xla").query("split == 'test'").reset_index(drop=True)
    pd.testing.assert_frame_equal(predictions("again"), expected, atol=1e-4)
