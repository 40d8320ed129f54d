"""The data module for images."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.accelerators import CUDAAccelerator

from giemsa.datamodules import nih
from giemsa.datamodules.base import Purpose, SampleDataModule
from giemsa.datamodules.image_listing import find_patients, list_images
from giemsa.datamodules.loader import Batches, BatchSet, Inputs, Pixels, Position
from giemsa.datamodules.named_copies import pairs_by_source, source_keys
from giemsa.datamodules.near_copies import SIGNATURE_BYTES, group_linked, group_near_copies
from giemsa.datamodules.pixel_cache import CachedImages, cached_pixels
from giemsa.errors import UserError, some
from giemsa.provenance import Provenance

SPLIT_BY_IMAGE_CAVEAT = (
    "The split is by image, so one patient's cells can lie on both sides of it: the scores may be optimistic."
)


class CellImages(SampleDataModule):
    """Cells or smears in a folder of class folders, a zip of one, or a manifest.

    Args:
        patient_pattern: A regular expression whose first group is the patient, searched for in each file's
            name and then in its path. NIH's file names and a manifest's patient column need none.
        split_by: `image` lets a patient cross the splits, as the study did. Its scores may be optimistic.
        batch_size: Samples in one step over all devices together.
        num_workers: Loader processes for each device. Images are decoded beforehand, so 0 is usually fastest.
        download: Without a path, download the NIH cells.
    """

    unit = "image"

    def __init__(
        self,
        path: str | None = None,
        patient_pattern: str | None = None,
        split_by: Literal["patient", "image"] = "patient",
        batch_size: int = 32,
        num_workers: int = 0,
        download: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(path=path, **kwargs)
        if batch_size < 1 or num_workers < 0:
            raise UserError("--data.batch_size must be 1 or more, and --data.num_workers 0 or more.")
        self.shares = {"train": 0.7, "val": 0.15, "test": 0.15}
        self.patient_pattern, self.by_patient = patient_pattern, split_by == "patient"
        self.batch_size, self.num_workers, self.download = batch_size, num_workers, download
        self.position = Position()
        self.pixels: Pixels
        # Each sample's upright width and height before resizing.
        self.sizes = np.empty((0, 2), dtype=np.int64)
        self._signatures: np.ndarray
        # Set by the fine-tuning callback while cached features stand in for the pixels.
        self.features: Inputs | None = None

    def locate(self) -> Path:
        if self.path is not None:
            return self.path
        if not self.download:
            raise UserError("Give --data.path: a folder of class folders, a zip of one, or a manifest.")
        return nih.fetch()

    def read(self, model: Any, purpose: Purpose) -> pd.DataFrame:
        if not hasattr(model, "image_size"):
            raise UserError(f"{type(model).__name__} does not take images. Use one preset, such as cells.")
        listing = list_images(self.locate(), labelled=purpose != "predict")
        samples = listing.samples
        samples["patient"] = find_patients(samples, self.patient_pattern)
        if purpose == "fit":
            if listing.empty_classes:
                raise UserError(
                    f"These class folders hold no images: {some(listing.empty_classes)}. Fill or remove them."
                )
            if self.by_patient:
                _require_patients(samples)
        if not self.by_patient and (purpose == "fit" or self.own_split):
            self.caveats.append(SPLIT_BY_IMAGE_CAVEAT)
        elif purpose == "test" and (unknown := samples["patient"].eq("").sum()):
            self.caveats.append(
                f"No patient is known for {unknown:,} images. Each counts as its own patient, so the intervals "
                "may be too narrow, and only copies of images could be checked against the training data."
            )
        images = cached_pixels(listing.source, samples["file"].tolist(), model.image_size)
        self.pixels, self.sizes = Pixels(images.pixels), images.sizes
        samples["digest"] = images.digests
        self._signatures = images.signatures
        samples["copies"] = self._link_copies(samples, images)
        if listing.left_out:
            self.caveats.append(f"These files were left out, being hidden or not images: {some(listing.left_out, 20)}.")
        return samples.drop(columns="file")

    def signatures(self, rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.hstack([self._signatures[rows], source_keys(self.samples.iloc[rows])]))

    def copies_of_seen(self, samples: pd.DataFrame, provenance: Provenance) -> np.ndarray:
        identical = super().copies_of_seen(samples, provenance)
        if provenance.signatures is None:
            self.caveats.append("This older checkpoint recognises only exact copies of its training images.")
            return identical
        new = np.hstack([self._signatures[samples.index], source_keys(samples)])
        signatures, keys = np.hsplit(np.vstack([provenance.signatures.cpu().numpy(), new]), [SIGNATURE_BYTES])
        n_seen, rows = len(provenance.signatures), np.arange(len(keys))
        is_new = rows >= n_seen
        named, _ = pairs_by_source(keys, signatures, sides=is_new, patients=np.zeros_like(rows))
        pairs = np.vstack([named, np.column_stack([rows, group_near_copies(signatures)])])
        return identical | (group_linked(len(rows), pairs)[is_new] < n_seen)

    def _link_copies(self, samples: pd.DataFrame, images: CachedImages) -> np.ndarray:
        """For each sample, the digest of the first one that shows the same picture."""
        rows, digests = np.arange(len(samples)), samples["digest"].to_numpy()
        identical = pd.Series(rows).groupby(digests).transform("first")
        named, namesakes = pairs_by_source(
            source_keys(samples), images.signatures, samples["split"].to_numpy(), samples["patient"].to_numpy()
        )
        pairs = np.vstack([np.column_stack([rows, identical]), np.column_stack([rows, images.first_copies]), named])
        firsts, ids = group_linked(len(rows), pairs), samples["id"].to_numpy()
        if len(copies := rows[firsts != rows]):
            example = f"{ids[copies[0]]} of {ids[firsts[copies[0]]]}"
            self.notes.append(f"{len(copies):,} of the images are copies of others, such as {example}.")
        if disputed := int((samples.groupby(firsts)["label"].transform("nunique") > 1).sum()):
            self.notes.append(f"{disputed:,} images have a copy in another class.")
        if unlinked := [f"{ids[one]} and {ids[other]}" for one, other in namesakes if firsts[one] != firsts[other]]:
            self.notes.append(
                "These images in different splits share a Roboflow source name, but look unlike and were taken "
                f"for different pictures: {some(unlinked, 2, '; ')}."
            )
        return digests[firsts]

    def train_dataloader(self) -> Batches:
        rows = self.rows("train")

        def source() -> tuple[BatchSet, int]:
            batches = self._batch_set(rows, self.features or self.pixels)
            batches.seed, batches.epoch = self.seed, self.position.epoch
            return batches, self.position.batch

        return Batches(source, self.num_workers, self._pins_memory)

    def val_dataloader(self) -> Batches:
        rows = self.rows("val")
        return Batches(
            lambda: (self._batch_set(rows, self.features or self.pixels), 0), self.num_workers, self._pins_memory
        )

    def loader(self, rows: np.ndarray) -> Batches:
        return Batches(lambda: (self._batch_set(rows, self.pixels), 0), self.num_workers, self._pins_memory)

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

    def _batch_set(self, rows: np.ndarray, inputs: Inputs) -> BatchSet:
        rank, world_size = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return BatchSet(inputs, self.class_indices(), rows, self.batch_size, rank, world_size)


def _require_patients(samples: pd.DataFrame) -> None:
    unknown = samples["id"][samples["patient"] == ""]
    if len(unknown):
        raise UserError(
            f"No patient is known for {len(unknown):,} of {len(samples):,} images ({some(unknown, 2)}), and a "
            "patient's cells must not lie on both sides of the split. Choose one:\n"
            "  --data.patient_pattern '^([^_]+)_'   a regular expression whose group is the patient in the name\n"
            "  --data.path manifest.csv             a manifest with the columns path,label,patient\n"
            "  --data.split_by image                split by image; the scores may be optimistic"
        )
