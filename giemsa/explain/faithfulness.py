"""Does a map point at what the model uses? Measured by deleting and inserting pixels in its order."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import ndimage
from torch import Tensor

from giemsa.evaluation.appearance import BLACK
from giemsa.evaluation.intervals import mean_of, units_of
from giemsa.explain.method import Attribution, Method, Subject, blurred

STEPS = 21
SCORES = ("deletion_auc", "insertion_auc", "average_drop", "outside_cell", "on_rim")
RIM_WIDTH = 0.04
# Fewer cells than this cannot show that one map is better than another.
MIN_CELLS_FOR_A_VERDICT = 5
# Two random maps can differ by nearly this much.
MIN_GAIN = 0.05


class RandomMap(Method):
    """The floor that every method must beat."""

    name, title = "random", "Random map"

    def attribute(self, subject: Subject, image: Tensor, target: int, seed: int) -> Attribution:
        return Attribution(np.random.default_rng(seed).random(image.shape[-2:], dtype=np.float32), signed=False)


def curves(subject: Subject, image: Tensor, target: int, relevance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The class's probability as the most relevant pixels are blurred out, and as they are brought back."""
    # Ties are broken at random; by position, a blank map would pass for one that points at the top rows.
    order = np.lexsort((np.random.default_rng(0).random(relevance.size), -relevance.ravel()))
    slices = np.empty(relevance.size, dtype=np.int64)
    slices[order] = np.arange(relevance.size) * (STEPS - 1) // relevance.size
    reached = torch.arange(STEPS - 1)[None] < torch.arange(STEPS)[:, None]
    parts = torch.from_numpy(slices.reshape(relevance.shape)).to(image.device)
    probability = subject.probability_with(image, blurred(image), torch.cat([~reached, reached]), parts, target)
    return probability[:STEPS], probability[STEPS:]


def average_drop(subject: Subject, image: Tensor, target: int, relevance: np.ndarray) -> float:
    """The share of the probability that is lost when the image is dimmed by the map, scaled to 0..1."""
    positive = torch.from_numpy(relevance).to(image).relu()
    with torch.no_grad():
        pair = torch.stack([image, image * positive / positive.max().clamp(min=1e-12)])
        whole, dimmed = subject(pair).softmax(dim=1)[:, target].tolist()
    return max(0.0, whole - dimmed) / max(whole, 1e-12)


def placement(pixels: np.ndarray, relevance: np.ndarray) -> dict[str, float]:
    """Shares of the supporting attribution outside a cut-out cell and on its rim; NaN for other images."""
    lit = pixels.max(axis=2) > BLACK
    border = np.concatenate([lit[0], lit[-1], lit[:, 0], lit[:, -1]])
    support = np.maximum(relevance, 0)
    if border.mean() > 0.75 or not lit.any() or not support.sum() > 0:
        return {"outside_cell": np.nan, "on_rim": np.nan}
    # The largest piece is the cell; a mark or a speck beside it is not.
    pieces, _ = ndimage.label(ndimage.binary_opening(lit, iterations=max(1, len(lit) // 48)))
    cell = ndimage.binary_fill_holes(pieces == np.bincount(pieces.ravel(), minlength=2)[1:].argmax() + 1)
    rim = cell & ~ndimage.binary_erosion(cell, iterations=max(1, round(RIM_WIDTH * len(lit))))
    return {
        "outside_cell": float(support[~cell].sum() / support.sum()),
        "on_rim": float(support[rim].sum() / support.sum()),
    }


def summarise(scores: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Means with intervals, by method. `scores` has a row for each case and method, the random map included."""
    floor = scores[scores["method"] == RandomMap.name]
    summary = {}
    for name, part in scores.groupby("method", sort=False):
        entry: dict[str, Any] = {"n": len(part), "intervals": {}}
        for score in SCORES:
            if len(known := part.dropna(subset=score)):
                mean = mean_of(known[score].to_numpy(), units_of(known["patient"]))
                entry[score], entry["intervals"][score] = mean["value"], [mean["low"], mean["high"]]
        if name != RandomMap.name:
            entry["beats_random"] = _beats(part, floor)
        summary[str(name)] = entry
    return summary


def _beats(scores: pd.DataFrame, floor: pd.DataFrame) -> bool | None:
    """Whether both curves are better than the random map's on the same cells, beyond the interval."""
    gains = (
        floor["deletion_auc"].to_numpy() - scores["deletion_auc"].to_numpy(),
        scores["insertion_auc"].to_numpy() - floor["insertion_auc"].to_numpy(),
    )
    # Over cells as well, since resampling two or three patients gives far too narrow an interval.
    units = (units_of(scores["patient"]), np.arange(len(scores)))
    lows = [mean_of(gain, unit)["low"] for gain in gains for unit in units]
    if len(scores) < MIN_CELLS_FOR_A_VERDICT or None in lows:
        return None
    return all(low is not None and low > 0 for low in lows) and all(gain.mean() >= MIN_GAIN for gain in gains)
