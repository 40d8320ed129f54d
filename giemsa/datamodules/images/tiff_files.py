"""Finding the one picture in a microscope's TIFF, among channels, thumbnails and pyramid levels."""

import logging
import re
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from giemsa.datamodules.images.bit_depth import to_8_bits
from giemsa.datamodules.images.formats import MAX_PIXELS, TooLarge, UnreadableImage

_STACK_NAMES = {"Z": "a z-stack", "T": "a time series"}
_UNNAMED_AXES = "IQ"
_COLOUR_NAMES = ("red", "green", "blue")

# Damage is reported by us, with the file's name.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class TiffPicture:
    """Made from the headers alone, which are enough to refuse stacks and oversized pictures."""

    def __init__(self, file: TiffFile) -> None:
        self._file = file
        self._ome = file.ome_metadata or ""
        if len(set(re.findall(r'<(?:\w+:)?UUID[^>]*FileName="([^"]*)"', self._ome))) > 1:
            raise UnreadableImage("one part of an OME-TIFF that spans several files; save each picture whole")
        self._series = _full_size_series(file)
        self._page = self._series[0].keyframe
        self.size = self._page.imagewidth, self._page.imagelength
        if self._page.imagewidth * self._page.imagelength > MAX_PIXELS:
            raise TooLarge
        self.orientation = int(self._page.tags.valueof("Orientation", 1))
        # What the file holds besides height and width, by tifffile's letter for each axis.
        axes = [("I", len(self._series)), *zip(self._series[0].axes, self._series[0].shape, strict=True)]
        self._axes = [(axis, length) for axis, length in axes if length > 1 and axis not in "YX"]
        self._require_one_picture()

    @property
    def is_ordinary(self) -> bool:
        """Whether it is a first page of 8 bits or fewer, which any program shows rightly."""
        page = self._page
        return (
            page.offset == self._file.pages.first.offset
            and page.bitspersample <= 8
            and all(axis == "S" for axis, _ in self._axes)
            and EXTRASAMPLE.UNSPECIFIED not in page.extrasamples
            and (page.colormap is None or page.colormap.max() > 255)
        )

    def read(self) -> np.ndarray:
        """8-bit height x width x channels: grey or RGB, then alpha if there is any."""
        page = self._page
        values = np.concatenate([_channels_last(series) for series in self._series], axis=2)
        if page.photometric == PHOTOMETRIC.PALETTE and values.shape[2] == 1:
            colours = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
            return colours.T.astype(np.uint8)[values[..., 0]]
        # The JPEG codec turns YCbCr into RGB, and ImageJ gives channels a palette only to tint them.
        is_decoded = page.photometric == PHOTOMETRIC.YCBCR and "JPEG" in page.compression.name
        if page.photometric > PHOTOMETRIC.PALETTE and not is_decoded:
            raise UnreadableImage(f"its colours are {PHOTOMETRIC(page.photometric).name}; save it as RGB")
        n_colours = 3 if values.shape[2] >= 3 else 1
        colour = to_8_bits(values[..., :n_colours], self._declared_bits())
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            colour = 255 - colour
        if n_colours == 3 and page.samplesperpixel == 1:
            if self._axes[0][0] in _UNNAMED_AXES and not _look_like_channels(colour):
                raise _stack_error("a stack", 3)
            colour = colour[..., self._channel_order()]
        # Associated alpha has already darkened the colours, which is all that we would do with it.
        if values.shape[2] > n_colours and EXTRASAMPLE.UNASSALPHA in page.extrasamples:
            return np.dstack([colour, to_8_bits(values[..., n_colours : n_colours + 1])])
        return colour

    def _require_one_picture(self) -> None:
        for axis, length in self._axes:
            if axis not in "SC" and (axis not in _UNNAMED_AXES or length != 3 or len(self._axes) > 1):
                raise _stack_error(_STACK_NAMES.get(axis, "a stack"), length)
        n_channels = int(np.prod([length for _, length in self._axes]))
        has_alpha = bool({EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & set(self._page.extrasamples))
        has_four = self._page.samplesperpixel == 4 and self._page.photometric >= PHOTOMETRIC.RGB
        if n_channels - (has_alpha or has_four) not in (1, 3):
            raise UnreadableImage(f"it has {n_channels} channels; save it as grey or RGB")
        promised = (self._file.imagej_metadata or {}).get("images", 1)
        has_gaps = any(page is None for series in self._series for page in series)
        if promised > n_channels or has_gaps or (n_channels == 1 and _ends_early(self._file)):
            raise UnreadableImage("damaged: some of its pages are missing")

    def _declared_bits(self) -> int:
        if significant := re.search(r'SignificantBits="(\d+)"', self._ome):
            return int(significant[1])
        # Some programs write the brightest pixel here, and not the camera's white.
        white = int(np.max(self._page.tags.valueof("MaxSampleValue", 0)))
        return white.bit_length() if white in (1023, 4095, 16383) else self._page.bitspersample

    def _channel_order(self) -> list[int]:
        """Where red, green and blue are, if the file names or tints its channels."""
        channels = re.findall(r"<(?:\w+:)?Channel\b[^>]*>", self._ome)[:3]
        names = [found[1].lower() for channel in channels if (found := re.search(r'Name="([^"]*)"', channel))]
        tints = [int(found[1]) for channel in channels if (found := re.search(r'Color="(-?\d+)"', channel))]
        for shown in (
            [place for name in names for place, colour in enumerate(_COLOUR_NAMES) if name in (colour, colour[0])],
            [int(np.argmax([tint >> shift & 255 for shift in (24, 16, 8)])) for tint in tints],
            [int(np.argmax(table[..., -1])) for table in (self._file.imagej_metadata or {}).get("LUTs", [])],
        ):
            if sorted(shown) == [0, 1, 2]:
                return np.argsort(shown).tolist()
        return [0, 1, 2]


def _full_size_series(file: TiffFile) -> list[Any]:
    """The file's series of pages, without its thumbnails."""
    if not file.series:
        raise UnreadableImage("damaged: it has no pages")
    sizes = [(series.keyframe.imagewidth, series.keyframe.imagelength) for series in file.series]
    width, height = max(sizes, key=np.prod)
    kept = []
    for series, size in zip(file.series, sizes, strict=True):
        across, down = size[0] / width, size[1] / height
        is_shrunk = max(across, down) <= 0.25 or (across <= 0.6 and abs(across / down - 1) < 0.1)
        if size == (width, height):
            kept.append(series)
        elif not (is_shrunk or series.keyframe.is_reduced):
            raise _stack_error("a stack", len(sizes))
    return kept


def _ends_early(file: TiffFile) -> bool:
    """Whether the last page points to another, as in a file that was cut after its first channel."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    return any(file.filehandle.read(file.tiff.offsetsize))


def _channels_last(series: Any) -> np.ndarray:
    values = np.moveaxis(series.asarray(), [series.axes.index("Y"), series.axes.index("X")], [0, 1])
    return values.reshape(*values.shape[:2], -1)


def _look_like_channels(pages: np.ndarray) -> bool:
    """Colours have their edges in the same places and differ in level. Focal planes and frames have one level."""
    if (pages == pages[..., :1]).all():
        return True
    levels = pages.mean(axis=(0, 1))
    edges = np.abs(np.diff(pages.astype(np.int16), axis=1)).reshape(-1, 3)
    with np.errstate(invalid="ignore"):
        return bool(np.ptp(levels) > 0.02 * levels.max() and np.corrcoef(edges.T).min() > 0.4)


def _stack_error(kind: str, length: int) -> UnreadableImage:
    return UnreadableImage(f"{kind} of {length} pictures; save the one to use as a file of its own")
