"""What the explanation callbacks share: when they run, and that their failure costs nothing else."""

import shutil
import traceback
from abc import ABC, abstractmethod
from typing import Any

import pandas as pd
from lightning import Callback, LightningModule, Trainer

from giemsa.callbacks.context import data_of, files_of, is_first
from giemsa.console import say
from giemsa.errors import UserError
from giemsa.evaluation.predictions import called
from giemsa.files import read_csv, write_text

MAX_SAMPLES = 5000


class Explanations(Callback, ABC):
    """Explains cases of the predictions table after fit, test or predict.

    Args:
        samples: How many cases are explained; 0 turns it off.
        thorough: Also run the slower methods and checks, as `giemsa explain` does.
    """

    def __init__(self, samples: int | None = None, thorough: bool = False) -> None:
        if samples is not None and not 0 <= samples <= MAX_SAMPLES:
            raise UserError(f"--explanations.samples must be 0 to {MAX_SAMPLES:,}.")
        self.samples, self.thorough = samples, thorough

    @abstractmethod
    def explain(self, trainer: Trainer, model: Any, predictions: pd.DataFrame) -> None:
        """Write into the run's explanations folder. `predictions` is indexed by row of the samples table."""

    def check(self, model: Any, data: Any) -> None:
        """Refuse, before training, settings that cannot work."""

    # `teardown` lies outside inference mode, and after the last collective.
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        files = files_of(trainer)
        if not is_first(trainer) or stage == "validate":
            return
        shutil.rmtree(files.explanations, ignore_errors=True)
        if self.samples == 0:
            return
        predictions = read_csv(files.predictions)
        predictions.index = pd.Index(data_of(trainer).samples["id"]).get_indexer(predictions["id"])
        if (explainable := called(predictions[predictions["split"] != "val"])).empty:
            return
        try:
            self.explain(trainer, pl_module, explainable)
        except Exception as error:
            if self.thorough:
                raise
            shutil.rmtree(files.explanations, ignore_errors=True)
            write_text(files.explanation_error, traceback.format_exc())
            say(f"The explanations failed ({error}); see {files.explanation_error}. The same command tries them again.")
