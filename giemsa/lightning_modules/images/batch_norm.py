"""Where BatchNorm needs help: across GPUs, and on XLA."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lightning import Trainer
from lightning.pytorch.plugins import LayerSync, TorchSyncBatchNorm
from timm.layers import convert_sync_batchnorm
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def prepare_batch_norm(trainer: Trainer) -> None:
    """Before the strategy converts the model's layers."""
    if isinstance(getattr(trainer.strategy, "_layer_sync", None), TorchSyncBatchNorm):
        trainer.strategy._layer_sync = SyncKeepingActivations()  # type: ignore[attr-defined]


def training_batch_norm(trainer: Trainer) -> AbstractContextManager[object]:
    """The context of a training step's forward pass."""
    return FrozenBatchNormAsAffine() if trainer.strategy.root_device.type == "xla" else nullcontext()


class SyncKeepingActivations(LayerSync):
    """Many timm models fuse the activation into BatchNorm, and torch's own conversion silently drops it."""

    def apply(self, model: nn.Module) -> nn.Module:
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
        if function is not functional.batch_norm or kwargs["training"]:
            return function(*args, **kwargs)
        values, mean, variance = args
        scale = (variance + kwargs["eps"]).rsqrt() * (1 if kwargs["weight"] is None else kwargs["weight"])
        shift = (0 if kwargs["bias"] is None else kwargs["bias"]) - mean * scale
        shape = (1, -1) + (1,) * (values.dim() - 2)
        return values * scale.view(shape) + shift.view(shape)
