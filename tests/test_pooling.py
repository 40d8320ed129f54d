from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torch import nn

from giemsa import checkpoint
from giemsa.datamodules import CellImages
from giemsa.errors import UserError
from giemsa.explain import GradCam, Subject
from giemsa.export import graph
from giemsa.inputs import Purpose
from giemsa.jobs.cells.feature_cache import Plan
from giemsa.lightning_modules import ImageClassifier
from giemsa.lightning_modules.images.pooling import set_pooling
from tests.helpers import ROOT, best, refusal

RELEASED = ROOT / "tests" / "fixtures" / "format-1"


def small_model(pooling="max", size=32):
    torch.manual_seed(0)
    model = ImageClassifier("resnet10t", None, size, ["layer3", "layer4"], pooling=pooling)
    model.build(2, None)
    model.classes = ["healthy", "infected"]
    return model.eval()


@pytest.mark.parametrize(
    ("name", "settings", "axes"),
    [
        ("test_resnet", {}, (2, 3)),
        ("test_convnext", {}, (2, 3)),
        ("swin_tiny_patch4_window7_224", {"img_size": 64, "embed_dim": 24, "depths": (1, 1, 1, 1)}, (1, 2)),
    ],
)
def test_each_feature_keeps_its_strongest_response(name, settings, axes):
    backbone, images = timm.create_model(name, num_classes=0, **settings).eval(), torch.rand(2, 3, 64, 64)
    features = backbone.forward_features(images)
    strongest = backbone.forward_head(features.amax(axes, keepdim=True))
    assert not torch.allclose(backbone(images), strongest)
    set_pooling(backbone, "max", 64)
    torch.testing.assert_close(backbone(images), strongest)


@pytest.mark.parametrize(
    ("backbone", "pooling", "words"),
    [("test_vit", "max", "class token"), ("test_resnet", "max", "one position"), ("test_resnet", "mean", "not 'mean'")],
)
def test_pooling_that_cannot_work_is_refused(backbone, pooling, words):
    with pytest.raises(UserError, match=words):
        ImageClassifier(backbone, None, 32, pooling=pooling).build(2, None)


def test_a_checkpoint_keeps_its_pooling_also_for_other_classes():
    model, images = small_model(), torch.rand(2, 3, 32, 32)
    checkpoint.save(model.to_checkpoint(), Path("model.ckpt"))
    opened = ImageClassifier.load_from_checkpoint("model.ckpt").eval()
    assert torch.equal(opened(images), model(images))
    opened.build(3, None)
    assert torch.equal(opened.network.backbone(images), model.network.backbone(images))


def test_a_released_checkpoint_refuses_another_pooling():
    flags = ("--data.path", RELEASED / "cells", "--model.pooling", "max")
    assert "trained with average pooling" in refusal("predict", "--ckpt_path", best(RELEASED / "images"), *flags)


def test_cached_features_are_those_of_the_models_own_pooling(cells):
    models, data = [small_model("average"), small_model("max")], CellImages(str(cells / "manifest.csv"))
    data.load(models[0].inputs, Purpose.FIT)
    average, maximum = (Plan(model, data, [[]], "32-true") for model in models)
    cut, rows = maximum.cuts[0], np.arange(2)
    assert (maximum.computer(cut)(rows, 0) > average.computer(cut)(rows, 0)).any()
    assert maximum.store(cut).folder != average.store(cut).folder


def test_grad_cam_finds_a_lone_spot():
    network, image = small_model(size=64).network, torch.full((3, 64, 64), 0.45)
    # An untrained head has no direction, so every feature is made to speak for infection.
    for weights in network.head.parameters():
        nn.init.constant_(weights, 0.01)
    image[:, 14:19, 38:43] = 1
    peak = np.unravel_index(GradCam().attribute(Subject(network), image, 1, 0).map.argmax(), (64, 64))
    assert peak == pytest.approx((16, 40), abs=8)


@pytest.mark.slow
def test_the_export_gives_the_same_probabilities():
    subject, pixels = Subject(small_model()), torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    exported = graph.to_onnx(subject, 32)
    assert "ReduceMax" in {node.op_type for node in exported.graph.node}
    expected = subject(pixels.permute(0, 3, 1, 2) / 255).softmax(dim=1).numpy()
    assert graph.Runner(exported)(pixels.numpy()) == pytest.approx(expected, abs=1e-4)
