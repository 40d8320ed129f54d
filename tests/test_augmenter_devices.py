"""The augmenter away from the CPU."""

import torch

from giemsa.batches import DRAWS
from giemsa.lightning_modules.images.augmentation import Augmentation, Augmenter

EVERYTHING = Augmentation(flips=True, zoom=0.2, stain=1, background=0.6, shading=0.6, blur=0.015, noise=0.02)


def test_its_constants_are_not_buffers_and_follow_the_images():
    augmenter = Augmenter(EVERYTHING, 32)
    assert list(augmenter.buffers()) == []
    images, draws = torch.rand(4, 3, 32, 32), torch.rand(4, DRAWS)
    before = augmenter(images, draws)
    assert augmenter(images.to("meta"), draws.to("meta")).is_meta
    assert augmenter(images, draws).equal(before)
