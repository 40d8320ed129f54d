"""Checking annotations against their pictures, and placing them on the upright picture."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.frames import STORED, UPRIGHT, Frames, read_frames
from giemsa.datamodules.fields.annotations.stain_evidence import POINT_SIZES, Stain
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.datamodules.images.sources import Source
from giemsa.errors import UserError, format_list

# A cell at the edge may be boxed whole. This is a share of the picture's side.
_MOST_OVERHANG = 0.1
_MOST_FRACTION = 1.5
_PICTURES_LOOKED_AT = 16
# In standard deviations of what chance gives.
_CLEAR = 2

_UNREADABLE = "These pictures cannot be read: {}. Replace them, or remove them and their annotations."
_OTHER_SIZE = (
    "These pictures do not have the size that their annotations declare: {}. They were resized or turned after they "
    "were annotated. Use the pictures that were annotated."
)
_NOT_FRACTIONS = (
    "YOLO's coordinates are fractions of the picture, from 0 to 1, and these files seem to hold pixels: {}. "
    "Divide x and width by the picture's width, and y and height by its height."
)
_NOT_PIXELS = (
    "The coordinates for these pictures are fractions from 0 to 1, where pixels are expected: {}. "
    "Multiply them by the picture's width and height."
)
_MISFIT = (
    "These pictures have boxes that do not fit them: {}. Check that x and y are not swapped, that corners are not "
    "given as sizes, and that the pictures were not resized or turned after they were annotated."
)
_UNCLEAR_FRAME = (
    "These pictures are turned by their EXIF orientation, and neither their sizes nor their pixels show whether the "
    "boxes were drawn before or after that turn: {}. Save them as the annotation tool showed them, without an EXIF "
    "orientation."
)


@dataclass
class _Field:
    name: str
    entry: Entry
    frames: Frames

    def corners(self, frame: str) -> np.ndarray:
        """In pixels, if the annotation was made in this frame."""
        written = np.array([shape[1:5] for shape in self.entry.shapes], float).reshape(-1, 4)
        return written * np.tile(self.frames.size(frame), 2) if self.entry.is_relative else written

    def upright_corners(self, frame: str) -> np.ndarray:
        return self.frames.to_upright(self.corners(frame), frame)

    def misfits(self, frame: str) -> np.ndarray:
        size, (low, high) = np.array(self.frames.size(frame)), np.hsplit(self.corners(frame), 2)
        with np.errstate(invalid="ignore"):
            is_centred_inside = np.abs(low + high - size) <= size + 2
        hangs_little = (low >= -_MOST_OVERHANG * size) & (high <= (1 + _MOST_OVERHANG) * size)
        return ~((low <= high) & is_centred_inside & hangs_little).all(axis=1)


class _Fault(Exception):
    """A message with a gap for the examples, and one example."""


def place(source: Source, entries: dict[str, Entry]) -> tuple[dict[str, np.ndarray], list[str]]:
    """The corners of each picture's shapes, upright and clipped to it, and notes for the user."""
    fields, possible, faults = {}, {}, defaultdict(list)
    for name, entry in entries.items():
        try:
            fields[name] = _Field(name, entry, read_frames(source, name))
            possible[name] = _possible_frames(fields[name])
        except UnreadableImage as error:
            faults[_UNREADABLE].append(f"{name} ({error})")
        except _Fault as fault:
            faults[fault.args[0]].append(fault.args[1])
    if faults:
        raise UserError("\n".join(message.format(format_list(examples, 3)) for message, examples in faults.items()))
    turned = [name for name, field in fields.items() if len(field.frames.names) > 1 and field.entry.shapes]
    frame_of = {name: possible[name][0] for name in turned if len(possible[name]) == 1}
    if doubtful := [fields[name] for name in turned if name not in frame_of]:
        frame_of |= _frames_from_pixels(source, doubtful, proven=set(frame_of.values()))
    corners = {
        name: np.clip(field.upright_corners(frame_of.get(name, UPRIGHT)), 0, np.tile(field.frames.size(UPRIGHT), 2))
        for name, field in fields.items()
    }
    stored = [name for name in turned if frame_of[name] == STORED]
    note = (
        f"The boxes of {len(stored):,} pictures were drawn without their EXIF orientation, "
        f"and have been turned with them: {format_list(stored)}."
    )
    return corners, [note] if stored else []


def _possible_frames(field: _Field) -> list[str]:
    entry = field.entry
    frames = [frame for frame in field.frames.names if entry.declared_size in (None, field.frames.size(frame))]
    if entry.declared_size and not frames:
        sizes = (*field.frames.size(UPRIGHT), *entry.declared_size)
        raise _Fault(_OTHER_SIZE, field.name + " ({} x {}, declared as {} x {})".format(*sizes))
    reaches = [max(shape.right, shape.bottom) for shape in entry.shapes]
    if entry.is_relative and reaches and min(reaches) > _MOST_FRACTION:
        raise _Fault(_NOT_FRACTIONS, entry.file)
    if not entry.is_relative and 0 < max(reaches, default=0) <= _MOST_FRACTION:
        raise _Fault(_NOT_PIXELS, f"{field.name} (in {entry.file})")
    if fitting := [frame for frame in frames if not field.misfits(frame).any()]:
        return fitting
    misfits = field.corners(frames[0])[field.misfits(frames[0])]
    example = "such as {:.0f}, {:.0f} to {:.0f}, {:.0f} in {} x {}".format(*misfits[0], *field.frames.size(frames[0]))
    raise _Fault(_MISFIT, f"{field.name} ({len(misfits):,} in {entry.file}, {example})")


def _frames_from_pixels(source: Source, fields: list[_Field], proven: set[str]) -> dict[str, str]:
    """One tool uses one frame, so a sample settles it for the source, unless the source proves to be mixed."""
    sample = fields[:: -(-len(fields) // _PICTURES_LOOKED_AT)]
    leads = {field.name: _lead_of_upright(source, field) for field in sample}
    shown = proven | {_clear_frame(lead) for lead in (*leads.values(), np.concatenate(list(leads.values())))}
    shown -= {""}
    if len(shown) > 1:
        leads |= {field.name: _lead_of_upright(source, field) for field in fields if field.name not in leads}
        frame_of = {name: _clear_frame(lead) for name, lead in leads.items()}
    else:
        frame_of = dict.fromkeys((field.name for field in fields), max(shown, default=""))
    if unclear := [name for name, frame in frame_of.items() if not frame]:
        raise UserError(_UNCLEAR_FRAME.format(format_list(unclear, 3)))
    return frame_of


def _lead_of_upright(source: Source, field: _Field) -> np.ndarray:
    try:
        picture = decode(source.read(field.name))
    except UnreadableImage as error:
        raise UserError(_UNREADABLE.format(f"{field.name} ({error})")) from error
    stain = Stain(picture)
    upright, stored = (
        max((stain.scores(field.upright_corners(frame), size) for size in POINT_SIZES), key=np.sum)
        for frame in (UPRIGHT, STORED)
    )
    return upright - stored


def _clear_frame(leads: np.ndarray) -> str:
    lead = leads.sum() / np.sqrt(2 * len(leads))
    return UPRIGHT if lead >= _CLEAR else STORED if lead <= -_CLEAR else ""
