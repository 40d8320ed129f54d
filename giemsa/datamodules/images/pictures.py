"""What the data modules of single images and of whole fields share: samples that each have a small picture."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from giemsa.datamodules.batched import BatchedDataModule
from giemsa.datamodules.images import nih
from giemsa.datamodules.images.pixel_cache import Pixels
from giemsa.datamodules.loader import RowReader
from giemsa.errors import UserError
from giemsa.inputs import ImageInputs, ImageTrainingData, Inputs


class PictureDataModule(BatchedDataModule[ImageInputs]):
    """Its `pixels` have a row for each sample.

    Args:
        patient_pattern: A regular expression whose first group is the patient, searched for in each file's
            name and then in its path. NIH's file names and a manifest's patient column need none.
        split_by: `image` lets a patient cross the splits, as the study did. Its scores may be optimistic.
        download: Without a path, download the NIH cells.
    """

    takes: ClassVar[type[Inputs]] = ImageInputs
    # What --data.path is, for a user who gave none.
    expected_path: ClassVar[str]

    def __init__(
        self,
        path: str | None = None,
        patient_pattern: str | None = None,
        split_by: Literal["patient", "image"] = "patient",
        download: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(path=path, **kwargs)
        self.patient_pattern, self.by_patient = patient_pattern, split_by == "patient"
        self.download = download
        self.pixels: Pixels

    def locate(self) -> Path:
        if self.path is not None:
            return self.path
        if not self.download:
            raise UserError(f"Give --data.path: {self.expected_path}.")
        return nih.fetch()

    def reader(self) -> RowReader:
        return self.pixels

    def training_data(self) -> ImageTrainingData:
        return ImageTrainingData(**vars(super().training_data()), pixels=self.pixels.array)
