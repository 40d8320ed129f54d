"""The review in a report: a picture of each doubtful cell beside its LayerCAM, and the reader's verdict on it."""

import copy
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from giemsa.batches import to_images
from giemsa.errors import UserError
from giemsa.explain import LayerCam, Subject
from giemsa.fields.classifier import healthy_class
from giemsa.lightning_modules.images.model import ImageModel
from giemsa.report.page import picture_uri

SIDE = 192
# Past this, a page links to the pictures in its run folder.
_EMBEDDED_BYTES = 12_000_000


class ReviewPictures:
    def __init__(self, classifier: ImageModel) -> None:
        # On the CPU, where one image at a time is quick, and any accelerator's model can be explained.
        self._subject = Subject(copy.deepcopy(classifier.network).cpu(), classifier.decision.scale)
        self._method: LayerCam | None = LayerCam()
        self._ill = [
            index for index, name in enumerate(classifier.classes) if name != healthy_class(classifier.classes)
        ]
        try:
            LayerCam().check(self._subject.network, classifier.image_size)
        except UserError:  # This backbone has no layer with a map.
            self._method = None

    def draw(self, close_up: Image.Image, crop: np.ndarray, explained: int | None = None) -> bytes:
        """A JPEG of the cell, and beside it what speaks for the class `explained` in the classifier's own crop.

        By default that is the likeliest class of infection, even if the cell is called healthy.
        """
        from giemsa.report.pictures import overlay

        picture = Image.new("RGB", (2 * SIDE, SIDE))
        picture.paste(close_up.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
        seen = Image.fromarray(crop).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        if self._method is not None:
            images = to_images(crop[None])
            target = self._suspected_class(images) if explained is None else explained
            attribution = self._method.attribute(self._subject, images[0], target, seed=0)
            seen = overlay(seen, attribution, "viridis", 0.45)
        picture.paste(seen, (SIDE, 0))
        picture.save(content := io.BytesIO(), "JPEG", quality=88, subsampling=0)
        return content.getvalue()

    def _suspected_class(self, images: Tensor) -> int:
        if len(self._ill) == 1:
            return self._ill[0]
        return self._ill[int(self._subject.network(images)[0, self._ill].argmax())]


@dataclass
class PictureBudget:
    """Gives each picture's address: embedded while the page is small enough to send, and then its file."""

    root: Path
    left: int = _EMBEDDED_BYTES
    linked: int = 0

    def address_of(self, name: str) -> str:
        if not (name and (self.root / name).exists()):
            return ""
        self.left -= (self.root / name).stat().st_size * 4 // 3
        self.linked += self.left < 0
        return name if self.left < 0 else picture_uri(self.root / name)
