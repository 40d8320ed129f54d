"""One look for every plot."""

import io
import math
import re
import warnings
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

import matplotlib as mpl
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

from giemsa.runs.files import RunFiles

P = ParamSpec("P")

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], COLOURS[-1]
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    # In an SVG, text stays text, and the ids are the same each time.
    "svg.fonttype": "none",
    "svg.hashsalt": "giemsa",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    # Users' names stay text, dollar signs included.
    "text.parse_math": False,
}
_LONGEST_LABEL = 36
_PNG_DPI, _SVG_DPI = 130, 200
# An SVG takes about 120 bytes for each dot, so more of them are embedded as a picture.
_MOST_VECTOR_DOTS = 2500
_NOT_IN_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    @wraps(draw)
    def draw_in_style(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with mpl.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return draw_in_style


def panels(count: int, width: float = 3.4, height: float = 3.0, across: int = 2) -> tuple[Figure, list[Axes]]:
    columns = min(count, across)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def shorten(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"


def save_all(files: RunFiles, folder: Path, figures: Mapping[str, Figure]) -> None:
    """Write each plot as NAME.png and NAME.svg."""
    for name, figure in figures.items():
        for suffix, content in zip(("png", "svg"), _to_png_and_svg(figure), strict=True):
            files.write(folder / f"{name}.{suffix}", content)


def _to_png_and_svg(figure: Figure) -> tuple[bytes, bytes]:
    png, svg = io.BytesIO(), io.BytesIO()
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        # Laid out once: each `savefig` would do it again, and draw twice to do so.
        figure.set_dpi(_PNG_DPI)
        if (layout := figure.get_layout_engine()) is not None:
            layout.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(png, format="png", dpi=_PNG_DPI)
        scatters = [dots for axes in figure.axes for dots in axes.collections if isinstance(dots, PathCollection)]
        if sum(np.size(dots.get_offsets(), 0) for dots in scatters) > _MOST_VECTOR_DOTS:
            for dots in scatters:
                dots.set_rasterized(True)
        figure.savefig(svg, format="svg", dpi=_SVG_DPI, metadata={"Date": None})
    return png.getvalue(), _NOT_IN_XML.sub(b"", svg.getvalue())
