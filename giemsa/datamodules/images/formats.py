"""Telling pictures from other files, by their first bytes and by their names."""

import re
from enum import Enum, auto
from pathlib import PurePosixPath

FORMAT_NAMES = "PNG, JPEG, HEIC, TIFF, BMP, WebP, GIF, AVIF or PPM"
HEAD_BYTES = 512
MAX_PIXELS = 120_000_000
TIFF_START = re.compile(rb"II[*+]\0|MM\0[*+]")

_READ_SUFFIX = re.compile(
    r"\.(a?png|jpe?g|jpe|jfif?|jif|pjpe?g|mpo|hei[cf]|hif|tiff?|btf|tf8|bmp|dib|webp|gif|avif|p[bgnp]m)"
)
# Cameras' raw files and slide scans may start as a TIFF does, so their names decide.
_UNREAD_SUFFIX = re.compile(
    r"\.(jp2|j2k|jpx|jxl|jxr|tga|pcx|psd|exr|dcm|dicom|svs|ndpi|mrxs|scn|vsi|czi|zvi|nd2|lif|oi[bfr]|ims"
    r"|dng|cr[23]|nef|arw|orf|raf|rw2)"
)
_READ_START = re.compile(
    TIFF_START.pattern + rb"|\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|....ftyp(avi[fs]|hei[cx]|mif1)"
    rb"|P[56]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s+(255|1023|4095|16383|65535)\s",
    re.DOTALL,
)
_UNREAD_START = re.compile(rb"\0\0\0\x0c(jP  |JXL )|8BPS\0|ZISRAWFILE|.{128}DICM\x02", re.DOTALL)
# Side files that are not text.
_SIDE_SUFFIX = re.compile(r"\.(xls[xm]?|ods|docx?|odt|csv|tsv|txt|db|ini|lnk|cache|pyc|pt|pth|ckpt|onnx|parquet)")
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1a]")


class UnreadableImage(Exception):
    """Its message says what is wrong with the file."""


class TooLarge(UnreadableImage):
    def __init__(self) -> None:
        super().__init__(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")


class FileKind(Enum):
    PICTURE = auto()
    OTHER_FORMAT = auto()  # A picture that cannot be read.
    SIDE_FILE = auto()
    UNKNOWN = auto()  # It may hold pictures, as an archive or a video does.


def kind_by_name(name: str) -> FileKind | None:
    """The kind of a file whose suffix is a picture's."""
    suffix = PurePosixPath(name).suffix.lower().strip()
    if _READ_SUFFIX.fullmatch(suffix):
        return FileKind.PICTURE
    return FileKind.OTHER_FORMAT if _UNREAD_SUFFIX.fullmatch(suffix) else None


def kind_by_content(name: str, head: bytes) -> FileKind:
    """The kind of any other file, from its first `HEAD_BYTES`."""
    if _READ_START.match(head):
        return FileKind.PICTURE
    if _UNREAD_START.match(head):
        return FileKind.OTHER_FORMAT
    is_text = head and not _CONTROL_BYTE.search(head) and not re.search(rb"^%PDF|<svg|^P[1-3]\n", head)
    is_side_file = is_text or _SIDE_SUFFIX.fullmatch(PurePosixPath(name).suffix.lower())
    return FileKind.SIDE_FILE if is_side_file else FileKind.UNKNOWN
