"""Whole commands on a simulated GPU, which refuses tensors left on the CPU, float64, and operators that MPS lacks."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch.accelerators import MPSAccelerator
from torch.nn import functional

from giemsa import explain
from giemsa.datamodules.images.synthetic import draw_cells
from giemsa.explain import faithfulness, sanity
from giemsa.lightning_modules import ImageClassifier
from tests.helpers import TINY, TINY_TABLE, best, giemsa, predictions
from tests.simulated_gpu import DEVICE, DeviceError, simulated_gpu

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(scope="module")
def few_cells(shared):
    folder = shared("few-cells", lambda folder: draw_cells(folder, patients=7, cells_per_patient=4, seed=1))
    return ("--data.path", folder / "manifest.csv", "--data.batch_size", 16)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda images: images + torch.ones(4), "two devices"),
        (lambda images: torch.ones(4)[images.long()], "two devices"),
        (lambda images: images.double(), "float64"),
        (lambda images: torch.tensor([1.0], dtype=torch.float64, device=images.device), "float64"),
        (lambda images: torch.linalg.eig(images), "MPS lacks"),
        (lambda images: functional.grid_sample(images, images[..., :2], "bilinear", "border", False), "MPS lacks"),
    ],
)
def test_the_simulation_catches_each_kind_of_fault(fault, message):
    with simulated_gpu(), pytest.raises(DeviceError, match=message):
        fault(torch.ones(1, 1, 4, 4).to(DEVICE))


def test_the_cells_preset_trains_validates_explains_and_predicts(few_cells):
    small = ("--model.weights", "none", "--model.image_size", 32, "--model.drop_layers", "[layer3, layer4]")
    explained = ("--explanations.samples", 1, "--explanations.methods", json.dumps([{"class_path": "GradCam"}]))
    with simulated_gpu() as on_device:
        on_device += ("--trainer.accelerator", "cpu", "--trainer.precision", "32-true")
        flags = ("--config", "cells", *few_cells, *small, *explained, "--trainer.max_epochs", 1)
        assert "on 1 × meta" in giemsa("fit", *flags, *on_device, "--run_dir", "run")
        assert Path("run/explanations/case-001-gradcam.png").exists(), Path("run/explanations/error.txt").read_text()
        giemsa("predict", "--ckpt_path", best("run"), *few_cells, *on_device, "--run_dir", "device")
    giemsa("predict", "--ckpt_path", best("run"), *few_cells, "--trainer.accelerator", "cpu", "--run_dir", "cpu")
    pd.testing.assert_frame_equal(predictions("device"), predictions("cpu"), atol=1e-4)


def test_the_feature_cache_serves_both_stages(few_cells):
    stages = "[{epochs: 1, lr: 0.001}, {epochs: 1, lr: 0.001, unfreeze: [layer2]}]"
    with simulated_gpu() as on_device:
        output = giemsa("fit", *TINY, *few_cells, "--finetuning.stages", stages, *on_device, "--run_dir", "run")
    assert output.count("Feature cache: on") == 2


@pytest.mark.parametrize(
    "method",
    [
        explain.GradCam(),
        explain.GradCamPlusPlus(recentre=False),
        explain.Shap(samples=2),
        explain.IntegratedGradients(steps=2),
        explain.Lime(samples=20, superpixels=9),
    ],
    ids=lambda method: method.name,
)
def test_each_method_and_its_measures_give_what_a_cpu_gives(method):
    def explained_on(device):
        torch.manual_seed(0)
        model = ImageClassifier("resnet18", None, 32, ["layer2", "layer3", "layer4"])
        model.build(2, None)
        image, *background = torch.rand(3, 3, 32, 32)
        image = image.to(device)
        subject = sanity.scrambled(explain.Subject(model.network.to(device), background=torch.stack(background)))
        relevance = method.attribute(subject, image, 1, seed=0).map
        assert relevance.any()
        deletion, _ = faithfulness.curves(subject, image, 1, relevance)
        return relevance, deletion, faithfulness.average_drop(subject, image, 1, relevance)

    with simulated_gpu():
        on_device = explained_on(DEVICE)
    for found, expected in zip(on_device, explained_on("cpu"), strict=True):
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_a_clinical_table_stays_on_the_cpu_of_a_mac(table, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", lambda: True)
    output = giemsa("fit", *TINY_TABLE, "--data.path", table, "--trainer.accelerator", "auto", "--run_dir", "run")
    assert "Report:" in output
