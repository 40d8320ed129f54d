"""The job of a thick model that is adapted from a review."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import pandas as pd

from giemsa.class_names import SUBTYPES
from giemsa.datamodules.fields.annotations.meanings import INFECTED
from giemsa.datamodules.fields.sources import place_names
from giemsa.datamodules.fields.thick_examples import thick_fields_of
from giemsa.fields.objects import BOX, PARASITE
from giemsa.jobs.base import Rows
from giemsa.jobs.fields.reviewed_job import Reviewed
from giemsa.jobs.fields.thick_job import ThickJob
from giemsa.lightning_modules.fields.thick_classifier import ThickClassifier

_NAMES = [f"{kind}_called" for kind in SUBTYPES]


class ReviewedThickJob(Reviewed[ThickClassifier], ThickJob):
    """Two models propose other objects, so both are scored at the samples' places: the verdicts and the dark spots."""

    alarms: ClassVar[str] = "false_alarms_a_field"
    placed_by: ClassVar[list[str]] = BOX

    def count_chances(self, cells: pd.DataFrame, parasites: np.ndarray) -> float:
        return float(cells.drop_duplicates("picture")["weight"].sum())

    def with_chances(self, fields: pd.DataFrame, candidates: pd.DataFrame) -> pd.DataFrame:
        is_reviewed = self.data.samples["is_unjudged_source"][fields.index]
        return super().with_chances(fields.assign(boxes_parasites=fields["boxes_parasites"] | is_reviewed), candidates)

    def representative(self, objects: pd.DataFrame, kind: str = PARASITE) -> pd.DataFrame:
        return super().representative(objects[objects["label"] != ""], kind)

    def match(self, rows: Mapping[str, Rows]) -> pd.DataFrame:
        """The places are indexed by row of the samples table, and all other objects come after those."""
        samples, known = self.data.samples, thick_fields_of(self.data.sources)
        places, others, of_picture = [], [super().match(rows)], samples.groupby("picture").indices
        for field, proposed in self.each_field(rows):
            if not samples["is_unjudged_source"][field.name]:
                continue
            own = known[field["picture"]].levelled.to_photograph(samples.iloc[of_picture[field["picture"]]])
            proposed = proposed[proposed["kind"] == PARASITE].reset_index(drop=True)
            matches = self.model.film.match(own, proposed, proposed["log_odds"].to_numpy())
            scores = proposed[["score", "log_odds", *_NAMES]].reindex(matches).set_axis(own.index)
            own = own.assign(**scores, found=matches >= 0, kind=PARASITE, unit=field["unit"], is_sample=True)
            places.append(own.assign(id=own["picture_id"] + place_names(own), boxed=own["label"] == INFECTED))
            # No verdict stands for these, so they count among the laboratory's false alarms.
            beside = proposed.drop(matches[matches >= 0]).assign(**field, label="", found=True, boxed=False)
            others.append(beside.assign(id=beside["picture_id"] + place_names(beside)))
        rest = pd.concat(others, ignore_index=True).assign(is_sample=False, is_unjudged_source=False)
        objects = pd.concat([*places, rest.set_axis(rest.index + len(samples))])
        return objects.fillna(dict.fromkeys([*SUBTYPES, *_NAMES], ""))
