"""The augmenter away from the CPU."""

import pytest
import torch
from torch.nn import functional

from giemsa.batches import DRAWS
from giemsa.lightning_modules.images.augmentation import Augmentation, Augmenter, gather_nearest

EVERYTHING = Augmentation(
    flips=True, zoom=0.2, stain=1, background=0.6, shading=0.6, blur=0.015, noise=0.02, camera=0.5
)


def test_its_constants_are_not_buffers_and_follow_the_images():
    augmenter = Augmenter(EVERYTHING, 32)
    assert list(augmenter.buffers()) == []
    images, draws = torch.rand(4, 3, 32, 32), torch.rand(4, DRAWS)
    before = augmenter(images, draws)
    assert augmenter(images.to("meta"), draws.to("meta")).is_meta
    assert augmenter(images, draws).equal(before)


@pytest.mark.parametrize("brightest", [0, 1])
def test_no_draw_turns_a_pixel_into_nan(brightest):
    images = brightest * torch.rand(500, 3, 32, 32)
    assert Augmenter(EVERYTHING, 32)(images, torch.rand(500, DRAWS)).isfinite().all()


def test_gathering_picks_the_pixels_that_grid_sample_picks():
    random = torch.Generator().manual_seed(0)
    images, grid = torch.rand(4, 3, 32, 32, generator=random), torch.rand(4, 32, 32, 2, generator=random) * 3 - 1.5
    assert gather_nearest(images, grid).equal(functional.grid_sample(images, grid, "nearest", align_corners=False))
