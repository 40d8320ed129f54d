"""The interface of an attribution method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from giemsa.runtime import hardware
from giemsa.runtime.modes import forward_only

# A fraction of the image's side: wide enough to wipe out a parasite.
BLUR_SIGMA = 0.1
_PIXELS_AT_ONCE = 64 * 96 * 96


class Subject(nn.Module):
    """A frozen model under explanation. Called on images (N x 3 x H x W, 0..1), it gives calibrated logits."""

    def __init__(
        self,
        network: nn.Module,
        scale: float = 1.0,
        shift: float = 0.0,
        background: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.network = network.eval().requires_grad_(False)
        self.scale, self.shift, self.background, self.dtype = scale, shift, background, dtype

    def forward(self, images: Tensor) -> Tensor:
        with hardware.autocast(images.device, self.dtype):
            logits = self.network(images).float() * self.scale
        return torch.cat([logits[:, :-1], logits[:, -1:] + self.shift], dim=1)

    def log_odds(self, images: Tensor, target: int) -> Tensor:
        """Of the class against the rest. Unlike a probability, it does not saturate."""
        logits = self(images)
        return logits[:, target] - torch.cat([logits[:, :target], logits[:, target + 1 :]], dim=1).logsumexp(dim=1)

    def probability_with(self, image: Tensor, baseline: Tensor, kept: Tensor, parts: Tensor, target: int) -> np.ndarray:
        """For each row of `kept`, the probability with only those `parts` (H x W indices) left off `baseline`."""
        # Hiding a black surround in black changes nothing, and few parts allow few mixtures: each is scored once.
        matters = torch.zeros(kept.shape[1], dtype=torch.bool)
        matters[parts[(image != baseline).any(dim=0)].cpu()] = True
        mixtures, mixture_of = (kept & matters).unique(dim=0, return_inverse=True)
        probabilities = []
        with forward_only(image.device):
            for rows in mixtures.to(image.device).split(batch_size_for(image)):
                mixed = torch.where(rows[:, parts].unsqueeze(1), image, baseline)
                probabilities.append(self(mixed).softmax(dim=1)[:, target])
        return torch.cat(probabilities).cpu()[mixture_of].numpy()


@dataclass
class Attribution:
    """`map` is H x W, and larger where a pixel speaks more for the explained class."""

    map: np.ndarray
    signed: bool = True
    # The method's own output, where `map` is a summary of it; 3 x H x W for gradients.
    raw: np.ndarray | None = None
    # Pixels to outline in the picture.
    outline: np.ndarray | None = None
    # R² of a surrogate model.
    fit: float | None = None

    @property
    def blank(self) -> bool:
        return not np.ptp(self.map) > 1e-12


class Method(ABC):
    """Subclass it, and list the class under `explanations.methods`. `name` keys its files and figures."""

    name: str
    title: str
    needs_background = False

    @abstractmethod
    def attribute(self, subject: Subject, image: Tensor, target: int, seed: int) -> Attribution:
        """Explain class `target` for one image (3 x H x W, 0..1). The same seed gives the same map."""

    def check(self, network: nn.Module, image_size: int) -> None:  # noqa: B027
        """Refuse, before training, settings that cannot work on this network."""


def blurred(image: Tensor) -> Tensor:
    sigma = BLUR_SIGMA * image.shape[-1]
    return torch.from_numpy(gaussian_filter(image.cpu().numpy(), (0, sigma, sigma))).to(image.device)


def batch_size_for(image: Tensor) -> int:
    pixels = _PIXELS_AT_ONCE * (8 if image.is_cuda else 1)
    return max(1, pixels // image[0].numel())
