"""What a lack of clarity costs a model, measured on damaged copies of a few validation fields."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageEnhance, ImageFilter
from scipy.optimize import lsq_linear

from giemsa.fields.clarity import CLARITY, halvings
from giemsa.fields.objects import centres, diameters
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.scorer import FieldScorer
from giemsa.fields.sensitivity import UNMEASURED_COSTS

_MOST_FIELDS, _FEWEST_PARASITES = 6, 10
# The costs that were known before weigh as much as so many parasites. None falls below this share of the usual.
_WEIGHT_OF_THE_KNOWN, _LEAST_SHARE = 3, 0.25
# The strength of a parasite that is no longer found.
_LOST = -3.0
_SMALL = 22


class _Reading(NamedTuple):
    """Of one photograph: the halvings of its clarity, the strength of each parasite, and the width of its objects."""

    lacks: np.ndarray
    strengths: np.ndarray
    width: float


def _as_messengers_send(picture: Image.Image, width: float) -> Image.Image:
    smaller = picture.resize([round(side * min(_SMALL / width, 1)) for side in picture.size])
    smaller.save(content := io.BytesIO(), "JPEG", quality=80)
    return Image.open(content)


# Each takes a photograph and the width of its objects, and lowers mainly one part of the `CLARITY`.
_DAMAGE: tuple[Callable[[Image.Image, float], Image.Image], ...] = (
    lambda picture, width: picture.filter(ImageFilter.GaussianBlur(0.055 * width)),
    _as_messengers_send,
    lambda picture, width: ImageEnhance.Color(picture).enhance(0.2),
    lambda picture, width: ImageEnhance.Brightness(picture).enhance(0.08),
)


@torch.no_grad()
def measure_costs(
    scorer: FieldScorer,
    point: OperatingPoint,
    parasites: pd.DataFrame,
    picture_of: Callable[[int], Image.Image],
    known: list[float],
) -> list[float]:
    """`Sensitivity.costs`, from the annotated `parasites`. With too few of those, the `known` ones stay."""
    richest = parasites["picture"].value_counts(sort=False).nlargest(_MOST_FIELDS)
    if richest.sum() < _FEWEST_PARASITES:
        return known

    def read(copy: Image.Image, places: np.ndarray) -> _Reading | None:
        (scored,) = scorer.score([scorer.film.prepare(np.asarray(copy))])
        if (objects := scored.objects.dropna(subset="log_odds")).empty:
            return None
        holds = 2 * np.linalg.norm(places[:, None] - centres(objects), axis=2) <= diameters(objects)
        strengths = np.where(holds, point.strengths(point.probabilities(objects)), _LOST)
        lacks = halvings(scored.clarity, scorer.film.enough_clarity)
        return _Reading(lacks, strengths.max(axis=1, initial=_LOST), float(np.median(diameters(objects))))

    lacks, losses = [], []
    for number in richest.index:
        picture, places = picture_of(number), centres(parasites[parasites["picture"] == number])
        if (before := read(picture, places)) is None:
            continue
        for damage in _DAMAGE:
            copy = damage(picture, before.width)
            if (after := read(copy, places * copy.width / picture.width)) is not None:
                lacks += [after.lacks - before.lacks] * len(places)
                losses += (before.strengths - after.strengths).tolist()
    weight = np.sqrt(_WEIGHT_OF_THE_KNOWN)
    rows, targets = np.vstack([*lacks, weight * np.eye(len(CLARITY))]), np.append(losses, weight * np.array(known))
    return lsq_linear(rows, targets, (_LEAST_SHARE * np.array(UNMEASURED_COSTS), np.inf)).x.tolist()
