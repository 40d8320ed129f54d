"""What was logged in this epoch. Lightning's own record keeps old values, and is empty after a resume."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lightning import Trainer

from giemsa.errors import UserError, format_list
from giemsa.runtime.lightning_internals import validation_metrics

Scores = dict[str, float]


@dataclass
class EpochScores:
    """Its fields belong in the state of the callback that holds it."""

    latest_validation: Scores = field(default_factory=dict)
    validation_names: list[str] = field(default_factory=list)

    def after_validation(self, trainer: Trainer) -> Scores:
        """Call it in `on_validation_end`. It gives nothing for a sanity check, or outside `fit`."""
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return {}
        self.latest_validation = _as_floats(validation_metrics(trainer))
        self.validation_names = sorted({*self.validation_names, *self.latest_validation})
        return self.latest_validation

    def finish_epoch(self, trainer: Trainer) -> Scores:
        """The scores of training, and those of this epoch's last validation if it had one."""
        logged = _as_floats(trainer.callback_metrics)
        training = {name: value for name, value in logged.items() if name not in self.validation_names}
        scores, self.latest_validation = training | self.latest_validation, {}
        return scores

    def require(self, monitor: str, scores: Scores, user: str, last_chance: bool = False) -> None:
        """Refuse a name that is not logged, once a validation has shown which are."""
        known = sorted({*scores, *self.validation_names} - {"stage", "lr"})
        if monitor not in known and (self.validation_names or last_chance):
            raise UserError(f"{user} monitors '{monitor}', which is not logged. These are: {format_list(known, 20)}.")


def _as_floats(logged: Mapping[str, Any]) -> Scores:
    return {name: float(value) for name, value in logged.items() if not name.endswith("_step")}
