"""Damaged copies of photographs. Each function takes a photograph and the width of its cells."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy.ndimage import uniform_filter1d

Damage = Callable[[Image.Image, float], Image.Image]


def _saved_again(picture: Image.Image, quality: int) -> Image.Image:
    picture.save(content := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(content)


def _with_cells_of(picture: Image.Image, cell: float, pixels: int) -> Image.Image:
    return picture.resize([round(side * pixels / cell) for side in picture.size], Image.Resampling.LANCZOS)


def _double_image(picture: Image.Image, cell: float) -> Image.Image:
    pixels = np.asarray(picture) // 2
    return Image.fromarray(pixels + np.roll(pixels, round(0.1 * cell), axis=(0, 1)))


def _colour_fringes(picture: Image.Image, cell: float) -> Image.Image:
    planes, step = np.asarray(picture).transpose(2, 0, 1), round(0.05 * cell)
    return Image.fromarray(np.dstack([np.roll(plane, step * (part - 1), axis=1) for part, plane in enumerate(planes)]))


# Training imitates these.
TRAINED_ON: dict[str, Damage] = {
    "none": lambda picture, cell: picture,
    "soft": lambda picture, cell: picture.filter(ImageFilter.GaussianBlur(0.05 * cell)),
    "shaken": lambda picture, cell: Image.fromarray(uniform_filter1d(np.asarray(picture), round(0.15 * cell), axis=1)),
    "small": lambda picture, cell: _with_cells_of(picture, cell, 28),
    "compressed": lambda picture, cell: _saved_again(_with_cells_of(picture, cell, 48), 40),
    "overexposed": lambda picture, cell: picture.point(lambda value: min(round(1.4 * value), 255)),
}
NOT_TRAINED_ON: dict[str, Damage] = {
    "grey": lambda picture, cell: picture.convert("L").convert("RGB"),
    "denoised": lambda picture, cell: _with_cells_of(picture, cell, 40).filter(ImageFilter.MedianFilter(5)),
    "hazy": lambda picture, cell: _saved_again(ImageEnhance.Contrast(picture).enhance(0.4), 90),
    "few colours": lambda picture, cell: ImageOps.posterize(picture, 4),
    "double image": _double_image,
    "colour fringes": _colour_fringes,
}
DARKENED: dict[str, Damage] = {
    "dark stain": lambda picture, cell: picture.point(lambda value: round(255 * (value / 255) ** 4)),
    "dim light": lambda picture, cell: _saved_again(ImageEnhance.Brightness(picture).enhance(0.15), 95),
}
