"""The finder's optimiser."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class ConvolutionMuon(torch.optim.AdamW):
    """Muon for the inner convolutions, and AdamW for the rest.

    torch's own Muon takes only matrices, and would need a second optimiser beside it.
    """

    def __init__(self, network: nn.Module, learning_rate: float, weight_decay: float) -> None:
        kernels = [layer.weight for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.bias is None]
        others = [values for values in network.parameters() if all(values is not kernel for kernel in kernels)]
        groups: list[dict[str, Any]] = [{"params": others, "weight_decay": 0}, {"params": kernels}]
        super().__init__(groups, lr=learning_rate, betas=(0.9, 0.98), weight_decay=weight_decay)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[1]
        with torch.no_grad():
            for kernel in group["params"]:
                if kernel.grad is None:
                    continue
                # AdamW expects a step count in every state that it loads.
                state = self.state[kernel]
                if not state:
                    state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(kernel))
                update = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 0.1), 0.9).flatten(1)
                # This size makes one learning rate suit both methods.
                size = 0.2 * max(update.shape) ** 0.5
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(_orthogonalise(update).view(kernel.shape), alpha=group["lr"] * size)
                kernel.grad = None
        super().step()
        return loss


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps, which bring every singular value near 1."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
