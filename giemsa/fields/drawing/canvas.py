"""The amounts of stain on a slide, and the small patches in which objects are painted."""

import numpy as np
from PIL import Image

from giemsa.fields.drawing.look import Look


def smooth_noise(random: np.random.Generator, shape: tuple[int, ...], grain: float) -> np.ndarray:
    """Noise with a spread of about 1, in blobs that are `grain` pixels wide."""
    height, width = shape
    coarse = random.standard_normal((int(height / grain) + 2, int(width / grain) + 2), dtype=np.float32)
    return 1.2 * np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


class Canvas:
    """A slide: `amounts` has one layer for each absorber."""

    def __init__(self, random: np.random.Generator, look: Look, size: tuple[int, int], cell_width: float) -> None:
        self.random, self.look, self.cell_width = random, look, cell_width
        self.width, self.height = size
        self.amounts = np.zeros((len(look.densities), self.height, self.width), np.float32)
        # The middle of each parasite of `parasites.FORMS`.
        self.parasites: list[complex] = []
        self._textures: dict[float, np.ndarray] = {}

    def anywhere(self) -> complex:
        """Points are complex numbers, x + iy, so that a product turns them."""
        return complex(self.random.uniform(0, self.width), self.random.uniform(0, self.height))

    def direction(self) -> complex:
        return complex(np.exp(2j * np.pi * self.random.random()))

    def how_many(self, in_40_squares: float) -> int:
        return int(self.random.poisson(in_40_squares * self.width * self.height / (40 * self.cell_width**2)))

    def texture(self, side: int, grain: float) -> np.ndarray:
        """A square of noise whose grain is in cell widths. It is cut from one sheet, since making noise is slow."""
        if grain not in self._textures or len(self._textures[grain]) <= side:
            sheet = side + round(2 * self.cell_width)
            self._textures[grain] = smooth_noise(self.random, (sheet, sheet), max(grain * self.cell_width, 1))
        noise = self._textures[grain]
        top, left = (int(self.random.random() * (len(noise) - side)) for _ in range(2))
        return noise[top : top + side, left : left + side]


class Patch:
    """A square around one object. `points` are its pixels, in units of the object's radius from its centre."""

    def __init__(self, canvas: Canvas, centre: complex, radius: float, reach: float = 1.3) -> None:
        self.canvas, self.radius = canvas, radius
        half = int(radius * reach) + 2
        self.left, self.top, self.side = int(centre.real) - half, int(centre.imag) - half, 2 * half + 1
        steps = np.arange(self.side, dtype=np.float32) + 0.5
        self.points = (steps + (self.left - centre.real) + 1j * (steps[:, None] + (self.top - centre.imag))) / radius
        rows, self._rows = _overlap(self.top, self.side, canvas.height)
        columns, self._columns = _overlap(self.left, self.side, canvas.width)
        self.on_canvas = (rows, columns)

    def visible(self, values: np.ndarray) -> np.ndarray:
        return values[self._rows, self._columns]

    def add(self, absorber: int, amount: np.ndarray) -> None:
        self.canvas.amounts[absorber][self.on_canvas] += self.visible(amount)

    def hide(self, share: np.ndarray) -> None:
        self.canvas.amounts[(slice(None), *self.on_canvas)] *= 1 - self.visible(share)

    def texture(self, grain: float) -> np.ndarray:
        return self.canvas.texture(self.side, grain)

    def inside(self, depth: np.ndarray) -> np.ndarray:
        """From the depth below an outline, in radii, to the share of each pixel that it covers."""
        return np.minimum(np.maximum(depth * self.radius + 0.5, 0), 1)

    def somewhere(self, reach: float) -> complex:
        return reach * self.canvas.random.random() ** 0.5 * self.canvas.direction()

    def spot(self, centre: complex, radius: float) -> np.ndarray:
        # A spot below a pixel's size fades, since it cannot shrink.
        return self.inside(radius - np.abs(self.points - centre)) * min(1, 2 * radius * self.radius)

    def blob(self, centre: complex, radius: float, elongation: float, roughness: float) -> np.ndarray:
        """The depth below the outline of an uneven ellipse."""
        turned = (self.points - centre) * self.canvas.direction()
        stretch = (1 + elongation) ** 0.5
        distance = np.hypot(turned.real / stretch, turned.imag * stretch)
        return radius * (1 + roughness * self.texture(0.4)) - distance

    def box(self, covered: np.ndarray) -> tuple[float, float, float, float]:
        """The centre and size of what is covered, on the canvas, with any part that lies beyond it."""
        columns, rows = covered.max(axis=0), covered.max(axis=1)
        steps = np.arange(self.side) + 0.5
        width, height = max(float(columns.sum()), 1), max(float(rows.sum()), 1)
        return self.left + float(columns @ steps) / width, self.top + float(rows @ steps) / height, width, height


def _overlap(start: int, length: int, limit: int) -> tuple[slice, slice]:
    """The part of a span that lies within 0 to `limit`: counted from 0, and from the span's own start."""
    first = min(max(start, 0), limit)
    last = max(min(start + length, limit), first)
    offset = max(first - start, 0)
    return slice(first, last), slice(offset, offset + last - first)
