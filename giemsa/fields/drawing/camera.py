"""From a stained slide to its photograph: light, lens, eyepiece, marks, noise and JPEG."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from giemsa.fields.drawing.canvas import Canvas, smooth_noise
from giemsa.fields.drawing.look import HAEMOGLOBIN, log_uniform


@dataclass(frozen=True)
class Camera:
    """The defaults take a good photograph. Lengths are in cell widths."""

    blur: float = 0.008
    sharpening: float = 0.0
    uneven_light: float = 0.02
    flare: float = 0.0  # stray light, which sets how dark the darkest stain can look
    eyepiece: tuple[complex, float] | None = None  # the centre and radius of a round view, in pixels
    rim_softness: float = 0.05
    rim_shade: float = 0.1
    marks: int = 0  # scale bars, text, arrows and pointers
    noise: float = 1.5  # in grey levels
    jpeg_quality: int | None = None


def random_camera(canvas: Canvas) -> Camera:
    random = canvas.random
    between, eyepiece = random.uniform, None
    if random.random() < 0.2:
        radius = canvas.cell_width * between(4, 16)
        middle = complex(canvas.width, canvas.height) / 2
        eyepiece = (middle + canvas.direction() * (radius - between(0, 0.5) * canvas.width), radius)
    # Noise is kept well below the contrast, so that every cell in the truth can be seen.
    contrast = 255 * canvas.look.light[1] * (1 - np.exp(-canvas.look.densities[HAEMOGLOBIN, 1]))
    return Camera(
        blur=between(0.01, 0.045) if random.random() < 0.85 else between(0.045, 0.11),
        sharpening=between(0, 1.2) if random.random() < 0.35 else 0,
        uneven_light=log_uniform(random, 0.01, 0.16),
        flare=log_uniform(random, 0.005, 0.15),
        eyepiece=eyepiece,
        rim_softness=log_uniform(random, 0.02, 0.5),
        rim_shade=between(0, 0.7) ** 2,
        marks=int(random.poisson(0.3)),
        noise=min(log_uniform(random, 0.3, 5), contrast / 8),
        jpeg_quality=int(random.integers(50, 96)) if random.random() < 0.25 else None,
    )


def photograph(canvas: Canvas, camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The 8-bit RGB picture, which of its pixels lie in the lit view, and which are hidden by marks."""
    random, shape = canvas.random, (canvas.height, canvas.width)
    density = np.tensordot(canvas.look.densities.T.astype(np.float32), canvas.amounts, axes=1)
    pixels = (1 - camera.flare) * np.exp(-density) + camera.flare
    blur = camera.blur * canvas.cell_width
    pixels = gaussian_filter(pixels, (0, blur, blur), truncate=3)
    if camera.sharpening:
        reach = blur + 0.04 * canvas.cell_width
        pixels += camera.sharpening * (pixels - gaussian_filter(pixels, (0, reach, reach), truncate=2))
    shade = camera.uneven_light * smooth_noise(random, shape, log_uniform(random, 4, 20) * canvas.cell_width)
    tint = random.uniform(0.7, 1.3, (3, 1, 1)).astype(np.float32)
    pixels *= 255 * canvas.look.light.astype(np.float32)[:, None, None] * np.exp(tint * shade)
    view = np.ones(shape, bool)
    if camera.eyepiece:
        centre, radius = camera.eyepiece
        distance = np.hypot(np.arange(canvas.width) - centre.real, np.arange(canvas.height)[:, None] - centre.imag)
        depth = (radius - distance) / canvas.cell_width
        # Each colour ends at a slightly different radius, which gives the rim a fringe.
        opening = 0.5 + 0.5 * np.tanh(depth / camera.rim_softness + 2 * (tint - 1))
        pixels *= opening * (1 - camera.rim_shade * np.exp(-np.abs(depth) / random.uniform(0.3, 3)))
        view = opening.max(axis=0) > 0.3
    pixels += camera.noise * random.standard_normal(pixels.shape, dtype=np.float32)
    unmarked = np.rint(pixels).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
    picture = Image.fromarray(unmarked)
    for _ in range(camera.marks):
        _mark(canvas, ImageDraw.Draw(picture))
    hidden = np.asarray(picture)[..., 1] != unmarked[..., 1]
    if camera.jpeg_quality:
        stream = io.BytesIO()
        picture.save(stream, "JPEG", quality=camera.jpeg_quality)
        picture = Image.open(stream)
    return np.array(picture), view, hidden


def _mark(canvas: Canvas, pen: ImageDraw.ImageDraw) -> None:
    random, unit, start = canvas.random, canvas.cell_width, canvas.anywhere()
    colours = [(0, 0, 0), (0, 0, 0), (255, 255, 255), tuple(int(value) for value in 255 * random.integers(0, 2, 3))]
    colour, form = colours[random.integers(4)], random.random()
    x, y, length = start.real, start.imag, unit * random.uniform(0.8, 3)
    if form < 0.7:
        size, halo = max(round(unit * random.uniform(0.3, 0.9)), 4), int(random.integers(2))
        if random.random() < 0.1:
            pen.rectangle((x - 3, y - 6, x + length + 3, y + 1.5 * size), fill="white")
        thickness = max(round(unit * random.uniform(0.02, 0.12)), 1)
        pen.line((x, y, x + length, y), fill=colour, width=thickness)
        for end in (x, x + length):
            pen.line((end, y - unit / 8, end, y + unit / 8), fill=colour, width=thickness)
        text = f"{random.choice([5, 10, 20, 50, 100, 2008])} {random.choice(['um', 'x', 'OIL', 'Sample 08'])}"
        font = ImageFont.load_default(size)
        pen.text((x, y + unit / 5), text, fill=colour, font=font, stroke_width=halo, stroke_fill="white")
        return
    arrow = [0, 0.6 + 0.4j, 0.6 + 0.17j, 1.5 + 0.17j, 1.5 - 0.17j, 0.6 - 0.17j, 0.6 - 0.4j]
    pointer = [0, 1 + 0.17j, 9 + 0.3j, 9 - 0.3j, 1 - 0.17j]
    turn = unit * random.uniform(0.7, 1.4) * canvas.direction()
    corners = [start + turn * corner for corner in (arrow if form < 0.85 else pointer)]
    grey = (int(random.integers(0, 90)),) * 3
    pen.polygon([(corner.real, corner.imag) for corner in corners], fill=colour if form < 0.85 else grey)
