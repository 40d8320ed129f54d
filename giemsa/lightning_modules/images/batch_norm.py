"""Where BatchNorm needs help: across GPUs, and on XLA."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins import LayerSync
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from giemsa.runtime.lightning_internals import replace_batch_norm_sync

# What a layer passes by name to `functional.batch_norm`.
_Arguments = dict[str, Any]


def prepare_batch_norm(trainer: Trainer) -> None:
    """Before the strategy converts the model's layers."""
    replace_batch_norm_sync(trainer, SyncKeepingActivations())


def training_batch_norm(trainer: Trainer) -> AbstractContextManager[object]:
    """The context of a training step's forward pass."""
    if trainer.strategy.root_device.type != "xla":
        return nullcontext()
    if trainer.world_size == 1:
        return FrozenBatchNormAsAffine()
    return BatchNormOverXlaRanks(trainer.global_rank, trainer.world_size)


class SyncKeepingActivations(LayerSync):
    """Many timm models fuse the activation into BatchNorm, and torch's own conversion silently drops it."""

    def apply(self, model: nn.Module) -> nn.Module:
        from timm.layers import convert_sync_batchnorm

        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        # In eval mode the converted layers already work alone, and on a CPU.
        return model


class FrozenBatchNormAsAffine(TorchFunctionMode):
    """XLA cannot differentiate BatchNorm in eval mode; this computes it as the scale and shift that it is."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is not functional.batch_norm:
            return function(*args, **kwargs)
        values, mean, variance = args
        if kwargs["training"]:
            return self._in_training(values, mean, variance, kwargs)
        return _normalised(values, mean, variance, kwargs)

    def _in_training(self, values: Tensor, mean: Tensor | None, variance: Tensor | None, layer: _Arguments) -> Tensor:
        return functional.batch_norm(values, mean, variance, **layer)


class BatchNormOverXlaRanks(FrozenBatchNormAsAffine):
    """Trains with the statistics of all ranks' images, where XLA's own BatchNorm sees only those of one core.

    No layer is replaced, so timm's fused activations and the checkpoint's names stay as they are.
    """

    def __init__(self, rank: int, world_size: int) -> None:
        super().__init__()
        self.rank, self.world_size = rank, world_size

    def _in_training(self, values: Tensor, mean: Tensor | None, variance: Tensor | None, layer: _Arguments) -> Tensor:
        return _normalised(values, *self._batch_statistics(values.float(), mean, variance, layer["momentum"]), layer)

    def _batch_statistics(
        self, values: Tensor, running_mean: Tensor | None, running_variance: Tensor | None, momentum: float
    ) -> tuple[Tensor, Tensor]:
        """Every rank has the same number of images, since batches are padded."""
        axes = [0, *range(2, values.dim())]
        own_mean = values.mean(axes)
        own_variance = (values - _by_channel(own_mean, values)).square().mean(axes)
        means, variances = _GatherFromRanks.apply(torch.stack([own_mean, own_variance]), self.rank).unbind(1)
        mean = means.mean(0)
        # Within the ranks plus between them. The mean of squares less the squared mean would lose digits.
        variance = (variances + (means - mean).square()).mean(0)
        if running_mean is not None and running_variance is not None:
            count = self.world_size * values.numel() // values.shape[1]
            running_mean.lerp_(mean.detach(), momentum)
            running_variance.lerp_(variance.detach() * (count / (count - 1)), momentum)
        return mean, variance


class _GatherFromRanks(torch.autograd.Function):
    """torch-xla's own drops the gradient that a rank's values get from the other ranks' losses."""

    @staticmethod
    def forward(context: Any, values: Tensor, rank: int) -> Tensor:
        from torch_xla.core import xla_model

        context.rank = rank
        return xla_model.all_gather(values[None])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        from torch_xla.core import xla_model

        # As a list, it takes the same path through torch-xla as the parameters' gradients.
        (total,) = xla_model.all_reduce(xla_model.REDUCE_SUM, [gradient.clone()])
        return total[context.rank], None


def _normalised(values: Tensor, mean: Tensor, variance: Tensor, layer: _Arguments) -> Tensor:
    scale = (variance + layer["eps"]).rsqrt() * (1 if layer["weight"] is None else layer["weight"])
    normalised = (values - _by_channel(mean, values)) * _by_channel(scale, values)
    if layer["bias"] is not None:
        normalised = normalised + _by_channel(layer["bias"], values)
    return normalised.to(values.dtype)


def _by_channel(statistic: Tensor, values: Tensor) -> Tensor:
    return statistic.view((1, -1) + (1,) * (values.dim() - 2))
