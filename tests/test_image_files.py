import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from giemsa.datamodules.image_files import UnreadableImage, decode, resized

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def png_claiming(width, height):
    content = bytearray(encoded(Image.new("L", (1, 1))))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


@given(st.integers(0, 1000), st.sampled_from(["PNG", "TIFF", "BMP"]))
def test_lossless_formats_give_the_same_pixels(seed, kind):
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 256, (*random.integers(1, 40, 2), 3), dtype=np.uint8)
    assert np.array_equal(decode(encoded(Image.fromarray(pixels), kind)), pixels)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (GREY, "PNG"),
        (GREY.astype(np.uint16) * 257, "PNG"),
        (GREY.astype(np.uint16) * 257, "TIFF"),
        (np.rint(GREY / 255 * 4095).astype(np.uint16), "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_grey_of_any_depth(values, kind):
    assert np.array_equal(decode(encoded(Image.fromarray(values), kind)), np.dstack([GREY] * 3))


def test_palette():
    image = Image.fromarray(COLOUR).quantize(16)
    expected = np.array(image.getpalette()).reshape(-1, 3)[np.asarray(image)]
    assert np.array_equal(decode(encoded(image)), expected)


def test_transparent_pixels_are_black_whatever_they_hide():
    alpha = np.where(GREY > 128, 255, 0).astype(np.uint8)
    assert np.array_equal(decode(encoded(Image.fromarray(np.dstack([COLOUR, alpha])))), COLOUR * (alpha > 0)[..., None])


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_exif_rotation(kind):
    upright = np.zeros((16, 32, 3), dtype=np.uint8)
    upright[:8, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    image = decode(encoded(Image.fromarray(np.rot90(upright)), kind, exif=exif))
    assert np.abs(np.asarray(image).astype(int) - upright).max() < 10


def test_resizing_keeps_the_edge():
    pixels = np.zeros((40, 100, 3), dtype=np.uint8)
    pixels[:, :4] = 255
    assert resized(Image.fromarray(pixels), 32)[:, 0].min() > 200


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<html>", "not a PNG"),
        (encoded(Image.fromarray(COLOUR))[:200], "damaged"),
        (png_claiming(12_000, 12_000), "megapixels"),
        (png_claiming(100_000, 100_000), "megapixels"),
    ],
    ids=["empty", "text", "truncated", "large", "huge"],
)
def test_bad_files_say_what_is_wrong(content, message):
    with pytest.raises(UnreadableImage, match=message):
        decode(content)
