"""Checks of the methods themselves: agreement, stability, and dependence on the weights."""

import copy
from itertools import combinations

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

from giemsa.explain.method import Attribution, Method, Subject

# A map that still correlates this much with the original after scrambling shows the image, not the model.
MAX_SCRAMBLED_SIMILARITY = 0.5
STABILITY_SEEDS = 3
TOP_SHARE = 0.05


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    return float(spearmanr(first.ravel(), second.ravel()).statistic)


def top_overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Intersection over union of each map's strongest pixels."""
    tops = [(values >= np.quantile(values, 1 - TOP_SHARE)) & (values > 0) for values in (first, second)]
    return float((tops[0] & tops[1]).sum() / max((tops[0] | tops[1]).sum(), 1))


def similarity(pairs: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    return {
        "rank_correlation": float(np.mean([rank_correlation(*pair) for pair in pairs])),
        "top_overlap": float(np.mean([top_overlap(*pair) for pair in pairs])),
    }


def reseeded_pairs(method: Method, subject: Subject, image: Tensor, target: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(
        combinations([method.attribute(subject, image, target, seed).map for seed in range(STABILITY_SEEDS)], 2)
    )


def scrambled(subject: Subject) -> Subject:
    """A copy whose weights are shuffled within each layer."""
    twin, generator = copy.deepcopy(subject), torch.Generator().manual_seed(0)
    for weights in twin.parameters():
        if weights.dim() > 1:
            order = torch.randperm(weights.numel(), generator=generator).to(weights.device)
            weights.copy_(weights.flatten()[order].view(weights.shape))
    return twin


def randomisation_result(pairs: list[tuple[Attribution, Attribution]]) -> dict[str, float | bool]:
    """From each cell's map with the true weights and with scrambled ones."""
    likeness = float(np.mean([rank_correlation(true.map, false.map) for true, false in pairs]))
    return {"rank_correlation": likeness, "passes": likeness < MAX_SCRAMBLED_SIMILARITY}
