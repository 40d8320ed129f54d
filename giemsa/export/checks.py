"""What an export must pass before it is written."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image

from giemsa.batches import to_images
from giemsa.datamodules.image_files import resized
from giemsa.errors import UserError
from giemsa.explain import Subject

TOLERANCE_AT_SIZE = 0.001
TOLERANCE_RESIZED = 0.02
MAX_INT8_LOSS = 0.005


def require_agreement(
    run: Callable[[np.ndarray], np.ndarray], subject: Subject, pixels: np.ndarray
) -> dict[str, float]:
    """The largest differences from the checkpoint's probabilities, at batch 1 and 7."""
    size = pixels.shape[1]
    # The least settled images, since a probability near 0 or 1 would hide a difference.
    with torch.no_grad():
        confidence = torch.cat([subject(to_images(image[None])).softmax(dim=1).amax(dim=1) for image in pixels])
    pixels = pixels[np.resize(confidence.argsort().numpy(), 7)]
    larger = np.stack(
        [np.asarray(Image.fromarray(image).resize((size * 3 // 2 + 1, size * 4 // 3))) for image in pixels]
    )
    gaps = {}
    for name, images, tolerance in (
        ("at its own size", pixels, TOLERANCE_AT_SIZE),
        ("resized", larger, TOLERANCE_RESIZED),
    ):
        with torch.no_grad():
            prepared = np.stack([resized(Image.fromarray(image), size) for image in images])
            expected = subject(to_images(prepared)).softmax(dim=1).numpy()
        gaps[name] = float(max(np.abs(run(images[:count]) - expected[:count]).max() for count in (1, 7)))
        if not gaps[name] <= tolerance:
            raise UserError(
                f"Nothing was written: on images {name}, the export differs from the checkpoint by {gaps[name]:.3g}, "
                f"and the limit is {tolerance}. This backbone does not export faithfully."
            )
    return gaps


def require_little_loss(labels: np.ndarray, fp32_calls: np.ndarray, int8_calls: np.ndarray) -> dict[str, float]:
    """The largest loss, over the classes, of sensitivity and of specificity."""
    classes = np.unique(labels)[-1:] if len(np.unique(labels)) == 2 else np.unique(labels)
    losses = {}
    for name, among in (("sensitivity", True), ("specificity", False)):
        rates = [
            [((calls == index) == among)[(labels == index) == among].mean() for calls in (fp32_calls, int8_calls)]
            for index in classes
        ]
        losses[name] = float(max(before - after for before, after in rates))
        if losses[name] > MAX_INT8_LOSS + 1e-12:
            raise UserError(
                f"Nothing was written: int8 loses {100 * losses[name]:.2f} points of validation {name}, and the limit "
                f"is {100 * MAX_INT8_LOSS}. Export without --int8."
            )
    return losses
