"""Methods that add gradients up along a path from a baseline to the image."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from giemsa.explain.method import Attribution, Method, Subject, batch_size_for, blurred


class Shap(Method):
    """Expected gradients, with 50 images of training patients as the background.

    Args:
        samples: Draws of a background image and a point on the way from it.
        smoothing: Blur of the map, as a fraction of the image's side. The raw values are saved as they are.
    """

    name, title = "shap", "SHAP"
    needs_background = True

    def __init__(self, samples: int = 96, smoothing: float = 0.05) -> None:
        self.samples, self.smoothing = samples, smoothing

    def attribute(self, subject: Subject, image: Tensor, target: int, seed: int) -> Attribution:
        from captum.attr import GradientShap

        assert subject.background is not None
        explainer, background = GradientShap(subject.log_odds), subject.background.to(image.device)
        total, at_once = torch.zeros_like(image), max(1, batch_size_for(image) // 2)
        # Captum draws from NumPy's global generator.
        state = np.random.get_state()
        np.random.seed(seed)
        try:
            for start in range(0, self.samples, at_once):
                count = min(at_once, self.samples - start)
                mean = explainer.attribute(image[None], background, n_samples=count, additional_forward_args=target)
                total += mean[0].detach() * count
        finally:
            np.random.set_state(state)
        return _summed(total / self.samples, self.smoothing)


class IntegratedGradients(Method):
    """Gradients along the straight path from the blurred image.

    Args:
        steps: Points on the path.
        smoothing: Blur of the map, as a fraction of the image's side.
    """

    name, title = "integrated_gradients", "Integrated Gradients"

    def __init__(self, steps: int = 32, smoothing: float = 0.03) -> None:
        self.steps, self.smoothing = steps, smoothing

    def attribute(self, subject: Subject, image: Tensor, target: int, seed: int) -> Attribution:
        from captum import attr

        values = attr.IntegratedGradients(subject.log_odds).attribute(
            image[None],
            blurred(image)[None],
            n_steps=self.steps,
            additional_forward_args=target,
            internal_batch_size=max(1, batch_size_for(image) // 2),
        )
        return _summed(values[0], self.smoothing)


def _summed(values: Tensor, smoothing: float) -> Attribution:
    raw = values.detach().float().cpu().numpy()
    return Attribution(gaussian_filter(raw.sum(axis=0), smoothing * raw.shape[-1]), raw=raw)
