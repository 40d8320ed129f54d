"""Whole commands on a simulated GPU, which refuses tensors left on the CPU, float64, and operators that MPS lacks."""

import json
import threading
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
import torch
from lightning.pytorch.accelerators import MPSAccelerator
from torch.nn import functional

from giemsa import explain
from giemsa.datamodules.fields import photograph_files
from giemsa.datamodules.images.synthetic import draw_cells
from giemsa.explain import faithfulness, sanity
from giemsa.fields.gauge import _gauge
from giemsa.fields.network import FinderNetwork
from giemsa.lightning_modules import ImageClassifier
from giemsa.lightning_modules.images.network import Network
from tests.helpers import CONFIGS, FORMAT_2, TINY, TINY_TABLE, best, giemsa, predictions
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


@pytest.mark.slow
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


@pytest.fixture
def batches(monkeypatch):
    """The device and the size of each batch that a finder or a classifier gets."""
    seen, gauge = {FinderNetwork: [], Network: []}, _gauge()

    def spy_on(network, method):
        plain = getattr(network, method)

        def spy(module, images):
            # A thick smear's magnification is measured while it is decoded, on the CPU.
            if module is not gauge:
                seen[network].append((images.device, len(images)))
            return plain(module, images)

        monkeypatch.setattr(network, method, spy)

    spy_on(FinderNetwork, "forward")
    spy_on(Network, "normalised")
    return seen


@pytest.mark.parametrize(
    ("kind", "photographs"), [("fields", "patients"), ("cells", "patients"), ("thick_fields", "thick-patients")]
)
def test_diagnose_scores_batches_on_the_device_while_workers_decode(kind, photographs, batches, monkeypatch):
    decoders, plain = set(), photograph_files.signature_of
    monkeypatch.setattr(photograph_files, "signature_of", lambda one: decoders.add(threading.get_ident()) or plain(one))
    # The review's maps are drawn on the CPU.
    monkeypatch.setattr("giemsa.jobs.diagnosis.pictures.ReviewPictures", lambda _: Mock(draw=lambda *_: b"picture"))
    flags = ("--ckpt_path", best(FORMAT_2 / kind), "--data.path", FORMAT_2 / "data" / photographs)
    with simulated_gpu() as on_device:
        giemsa("diagnose", *flags, *on_device, "--trainer.accelerator", "cpu", "--run_dir", "out")
    for network, seen in batches.items():
        assert {device for device, _ in seen} == {DEVICE}, network
        assert max(size for _, size in seen) >= 4
    assert threading.get_ident() not in decoders
    expected = pd.read_csv(FORMAT_2 / "expected" / f"{kind}-objects.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out/objects.csv"), expected, rtol=2e-3, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "tiny", "data"), [("fields", "fields", "thin"), ("thick_fields", "thick", "thick")])
def test_whole_fields_are_trained_and_tested_on_the_device(preset, tiny, data, batches):
    flags = ("--config", preset, "--config", CONFIGS / f"tiny_{tiny}.yaml", "--data.path", FORMAT_2 / "data" / data)
    flags += ("--data.cells_per_epoch", 64, "--finetuning.stages", "[{epochs: 2, lr: 4.0e-3, unfreeze: all}]")
    unexplained = ("--explanations.samples", 0)
    with simulated_gpu() as on_device:
        assert "on 1 × meta" in giemsa("fit", *flags, *unexplained, *on_device, "--run_dir", "run")
        batches[FinderNetwork].clear()
        giemsa("test", "--ckpt_path", best("run"), *on_device, "--trainer.accelerator", "cpu", "--run_dir", "device")
    assert {device for device, _ in batches[FinderNetwork]} == {DEVICE}
    giemsa("test", "--ckpt_path", best("run"), "--trainer.accelerator", "cpu", "--run_dir", "cpu")
    pd.testing.assert_frame_equal(predictions("device"), predictions("cpu"), atol=1e-3)
    fitted = predictions("run").query("split == 'test'")
    assert fitted["probability"].tolist() == pytest.approx(predictions("cpu")["probability"].tolist(), abs=1e-3)
