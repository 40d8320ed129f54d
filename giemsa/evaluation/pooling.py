"""Pooling the folds of one config, and grouping the repeats of one config with other seeds."""

import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from giemsa.errors import UserError, format_list
from giemsa.evaluation.finished_runs import SEEDS, Run, finished_runs
from giemsa.evaluation.yardsticks import Yardstick

T = TypeVar("T")

MAX_MODELS = 30
_MOST_PARTS = 3


@dataclass
class Pooled:
    """The test predictions of one config and seed: those of one run, or of its folds, which test each sample once."""

    name: str
    runs: list[Run]
    table: pd.DataFrame

    @property
    def classes(self) -> list[str]:
        return self.runs[0].summary["classes"]

    @property
    def yardstick(self) -> Yardstick:
        return self.runs[0].yardstick

    @property
    def seed(self) -> int | None:
        return self.runs[0].settings.get("seed_everything")

    @property
    def missing_folds(self) -> list[int]:
        return sorted(set(range(self.runs[0].folds)) - {run.fold for run in self.runs})

    @cached_property
    def test(self) -> dict[str, Any]:
        return self.yardstick.measure(self.table)


@dataclass
class Config:
    """One config with each of its seeds. Their rows are never pooled, since they test the same samples again."""

    name: str
    seeds: list[Pooled]

    @property
    def runs(self) -> list[Run]:
        return [run for pooled in self.seeds for run in pooled.runs]

    @property
    def classes(self) -> list[str]:
        return self.seeds[0].classes

    @property
    def yardstick(self) -> Yardstick:
        return self.seeds[0].yardstick

    @property
    def tables(self) -> list[pd.DataFrame]:
        return [pooled.table for pooled in self.seeds]

    @property
    def test_sets(self) -> set[frozenset[str]]:
        return {frozenset(table[self.yardstick.key]) for table in self.tables}

    @property
    def split_varies(self) -> bool | None:
        """None for runs of `test`, which do not record how their models' training data was split."""
        if not self.runs[0].is_fit:
            return None
        splits = {(run.fold, run.state.identity["split"]) for run in self.runs}
        return len(splits) > len({fold for fold, _ in splits})


def pooled_runs(paths: Sequence[Path]) -> list[Pooled]:
    def config_of(run: Run) -> str:
        return _key_of(run) if run.folds else str(run.folder)

    groups = [
        sorted(runs, key=lambda run: run.fold)
        for runs in _grouped(finished_runs(paths), config_of, lambda run: run.fold)
    ]
    if len(groups) > MAX_MODELS:
        raise UserError(f"These runs have {len(groups)} configs and seeds, and at most {MAX_MODELS} can be compared.")
    names = _name_pools([[run.folder for run in runs] for runs in groups])
    pools = []
    for name, runs in zip(names, groups, strict=True):
        table = pd.concat(tables := [run.test_predictions() for run in runs], ignore_index=True)
        if len(table[key := runs[0].yardstick.key].unique()) < sum(len(own[key].unique()) for own in tables):
            listed = format_list(run.folder for run in runs)
            raise UserError(f"The folds in {listed} share test samples, so they cannot be pooled.")
        pools.append(Pooled(name, runs, table))
    return pools


def configs_of(pools: Sequence[Pooled]) -> list[Config]:
    def config_of(pooled: Pooled) -> str:
        # A fold that is missing for one seed would pass for an effect of the seed.
        return repr((_key_of(pooled.runs[0], without=SEEDS), pooled.missing_folds))

    groups = _grouped(pools, config_of, lambda pooled: pooled.seed)
    names = [seeds[0].name if len(seeds) == 1 else f"{_common_name(seeds)}, {len(seeds)} seeds" for seeds in groups]
    return [Config(name, seeds) for name, seeds in zip(_made_unique(names), groups, strict=True)]


def _key_of(run: Run, without: Sequence[str] = ()) -> str:
    settings = sorted(
        (name, value) for name, value in run.settings.items() if name not in without and value is not None
    )
    return repr((settings, run.origin))


def _grouped(items: Iterable[T], key_of: Callable[[T], str], place_of: Callable[[T], Hashable]) -> list[list[T]]:
    """By key. An item whose place is taken is a repeat, and starts a group of its own."""
    groups: dict[tuple[str, int], list[T]] = {}
    taken: Counter[tuple[str, Hashable]] = Counter()
    for item in items:
        key, place = key_of(item), place_of(item)
        groups.setdefault((key, taken[key, place]), []).append(item)
        taken[key, place] += 1
    return list(groups.values())


def _made_unique(names: Sequence[str]) -> list[str]:
    repeats = (names[:index].count(name) for index, name in enumerate(names))
    return [f"{name} ({repeat + 1})" if repeat else name for name, repeat in zip(names, repeats, strict=True)]


def _name_pools(folders: Sequence[list[Path]]) -> list[str]:
    """A run's folder; for folds, what their names share, or else the folder around them. Parents settle a clash."""
    places = [
        own[0].parent / (_shared_words([folder.name for folder in own], "task|fold|f") if own[1:] else own[0].name)
        for own in folders
    ]
    for depth in range(1, _MOST_PARTS + 1):
        if len(set(names := ["/".join(place.parts[1:][-depth:]) for place in places])) == len(set(places)):
            break
    return _made_unique(names)


def _common_name(seeds: list[Pooled]) -> str:
    folders = [run.folder for pooled in seeds for run in pooled.runs]
    return _shared_words([pooled.name for pooled in seeds], "seed|s") or Path(os.path.commonpath(folders)).name


def _shared_words(names: list[str], counters: str) -> str:
    """What the names start with, less the part that counts them, such as `-fold-1`."""
    words = zip(*(re.findall(r"\d+|[^\W\d_]+|.", name) for name in names), strict=False)
    start = "".join(alike[0] for alike in takewhile(lambda alike: len(set(alike)) == 1, words))
    return re.sub(rf"((^|[-_. /]+)({counters}))?[-_. /=]*$", "", start)
