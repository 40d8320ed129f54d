"""What every data module has: a table of its samples, and loaders that score them."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from lightning import LightningDataModule

from giemsa.datamodules.loader import Loader
from giemsa.inputs import Inputs, Purpose


class DataModule(LightningDataModule, ABC):
    """All that a job needs to score data. `SampleDataModule` adds labels and splits, for training and testing."""

    # What the samples are called.
    unit = "sample"
    synthetic = False

    def __init__(self, path: str | Path | None = None) -> None:
        super().__init__()
        self.path = Path(path).expanduser().absolute() if path is not None else None
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 42))  # As `seed_everything` left it.
        self.samples = pd.DataFrame()
        # They limit what the results mean, and open the report.
        self.caveats: list[str] = []

    @property
    def is_reviewed(self) -> bool:
        """Whether its labels are a review's verdicts, which the model's `reviewed_job` must measure."""
        return False

    @abstractmethod
    def load(self, inputs: Inputs, purpose: Purpose) -> None:
        """Read and check the data, once, for a model that takes `inputs`."""

    @abstractmethod
    def fingerprint(self, *columns: str) -> str:
        """What a run folder knows its data by. `columns` are those of the samples that matter to the command."""

    @abstractmethod
    def scoring_loader(self, rows: np.ndarray) -> Loader:
        """This rank's batches of the given rows, as `predict_step` takes them."""

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        inputs = self.trainer.lightning_module.inputs
        self.load(cast(Inputs, inputs), Purpose.FIT if stage == "validate" else Purpose(stage))

    def predict_dataloader(self) -> Loader:
        return self.scoring_loader(np.arange(len(self.samples)))
