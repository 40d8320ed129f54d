"""The data module for adapting a trained model: a few local fields, beside cells that the model already knows."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.corrections import read_corrections
from giemsa.datamodules.fields.annotated_fields import AnnotatedFields
from giemsa.datamodules.fields.annotations.meanings import INFECTED
from giemsa.datamodules.fields.cell_sampling import Mix
from giemsa.datamodules.fields.examples import IF_UNBOXED
from giemsa.datamodules.fields.source_splits import split_sources
from giemsa.datamodules.fields.sources import CellSource, Origin
from giemsa.datamodules.fields.unjudged_sources import read_reviewed
from giemsa.errors import UserError
from giemsa.inputs import Inputs

_FEWEST_HEALTHY_CELLS = 50
# Local cells take about half of each epoch. A review labels far fewer, so they need more weight for that.
_LOCAL_WEIGHT, _REVIEWED_WEIGHT = 1.5, 6.0
# A review finds the plainest parasites first, so paler copies of them stand in for the others.
_PALEST = 0.4
# The shares that are held out. A verdict that is held out teaches nothing, and costs more than a box does.
_HELD_OUT, _HELD_OUT_OF_A_REVIEW = 0.4, 0.3


class LocalFields(AnnotatedFields):
    """A few annotated fields of one laboratory, or only its folder `uninfected`. Two in five are held out.

    With a review's verdicts as `corrections`, its photographs need no annotations.
    """

    unlabelled_weight = 1.0

    @cached_property
    def is_reviewed(self) -> bool:
        """The corrections of a run's label review name cells by their ids, and no places."""
        return self.corrections_path is not None and bool(read_corrections(self.corrections_path)["x"].notna().any())

    def read_first(self, path: Path, name: str) -> CellSource:
        if not (self.is_reviewed and self.corrections_path):
            return super().read_first(path, name)
        if not self.examples.purpose.learns:
            raise UserError("A review's verdicts are for diagnose and for fit. To test a model, give annotated fields.")
        return read_reviewed(self.examples, path, name, self.corrections_path, self.seed)

    def _correct_labels(self, path: Path) -> None:
        if not self.is_reviewed:
            super()._correct_labels(path)

    def read_sources(self) -> list[CellSource]:
        if self.own_split:
            raise UserError(
                "An adapted model keeps no split of its own, so it takes neither validate nor --int8. "
                "Its run's report has its scores. To test or explain it, give other fields as --data.path."
            )
        inputs, learns = self.examples.inputs, self.examples.purpose.learns
        if learns and not inputs.classes:
            raise UserError("adapt starts from a trained model. Give its checkpoints/best.ckpt as --ckpt_path.")
        sources = super().read_sources()
        if not learns:
            return sources
        held_out = _HELD_OUT_OF_A_REVIEW if self.is_reviewed else _HELD_OUT
        self.shares = {"train": 1 - held_out, "val": held_out}
        if self.folds is not None or self.splits is not None or self.grouping.dividing_column:
            raise UserError("adapt holds out local fields by itself, and takes no folds, hold_out or --data.splits.")
        if not self.drawn_fields and self.examples.drawn_to_practise:
            sources += self.examples.drawn(self.examples.drawn_to_practise)
        if inputs.memory is not None:
            return [*sources, self.examples.recall(inputs.memory)]
        if earlier := self.examples.stand_in_memory(inputs.provenance, self.seed):
            return [*sources, earlier]
        self.caveats.append(
            "This checkpoint holds none of its training cells, so what the model knew could be neither practised nor "
            "checked. Cells like those can be given as --data.also."
        )
        return sources

    def _assign_splits(self, samples: pd.DataFrame, shares: dict[str, float], folds: int | None) -> np.ndarray:
        is_local = ((samples["origin"] == Origin.GIVEN) & ~samples["is_known"]).to_numpy()
        split = (
            samples["split"].where(samples["origin"] == Origin.REMEMBERED, "train").to_numpy(dtype=object, copy=True)
        )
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
        others = samples[(samples["source"] != self.sources[0].name) & (samples["origin"] == Origin.GIVEN)]
        samples["is_known"] = False
        if inputs.provenance is not None and len(others):
            is_known = self.copies_of_seen(others, inputs.provenance) | inputs.provenance.saw_patient(others)
            samples.loc[others.index, "is_known"] = is_known
        samples = super()._split_for_training(samples, inputs)
        local = samples[samples["source"] == self.sources[0].name]
        healthy = local["split"][local["label"] != INFECTED].value_counts().reindex(list(self.shares), fill_value=0)
        if healthy.min() < _FEWEST_HEALTHY_CELLS:
            raise UserError(
                f"adapt needs {_FEWEST_HEALTHY_CELLS} healthy local cells to learn from and as many in other fields to "
                f"check on, and has {healthy['train']:,} and {healthy['val']:,}. Add fields. {IF_UNBOXED}"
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
        return f"adapt needs healthy cells in two fields or more. {IF_UNBOXED}"

    def labelled_epochs(self, epochs: int) -> int:
        """The model is trained already."""
        return 0

    def _mix(self) -> Mix:
        return replace(super()._mix(), palest=_PALEST if self.is_reviewed else 1.0)

    def source_weights(self) -> dict[str, float]:
        return super().source_weights() | {
            self.sources[0].name: _REVIEWED_WEIGHT if self.is_reviewed else _LOCAL_WEIGHT
        }
