"""The data module for images."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from giemsa.datamodules.extras import extras_in
from giemsa.datamodules.images.listing import list_images
from giemsa.datamodules.images.margins import group_padded_copies
from giemsa.datamodules.images.named_copies import pairs_by_source, source_keys
from giemsa.datamodules.images.near_copies import SIGNATURE_BYTES, group_linked
from giemsa.datamodules.images.pictures import PictureDataModule
from giemsa.datamodules.images.pixel_cache import CachedImages, Pixels, cached_pixels
from giemsa.datamodules.loader import RowReader
from giemsa.datamodules.placeholders import without_placeholders
from giemsa.datamodules.who.contradictions import LIFELONG, refuse_contradictions
from giemsa.datamodules.who.file_names import find_patients, is_from_nih
from giemsa.datamodules.who.folders import read_together
from giemsa.errors import UserError, format_list
from giemsa.inputs import CellTrainingData, ImageInputs, Purpose
from giemsa.runs.provenance import Provenance
from giemsa.spelling import means_unknown

SPLIT_BY_IMAGE_CAVEAT = (
    "The split is by image, so one patient's cells can lie on both sides of it: the scores may be optimistic."
)


class CellImages(PictureDataModule):
    """Cells or smears in a folder of class folders, a zip of one, or a manifest."""

    unit = "image"
    expected_path = "a folder of class folders, a zip of one, or a manifest"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Each sample's upright width and height before resizing.
        self.sizes = np.empty((0, 2), dtype=np.int64)
        self._images: CachedImages
        # Set by the job while cached features stand in for the pixels.
        self.features: RowReader | None = None

    def read(self, inputs: ImageInputs, purpose: Purpose) -> pd.DataFrame:
        samples = self.read_images(inputs, purpose.needs_labels, purpose.learns)
        if not self.by_patient and (purpose.learns or self.own_split):
            self.caveats.insert(0, SPLIT_BY_IMAGE_CAVEAT)
        elif purpose is Purpose.TEST and (unknown := samples["patient"].eq("").sum()):
            self.caveats.insert(
                0,
                f"No patient is known for {unknown:,} images. Each counts as its own patient, so the intervals "
                "may be too narrow, and only copies of images could be checked against the training data.",
            )
        return samples

    def read_images(self, inputs: ImageInputs, labelled: bool, to_split: bool = False) -> pd.DataFrame:
        listing = list_images(self.locate(), labelled)
        samples = listing.samples
        written = find_patients(samples, self.patient_pattern)
        if self.patient_pattern is None and samples["patient"].eq("").all():
            written = _folders_before_names(samples, written, self.locate())
        samples["patient"] = without_placeholders(written)
        if to_split:
            _require_labels(samples)
            refuse_contradictions(extras_in(samples), samples["patient"], LIFELONG, self.locate().name)
            if listing.empty_classes:
                raise UserError(
                    f"These class folders hold no images: {format_list(listing.empty_classes)}. Fill or remove them."
                )
            if self.by_patient:
                require_patients(samples, written)
        images = cached_pixels(listing.source, samples["file"].tolist(), inputs.image_size)
        self.pixels, self.sizes = Pixels(images.pixels), images.sizes
        samples["digest"] = images.digests
        self._images = images
        samples["copies"] = self._link_copies(samples, images)
        if listing.left_out:
            self.caveats.append(
                f"These files were left out, being hidden or not images: {format_list(listing.left_out, 20)}."
            )
        return samples.drop(columns="file")

    @property
    def whole_signatures(self) -> np.ndarray:
        return self._images.signatures

    def signatures(self, rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self._signatures_of(self.samples.iloc[rows]))

    def copies_of_seen(self, samples: pd.DataFrame, provenance: Provenance) -> np.ndarray:
        identical = super().copies_of_seen(samples, provenance)
        if provenance.signatures is None:
            self.caveats.append("This older checkpoint recognises only exact copies of its training images.")
            return identical
        stacked = np.vstack([provenance.signatures.cpu().numpy(), self._signatures_of(samples)])
        signatures, keys, trimmed = np.hsplit(stacked, [SIGNATURE_BYTES, -SIGNATURE_BYTES])
        n_seen, rows = len(provenance.signatures), np.arange(len(keys))
        is_new = rows >= n_seen
        named, _ = pairs_by_source(keys, signatures, sides=is_new, patients=np.zeros_like(rows))
        pairs = np.vstack([named, np.column_stack([rows, group_padded_copies(signatures, trimmed)])])
        return identical | (group_linked(len(rows), pairs)[is_new] < n_seen)

    def _signatures_of(self, samples: pd.DataFrame) -> np.ndarray:
        images, rows = self._images, samples.index
        return np.hstack([images.signatures[rows], source_keys(samples), images.trimmed_signatures[rows]])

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
                f"for different pictures: {format_list(unlinked, 2, '; ')}."
            )
        return digests[firsts]

    def describe(self) -> list[str]:
        return [*super().describe(), *describe_patients("Patients", self.samples)]

    def training_reader(self) -> RowReader:
        return self.features or self.pixels

    def training_data(self) -> CellTrainingData:
        return CellTrainingData(**vars(super().training_data()), sizes=self.sizes)


def _folders_before_names(samples: pd.DataFrame, by_name: pd.Series, root: Path) -> pd.Series:
    """Files that only look like NIH's are of the patient whose folder holds them within their class's."""
    doubtful = samples[(by_name != "") & ~samples["id"].map(is_from_nih)]
    if doubtful.empty:
        return by_name
    within = [
        f"/{name}".rpartition(f"/{label}/")[2].lstrip("/") for name, label in doubtful[["id", "label"]].to_numpy()
    ]
    return read_together(within, root)[0].set_axis(doubtful.index).combine_first(by_name)


def _require_labels(samples: pd.DataFrame) -> None:
    names = set(samples["label"])
    # Beside "+", "-" is a class.
    unknown = sorted(name for name in names if means_unknown(name) and not (name == "-" and "+" in names))
    if len(ids := samples["id"][samples["label"].isin(unknown)]):
        raise UserError(
            f"{len(ids):,} images ({format_list(ids, 2)}) have the label {format_list(map(repr, unknown))}, which says "
            "that their class is missing. Label or remove them. If it is a class, give it another name."
        )


def describe_patients(title: str, pictures: pd.DataFrame) -> list[str]:
    """A line with the ids, each beside one of its files, so that a layout that was misread shows."""
    firsts = pictures[pictures["patient"] != ""].drop_duplicates("patient")
    examples = [f"{patient} ({name})" for patient, name in firsts[["patient", "id"]].to_numpy()]
    return [f"{title}: {format_list([*examples[:3], *firsts['patient'][3:]], 30)}"] if examples else []


def require_patients(samples: pd.DataFrame, written: pd.Series, are_fields: bool = False) -> None:
    unknown = samples["id"][samples["patient"] == ""]
    if placeholders := sorted(set(written[unknown.index]) - {""}):
        raise UserError(
            f"{len(unknown):,} images ({format_list(unknown, 2)}) have the patient "
            f"{format_list(map(repr, placeholders))}, which names nobody, so a patient could lie on both sides of the "
            "split. Name their patients, remove them, or give --data.split_by image."
        )
    if len(unknown):
        table = (
            "a fields.csv in the source           with the columns path,patient, and a row for each of them"
            if are_fields
            else "--data.path manifest.csv             a manifest with the columns path,label,patient"
        )
        raise UserError(
            f"No patient is known for {len(unknown):,} of {len(samples):,} images ({format_list(unknown, 2)}), and a "
            "patient's cells must not lie on both sides of the split. Choose one:\n"
            "  --data.patient_pattern '^([^_]+)_'   a regular expression whose group is the patient in the name\n"
            f"  {table}\n"
            "  --data.split_by image                split by image; the scores may be optimistic"
        )
