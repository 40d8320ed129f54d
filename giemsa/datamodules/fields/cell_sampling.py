"""What a model of whole fields sees in an epoch. Left to chance, 99 cells in 100 would be plainly healthy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from giemsa.class_names import SUBTYPES
from giemsa.datamodules.fields.annotations.meanings import INFECTED, UNINFECTED
from giemsa.datamodules.fields.sources import Origin
from giemsa.datamodules.images.pixel_cache import Pixels
from giemsa.fields.stain import graft, intensified

_FEWEST_CELLS = 2048
_INFECTED_SHARE, _HARD_SHARE = 0.36, 0.2
_GRAFTED_SHARE = 0.4
# Of the cells that are presumed healthy, these teach more than the others.
_SUSPECT_SHARE = 0.1
# A cell on black does not show how pale its slide is. In its own field, its parasite may stand out this much more.
_MOST_INTENSE = 3.0
# As a host, a source without infected cells counts this many times, since only grafts show parasites in its look.
_HEALTHY_SOURCE_WEIGHT = 3


@dataclass(frozen=True)
class Mix:
    """How the sources share an epoch: `weights` change that of some, and drawn cells take at most `drawn_share`.

    Half of the cells have their contrast lowered, down to `palest` times their own.
    """

    weights: Mapping[str, float]
    drawn_share: float = 1.0
    palest: float = 1.0

    def chances(self, cells: pd.DataFrame) -> np.ndarray:
        """A group's share grows with the square root of its size, so that a large one does not drown the others."""
        sizes = cells.groupby("group")["source"].transform("size").to_numpy()
        chances = cells["source"].map(lambda name: self.weights.get(name, 1.0)).to_numpy(dtype=float) / np.sqrt(sizes)
        is_drawn = (cells["origin"] == Origin.DRAWN).to_numpy()
        drawn, real = chances[is_drawn].sum(), chances[~is_drawn].sum()
        if real and drawn > self.drawn_share * (drawn + real):
            chances[is_drawn] *= real * self.drawn_share / (1 - self.drawn_share) / drawn
        return chances / chances.sum()


def with_presumed(cells: pd.DataFrame, presumed: Mapping[str, Sequence[int]]) -> pd.DataFrame:
    """The rows of each label come from the highest score down. They share an epoch as groups of their own."""
    cells = cells.assign(is_presumed=False)
    for label, rows in presumed.items():
        cells.loc[list(rows), ["label", "is_presumed"]] = [label, True]
        is_suspect = (np.arange(len(rows)) < _SUSPECT_SHARE * len(rows)) & (label == UNINFECTED)
        cells.loc[list(rows), "group"] += np.where(is_suspect, " (presumed, suspect)", " (presumed)")
    return cells


def draw_epoch(
    samples: pd.DataFrame,
    hard_rows: Sequence[int],
    count: int | None,
    seed: Sequence[int],
    mix: Mix,
) -> np.ndarray:
    """Training rows: infected cells, the worst false alarms, and other healthy cells. Some come several times."""
    train, random = samples[samples["split"] == "train"], np.random.default_rng(seed)
    infected, healthy = (train[train["label"] == label] for label in (INFECTED, UNINFECTED))
    # Every epoch has as many, also once further cells are presumed infected.
    count = count or max(_FEWEST_CELLS, 2 * int((~infected["is_presumed"]).sum()))
    n_infected, n_hard = round(_INFECTED_SHARE * count), round(_HARD_SHARE * count) * bool(hard_rows)
    parts = [
        _draw(infected.index, mix.chances(infected), n_infected, random),
        _draw(pd.Index(hard_rows, dtype=int), np.ones(len(hard_rows)) / max(len(hard_rows), 1), n_hard, random),
        _draw(healthy.index, mix.chances(healthy), count - n_infected - n_hard, random),
    ]
    return np.concatenate(parts)


def _draw(rows: pd.Index, chances: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Systematic sampling: each row comes as often as its chance says, give or take one."""
    order = random.permutation(len(rows))
    places = np.searchsorted(np.cumsum(chances[order]), (np.arange(count) + random.random()) / max(count, 1))
    return rows.to_numpy()[order[places.clip(max=len(rows) - 1)]]


class CellBatches:
    """Reads cells, and in training grafts some onto healthy cells of any source.

    Infected and healthy cells are grafted alike, so neither a source's look nor the graft tells the class. Without
    `always_grafts`, that happens only where a source lacks one of the classes.
    """

    def __init__(self, pixels: Pixels, samples: pd.DataFrame, mix: Mix, always_grafts: bool) -> None:
        train, self._pixels = samples[samples["split"] == "train"], pixels
        with_class = {label: set(train["source"][train["label"] == label]) for label in (INFECTED, UNINFECTED)}
        healthy = train[train["label"] == UNINFECTED]
        hosts = healthy[healthy["can_host"]] if healthy["can_host"].any() else healthy
        extra = dict.fromkeys(with_class[UNINFECTED] - with_class[INFECTED], _HEALTHY_SOURCE_WEIGHT)
        weights = {name: mix.weights.get(name, 1) * extra.get(name, 1) for name in with_class[UNINFECTED]}
        chances = replace(mix, weights=weights).chances(hosts)
        self._hosts, self._host_chances = hosts.index.to_numpy(), np.cumsum(chances)
        # The look of a source without healthy cells would otherwise mean infection.
        share = _GRAFTED_SHARE if always_grafts or extra else 0.0
        self._grafted_shares = np.where(samples["source"].isin(with_class[UNINFECTED]), share, 1.0)
        self._palest = mix.palest
        self._shows_no_glass = samples["on_black"].eq(True).to_numpy()
        self._subtypes = {name: pd.Index(values).get_indexer(samples[name]) for name, values in SUBTYPES.items()}

    def __call__(self, rows: np.ndarray, draws: Tensor | None) -> dict[str, Tensor]:
        return self.batch_of(self._pixels.array[rows], rows, draws)

    def batch_of(self, pixels: np.ndarray, rows: np.ndarray, draws: Tensor | None) -> dict[str, Tensor]:
        # The augmentation takes its draws from the other end.
        if draws is not None and (unknown := self._shows_no_glass[rows]).any():
            pixels[unknown] = intensified(pixels[unknown], _MOST_INTENSE ** draws[unknown, -3].sqrt())
        if draws is not None and (grafted := draws[:, -1].numpy() < self._grafted_shares[rows]).any():
            places = np.searchsorted(self._host_chances, draws[:, -2].numpy()[grafted]).clip(max=len(self._hosts) - 1)
            pixels[grafted] = graft(pixels[grafted], self._pixels.array[self._hosts[places]])
        if draws is not None and self._palest < 1 and (paled := draws[:, -4].numpy() < 0.5).any():
            pixels[paled] = intensified(pixels[paled], self._palest ** (2 * draws[torch.from_numpy(paled), -4]))
        subtypes = np.column_stack([indices[rows] for indices in self._subtypes.values()])
        return {"pixels": torch.from_numpy(pixels), "subtypes": torch.from_numpy(subtypes)}
