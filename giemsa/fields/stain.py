"""Cells in a standard stain: what a model of whole fields is given, in training and in `diagnose` alike.

Each field is recoloured so that its glass and its typical red cell look as they do in every other field. What is
left is how a cell differs from those around it, and little of the laboratory that it came from.
"""

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from giemsa.fields.crops import cut_square
from giemsa.fields.objects import BOX, RED_CELL, diameters, numbers_in
from giemsa.fields.resizing import resize_pixels
from giemsa.fields.view import find_view

# The optical density of the standard red cell in red, green and blue, and the brightness of the standard glass.
STANDARD_CELL = (0.24, 0.42, 0.28)
STANDARD_GLASS = 0.92
# A crop is this much wider than its cell.
MARGIN = 1.3
# What cut-outs come with: their own outline, or a box as annotators draw it.
_MARGIN_ON_BLACK, _MARGIN_OF_A_BOX = 1.06, 1.13
# Cells are screened at this size, and a field's stain is read at it.
SMALL_SIZE = 32
# Beyond this share of its half-width a crop fades into glass, which hides the neighbours' parasites.
_FADE_FROM = 0.84
# It keeps the noise of a nearly black pixel from becoming a large density.
_DARK_LEVEL = 6
_FAINTEST_STAIN = 0.08
_NEIGHBOURS = 7
_BLACK = 12


