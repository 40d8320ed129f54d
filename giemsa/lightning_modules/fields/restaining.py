"""Augmentation of cells in the standard stain, for all that standardising leaves of a laboratory's look."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from giemsa.errors import UserError
from giemsa.fields.stain import STANDARD_CELL, from_density, to_density
from giemsa.lightning_modules.images.augmentation import Augmentation, Augmenter
from giemsa.lightning_modules.images.draws import Draws


class Restainer(Augmenter):
    """It works on optical density, where glass is 0 and a red cell's grey value is 1."""

    def __init__(self, settings: Augmentation, size: int) -> None:
        if settings.background or settings.shading:
            raise UserError("Cells of whole fields have their own surround. Set background and shading to 0.")
        # The blotches that shade a cut-out mottle a cell here.
        super().__init__(settings, size, has_blotches=bool(settings.stain))

    def _varied(self, images: Tensor, draws: Tensor) -> Tensor:
        uniform, density = Draws(draws), to_density(images)
        if self.settings.zoom:
            density = self._moved(density, uniform, "bilinear")
        if self.settings.stain:
            density = self._restained(density, uniform)
        return self._photographed(from_density(density), uniform)

    def _restained(self, density: Tensor, uniform: Draws) -> Tensor:
        stain, cell = self.settings.stain, STANDARD_CELL

        def factor(low: float, high: float) -> Tensor:
            return (uniform(math.log(low), math.log(high)) * stain).exp()

        def sometimes(chance: float, low: float, high: float) -> Tensor:
            return uniform(low, high) * stain * (uniform(0, 1) < chance)

        grey = density.sum(dim=1, keepdim=True) / sum(cell)
        red, blue = (torch.sub(density[:, part : part + 1], grey, alpha=cell[part]) for part in (0, 2))
        # A parasite stands out far more in a pale stain than in a dark one, both in density and in hue.
        contrast = factor(0.35, 1.7)
        vividness, turn = contrast * factor(0.5, 1.5), uniform(-1, 1)
        # The hue mostly turns a little, and now and then from magenta as far as blue or brown.
        turn = stain * turn * (0.5 + stain * turn**4)
        along, across = vividness * turn.cos(), vividness * turn.sin()
        red, blue = along * red - across * blue, along * blue + across * red
        body = grey.clamp(0, 1)
        grey = torch.addcmul(body.clamp(min=1e-3).pow(factor(0.7, 2.2)), (grey - 1).clamp_(min=0), contrast)
        # Healthy cells, too, can be blotchy, ringed or lit from one side.
        blotches = self._constants.shadow_fields
        blotches = blotches[uniform(0, len(blotches) - 1e-3).flatten().long()]
        grey.addcmul_(body * blotches, sometimes(0.5, 0, 0.22))
        smooth = functional.avg_pool2d(body, 5, stride=1, padding=2)
        grey.addcmul_(body - smooth, sometimes(0.5, 0, 2.5))
        relief = (smooth.roll(1, 2) - smooth.roll(-1, 2)) * uniform(-1, 1)
        grey.addcmul_(relief.addcmul_(smooth.roll(1, 3) - smooth.roll(-1, 3), uniform(-1, 1)), sometimes(0.3, 0, 2))
        # A camera does not keep one hue from a cell's pallor to its densest part.
        bend = (grey * (grey - 1)).clamp_(max=1)
        for hue in (red, blue):
            hue.addcmul_(bend, uniform(-0.08, 0.08) * stain).addcmul_(body, uniform(-0.025, 0.025) * stain)
        grey = torch.addcmul(uniform(-0.1, 0.1) * stain, grey, factor(0.75, 1.35))
        # An eyepiece's pointer, a scratch or a fibre.
        angle, axis = uniform(0, 2 * math.pi), self._constants.axis
        offset = (axis.view(1, 1, 1, -1) * angle.cos() + uniform(-0.7, 0.7)) + axis.view(1, 1, -1, 1) * angle.sin()
        grey.addcmul_((1 - offset.abs_() / uniform(0.04, 0.2)).clamp_(min=0), sometimes(0.03, 1, 8))
        hues = (red, -red - blue, blue)
        return torch.cat([torch.add(hue, grey, alpha=part) for hue, part in zip(hues, cell, strict=True)], dim=1)
