"""What a user of W&B adds to a run."""

import wandb
from lightning import Callback
from lightning.pytorch.loggers import WandbLogger

TOY = ("--model", "tests.toy_job.DotFinder", "--data", "tests.toy_job.Strips", "--trainer.accelerator", "cpu")


class UsesTheRun(Callback):
    """Logs through the experiment. Its arguments are of the kinds that must not be shared."""

    def __init__(self, out: str = "", watched: list[str] | None = None, patient: int = 0, every: int = 3):
        pass

    def on_train_end(self, trainer, module):
        run = trainer.logger.experiment
        run.log({"own_table": wandb.Table(["answer"], [[42]])})
        run.summary["own_figure"] = 7


class OwnLogger(WandbLogger):
    def log_metrics(self, metrics, step=None):
        super().log_metrics({**metrics, "own_column": 1}, step)
