"""A data module that trains in batches: sharded over ranks, and resumed at the very batch where it stopped."""

from abc import abstractmethod
from dataclasses import asdict
from typing import Any

import numpy as np
from lightning.pytorch.accelerators import CUDAAccelerator

from giemsa.datamodules.loader import Position, RankShard, ResumableLoader, RowReader
from giemsa.datamodules.samples import InputsT, SampleDataModule
from giemsa.errors import UserError
from giemsa.runtime.ranks import Place, place_of


class BatchedDataModule(SampleDataModule[InputsT]):
    """Its batches depend on the seed and the epoch alone.

    Args:
        batch_size: Samples in one step over all devices together.
        num_workers: Loader processes for each device. Images are decoded beforehand, so 0 is usually fastest.
    """

    batch_size: int

    def __init__(self, batch_size: int = 32, num_workers: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if batch_size < 1 or num_workers < 0:
            raise UserError("--data.batch_size must be 1 or more, and --data.num_workers 0 or more.")
        self.batch_size, self.num_workers = batch_size, num_workers
        self.position = Position()

    @abstractmethod
    def reader(self) -> RowReader:
        """What gives the model's inputs for rows of the samples table."""

    def training_reader(self) -> RowReader:
        """The same for training and validation steps. It is asked for anew in each epoch."""
        return self.reader()

    def training_rows(self, epoch: int) -> np.ndarray:
        """What this epoch trains on. Every epoch must have as many rows."""
        return self.rows("train")

    def validation_rows(self) -> np.ndarray:
        """What each epoch's loss is measured on."""
        return self.rows("val")

    def train_dataloader(self) -> ResumableLoader:
        def next_pass() -> tuple[RankShard, int]:
            # A callback may have ended the last epoch early.
            if self.trainer is not None and self.position.epoch < self.trainer.current_epoch:
                self.position = Position(self.trainer.current_epoch)
            epoch = 0 if getattr(self.trainer, "overfit_batches", 0) > 0 else self.position.epoch
            shard = self._shard(self.training_rows(epoch), self.training_reader())
            shard.seed, shard.epoch = self.seed, epoch
            return shard, self.position.batch

        return ResumableLoader(next_pass, self.num_workers, self._pins_memory)

    def val_dataloader(self) -> ResumableLoader:
        rows = self.validation_rows()
        # After training, the weights need not be those that the cached features came from.
        if self.trainer is not None and self.trainer.state.fn == "validate":
            return self.loader(rows)
        return ResumableLoader(
            lambda: (self._shard(rows, self.training_reader()), 0), self.num_workers, self._pins_memory
        )

    def loader(self, rows: np.ndarray, place: Place | None = None) -> ResumableLoader:
        """By default, the ranks of its trainer share the batches."""
        return ResumableLoader(
            lambda: (self._shard(rows, self.reader(), place), 0), self.num_workers, self._pins_memory
        )

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.position = Position()

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        # Counted here and not in the loader, which reads ahead.
        if self.trainer is not None and self.trainer.training:
            self.position.batch += 1
            if self.position.batch >= self.trainer.num_training_batches:
                self.position = Position(self.position.epoch + 1)
        return batch

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.position)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.position = Position(**state_dict)

    @property
    def _pins_memory(self) -> bool:
        return self.trainer is not None and isinstance(self.trainer.accelerator, CUDAAccelerator)

    def _shard(self, rows: np.ndarray, reader: RowReader, place: Place | None = None) -> RankShard:
        return RankShard(reader, self.class_indices(), rows, self.batch_size, *(place or place_of(self.trainer)))
