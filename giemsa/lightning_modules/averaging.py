"""Fitting Lightning's WeightAveraging to a model that is built late and is partly frozen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor
from torch.optim.swa_utils import AveragedModel

from giemsa.runs.settings import Settings, flatten
from giemsa.runtime.lightning_internals import average_of, averaging_arguments, discard_average
from giemsa.runtime.trainers import callbacks_of


def start_averaging(trainer: Trainer) -> None:
    """The callback has copied the model before its network was built, so it copies it again."""
    for averaging in callbacks_of(trainer, WeightAveraging):
        discard_average(averaging)
        averaging.setup(trainer, trainer.lightning_module, "fit")
    if (average := _average(trainer)) is not None and average.avg_fn is not None:
        average.avg_fn = partial(_keeping_equal_values, average.avg_fn)


def restart_averaging(trainer: Trainer) -> None:
    """Forget the weights so far. An average of a layer that is now frozen would not match its cached features."""
    if (average := _average(trainer)) is not None:
        average.n_averaged.zero_()


def refresh_empty_average(trainer: Trainer) -> None:
    """Until its first update the average stands for the current weights, and not for the untrained ones."""
    if (average := _average(trainer)) is not None and average.n_averaged == 0:
        average.module.load_state_dict(trainer.lightning_module.state_dict())


def end_averaging(trainer: Trainer) -> None:
    """A later `validate` would otherwise swap the last average in for the best weights."""
    for averaging in callbacks_of(trainer, WeightAveraging):
        discard_average(averaging)


def validated_weights(trainer: Trainer) -> dict[str, Tensor]:
    """The averaged weights while there is an average, and otherwise the model's own."""
    average = _average(trainer)
    return trainer.lightning_module.state_dict() if average is None else average.module.state_dict()


def averaging_settings(trainer: Trainer) -> Settings:
    """What a resume must repeat."""
    for averaging in callbacks_of(trainer, WeightAveraging):
        arguments = averaging_arguments(averaging)
        settings = {name: value for name, value in vars(averaging).items() if name.startswith("update_")}
        settings |= {"class_path": type(averaging).__name__, "use_buffers": arguments["use_buffers"]}
        if (function := arguments.get("avg_fn")) is not None:
            # The decay is kept only inside the function, and is the share that it leaves of the old value.
            one = torch.ones((), dtype=torch.float64)
            settings["decay"] = float(function(one, 0 * one, torch.tensor(1)))
        return flatten(settings, "weight averaging")
    return {"weight averaging": None}


def _average(trainer: Trainer) -> AveragedModel | None:
    """There is one at most, since a second is refused before training."""
    return next(map(average_of, callbacks_of(trainer, WeightAveraging)), None)


def _keeping_equal_values(function: Callable[..., Tensor], average: Tensor, current: Tensor, count: Any) -> Tensor:
    """Rounding would otherwise move the frozen weights."""
    return torch.where(average == current, average, function(average, current, count))
