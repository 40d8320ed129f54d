"""Grad-CAM, Grad-CAM++ and LayerCAM, on convolutional networks and vision transformers."""

import math
from collections import Counter
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from giemsa.errors import UserError
from giemsa.explain.method import Attribution, Method, Subject
from giemsa.runtime.modes import evaluating

# A ring is about a sixth of a cell across.
FINE_GRID = 6
# Finding a layer costs a forward pass, and a subject's network does not change.
_found_layers: WeakKeyDictionary[Subject, dict[tuple[str, int], nn.Module]] = WeakKeyDictionary()


class GradCam(Method):
    """Activations weighted by their mean gradient.

    Args:
        layer: `fine` is the deepest stage whose grid can show a ring, `last` is the last convolutional
            activation, and anything else names a module of the backbone.
        recentre: Put each value where its unit looks. Plain upsampling shifts a ResNet's map down and right by
            half a grid square, which is as wide as a parasite.
    """

    name, title = "gradcam", "Grad-CAM"

    def __init__(self, layer: str = "fine", recentre: bool = True) -> None:
        self.layer, self.recentre = layer, recentre

    def check(self, network: nn.Module, image_size: int) -> None:
        find_layer(network, self.layer, image_size)

    def attribute(self, subject: Subject, image: Tensor, target: int, seed: int) -> Attribution:
        from captum.attr import LayerActivation, LayerGradientXActivation

        found, choice = _found_layers.setdefault(subject, {}), (self.layer, image.shape[-1])
        if choice not in found:
            found[choice] = find_layer(subject.network, *choice)
        layer = found[choice]
        inputs = image[None].clone().requires_grad_()
        activations = LayerActivation(subject.log_odds, layer).attribute(inputs, additional_forward_args=target)
        gradients = LayerGradientXActivation(subject.log_odds, layer, multiply_by_inputs=False).attribute(
            inputs, additional_forward_args=target
        )
        backbone = subject.network.get_submodule("backbone")
        activations, gradients = (_as_grid(tensor.detach().float(), backbone) for tensor in (activations, gradients))
        coarse = (self.channel_weights(activations, gradients) * activations).sum(dim=1, keepdim=True).relu()
        # MPS lacks the border padding below.
        coarse = coarse.cpu()
        if self.recentre and _units_sit_on_corners(backbone):
            positions = torch.arange(image.shape[-1]) / image.shape[-1]
            axis = 2 * positions + 1 / coarse.shape[-1] - 1
            grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), dim=-1)[None]
            fine = functional.grid_sample(coarse, grid, padding_mode="border", align_corners=False)
        else:
            fine = functional.interpolate(coarse, image.shape[-2:], mode="bilinear")
        return Attribution(fine[0, 0].numpy(), signed=False, raw=coarse[0, 0].numpy())

    def channel_weights(self, activations: Tensor, gradients: Tensor) -> Tensor:
        return gradients.mean(dim=(2, 3), keepdim=True)


class GradCamPlusPlus(GradCam):
    """Grad-CAM with the pixel weights of Chattopadhay et al., which favour several small findings."""

    name, title = "gradcam_plus_plus", "Grad-CAM++"

    def channel_weights(self, activations: Tensor, gradients: Tensor) -> Tensor:
        positive = gradients.relu()
        denominator = 2 + activations.sum(dim=(2, 3), keepdim=True) * positive
        return (positive / torch.where(denominator == 0, 1, denominator)).sum(dim=(2, 3), keepdim=True)


class LayerCam(GradCam):
    """Each activation is weighted by its own gradient. Under max pooling, a mean gradient points anywhere."""

    name, title = "layercam", "LayerCAM"

    def channel_weights(self, activations: Tensor, gradients: Tensor) -> Tensor:
        return gradients.relu()


def find_layer(network: nn.Module, choice: str, image_size: int) -> nn.Module:
    backbone: Any = network.get_submodule("backbone")
    grids = _grids(backbone, image_size)
    if choice not in ("fine", "last"):
        if choice not in grids:
            known = ", ".join(name for name in grids if "." not in name)
            raise UserError(f"Grad-CAM's layer '{choice}' gives no spatial map. Use fine, last, or one of: {known}.")
        return backbone.get_submodule(choice)
    if hasattr(backbone, "num_prefix_tokens"):
        # After the last attention, the patch tokens no longer reach the class token.
        names = [name for name in grids if name.endswith(".norm1")]
    else:
        stages = [stage["module"] for stage in getattr(backbone, "feature_info", [])]
        fine = [name for name in stages if grids.get(name, 0) >= FINE_GRID]
        last_is_fine = bool(grids) and list(grids.values())[-1] >= FINE_GRID
        names = fine if choice == "fine" and not last_is_fine else []
    if not grids:
        raise UserError("Grad-CAM finds no spatial layer in this backbone. Leave it out of explanations.methods.")
    return backbone.get_submodule((names or list(grids))[-1])


def _units_sit_on_corners(backbone: nn.Module) -> bool:
    """A strided layer with even padding centres its unit i on input i * stride, not in the middle of its square."""
    layers = (module for module in backbone.modules() if isinstance(module, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d))
    strided = [layer for layer in layers if np.max(layer.stride) > 1]
    return bool(strided) and all(np.max(layer.kernel_size) == 2 * np.max(layer.padding) + 1 for layer in strided)


def _grids(backbone: nn.Module, image_size: int) -> dict[str, int]:
    """The side of each module's spatial output, in the order of computing. Shared modules are left out."""
    names = {module: name for name, module in backbone.named_modules() if name and not isinstance(module, nn.Identity)}
    outputs: list[tuple[str, int]] = []

    def record(module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.dim() in (3, 4):
            outputs.append((names[module], _as_grid(output, backbone).shape[-1]))

    with ExitStack() as hooks, torch.no_grad(), evaluating(backbone):
        for module in names:
            hooks.enter_context(module.register_forward_hook(record))
        backbone(torch.zeros(1, 3, image_size, image_size, device=next(backbone.parameters()).device))
    calls = Counter(name for name, _ in outputs)
    return {name: side for name, side in outputs if side > 1 and calls[name] == 1}


def _as_grid(tensor: Tensor, backbone: nn.Module) -> Tensor:
    """N x C x H x W, also from a transformer's tokens, which end with the patches."""
    if tensor.dim() == 4:
        return tensor.permute(0, 3, 1, 2) if getattr(backbone, "output_fmt", "") == "NHWC" else tensor
    side = math.isqrt(tensor.shape[1])
    return tensor[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
