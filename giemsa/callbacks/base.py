"""What giemsa's callbacks have in common."""

from lightning import Callback, LightningModule, Trainer

from giemsa.errors import UserError
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob
from giemsa.jobs.finishing import FinishingPlan
from giemsa.runs.settings import Settings
from giemsa.runtime.trainers import callbacks_of


class JobCallback(Callback):
    """A callback that works for any job, wherever it stands among the others."""

    # Another callback, without which this one has nothing to work on.
    needs: type[Callback] | None = None
    # Whether it has stopped the training at a point from which it will go on.
    has_paused_training = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.needs is not None and not callbacks_of(trainer, self.needs):
            raise UserError(f"{type(self).__name__} needs the {self.needs.__name__} callback. Add it to the trainer.")

    def check(self, job: AnyJob, purpose: Purpose) -> None:
        """Refuse settings that cannot work, before any time is spent. The data is loaded and the model is built."""

    def shaping_settings(self) -> Settings:
        """The settings that shape the model, under the names of their flags. A resume must repeat them."""
        return {}

    def add_step(self, plan: FinishingPlan) -> None:
        """Add what this callback does at the end of a run."""


def is_paused(trainer: Trainer) -> bool:
    """Whether the trainer is only winding down. Its state is saved, and the epoch may not be complete."""
    return any(callback.has_paused_training for callback in callbacks_of(trainer, JobCallback))
