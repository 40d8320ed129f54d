"""Work that is skipped, or done another way for speed, gives what the plain way gives."""

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from giemsa.evaluation.appearance import measure_traits
from giemsa.explain import Subject
from giemsa.lightning_modules.images.backbones import create_backbone
from giemsa.lightning_modules.images.cut import IMAGES, Steps
from giemsa.runtime.modes import forward_only

CPU = torch.device("cpu")
SIDES = st.integers(1, 3) | st.tuples(st.integers(1, 3), st.integers(1, 3))


@given(SIDES, SIDES | st.none(), st.booleans(), st.booleans(), st.integers(1, 2))
def test_pooling_without_indices_is_exact(window, stride, padded, ceil_mode, dilation):
    padding = tuple((np.broadcast_to(window, 2) // 2 * padded).tolist())
    pool = nn.MaxPool2d(window, stride, padding, dilation, ceil_mode=ceil_mode)
    values = torch.randn(2, 3, 9, 12, generator=torch.Generator().manual_seed(0)).bfloat16()
    with forward_only(CPU):
        pooled = pool(values)
    assert pooled.equal(pool(values))
    assert pooled.data_ptr() != values.data_ptr()


def test_a_linear_layer_on_transposed_tokens_gives_what_a_model_can_view():
    layer, tokens = nn.Linear(5, 4), torch.randn(2, 5, 3).mT
    with forward_only(CPU):
        outputs = layer(tokens)
    torch.testing.assert_close(outputs.view(6, 4), layer(tokens).view(6, 4))


@pytest.mark.parametrize(
    "name", ["vit_tiny_patch16_224", "vit_small_patch14_reg4_dinov2", "vit_wee_patch16_reg1_gap_256", "mixer_s32_224"]
)
def test_transformers_give_timms_features_and_gradients(name):
    torch.manual_seed(0)
    ours, plain = create_backbone(name, None, 64, []), timm.create_model(name, num_classes=0, img_size=64)
    for weights in ours.parameters():
        # Layer scales start near 0, which would hide a wrong block.
        nn.init.normal_(weights, std=1 if weights.dim() == 1 else 0.05)
    plain.load_state_dict(ours.state_dict())
    images = torch.randn(3, 3, 64, 64)
    with forward_only(CPU):
        scored = ours(images)
    torch.testing.assert_close(scored, plain(images), atol=1e-3, rtol=1e-3)
    gradients = (
        torch.autograd.grad(model(images).sin().sum(), list(model.blocks[-1].parameters())) for model in (ours, plain)
    )
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_vit_can_be_cut_inside_its_last_block_where_one_token_is_left():
    vit = create_backbone("vit_tiny_patch16_224", None, 64, [])
    steps, images = Steps(vit, ["blocks.11.mlp"]), torch.randn(2, 3, 64, 64)
    cut = steps.cut_before(list(vit.blocks[11].mlp.parameters()))
    features = steps.run(images, IMAGES, cut)
    assert features.shape == (2, 1, 192)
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
