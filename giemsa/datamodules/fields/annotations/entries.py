"""What every format is read into, and how a file that cannot be read is named."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

from globox import ParsingError
from shapely.errors import ShapelyError
from yaml import YAMLError

from giemsa.errors import UserError

Size = tuple[int, int]
Attributes = tuple[tuple[str, str], ...]

_SYNTAX_ERRORS = (ParseError, ParsingError, YAMLError, ShapelyError, RecursionError)
# globox checks the order of a box's corners with an assertion.
_CONTENT_ERRORS = (ValueError, TypeError, AttributeError, IndexError, OverflowError, AssertionError)


class Shape(NamedTuple):
    # Empty if it has no class.
    name: str
    left: float
    top: float
    right: float
    bottom: float
    is_point: bool = False
    is_ignored: bool = False
    # Those that may bear on its class.
    attributes: Attributes = ()
    # Shapes that share it may be parts of one object.
    group: Hashable = None


@dataclass
class Entry:
    """What one annotation file says of one picture."""

    format: str
    file: str
    # As the file writes it, if it does.
    picture: str
    shapes: list[Shape]
    declared_size: Size | None = None
    # Whether the file is named after its one picture.
    is_sidecar: bool = False
    # Whether that name may go on with a class, as a_rings.csv does.
    is_layer: bool = False
    # Whether the coordinates are fractions of the picture's sides.
    is_relative: bool = False
    # Whether somebody is known to have looked. Many tools list every picture, annotated or not.
    is_checked: bool = False
    # Whether the boxes are a model's, and nobody has changed them.
    is_predicted: bool = False
    # Whether its tool marks it as the right one among several.
    is_final: bool = False
    # Whether the file also holds the picture itself.
    embeds_picture: bool = False
    annotator: str = ""
    patient: str = ""
    split: str = ""
    # What was left out, in the plural, once for each.
    left_out: list[str] = field(default_factory=list)


@contextmanager
def naming_faults(file: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"Cannot read {file}: an item has no {error}. Mend it, or export it again.") from error
    except (*_SYNTAX_ERRORS, *_CONTENT_ERRORS) as error:
        raise UserError(f"Cannot read {file}: {str(error)[:300].rstrip('.')}. Mend it, or export it again.") from error


def declared_size(width: Any, height: Any) -> Size | None:
    """Tools write nothing, or 0, when they did not open the picture."""
    size = round(float(width or 0)), round(float(height or 0))
    return size if all(size) else None


def outline(name: str, coordinates: Sequence[Any]) -> Shape:
    """The box around x1, y1, x2, y2 and so on. One pair is a point."""
    if not coordinates or len(coordinates) % 2:
        raise ValueError(f"a '{name}' has {len(coordinates)} coordinates, where pairs are expected")
    xs, ys = [float(x) for x in coordinates[::2]], [float(y) for y in coordinates[1::2]]
    return Shape(name, min(xs), min(ys), max(xs), max(ys), is_point=len(xs) == 1)


def cornered(name: str, left: float, top: float, width: float, height: float) -> Shape:
    return Shape(name, left, top, left + width, top + height)


def centred(name: str, x: float, y: float, width: float, height: float, angle: float = 0) -> Shape:
    """With an angle, in radians, the upright box around a turned cell, which is taken to be an ellipse."""
    if angle:
        cosine, sine = math.cos(angle), math.sin(angle)
        width, height = math.hypot(width * cosine, height * sine), math.hypot(width * sine, height * cosine)
    return Shape(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def circle(name: str, centre_and_rim: Sequence[Any]) -> Shape:
    x, y, rim_x, rim_y = map(float, centre_and_rim)
    diameter = 2 * abs(complex(rim_x - x, rim_y - y))
    return centred(name, x, y, diameter, diameter)
