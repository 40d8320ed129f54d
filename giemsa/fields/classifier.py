"""The last step of scoring: from the crops of objects to their log-odds of infection."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from giemsa.batches import orientations, to_images
from giemsa.class_names import SUBTYPES, means_infected
from giemsa.evaluation.decision import require_finite
from giemsa.fields.batching import run_batch
from giemsa.fields.screening import Screening

# In each field, so many objects reach the large network whatever the screening says.
_ALWAYS_SCORED = 3
_CROPS_AT_ONCE, _SCREENED_AT_ONCE = 64, 1024


class Crops(Protocol):
    """Cuts objects out of one field, as a classifier was trained to see them."""

    def cut_out(self, objects: pd.DataFrame, size: int, /) -> np.ndarray:
        """N x size x size x 3."""


class ScreenedCrops(Crops, Protocol):
    """What a classifier with a screening network needs."""

    def small_crops(self) -> np.ndarray:
        """All of the field's objects, at a size that is quick to cut."""


class CutOuts(NamedTuple):
    """Crops that were made beforehand. Each object is indexed by its position among them."""

    pixels: np.ndarray

    def cut_out(self, objects: pd.DataFrame, size: int) -> np.ndarray:
        return self.pixels[objects.index]

    def small_crops(self) -> np.ndarray:
        return self.pixels


@dataclass(frozen=True)
class ClassNames:
    """What a network's outputs stand for. The first class is the healthy one, and more than two are stages."""

    classes: Sequence[str]
    # The names for each further output, by its kind: `stage` or `species`.
    subtypes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The kind that a call gives as its `prediction`, or None if it says only that the object is infected.
    predicted: str | None = None


def healthy_class(classes: Sequence[str]) -> str | None:
    """The first of two; or else the one whose name says so."""
    return classes[0] if len(classes) == 2 else next((name for name in classes if means_infected(name) is False), None)


@dataclass(frozen=True)
class CropClassifier:
    """Scores crops with a network, after a small one has screened them if there is one.

    Args:
        network: From images on 0..1 to the logits of the classes, and then those of each kind of subtype.
        size: The side of its images.
        flips: Take the mean of four orientations.
        screen: From images on 0..1 to the log-odds that `network` should see each.
        prior: From a field's objects to the log-odds of infection that their crops do not show.
    """

    network: Callable[[Tensor], Sequence[Tensor]]
    names: ClassNames
    size: int
    device: torch.device
    flips: bool
    screen: Callable[[Tensor], Tensor] | None = None
    screening: Screening = field(default_factory=Screening)
    prior: Callable[[pd.DataFrame], np.ndarray] | None = None

    def classify(self, crops: Sequence[Crops], objects: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """The objects of several fields, end to end: `log_odds`, the scores behind it, and each subtype's name."""
        owners = np.repeat(np.arange(len(objects)), [len(own) for own in objects])
        places = np.concatenate([np.arange(len(own)) for own in objects])
        screened = [self._screened(one, len(own)) for one, own in zip(crops, objects, strict=True)]
        priors = np.concatenate([*map(self.prior, objects)]) if self.prior else np.zeros(len(owners))
        is_top = np.concatenate([np.argsort(np.argsort(-own)) < _ALWAYS_SCORED for own in screened])
        scores = {"screened": np.concatenate(screened), "is_top": is_top}
        scores |= {name: np.full(len(owners), np.nan) for name in ("first_view", "log_odds")}
        scores |= {kind: np.full(len(owners), "", dtype=object) for kind in SUBTYPES}
        passed = np.flatnonzero(self.screening.passes(scores["screened"], is_top))
        for start in range(0, len(passed), _CROPS_AT_ONCE):
            rows = passed[start : start + _CROPS_AT_ONCE]
            pixels = [
                crops[owner].cut_out(objects[owner].iloc[places[rows[owners[rows] == owner]]], self.size)
                for owner in np.unique(owners[rows])
            ]
            for name, values in self._scores(np.concatenate(pixels), priors[rows]).items():
                scores[name][rows] = values
        table = pd.DataFrame(scores)
        table["log_odds"] = self.screening.log_odds(table)
        require_finite(table[["screened", "log_odds"]])
        return table

    def _screened(self, crops: Crops, count: int) -> np.ndarray:
        if (screen := self.screen) is None:
            return np.zeros(count)
        pixels = cast(ScreenedCrops, crops).small_crops()
        parts = np.split(pixels, range(_SCREENED_AT_ONCE, count, _SCREENED_AT_ONCE))
        scores = [run_batch(lambda batch: [screen(to_images(batch))], part, self.device)[0] for part in parts]
        return torch.cat(scores).double().numpy()

    def _scores(self, pixels: np.ndarray, priors: np.ndarray) -> dict[str, np.ndarray]:
        logits, *subtypes = run_batch(lambda batch: self.network(to_images(batch)), pixels, self.device)
        first_view = _log_odds(logits) + priors
        if self.flips and (doubtful := first_view >= self.screening.flips_floor).any():
            (others,) = run_batch(self._other_orientations, pixels[doubtful], self.device)
            rows = torch.from_numpy(doubtful)
            logits[rows] = (logits[rows] + others) / 4
        scores = {"first_view": first_view, "log_odds": _log_odds(logits) + priors}
        for (kind, names), part in zip(self.names.subtypes.items(), subtypes, strict=True):
            scores[kind] = np.array(names)[part.argmax(dim=1).numpy()]
        if len(self.names.classes) > 2:
            scores["stage"] = np.array(self.names.classes)[logits.argmax(dim=1).numpy()]
        return scores

    def _other_orientations(self, pixels: Tensor) -> list[Tensor]:
        """The sum of their logits."""
        return [self.network(torch.cat(orientations(to_images(pixels))[1:]))[0].unflatten(0, (3, -1)).sum(dim=0)]


def _log_odds(logits: Tensor) -> np.ndarray:
    """Of any class but the healthy one."""
    return (logits[:, 1:].double().logsumexp(dim=1) - logits[:, 0]).numpy()
