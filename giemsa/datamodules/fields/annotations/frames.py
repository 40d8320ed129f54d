"""A picture's two frames: as its pixels are stored, and upright, as its EXIF orientation turns them."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from tifffile import TiffFile

from giemsa.datamodules.fields.annotations.entries import Size
from giemsa.datamodules.images.formats import TIFF_START, UnreadableImage
from giemsa.datamodules.images.sources import Folder, Source
from giemsa.datamodules.images.tiff_files import TiffPicture

STORED, UPRIGHT = "stored", "upright"


@dataclass(frozen=True)
class Frames:
    stored_size: Size
    orientation: int

    @property
    def names(self) -> tuple[str, ...]:
        return (UPRIGHT, STORED) if 2 <= self.orientation <= 8 else (UPRIGHT,)

    def size(self, frame: str) -> Size:
        width, height = self.stored_size
        return (height, width) if frame == UPRIGHT and 5 <= self.orientation <= 8 else (width, height)

    def to_upright(self, corners: np.ndarray, frame: str) -> np.ndarray:
        """Rows of left, top, right and bottom."""
        if frame == UPRIGHT:
            return corners
        left, top, right, bottom = (corners[:, [1, 0, 3, 2]] if self.orientation >= 5 else corners).T
        width, height = self.size(UPRIGHT)
        if self.orientation in (2, 3, 6, 7):
            left, right = width - right, width - left
        if self.orientation in (3, 4, 7, 8):
            top, bottom = height - bottom, height - top
        return np.column_stack([left, top, right, bottom])


def read_frames(source: Source, name: str) -> Frames:
    """From the header. No pixel is decoded."""
    head = source.head(name)
    # A PNG may keep its EXIF after the pixels, where Pillow looks only by decoding them.
    content = source.read(name) if head.startswith(b"\x89PNG") or not isinstance(source, Folder) else b""
    file: Path | io.BytesIO = source.root / name if isinstance(source, Folder) else io.BytesIO(content)
    try:
        if TIFF_START.match(head):
            with TiffFile(file) as tiff:
                picture = TiffPicture(tiff)
                return Frames(picture.size, picture.orientation)
        with Image.open(file) as image:
            may_have_exif = image.format != "PNG" or any(mark in content for mark in (b"eXIf", b"Raw profile", b":xmp"))
            return Frames(image.size, int(image.getexif().get(ExifTags.Base.Orientation, 1)) if may_have_exif else 1)
    except UnreadableImage:
        raise
    except Exception as error:  # A damaged header can raise any error.
        raise UnreadableImage("damaged, or in a format that is not read") from error
