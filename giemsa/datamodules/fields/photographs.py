"""The data module for a laboratory's photographs of blood smears."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from giemsa.datamodules.base import DataModule
from giemsa.datamodules.extras import extra_names
from giemsa.datamodules.fields.photograph_files import PhotographLoader, prepare_photograph
from giemsa.datamodules.fields.photograph_listing import about_left_out, list_photographs
from giemsa.datamodules.fields.verdicts import DIGEST_LENGTH, digest_of, gather_verdicts
from giemsa.datamodules.grouping import Grouping
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.datamodules.images.sources import Source
from giemsa.errors import UserError, format_list
from giemsa.fields.records import FieldRecord, FieldRecords, Photograph
from giemsa.inputs import Inputs, PhotographInputs, Purpose
from giemsa.runtime.cache import key_of
from giemsa.runtime.ranks import device_of, place_of

BoxFormat = Literal["coco", "yolo", "cvat", "label_studio", "geojson"]


def refuse_ill_controls(samples: pd.DataFrame) -> None:
    if len(ill := samples["id"][samples["is_control"] & (samples["known_infected"] == 1)]):
        raise UserError(f"The controls are people without malaria, and {format_list(ill, 3)} are known to have it.")


class Photographs(DataModule):
    """Photographs of smears: a folder for each patient, a zip of that, a manifest, or one photograph.

    Args:
        path: The patients' photographs.
        controls: Photographs of people without malaria, from the same laboratory. They give the false-alarm rate.
        corrections: The file that the review in an earlier report saved. The run folder keeps its verdicts.
        patient_pattern: A regular expression whose first group is the patient, searched for in each file's name.
        subgroups: Also score the patients for each value of these columns of the manifest.
        batch_size: Photographs that each device scores together; by default 4, or 1 on a CPU.
        num_workers: Threads for each device that decode photographs meanwhile; by default up to 6, or 0 on a CPU.
        boxes: Also write the photographs and what was found in them in this format, to correct in an annotation tool.
    """

    unit = "photograph"

    def __init__(
        self,
        path: str | None = None,
        controls: str | None = None,
        corrections: str | None = None,
        patient_pattern: str | None = None,
        subgroups: list[str] | str | None = None,
        batch_size: int | None = None,
        num_workers: int | None = None,
        boxes: BoxFormat | None = None,
    ) -> None:
        super().__init__(path)
        self.grouping = Grouping(None, None, subgroups)
        self.corrections_path = None if corrections is None else Path(corrections).expanduser()
        if (batch_size is not None and batch_size < 1) or (num_workers or 0) < 0:
            raise UserError("--data.batch_size must be 1 or more, and --data.num_workers 0 or more.")
        self.batch_size, self.num_workers = batch_size, num_workers
        self.controls_path = None if controls is None else Path(controls).expanduser().absolute()
        self.patient_pattern, self.boxes = patient_pattern, boxes
        self._sources: dict[bool, Source] = {}

    def locate(self) -> tuple[Path, Path | None]:
        """The patients' photographs, and those of the controls."""
        if self.path is None:
            raise UserError(
                "Give --data.path: a folder for each patient, a zip of that, a manifest, or one photograph."
            )
        return self.path, self.controls_path

    def load(self, inputs: Inputs, purpose: Purpose) -> None:
        if purpose.needs_labels or not isinstance(inputs, PhotographInputs):
            raise UserError("Photographs are for giemsa diagnose.")
        self._inputs = inputs
        if self.samples.empty:
            self.path, self.controls_path = self.locate()
            samples = self._list_all()
            self.grouping.read(samples[~samples["is_control"]])
            self.samples = samples.drop(columns=extra_names(samples))
            if self.synthetic:
                self.caveats.append("These photographs are drawn. The results say nothing about real patients.")

    def _list_all(self) -> pd.DataFrame:
        parts = []
        for is_control, path in ((False, self.path), (True, self.controls_path)):
            if path is not None:
                listing = list_photographs(path, self.patient_pattern)
                self._sources[is_control] = listing.source
                parts.append(listing.photographs.assign(is_control=is_control))
                if listing.left_out:
                    self.caveats.append(about_left_out(listing.left_out))
        samples = pd.concat(parts, ignore_index=True)
        refuse_ill_controls(samples)
        return samples

    def gather_verdicts(self, kept: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Those of the corrections over the `kept` ones: on the patients' photographs, and on any that are gone."""
        names = self.samples["id"][~self.samples["is_control"]]
        return gather_verdicts(self.corrections_path, kept, self._sources[False], names)

    def fingerprint(self, *columns: str) -> str:
        """Of the path alone, so that photographs can be added or replaced, and only those are read."""
        return key_of(str(self.path))

    def content(self, row: int) -> bytes:
        return self._sources[bool(self.samples["is_control"][row])].read(self.samples["id"][row])

    def key_of(self, content: bytes) -> str:
        """It names the record of a photograph with this content, and starts with the digest that verdicts name."""
        return (digest_of(content) + self._inputs.scorer_key)[: 2 * DIGEST_LENGTH]

    def scoring_loader(self, rows: np.ndarray) -> PhotographLoader:
        """A photograph that has a record in the run folder is not decoded, and its record comes instead."""
        assert self.trainer is not None
        records = FieldRecords(self.trainer.default_root_dir)

        def read(row: int) -> Photograph | FieldRecord:
            try:
                content = self.content(row)
            except UnreadableImage as error:
                return Photograph.unreadable(error)
            key = self.key_of(content)
            return records.load(key) or replace(prepare_photograph(lambda: decode(content), self._inputs.film), key=key)

        return PhotographLoader(
            read, rows, device_of(self.trainer), place_of(self.trainer), self.batch_size, self.num_workers
        )
