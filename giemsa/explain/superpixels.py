"""LIME for images: `lime` fits the surrogate, and the perturbed images are built in batches on the device."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from giemsa.explain.method import Attribution, Method, Subject, blurred


class Lime(Method):
    """A linear model of the prediction over hidden superpixels.

    Args:
        samples: Perturbed images.
        superpixels: About how many; 64 makes each the size of a parasite. With null, `lime`'s own quickshift
            segmentation, which gives a cell only a handful.
        hide: What a hidden superpixel shows: the `blurred` image, or `black`.
        top: How many of the most supporting superpixels are outlined.
        floor: Leave out of the outline those weaker than this share of the strongest, which are mostly noise.
    """

    name, title = "lime", "LIME"

    def __init__(
        self,
        samples: int = 400,
        superpixels: int | None = 64,
        hide: Literal["blurred", "black"] = "blurred",
        top: int = 5,
        floor: float = 0.1,
    ) -> None:
        self.samples, self.superpixels, self.hide, self.top, self.floor = samples, superpixels, hide, top, floor

    def segments(self, image: Tensor) -> np.ndarray:
        from skimage.segmentation import quickshift, slic

        # On the CPU first, since MPS has no float64.
        pixels = image.cpu().permute(1, 2, 0).double().numpy()
        if self.superpixels is None:
            labels = quickshift(pixels, kernel_size=4, max_dist=200, ratio=0.2, rng=0)
        else:
            labels = slic(pixels, n_segments=self.superpixels, compactness=20)
        return np.unique(labels, return_inverse=True)[1].reshape(labels.shape)

    def attribute(self, subject: Subject, image: Tensor, target: int, seed: int) -> Attribution:
        from lime.lime_image import LimeImageExplainer

        segments = self.segments(image)
        count = int(segments.max()) + 1
        # A new explainer for each image: a shared one would make a map depend on those before it.
        explainer = LimeImageExplainer(random_state=seed, feature_selection="none")
        kept = explainer.random_state.randint(0, 2, (self.samples, count))
        kept[0] = 1
        baseline = blurred(image) if self.hide == "blurred" else torch.zeros_like(image)
        parts = torch.from_numpy(segments).to(image.device)
        probability = subject.probability_with(image, baseline, torch.from_numpy(kept == 1), parts, target)
        cosine_distances = 1 - np.sqrt(kept.mean(axis=1))
        _, ranked, fit, _ = explainer.base.explain_instance_with_data(
            kept, probability[:, None].astype(float), cosine_distances, 0, count, feature_selection="none"
        )
        weights = np.array([weight for _, weight in sorted(ranked)], dtype=np.float32)
        top = [segment for segment, weight in ranked if weight > max(0, self.floor * weights.max())][: self.top]
        return Attribution(weights[segments], outline=np.isin(segments, top), fit=float(fit))
