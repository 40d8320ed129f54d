"""The one place where image files become pixels."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, ImageOps
from tifffile import TiffFile

from giemsa.datamodules.images.bit_depth import to_8_bits
from giemsa.datamodules.images.formats import FORMAT_NAMES, MAX_PIXELS, TIFF_START, TooLarge, UnreadableImage
from giemsa.datamodules.images.tiff_files import TiffPicture

MAX_FILE_BYTES = 512 * 2**20
pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Older builds of Pillow lack AVIF.
_FORMATS = [
    name
    for name in ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "AVIF", "HEIF", "PPM")
    if name in Image.registered_extensions().values()
]
PNG_DEPTH_OFFSET = 24
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"

# Pillow warns below our own limit, and its filter cannot be scoped safely in reading threads.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def check_header(content: bytes) -> None:
    """Refuse what the header alone shows to be no picture, a stack or too large."""
    with naming_damage():
        if TIFF_START.match(content):
            TiffPicture(TiffFile(io.BytesIO(content)))
        else:
            _open(content)


def decode(content: bytes, reduction: float = 1) -> Image.Image:
    """The upright 8-bit RGB picture. A JPEG may come reduced by up to `reduction`, which is quicker."""
    with naming_damage():
        if TIFF_START.match(content):
            return to_rgb(_decode_tiff(content))
        try:
            return to_rgb(_decode_other(content, reduction))
        except OSError:
            if content.startswith(_JPEG_START) and (whole := _with_end_marker(content, reduction)):
                return to_rgb(whole)
            raise


def to_rgb(image: Image.Image) -> Image.Image:
    """Transparent parts turn black, like the surround of a cut-out cell."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def resized(image: Image.Image, size: int) -> np.ndarray:
    """The whole picture as a square. Nothing is cropped, since parasites often sit at a cell's edge."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


@contextmanager
def naming_damage() -> Iterator[None]:
    try:
        yield
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # Each codec has errors of its own, and a damaged header can raise any.
        raise UnreadableImage(f"damaged: {error}") from error


def _open(content: bytes) -> ImageFile.ImageFile:
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise TooLarge from error
    except (OSError, ValueError) as error:
        raise UnreadableImage(f"not a {FORMAT_NAMES} image" if content else "empty") from error
    if image.width * image.height > MAX_PIXELS:
        raise TooLarge
    # A camera's further frames are thumbnails, depth maps and the rest of a burst.
    if image.format not in ("TIFF", "MPO", "HEIF") and (frames := getattr(image, "n_frames", 1)) > 1:
        raise UnreadableImage(f"an animation of {frames} frames; save the one to use as a file of its own")
    return image


def _decode_tiff(content: bytes) -> Image.Image:
    with TiffFile(io.BytesIO(content)) as file:
        picture = TiffPicture(file)
        if picture.is_ordinary:
            # Pillow knows more colour spaces, and tifffile more compressions.
            with suppress(UnreadableImage, OSError, ValueError):
                return ImageOps.exif_transpose(_open(content))
        return _upright(picture.read(), picture.orientation)


def _decode_other(content: bytes, reduction: float) -> Image.Image:
    image = _open(content)
    if reduction >= 2:
        image.draft(None, (math.ceil(image.width / reduction), math.ceil(image.height / reduction)))
    # Pillow would keep only the high byte of deep colour, which is nearly empty for a 12-bit camera.
    if image.format == "PNG" and content[PNG_DEPTH_OFFSET] == 16:
        values = np.atleast_3d(imagecodecs.png_decode(content))
    elif content.startswith(b"P6") and image.tile[0].args == ("RGB", 65535):
        shape = (image.height, image.width, 3)
        values = np.ndarray(shape, ">u2", content, image.tile[0].offset).astype(np.uint16)
    elif image.mode.startswith(("I", "F")):
        values = np.atleast_3d(image)  # type: ignore[call-overload]
    else:
        # In place, or a picture that is upright already would be copied.
        ImageOps.exif_transpose(image, in_place=True)
        return image
    colour_and_alpha = np.split(values, [3 if values.shape[2] >= 3 else 1], axis=2)
    pixels = np.dstack([to_8_bits(part) for part in colour_and_alpha if part.size])
    return _upright(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))


def _with_end_marker(jpeg: bytes, reduction: float) -> Image.Image | None:
    """None if pixels may be missing too. Bytes before the marker then change the picture, or it ends in grey."""
    ended, padded = (_decode_other(jpeg + padding + _JPEG_END, reduction) for padding in (b"", b"\x55" * 4096))
    is_whole = ended.tobytes() == padded.tobytes() and ended.getpixel((-1, -1)) != (128, 128, 128)
    # A progressive one may lack whole passes, which nothing shows.
    return ended if is_whole and not ended.info.get("progressive") else None


def _upright(pixels: np.ndarray, orientation: int) -> Image.Image:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(image)
