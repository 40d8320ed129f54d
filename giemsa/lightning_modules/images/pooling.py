"""How a backbone's map of features becomes one vector for the whole image."""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor, nn

from giemsa.errors import UserError
from giemsa.runtime.modes import evaluating

Pooling = Literal["average", "max"]


class GlobalMax(nn.Module):
    """Each feature's strongest response, which does not fade as the picture around a finding grows."""

    def __init__(self, axes: tuple[int, ...], keeps_axes: bool) -> None:
        super().__init__()
        self.axes, self.keeps_axes = axes, keeps_axes

    def forward(self, features: Tensor) -> Tensor:
        # Not AdaptiveMaxPool2d, whose backward pass on a GPU is not deterministic.
        return features.amax(self.axes, keepdim=self.keeps_axes)


def set_pooling(backbone: nn.Module, pooling: Pooling, image_size: int) -> None:
    """`average` leaves the backbone's own pooling, which in a ViT is the class token."""
    if pooling == "max":
        _pool_by_maximum(backbone, image_size)
    elif pooling != "average":
        raise UserError(f"--model.pooling is average or max, not '{pooling}'.")


def require_trained_with(pooling: Pooling, hyperparameters: Mapping[str, object]) -> None:
    """Weights load under either pooling, and a checkpoint from before the setting does not name its own."""
    if (trained := hyperparameters.get("pooling", "average")) != pooling:
        raise UserError(
            f"The checkpoint was trained with {trained} pooling, and --model.pooling is {pooling}. "
            f"Set --model.pooling {trained}, or train again in a new --run_dir."
        )


def _pool_by_maximum(backbone: nn.Module, image_size: int) -> None:
    """Replace the average that ends the backbone. No weight is added, and no module is renamed."""
    from timm.layers import SelectAdaptivePool2d

    averages = [module for module in backbone.modules() if isinstance(module, SelectAdaptivePool2d)]
    calls: list[tuple[SelectAdaptivePool2d, Tensor, Tensor]] = []
    hooks = [
        average.pool.register_forward_hook(
            lambda _, inputs, output, owner=average: calls.append((owner, *inputs, output))
        )
        for average in averages
    ]
    try:
        with torch.no_grad(), evaluating(backbone):
            backbone(torch.zeros(1, 3, image_size, image_size, device=next(backbone.parameters()).device))
    finally:
        for hook in hooks:
            hook.remove()
    if not calls or calls[-1][1].dim() != 4:
        raise UserError(
            "--model.pooling max needs a backbone that ends by averaging a map of features, such as a ResNet. "
            "This one does not: a ViT, for example, reads its class token. "
            "Set --model.pooling average, or change --model.backbone."
        )
    average, features, pooled = calls[-1]
    if features.numel() == pooled.numel():
        raise UserError(
            f"At {image_size} px this backbone's last map has one position, so --model.pooling max would change "
            "nothing. Raise --model.image_size, leave stages out with --model.drop_layers, "
            "or set --model.pooling average."
        )
    if not isinstance(average.pool, GlobalMax):
        # timm names the axes only where they may be other than the last two, as in Swin.
        average.add_module("pool", GlobalMax(tuple(getattr(average.pool, "dim", (2, 3))), pooled.dim() == 4))
