"""The data module for adapting a trained model: a few local fields, beside cells that the model already knows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotated_fields import CLASSES, AnnotatedFields
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED
from giemsa.datamodules.fields.cell_sources import CellSource, Reading
from giemsa.datamodules.fields.drawn_source import DRAWN
from giemsa.datamodules.fields.joined_pixels import PixelFile
from giemsa.datamodules.fields.memory import EARLIER, choose_memory, remembered_source
from giemsa.datamodules.fields.source_reading import read_source, thick_source
from giemsa.datamodules.fields.source_splits import split_sources
from giemsa.datamodules.fields.thick_sources import remembered_thick_fields
from giemsa.errors import UserError
from giemsa.inputs import Inputs
from giemsa.runs.provenance import Provenance

_FEWEST_HEALTHY_CELLS = 50
_IF_UNBOXED = "If every parasite has a box, give --data.only_parasites_boxed true."
# Local cells take about half of each epoch.
_LOCAL_WEIGHT = 1.5


class LocalFields(AnnotatedFields):
    """A few annotated fields of one laboratory, or only its folder `uninfected`. Two in five are held out."""

    def read_sources(self, reading: Reading) -> list[CellSource]:
        if self.own_split:
            raise UserError(
                "An adapted model keeps no split of its own, so it takes neither validate nor --int8. "
                "Its run's report has its scores. To test or explain it, give other fields as --data.path."
            )
        inputs = reading.inputs
        if reading.purpose.learns and not inputs.classes:
            raise UserError("adapt starts from a trained model. Give its checkpoints/best.ckpt as --ckpt_path.")
        sources = super().read_sources(reading)
        if not reading.purpose.learns:
            return sources
        self.shares = {"train": 0.6, "val": 0.4}
        if self.folds is not None or self.splits is not None or self.grouping.dividing_column:
            raise UserError("adapt holds out local fields by itself, and takes no folds, hold_out or --data.splits.")
        if inputs.memory is not None and inputs.is_thick:
            remembered = thick_source(
                EARLIER, "remembered fields", *remembered_thick_fields(inputs.memory), inputs.image_size
            )
            return [*sources, replace(remembered, notes=[])]
        if inputs.memory is not None:
            return [*sources, remembered_source(inputs.memory)]
        if inputs.provenance is not None and (earlier := self._training_cells(inputs.provenance, reading)):
            return [*sources, earlier]
        self.caveats.append(
            "This checkpoint holds none of its training cells, so what the model knew could be neither practised nor "
            "checked. Cells like those can be given as --data.also."
        )
        return sources

    def _training_cells(self, provenance: Provenance, reading: Reading) -> CellSource | None:
        """A model of single cells remembers where its data was, and not the cells."""
        if provenance.data_path is None or not Path(provenance.data_path).exists():
            return None
        names = dict(zip(reading.inputs.classes, CLASSES, strict=True))
        source = read_source(Path(provenance.data_path), EARLIER, replace(reading, class_names=names), is_first=False)
        cells = source.cells.assign(split=provenance.splits_of(source.cells), source=EARLIER)
        assert isinstance(source.pixels, PixelFile)
        pixels = source.pixels.open()
        return remembered_source(choose_memory(cells[cells["label"] != IGNORED], pixels, [], self.seed))

    def _assign_splits(self, samples: pd.DataFrame, shares: dict[str, float], folds: int | None) -> np.ndarray:
        is_local = ~samples["source"].isin([EARLIER, DRAWN]).to_numpy() & ~samples["is_known"].to_numpy()
        split = samples["split"].where(samples["source"] == EARLIER, "train").to_numpy(dtype=object, copy=True)
        local = samples[is_local].assign(split="").reset_index(drop=True)
        is_one_slide = local.groupby("source")["patient"].transform("nunique") < 2
        if is_one_slide.any():
            self.by_patient = False
            self.caveats.append(
                "The local fields do not name two patients, so they are held out by field. Fields of one slide are "
                "alike, so new patients may get more false alarms."
            )
        local["patient"] = local["patient"].mask(is_one_slide, local["copies"])
        split[is_local], notes = split_sources(local, shares, self.split_seed, None, 0)
        self.notes += notes
        return split

    def _split_for_training(self, samples: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
        # Further sources may be the model's own training data, which can be practised but not held out.
        others, samples["is_known"] = samples[~samples["source"].isin([self.sources[0].name, EARLIER])], False
        if inputs.provenance is not None and len(others):
            is_known = self.copies_of_seen(others, inputs.provenance) | inputs.provenance.saw_patient(others)
            samples.loc[others.index, "is_known"] = is_known
        samples = super()._split_for_training(samples, inputs)
        local = samples[samples["source"] == self.sources[0].name]
        healthy = local["split"][local["label"] == UNINFECTED].value_counts().reindex(list(self.shares), fill_value=0)
        if healthy.min() < _FEWEST_HEALTHY_CELLS:
            raise UserError(
                f"adapt needs {_FEWEST_HEALTHY_CELLS} healthy local cells to learn from and as many in other fields to "
                f"check on, and has {healthy['train']:,} and {healthy['val']:,}. Add fields. {_IF_UNBOXED}"
            )
        if inputs.provenance is not None:
            held_out = local[local["split"] == "val"]
            if self.copies_of_seen(held_out, inputs.provenance).any():
                raise UserError(
                    "The model was trained or tuned on some of these fields, so they cannot show its false alarms. "
                    "Give new fields, or start from the model as it was before."
                )
            if inputs.provenance.saw_patient(held_out).any():
                self.caveats.append("The model knows patients with these ids, so the false alarms may be too few.")
        return samples

    def _about_missing_class(self, samples: pd.DataFrame, split: str, label: str) -> str:
        if label == INFECTED:
            return "adapt needs infected cells in two fields or more, local ones or others in --data.also."
        return f"adapt needs healthy cells in two fields or more. {_IF_UNBOXED}"

    def source_weights(self) -> dict[str, float]:
        return super().source_weights() | {self.sources[0].name: _LOCAL_WEIGHT}
