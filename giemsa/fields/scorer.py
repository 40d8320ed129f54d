"""The one way from photographs to scored objects: find, crop, classify."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from scipy.special import logit

from giemsa.class_names import SUBTYPES
from giemsa.fields.clarity import UNMEASURED
from giemsa.fields.classifier import CropClassifier, Crops, CutOuts
from giemsa.fields.film import Film
from giemsa.fields.finding import Finding
from giemsa.fields.laboratories import LOOK
from giemsa.fields.objects import BOX

# An object's place, its kind and the finder's score; and what `CropClassifier.classify` says of it, if it is scored.
COLUMNS = {
    **dict.fromkeys((*BOX, "score", "screened", "first_view", "log_odds"), np.nan),
    **dict.fromkeys(("kind", *SUBTYPES), ""),
    "is_top": False,
}
SUREST_FINDING = 0.95


class Cropping(Crops, Protocol):
    """What a cropper makes of one field."""

    @property
    def look(self) -> np.ndarray:
        """As `giemsa.fields.laboratories.LOOK` names it, with NaN for what is not measured."""

    @property
    def unlike(self) -> float:
        """The share of its cells that are unlike the training images, or NaN where the look must tell."""


@dataclass(frozen=True)
class ScoredField:
    """`objects` has the `COLUMNS`, in pixels of the photograph. A field that is set aside has a `problem` and none."""

    problem: str = ""
    objects: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(COLUMNS, index=[0])[:0])
    look: np.ndarray = field(default_factory=lambda: np.full(len(LOOK), np.nan))
    unlike: float = np.nan
    clarity: np.ndarray = field(default_factory=UNMEASURED.copy)


@dataclass(frozen=True)
class FieldScorer:
    """Validation, `test`, `adapt`, `diagnose` and `giemsa.load` all score with this. Its scores are uncalibrated.

    Args:
        film: The kind of smear. The scorer takes each photograph as `film.prepare` gives it.
        kinds: The kinds of object that are scored for infection.
        finder: From such fields to the objects in each, or why it is set aside.
        cropper: From a field and its objects of those kinds, to their crops.
        classifier: From crops to scores.
        finder_weight: How much of the finder's own log-odds is added to the classifier's.
    """

    film: Film
    kinds: Collection[str]
    finder: Callable[[Sequence[Any]], list[Finding]]
    cropper: Callable[[Any, pd.DataFrame], Cropping]
    classifier: CropClassifier
    finder_weight: float = 0.0

    # Crops are recoloured on the CPU, and a caller's mixed precision must not round them.
    @torch.autocast("cpu", enabled=False)
    def score(self, fields: Sequence[Any]) -> list[ScoredField]:
        findings = self.finder(fields)
        usable = [index for index, finding in enumerate(findings) if not finding.problem]
        scored = [ScoredField(finding.problem) for finding in findings]
        if not usable:
            return scored
        candidates = [self.candidates(findings[index].objects) for index in usable]
        crops = [self.cropper(fields[index], own) for index, own in zip(usable, candidates, strict=True)]
        scores, start = self.classifier.classify(crops, candidates), 0
        for index, own, cropping in zip(usable, candidates, crops, strict=True):
            objects = findings[index].objects.join(scores[start : start + len(own)].set_axis(own.index))
            objects["log_odds"] += self.finder_weight * logit(objects["score"].clip(upper=SUREST_FINDING))
            objects = self.film.settle(objects[list(COLUMNS)].fillna(COLUMNS).astype({"is_top": bool}))
            clarity, start = self.film.clarity(fields[index], objects), start + len(own)
            scored[index] = ScoredField("", objects, cropping.look, cropping.unlike, clarity)
        return scored

    def score_cut_outs(self, pixels: np.ndarray) -> pd.DataFrame:
        """Crops that came without their field, in which none is more suspect than its neighbours."""
        classifier, objects = replace(self.classifier, prior=None), pd.DataFrame(index=range(len(pixels)))
        return classifier.classify([CutOuts(pixels)], [objects]).assign(is_top=False)

    def candidates(self, objects: pd.DataFrame) -> pd.DataFrame:
        """Those of a field's objects that may be infected."""
        return objects[objects["kind"].isin(self.kinds)]
