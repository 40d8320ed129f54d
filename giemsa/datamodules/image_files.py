"""The one place where image files become pixels."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 512 * 2**20
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")

# Pillow warns below our own limit, and its filter cannot be scoped safely in reading threads.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(Exception):
    """Its message says what is wrong with the file."""


def open_image(content: bytes) -> Image.Image:
    """Read the header only, which is enough to refuse an oversized image."""
    too_large = UnreadableImage(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError) as error:
        raise UnreadableImage("not a PNG, JPEG, TIFF or BMP image" if content else "empty") from error
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def decode(content: bytes) -> Image.Image:
    """The upright 8-bit RGB picture. Transparent parts turn black, like the surround of a cut-out cell."""
    image = open_image(content)
    try:
        image = ImageOps.exif_transpose(image)
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImage(f"damaged: {error}") from error
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("RGB")


def resized(image: Image.Image, size: int) -> np.ndarray:
    """The whole picture as a square. Nothing is cropped, since parasites often sit at a cell's edge."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    # Microscope cameras store 12 bits in 16-bit files; a true 16-bit smear is never that dark.
    whites = (1, 255, 4095, 65535) if values.dtype.kind == "f" else (255, 4095, 65535)
    white = next((white for white in whites if values.max() <= white), None)
    if white is None or values.min() < 0:
        raise UnreadableImage("its values lie outside 0 to 65535")
    return np.rint(values * np.float32(255 / white)).astype(np.uint8)
