"""Work that is skipped, or done another way for speed, gives what the plain way gives."""

import numpy as np
import pytest
import torch
from torch import nn

from giemsa.evaluation.appearance import measure_traits
from giemsa.explain import Subject
from giemsa.lightning_modules.images.backbones import create_backbone
from giemsa.lightning_modules.images.cut import IMAGES, Steps


def test_a_vit_can_be_cut_inside_its_last_block():
    vit = create_backbone("vit_tiny_patch16_224", None, 64, [])
    steps, images = Steps(vit, ["blocks.11.mlp"]), torch.randn(2, 3, 64, 64)
    cut = steps.cut_before(list(vit.blocks[11].mlp.parameters()))
    features = steps.run(images, IMAGES, cut)
    assert features.shape == (2, 17, 192)
    torch.testing.assert_close(steps.run(features, cut, steps.pooled), vit(images))


def test_equal_mixtures_are_scored_once():
    torch.manual_seed(0)
    network, scored = nn.Sequential(nn.Flatten(), nn.Linear(3 * 4 * 4, 2)), []
    parts = torch.arange(4).repeat(4, 1)
    image, kept = torch.rand(3, 4, 4) * (parts > 0), torch.rand(200, 4) < 0.5
    expected = torch.stack([network((image * row[parts])[None]).softmax(dim=1)[0, 1] for row in kept])
    network.register_forward_hook(lambda module, inputs, output: scored.append(len(output)))
    probability = Subject(network).probability_with(image, torch.zeros_like(image), kept, parts, 1)
    np.testing.assert_allclose(probability, expected.detach(), atol=1e-6)
    assert sum(scored) == 2**3


def test_the_traits_of_a_known_picture():
    pixels = np.zeros((1, 2048, 2048, 3), dtype=np.uint8)
    pixels[0, 512:] = (255, 51, 153)
    pixels[0, 512:, ::2, 1] = 153
    expected = {"background": 0.25, "brightness": 2 / 3, "red stain": 0.6, "blue stain": 0.2, "texture": 0.4}
    assert measure_traits(pixels).iloc[0].to_dict() == pytest.approx(expected | {"colour": 1})