class FieldCrops:
    """Cuts the `objects` out of one field, whose stain it reads from all the red cells among them."""

    unlike = np.nan

    def __init__(self, pixels: np.ndarray, objects: pd.DataFrame) -> None:
        is_red = objects["kind"].to_numpy() == RED_CELL
        self._pixels, self._view, self._width = pixels, find_view(pixels), float(np.median(diameters(objects)[is_red]))
        self._squares = self._squares_around(objects)
        self._light = self._small_light(pixels, *self._squares)
        places, light = self._squares[0][is_red], self._light[is_red]
        self._places = KDTree(places)
        self._brightest, body = _brightest(light), _body(light)
        glass = self._glass_at(places)
        self._stain = (glass - body).median(dim=0).values
        colours = torch.cat([body, glass], dim=1).median(dim=0).values.exp() - _DARK_LEVEL
        # As `giemsa.fields.laboratories.LOOK` names them.
        red, green, blue = self._stain.clamp(min=0.01).tolist()
        stain = 100 * np.array([1 + red / green, 1 + blue / green, green])
        self.look = np.array([*colours.tolist(), self._width, *sorted(pixels.shape[:2], reverse=True), *stain])

    def cut_out(self, cells: pd.DataFrame, size: int) -> np.ndarray:
        """N x size x size x 3."""
        places, sides = self._squares_around(cells)
        squares = [cut_square(self._pixels, x, y, round(side)) for (x, y), side in zip(places, sides, strict=True)]
        light = log_light(np.array([resize_pixels(square, size, size) for square in squares]))
        return self._standardised(places, sides, light)

    def small_crops(self) -> np.ndarray:
        """All the objects at `SMALL_SIZE`, which were already cut out for the stain."""
        return self._standardised(*self._squares, self._light)

    def _squares_around(self, cells: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        boxes = numbers_in(cells, BOX)
        # A fragment that was enlarged to a cell's size would look like a parasite that fills one.
        return boxes[:, :2], MARGIN * boxes[:, 2:].max(axis=1).clip(min=self._width)

    def _small_light(self, pixels: np.ndarray, places: np.ndarray, sides: np.ndarray) -> Tensor:
        """From one reduced copy of the field, which is many times as fast as resizing each cell."""
        size = np.array(pixels.shape[1::-1])
        width, height = np.maximum(size * 1.3 * SMALL_SIZE / (MARGIN * self._width), 1).astype(int)
        reduced = torch.from_numpy(resize_pixels(pixels, width, height)).permute(2, 0, 1)[None].float()
        steps = (np.arange(SMALL_SIZE) + 0.5) / SMALL_SIZE - 0.5
        lines = torch.from_numpy(2 * (places[..., None] + sides[:, None, None] * steps) / size[:, None] - 1).float()
        grid = torch.stack(torch.broadcast_tensors(lines[:, 0, None, :], lines[:, 1, :, None]), dim=-1)
        crops = functional.grid_sample(reduced.expand(len(grid), -1, -1, -1), grid, align_corners=False)
        return crops.add_(_DARK_LEVEL).log_()

    def _glass_at(self, places: np.ndarray) -> Tensor:
        """From the nearest cells, since one among others may show no glass, and the light differs across a field."""
        nearest = self._places.query(places, [*range(1, min(_NEIGHBOURS, self._places.n) + 1)])[1]
        return self._brightest[nearest].quantile(0.7, dim=1)

    def _standardised(self, places: np.ndarray, sides: np.ndarray, light: Tensor) -> np.ndarray:
        size, view = light.shape[-1], self._view
        density = _restained(self._glass_at(places)[..., None, None] - light, self._stain[None]).mul_(_window(size))
        # What lies beyond the view becomes glass.
        inner = view.inset(0.06 * self._width, 0.2 * self._width)
        steps = (np.arange(size) + 0.5) / size - 0.5
        for index in np.flatnonzero(inner.depth(places) < sides / 2):
            (x, y), side = places[index], sides[index]
            density[index] *= torch.from_numpy(inner.mask(x + side * steps, y + side * steps))
        return to_pixels(density)


def cut_out_colours(pixels: np.ndarray) -> np.ndarray:
    """The colour of each cell that was cut out beforehand."""
    return (_body(log_light(pixels)).exp() - _DARK_LEVEL).numpy()


def lie_on_black(cut_outs: np.ndarray) -> np.ndarray:
    return (cut_outs[:, [0, 0, -1, -1], [0, -1, 0, -1]].max(axis=2) < _BLACK).mean(axis=1) >= 0.5


def standard_cut_outs(pixels: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The same for cells that were cut out beforehand, given the colour of the typical cell on each one's slide."""
    size, light = pixels.shape[1], log_light(pixels)
    body = torch.from_numpy(typical + _DARK_LEVEL).float().log()
    black = (light.amax(dim=1, keepdim=True) < np.log(_BLACK + _DARK_LEVEL)).float()
    on_black = torch.from_numpy(lie_on_black(pixels))
    # A cell on black shows no glass, so its stain is taken to be of the standard strength.
    glass = torch.where(on_black[:, None], body + torch.tensor(STANDARD_CELL), _brightest(light))
    density = _restained(glass[..., None, None] - light, glass - body)
    # Resizing darkens the outermost pixels of a cell on black, and those are not stain.
    density *= 1 - functional.max_pool2d(black * on_black.view(-1, 1, 1, 1), 5, stride=1, padding=2)
    for rows, margin in ((on_black, _MARGIN_ON_BLACK), (~on_black, _MARGIN_OF_A_BOX)):
        pad = round(size * (1 - margin / MARGIN) / 2)
        if rows.any():
            smaller = functional.interpolate(density[rows], size - 2 * pad, mode="bilinear", antialias=True)
            density[rows] = functional.pad(smaller, (pad,) * 4)
    return to_pixels(density.mul_(_window(size)))


def graft(donors: np.ndarray, hosts: np.ndarray) -> np.ndarray:
    """Each healthy host, made as much denser or paler as its donor is beside a plain red cell."""
    donated, own = (to_density(torch.from_numpy(part).permute(0, 3, 1, 2) / 255) for part in (donors, hosts))
    standard = torch.tensor(STANDARD_CELL).view(1, 3, 1, 1)
    grafted = torch.addcmul((donated - standard).clamp_(min=0), own, (donated / standard).clamp_(0, 1))
    return to_pixels(own.lerp_(grafted, _window(hosts.shape[1], 1 / MARGIN, 1.15 / MARGIN)))


def intensified(crops: np.ndarray, factors: Tensor) -> np.ndarray:
    """Each cell with so many times the contrast within it, as if its slide had been paler than it was taken to be."""
    density = to_density(torch.from_numpy(crops).permute(0, 3, 1, 2) / 255)
    body = _body(density)[..., None, None]
    return to_pixels(torch.addcmul(body, density - body, factors.view(-1, 1, 1, 1)).clamp_(min=0))


def faded(crops: np.ndarray) -> np.ndarray:
    """Crops that turn into glass towards their edge."""
    return _to_bytes(fade(torch.from_numpy(crops).permute(0, 3, 1, 2) / 255))


def fade(images: Tensor) -> Tensor:
    """The same on 0..1, N x 3 x size x size."""
    return from_density(to_density(images).mul_(_window(images.shape[-1])))


def to_density(images: Tensor) -> Tensor:
    """From standard crops on 0..1, N x 3 x size x size."""
    return (images.clamp(min=1 / 255) / STANDARD_GLASS).log_().neg_()


def from_density(density: Tensor) -> Tensor:
    return (-density).exp_().mul_(STANDARD_GLASS).clamp_(max=1)


def to_pixels(density: Tensor) -> np.ndarray:
    return _to_bytes(from_density(density))


def _to_bytes(images: Tensor) -> np.ndarray:
    return images.mul_(255).add_(0.5).byte().permute(0, 2, 3, 1).contiguous().numpy()


def log_light(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(pixels)).permute(0, 3, 1, 2).contiguous().float().add_(_DARK_LEVEL).log_()


def _brightest(light: Tensor) -> Tensor:
    """The colour of the brightest tenth of each crop."""
    sample = light[..., :: light.shape[-1] // 16, :: light.shape[-1] // 16].flatten(2)
    brightest = sample.sum(dim=1).topk(max(1, sample.shape[2] // 10)).indices
    return sample.gather(2, brightest[:, None].expand(-1, 3, -1)).mean(dim=2)


def _body(light: Tensor) -> Tensor:
    """Each cell's colour between its pallor and its rim."""
    size, angles = light.shape[-1], torch.arange(24) * torch.pi / 12
    down, across = (((1 + 0.52 * wave) * size / 2).long() for wave in (angles.sin(), angles.cos()))
    return light[..., down, across].median(dim=2).values


def _restained(density: Tensor, stain: Tensor) -> Tensor:
    """Turn each `stain` into the standard one. Dividing colour by colour would magnify the faintest one's noise."""
    standard, strength = torch.tensor(STANDARD_CELL), stain.mean(dim=1, keepdim=True).clamp(min=_FAINTEST_STAIN)
    # A parasite's hue grows more slowly with the stain's strength than a red cell's density does.
    gain = (standard.mean() / strength).sqrt()
    mixing = gain[..., None] * torch.eye(3) + ((standard - gain * stain) / (3 * strength))[..., None]
    return (mixing @ density.flatten(2)).view_as(density)


def _window(size: int, start: float = _FADE_FROM, end: float = 1.0) -> Tensor:
    axis = (2 * torch.arange(size) + 1) / size - 1
    # ONNX has no hypot.
    return ((end - (axis[:, None] ** 2 + axis**2).sqrt()) / (end - start)).clamp(0, 1)
