"""Refusing an image size at which a backbone's patches or strides stop short of the picture's edge."""

from bisect import bisect_left
from collections.abc import Callable

import torch
from torch import nn

from giemsa.errors import UserError
from giemsa.runtime.modes import evaluating

# Unpadded convolutions, as in Inception and Xception, lose a few lines at most sizes, even at the study's 224 px.
_TOLERATED_SHARE_OF_LINES = 0.025
_SIZES_TRIED = 32


def require_full_coverage(backbone: nn.Module, image_size: int, create: Callable[[int], nn.Module]) -> None:
    """`create` builds the same backbone for another size, so that the sizes on offer are known to work."""
    stem = next((module for module in backbone.modules() if isinstance(module, nn.Conv2d)), None)
    cuts_patches = stem is not None and stem.kernel_size == stem.stride
    if _sees(backbone, image_size, 1 if cuts_patches else 1 + int(_TOLERATED_SHARE_OF_LINES * image_size)):
        return
    seen = image_size - bisect_left(range(image_size), True, key=lambda n: _sees(backbone, image_size, n + 1))
    step = stem.stride[0] if stem else 1

    def fits(size: int) -> bool:
        try:
            return size >= 16 and _sees(create(size), size, 1)
        except (RuntimeError, AssertionError):
            return False

    directions = (range(seen, 0, -step), range(seen + step, 2**31, step)) if seen else ()
    nearest = [size for sizes in directions if (size := next(filter(fits, sizes[:_SIZES_TRIED]), None))]
    advice = " or ".join(map(str, nearest)) if nearest else "to another size, or change --model.drop_layers"
    raise UserError(
        f"At {image_size} px this backbone never sees {1 - (seen / image_size) ** 2:.0%} of each image, along the "
        f"right and lower edges, where a parasite may lie. Set --model.image_size {advice}."
    )


def _sees(backbone: nn.Module, size: int, last_lines: int) -> bool:
    """Whether any of the last lines reaches the features. A NaN spreads whatever the weights are."""
    image = torch.zeros(1, 3, size, size)
    image[:, :, -last_lines:] = torch.nan
    with torch.no_grad(), evaluating(backbone):
        return bool(backbone(image).isnan().any())
