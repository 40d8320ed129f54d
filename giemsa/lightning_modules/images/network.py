"""The network: normalisation, a backbone, and the study's head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from giemsa.errors import UserError
from giemsa.lightning_modules.images.pooling import Pooling, set_pooling
from giemsa.runtime import hardware
from giemsa.runtime.modes import evaluating

HEAD_WIDTH = 1024


class Network(nn.Module):
    """From images on 0..1 to logits, N x classes. Two classes share one output, and the first logit is 0."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        normalisation: tuple[Sequence[float], Sequence[float]],
        image_size: int,
        n_classes: int,
        dropout: float,
        pooling: Pooling = "average",
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(normalisation[0]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(normalisation[1]).view(1, 3, 1, 1))
        self.backbone = backbone.to(memory_format=torch.channels_last)
        self.head = nn.Sequential(
            nn.Linear(_feature_width(backbone, image_size), HEAD_WIDTH),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(HEAD_WIDTH, 1 if n_classes == 2 else n_classes),
        )
        set_pooling(backbone, pooling, image_size)

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.backbone(self.normalised(images)))

    def normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def embed(self, pooled: Tensor) -> Tensor:
        return self.head[1](self.head[0](pooled))

    def classify(self, pooled: Tensor) -> Tensor:
        hidden = self.head[2](self.embed(pooled))
        # In bf16 a logit has two or three digits, which would tie cells that differ.
        with hardware.autocast(hidden.device, None):
            logits = self.head[3](hidden.float())
        return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits


def _feature_width(backbone: nn.Module, image_size: int) -> int:
    """Measured, since what timm declares differs by family and ignores dropped layers."""
    try:
        with torch.no_grad(), evaluating(backbone):
            return int(backbone(torch.zeros(1, 3, image_size, image_size)).shape[1])
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"The backbone cannot take {image_size} px images: {error}. "
            "Change --model.image_size or --model.drop_layers."
        ) from error
