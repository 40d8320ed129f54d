import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from giemsa.datamodules.image_files import UnreadableImage, check_header, decode, resized
from giemsa.datamodules.images.formats import FileKind, kind_by_content, kind_by_name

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


def smear():
    """A lit field with a few stained cells, whose white is not reached."""
    y, x = np.mgrid[:48, :64]
    cells = sum(np.hypot(x - across, y - down) < 7 for across, down in [(12, 10), (40, 16), (24, 36)])
    noise = np.random.default_rng(1).integers(-3, 4, (48, 64, 3))
    return (np.where(cells[..., None], (170, 90, 140), (215, 195, 180)) + noise).astype(np.uint8)


SMEAR = smear()
PLANES = np.moveaxis(SMEAR, 2, 0)
GREY_SMEAR = SMEAR[..., 1]


def deep(pixels, bits):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)


def tiff(*pages, file_options=None, **options):
    """A page is an array, or an array with options of its own."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer, **(file_options or {})) as file:
        for page in pages:
            values, own = page if isinstance(page, tuple) else (page, {})
            file.write(values, **options, **own)
    return buffer.getvalue()


def ome(values, **metadata):
    return tiff(values, file_options={"ome": True}, photometric="minisblack", metadata=metadata)


def imagej(values, **metadata):
    return tiff(values, file_options={"imagej": True}, metadata=metadata)


def assert_shows(content, twin):
    check_header(content)
    picture = np.asarray(decode(content)).astype(int)
    assert picture.shape[:2] == twin.shape[:2]
    assert np.abs(picture - np.atleast_3d(twin)).max() <= 1


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("twin", [SMEAR, GREY_SMEAR], ids=["colour", "grey"])
@pytest.mark.parametrize("write", [tiff, imagecodecs.png_encode])
def test_deep_files_show_their_8_bit_twin(bits, twin, write):
    assert_shows(write(deep(twin, bits)), twin)
    assert np.array_equal(decode(write(twin.astype(np.uint16) << bits - 8)), Image.fromarray(twin).convert("RGB"))


@pytest.mark.parametrize("twin", [SMEAR, GREY_SMEAR], ids=["colour", "grey"])
@pytest.mark.parametrize("hot", [np.s_[5, 7], np.s_[::9, ::7], np.s_[:, 20]], ids=["one", "many", "column"])
def test_hot_pixels_turn_white_and_darken_nothing(twin, hot):
    values, expected = deep(twin, 12), twin.copy()
    values[hot], expected[hot] = 65535, 255
    assert_shows(tiff(values), expected)


TINTS = [np.outer(np.eye(3)[channel], np.arange(256)).astype(np.uint8) for channel in (2, 1, 0)]
THUMBNAIL = SMEAR[::4, ::4]
COLOUR_TIFFS = {
    "planar": tiff(deep(PLANES, 16), photometric="rgb", planarconfig="separate"),
    "planar 8-bit": tiff(PLANES, photometric="rgb", planarconfig="separate"),
    "samples called grey": tiff(deep(SMEAR, 16), photometric="minisblack", planarconfig="contig"),
    "8-bit samples called grey": tiff(SMEAR, photometric="minisblack", planarconfig="contig"),
    "pages": tiff(PLANES, photometric="minisblack", metadata=None),
    "pages written one by one": tiff(*deep(PLANES, 12)),
    "ome": ome(deep(PLANES, 12), axes="CYX"),
    "ome named": ome(PLANES[[1, 2, 0]], axes="CYX", Channel={"Name": ["Green", "Blue", "Red"]}),
    "ome tinted": ome(PLANES[::-1], axes="CYX", Channel={"Color": [65535, 16711935, -16776961]}),
    "imagej": imagej(deep(PLANES, 12), axes="CYX"),
    "imagej tinted": imagej(PLANES[::-1], axes="CYX", LUTs=TINTS),
    "lzw": tiff(deep(SMEAR, 12), compression="lzw", predictor=True),
    "zstd tiles": tiff(deep(SMEAR, 14), compression="zstd", tile=(16, 16)),
    "jpeg 2000": tiff(SMEAR, compression="jpeg2000", compressionargs={"reversible": True}),
    "big-endian bigtiff": tiff(deep(SMEAR, 12), file_options={"bigtiff": True, "byteorder": ">"}),
    "float": tiff(SMEAR.astype(np.float32) / 255, photometric="rgb"),
    "turned": tiff(np.rot90(deep(SMEAR, 12)), extratags=[(274, "H", 1, 6)]),
    "thumbnail first": tiff((THUMBNAIL, {"subfiletype": 1}), SMEAR, metadata=None),
    "unmarked thumbnail": tiff(deep(SMEAR, 12), THUMBNAIL),
    "pyramid": tiff((SMEAR, {"subifds": 1}), (SMEAR[::2, ::2], {"subfiletype": 1}), file_options={"ome": True}),
}


@pytest.mark.parametrize("layout", COLOUR_TIFFS)
def test_colour_tiffs_show_their_8_bit_twin(layout):
    assert_shows(COLOUR_TIFFS[layout], SMEAR)


def test_other_deep_files():
    assert_shows(tiff(4095 - deep(GREY_SMEAR, 12), photometric="miniswhite"), GREY_SMEAR)
    assert_shows(tiff(255 - GREY_SMEAR, photometric="miniswhite"), GREY_SMEAR)
    assert_shows(b"P6 64 48 65535\n" + deep(SMEAR, 12).astype(">u2").tobytes(), SMEAR)


def test_a_dark_picture_keeps_the_depth_that_its_file_declares():
    assert_shows(ome(deep(PLANES // 5, 12), axes="CYX", SignificantBits=12), SMEAR // 5)


@pytest.mark.parametrize("white", [1, 257])
def test_tiff_palettes(white):
    colours = np.random.default_rng(0).integers(0, 256, (3, 256), dtype=np.uint16)
    assert_shows(tiff(GREY_SMEAR, photometric="palette", colormap=colours * white), colours.T[GREY_SMEAR])


@pytest.mark.parametrize("write", [tiff, imagecodecs.png_encode])
def test_deep_alpha_does_not_set_the_depth(write):
    opaque = GREY_SMEAR < 128
    assert_shows(write(np.dstack([deep(SMEAR, 12), opaque * np.uint16(65535)])), SMEAR * opaque[..., None])


def animation(kind):
    return encoded(Image.fromarray(SMEAR), kind, save_all=True, append_images=[Image.fromarray(255 - SMEAR)])


FOCAL_PLANES = np.array([GREY_SMEAR, GREY_SMEAR + 1, GREY_SMEAR - 1])
STACKS = {
    "ome z": (ome(PLANES, axes="ZYX"), "z-stack of 3"),
    "imagej time": (imagej(PLANES, axes="TYX"), "time series of 3"),
    "channels in z": (ome(np.array([PLANES] * 2), axes="ZCYX"), "z-stack of 2"),
    "unnamed focal planes": (tiff(FOCAL_PLANES, photometric="minisblack"), "stack of 3"),
    "colour pages": (animation("TIFF"), "stack of 2"),
    "two sizes": (tiff(SMEAR, SMEAR[:40, :40]), "stack of 2"),
    "five channels": (ome(PLANES[[0, 1, 2, 0, 1]], axes="CYX"), "5 channels"),
    "cut ome": (COLOUR_TIFFS["ome"][:9000], "damaged"),
    "cut imagej": (COLOUR_TIFFS["imagej"][:9000], "damaged"),
    "cut pages": (COLOUR_TIFFS["pages"][:5000], "damaged"),
    "cut deep png": (imagecodecs.png_encode(deep(SMEAR, 12))[:2000], "damaged"),
    **{kind: (animation(kind), "animation of 2") for kind in ("GIF", "PNG", "WEBP")},
}


@pytest.mark.parametrize("kind", STACKS)
def test_what_is_not_one_whole_picture_is_refused(kind):
    content, message = STACKS[kind]
    with pytest.raises(UnreadableImage, match=message):
        decode(content)


def test_a_phones_jpeg_with_a_second_frame_is_read():
    assert np.abs(np.asarray(decode(animation("MPO"))).astype(int) - SMEAR).mean() < 5


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_an_iphones_heic_is_read_upright(orientation):
    ramp = np.linspace(0, 255, 96 * 64).reshape(64, 96)
    stored = Image.fromarray(np.dstack([ramp, np.tile(np.linspace(0, 255, 96), (64, 1)), 0 * ramp]).astype(np.uint8))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(content := io.BytesIO(), "HEIF", quality=95, exif=exif.tobytes())
    upright = np.rot90(np.asarray(stored, float), {1: 0, 3: 2, 6: -1, 8: 1}[orientation])
    assert np.abs(np.asarray(decode(content.getvalue())) - upright).mean() < 2
    assert kind_by_content("IMG_1", content.getvalue()) is kind_by_name("IMG_1.HEIC") is FileKind.PICTURE


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(options):
    noise = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    Image.fromarray(noise).save(content := io.BytesIO(), "JPEG", **options)
    whole = content.getvalue()
    assert options.get("progressive") or decode(whole[:-2]).tobytes() == Image.open(content).tobytes()
    for length in range(700, len(whole) - 8, 7):
        with pytest.raises(UnreadableImage, match="damaged"):
            decode(whole[:length])
