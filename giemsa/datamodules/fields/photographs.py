"""The data module for a laboratory's photographs of blood smears."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from giemsa.class_names import means_infected
from giemsa.datamodules.base import SampleDataModule
from giemsa.datamodules.corrections import read_corrections, refuse_rows
from giemsa.datamodules.extras import extra_names
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, Meaning, meaning_of
from giemsa.datamodules.fields.photograph_listing import list_photographs
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.datamodules.images.near_copies import signature_of
from giemsa.datamodules.images.sources import Source
from giemsa.datamodules.loader import RankShard, ResumableLoader
from giemsa.errors import UserError, format_list
from giemsa.inputs import Inputs, Purpose
from giemsa.runtime.cache import key_of


class PhotographFile:
    """Not a dataclass, which Lightning would take apart to look for tensors."""

    def __init__(self, content: bytes, problem: str = "") -> None:
        self.content, self.problem = content, problem

    def open(self) -> tuple[Image.Image | None, np.ndarray, str]:
        try:
            if self.problem:
                raise UnreadableImage(self.problem)
            picture = decode(self.content)
        except UnreadableImage as error:
            return None, np.empty(0), f"it cannot be read: {error}"
        return picture, signature_of(picture), ""


def _is_infection(label: str) -> bool | None:
    """A stage or a species confirms a parasite, and a platelet or an artefact rejects it."""
    meaning = meaning_of(label, {})
    return means_infected(label) if meaning is None or meaning.kind == IGNORED else meaning.kind == INFECTED


class Photographs(SampleDataModule[Inputs]):
    """Photographs of smears: a folder for each patient, a zip of that, a manifest, or one photograph.

    Args:
        path: The patients' photographs.
        controls: Photographs of people without malaria, from the same laboratory. They give the false-alarm rate.
        corrections: The file that the review in an earlier report saved.
        patient_pattern: A regular expression whose first group is the patient, searched for in each file's name.
        subgroups: Also score the patients for each value of these columns of the manifest.
    """

    unit = "photograph"

    def __init__(
        self,
        path: str | None = None,
        controls: str | None = None,
        corrections: str | None = None,
        patient_pattern: str | None = None,
        subgroups: list[str] | str | None = None,
    ) -> None:
        super().__init__(path=path, corrections=corrections, subgroups=subgroups)
        self.controls_path = None if controls is None else Path(controls).expanduser().absolute()
        self.patient_pattern = patient_pattern
        self.corrections = pd.DataFrame()
        self._sources: dict[bool, Source] = {}

    def locate(self) -> tuple[Path, Path | None]:
        """The patients' photographs, and those of the controls."""
        if self.path is None:
            raise UserError(
                "Give --data.path: a folder for each patient, a zip of that, a manifest, or one photograph."
            )
        return self.path, self.controls_path

    def load(self, inputs: Inputs, purpose: Purpose) -> None:
        if purpose.needs_labels:
            raise UserError("Photographs are for giemsa diagnose.")
        if self.samples.empty:
            self.path, self.controls_path = self.locate()
            samples = self.read(inputs, purpose)
            self.grouping.read(samples[~samples["is_control"]])
            self.samples = samples.drop(columns=extra_names(samples))
            if self.corrections_path is not None:
                self.corrections = self._read_corrections(self.corrections_path)
            if self.synthetic:
                self.caveats.append("These photographs are drawn. The results say nothing about real patients.")

    def read(self, inputs: Inputs, purpose: Purpose) -> pd.DataFrame:
        parts = []
        for is_control, path in ((False, self.path), (True, self.controls_path)):
            if path is not None:
                listing = list_photographs(path, self.patient_pattern)
                self._sources[is_control] = listing.source
                parts.append(listing.photographs.assign(is_control=is_control))
                if listing.left_out:
                    self.caveats.append(f"Left out, being hidden or not pictures: {format_list(listing.left_out, 20)}.")
        samples = pd.concat(parts, ignore_index=True).assign(label="", split="", digest="")
        if len(ill := samples["id"][samples["is_control"] & (samples["known_infected"] == 1)]):
            raise UserError(
                f"--data.controls takes people without malaria, and {format_list(ill, 3)} are known to have it."
            )
        return samples

    def _read_corrections(self, path: Path) -> pd.DataFrame:
        marks, photographs = read_corrections(path), self.samples["id"][~self.samples["is_control"]]
        refuse_rows(path, marks[~marks["id"].isin(photographs)], "is not among these photographs.")
        refuse_rows(path, marks[marks[["x", "y"]].isna().any(axis=1)], "needs the x and y of its cell.")
        marks["infected"] = marks["label"].map(_is_infection)
        refuse_rows(path, marks[marks["infected"].isna()], "has a label that is neither infected nor uninfected.")
        meanings = [meaning_of(label, {}) or Meaning(IGNORED) for label in marks["label"]]
        return marks.assign(stage=[one.stage for one in meanings], species=[one.species for one in meanings])

    def fingerprint(self, *columns: str) -> str:
        """Of the path alone, so that photographs can be added or replaced, and only those are read."""
        return key_of(str(self.path))

    def file(self, row: int) -> PhotographFile:
        try:
            return PhotographFile(self._sources[bool(self.samples["is_control"][row])].read(self.samples["id"][row]))
        except UnreadableImage as error:
            return PhotographFile(b"", str(error))

    def loader(self, rows: np.ndarray) -> ResumableLoader:
        """One photograph for each rank at a time."""
        rank, world_size = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

        def read(rows: np.ndarray, draws: object) -> dict[str, Any]:
            return {"photographs": [self.file(row) for row in rows]}

        shard = RankShard(read, self.class_indices(), rows, world_size, rank, world_size)
        return ResumableLoader(lambda: (shard, 0), num_workers=0, pin_memory=False)
