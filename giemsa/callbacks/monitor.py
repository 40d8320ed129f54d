"""Which metric chooses the best checkpoint, and in which direction."""

from typing import NamedTuple

from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from giemsa.errors import UserError, format_list
from giemsa.lightning_modules.base import Model
from giemsa.runtime.trainers import callbacks_of


class Monitor(NamedTuple):
    name: str
    mode: str

    def prefers(self, score: float, to: float | None) -> bool:
        return to is None or (score > to if self.mode == "max" else score < to)


def own_monitor(model: Model) -> Monitor | None:
    return None if model.monitor is None else Monitor(model.monitor, model.mode)


def choose_monitor(trainer: Trainer, model: Model, name: str | None, mode: str | None) -> Monitor | None:
    """The one that was asked for, or else that of the user's first ModelCheckpoint, or else the model's."""
    savers = callbacks_of(trainer, ModelCheckpoint)
    theirs = [Monitor(saver.monitor, saver.mode) for saver in savers if saver.monitor is not None]
    if model.trains_in_one_step and (name or mode or theirs):
        raise UserError(f"{type(model).__name__} is fitted in one step, so there is no epoch to choose by a monitor.")
    for monitor in theirs:
        require_direction(model, monitor, "ModelCheckpoint")
    for stopper in callbacks_of(trainer, EarlyStopping):
        require_direction(model, Monitor(stopper.monitor, stopper.mode), "EarlyStopping")
    if name is None:
        if mode is not None:
            raise UserError("--checkpoints.mode needs --checkpoints.monitor.")
        return theirs[0] if theirs else own_monitor(model)
    directions = _directions(model)
    if (mode := mode or directions.get(name)) is None:
        raise UserError(
            f"--checkpoints.monitor '{name}' is not among the model's metrics: {format_list(directions, 20)}. "
            "For one that you log yourself, also give --checkpoints.mode."
        )
    require_direction(model, Monitor(name, mode), "--checkpoints")
    return Monitor(name, mode)


def require_direction(model: Model, monitor: Monitor, user: str) -> None:
    """Lightning's default is `min`, which would look for the worst AUC."""
    if (right := _directions(model).get(monitor.name, monitor.mode)) != monitor.mode:
        raise UserError(f"{user} would take the worst {monitor.name} for the best. Give it mode: {right}.")


def _directions(model: Model) -> dict[str, str]:
    return {**model.metric_modes, **({model.monitor: model.mode} if model.monitor else {})}
