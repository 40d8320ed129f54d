"""What a lack of clarity costs a model, measured on damaged copies of a few validation fields."""

import io
from collections.abc import Callable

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


def _as_messengers_send(picture: Image.Image, width: float) -> Image.Image:
    smaller = picture.resize([round(side * min(_SMALL / width, 1)) for side in picture.size])
    smaller.save(content := io.BytesIO(), "JPEG", quality=80)
    return Image.open(content)


# Each takes a photograph and its resolution, and lowers mainly one part of the `CLARITY`.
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

    def read(copy: Image.Image, places: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Its clarity, and the strength at each place."""
        (scored,) = scorer.score([scorer.film.prepare(np.asarray(copy))])
        if scored.problem:
            return None
        objects = scored.objects.dropna(subset="log_odds")
        holds = 2 * np.linalg.norm(places[:, None] - centres(objects), axis=2) <= diameters(objects)
        strengths = np.where(holds, point.strengths(point.probabilities(objects)), _LOST)
        return scored.clarity, strengths.max(axis=1, initial=_LOST)

    lacks, losses, enough = [], [], scorer.film.enough_clarity
    for number in richest.index:
        picture, places = picture_of(number), centres(parasites[parasites["picture"] == number])
        if (before := read(picture, places)) is None:
            continue
        for damage in _DAMAGE:
            copy = damage(picture, float(before[0][CLARITY.index("resolution")]))
            if (after := read(copy, places * copy.width / picture.width)) is not None:
                lacks += [halvings(after[0], enough) - halvings(before[0], enough)] * len(places)
                losses += (before[1] - after[1]).tolist()
    weight = np.sqrt(_WEIGHT_OF_THE_KNOWN)
    rows, targets = np.vstack([*lacks, weight * np.eye(len(CLARITY))]), np.append(losses, weight * np.array(known))
    return lsq_linear(rows, targets, (_LEAST_SHARE * np.array(UNMEASURED_COSTS), np.inf)).x.tolist()
