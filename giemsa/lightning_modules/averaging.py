"""Fitting Lightning's WeightAveraging to a model that is built late and is partly frozen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor

from giemsa.runs.settings import Settings, flatten
from giemsa.runtime.trainers import callbacks_of


def start_averaging(trainer: Trainer) -> None:
    """The callback has copied the model before its network was built, so it copies it again."""
    for averaging in callbacks_of(trainer, WeightAveraging):
        averaging.setup(trainer, trainer.lightning_module, "fit")
        averaging._latest_update_step, averaging._latest_update_epoch = 0, -1
        if (average := averaging._average_model) is not None and average.avg_fn is not None:
            average.avg_fn = partial(_keeping_equal_values, average.avg_fn)


def restart_averaging(trainer: Trainer) -> None:
    """Forget the weights so far. An average of a layer that is now frozen would not match its cached features."""
    for averaging in callbacks_of(trainer, WeightAveraging):
        if averaging._average_model is not None:
            averaging._average_model.n_averaged.zero_()


def refresh_empty_average(trainer: Trainer) -> None:
    """Until its first update the average stands for the current weights, and not for the untrained ones."""
    for averaging in callbacks_of(trainer, WeightAveraging):
        if (average := averaging._average_model) is not None and average.n_averaged == 0:
            average.module.load_state_dict(trainer.lightning_module.state_dict())


def end_averaging(trainer: Trainer) -> None:
    """A later `validate` would otherwise swap the last average in for the best weights."""
    for averaging in callbacks_of(trainer, WeightAveraging):
        averaging._average_model = None


def validated_weights(trainer: Trainer) -> dict[str, Tensor]:
    """The averaged weights while there is an average, and otherwise the model's own."""
    for averaging in callbacks_of(trainer, WeightAveraging):
        if averaging._average_model is not None:
            return averaging._average_model.module.state_dict()
    return trainer.lightning_module.state_dict()


def averaging_settings(trainer: Trainer) -> Settings:
    """What a resume must repeat."""
    for averaging in callbacks_of(trainer, WeightAveraging):
        settings = {name: value for name, value in vars(averaging).items() if name.startswith("update_")}
        settings |= {"class_path": type(averaging).__name__, "use_buffers": averaging._use_buffers}
        if (function := averaging._kwargs.get("avg_fn")) is not None:
            # The decay is kept only inside the function, and is the share that it leaves of the old value.
            one = torch.ones((), dtype=torch.float64)
            settings["decay"] = float(function(one, 0 * one, torch.tensor(1)))
        return flatten(settings, "weight averaging")
    return {"weight averaging": None}


def _keeping_equal_values(function: Callable[..., Tensor], average: Tensor, current: Tensor, count: Any) -> Tensor:
    """Rounding would otherwise move the frozen weights."""
    return torch.where(average == current, average, function(average, current, count))
