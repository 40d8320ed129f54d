"""What a review's verdicts show of the model's sensitivity in this laboratory."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.verdicts import SURVEY, SUSPECT
from giemsa.diagnosis.counts import CONFIRMED, REJECTED
from giemsa.evaluation.intervals import Estimate
from giemsa.fields.laboratories import CELL_COLOUR
from giemsa.fields.sensitivity import Measured
from giemsa.fields.unjudged import Unjudged, can_be_measured, share_called

_DRAWS = 200


class Survey(NamedTuple):
    """The parts after the two counts are None until there are enough verdicts.

    Args:
        surveyed: The verdicts on uncalled cells that were drawn at random.
        confirmed: The parasites among all cells that the queue chose.
        sensitivity: The share of the parasites that the model calls.
        parasites: Their median strength, had the photographs been clear.
        slides: The colour of the slides on which parasites were confirmed.
        doubtful: The strength at which an object is as likely a parasite as not.
    """

    surveyed: int = 0
    confirmed: int = 0
    sensitivity: Estimate | None = None
    parasites: Measured | None = None
    slides: pd.DataFrame | None = None
    doubtful: float | None = None


def measure_sensitivity(objects: pd.DataFrame, fields: pd.DataFrame, model: str) -> Survey:
    """From the verdicts that this `model`'s queue asked for. Those of another were chosen by other scores."""
    objects = objects.join(fields[["patient", "cost"]], on="row", how="inner")
    is_scored, verdicts = objects["probability"].notna(), objects["review"].map({CONFIRMED: 1.0, REJECTED: 0.0})
    is_chosen = objects["chosen"].isin([SUSPECT, SURVEY]) & (objects["model"] == model) & verdicts.notna() & is_scored
    survey = Survey(int((is_chosen & (objects["chosen"] == SURVEY)).sum()), int(verdicts[is_chosen].sum()))
    if not can_be_measured(survey.surveyed, survey.confirmed):
        return survey
    objects = objects.fillna({"probability": 0, "strength": objects["strength"].min()})[is_scored | (verdicts == 1)]
    verdicts, is_chosen, patients = verdicts[objects.index], is_chosen[objects.index], objects["patient"]
    unjudged = Unjudged(objects["probability"].to_numpy(), patients, verdicts.to_numpy(), is_chosen.to_numpy())
    truths, if_clear = list(unjudged.draws(_DRAWS)), (objects["strength"] + objects["cost"]).to_numpy()
    medians = [np.median(if_clear[truth]) for truth in truths]
    ill = fields[fields["used"] & fields["patient"].isin(patients[verdicts == 1])]
    # Of the unjudged, as many lie above it as are at least as likely parasites as not.
    strengths = np.sort(objects["strength"][verdicts.isna()])[::-1]
    likely = int((unjudged.chances[verdicts.isna()] >= 0.5).sum())
    return survey._replace(
        sensitivity=share_called(truths, objects["called"].to_numpy(), patients),
        parasites=Measured(float(np.median(medians)), float(np.std(medians)), ill["patient"].nunique()),
        slides=ill.groupby("patient")[CELL_COLOUR].median(),
        doubtful=float(strengths[likely]) if likely < len(strengths) else None,
    )
