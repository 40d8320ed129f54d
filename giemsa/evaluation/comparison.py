"""Models side by side: their folds, their seeds, their settings, and paired differences on the same samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from giemsa.errors import format_list
from giemsa.evaluation.intervals import Estimate, Statistics, resampled, units_of
from giemsa.evaluation.pooling import Config, Pooled
from giemsa.evaluation.subgroups import estimates_in, measure_subgroups
from giemsa.evaluation.yardsticks import Yardstick


@dataclass
class Comparison:
    """`models` has an entry for each config and seed, and `seeds` one for each config that has several."""

    configs: Sequence[Config]
    models: dict[str, dict[str, Any]]
    seeds: dict[str, dict[str, Any]]
    differences: list[dict[str, Any]]
    always_wrong: pd.DataFrame
    caveats: list[str]

    @property
    def yardstick(self) -> Yardstick:
        return self.configs[0].yardstick

    @property
    def tests(self) -> dict[str, dict[str, Any]]:
        """Each config's metrics. With several seeds they are the means."""
        return {config.name: (self.models | self.seeds)[config.name]["test"] for config in self.configs}

    def to_json(self) -> dict[str, object]:
        return {
            "models": self.models,
            "seeds": self.seeds,
            "settings": differing_settings(self.configs),
            "differences": self.differences,
            "always_wrong": len(self.always_wrong),
            "caveats": self.caveats,
        }


def compare(configs: Sequence[Config]) -> Comparison:
    pools = [pooled for config in configs for pooled in config.seeds]
    caveats = _caveats_of(configs)
    caveats += [
        f"{pooled.name} lacks fold {format_list(pooled.missing_folds)}." for pooled in pools if pooled.missing_folds
    ]
    caveats += [
        f"The folds of {pooled.name} were not all given the same --data.subgroups, so only shared ones are measured."
        for pooled in pools
        if len({frozenset(run.summary.get("subgroups", ())) for run in pooled.runs}) > 1
    ]
    differences = []
    for first, second in combinations(configs, 2):
        shared = frozenset.union(*first.test_sets) & frozenset.union(*second.test_sets)
        if (reason := _why_not_comparable(first, second)) or not shared:
            caveats.append(
                f"{first.name} and {second.name} are not comparable: {reason or 'they share no test sample'}."
            )
            continue
        if first.test_sets != second.test_sets:
            caveats.append(
                f"{first.name} and {second.name} have different test sets, so their metrics are not comparable. "
                f"Their paired difference uses the {len(shared):,} {first.yardstick.unit}s that they share."
            )
        pair = {"first": first.name, "second": second.name, "n": len(shared)}
        differences.append(pair | paired_differences(first.tables, second.tables, first.yardstick))
    is_comparable = not any(_why_not_comparable(configs[0], config) for config in configs)
    wrong = _always_wrong(pools)
    models = {pooled.name: _describe_pool(pooled) for pooled in pools}
    seeds = {config.name: _describe_seeds(config) for config in configs if len(config.seeds) > 1}
    return Comparison(configs, models, seeds, differences, wrong if is_comparable else wrong[:0], caveats)


def headline_of(comparison: Comparison) -> str:
    configs, differences = comparison.configs, comparison.differences
    yardstick = comparison.yardstick
    if len(configs) == 1:
        name, first = configs[0].name, configs[0].seeds[0]
        pooled = f", pooled over {len(first.runs)} folds" if len(first.runs) > 1 else ""
        if seeds := comparison.seeds.get(name):
            share = seeds["spread"][yardstick.share]
            return (
                f"{name}: on average {share['mean'] or 0:.1%} {yardstick.of_seeds} "
                f"({share['lowest'] or 0:.1%} to {share['highest'] or 0:.1%} by seed){pooled}."
            )
        done = yardstick.of_one_run.format(share=first.test[yardstick.share]["value"] or 0, n=first.test["n"])
        return f"{name} {done}{pooled}."
    if not differences:
        return "These runs are not comparable."
    for name in (config.name for config in configs):
        leads = [
            pair[yardstick.lead]["low"] > 0 if pair["first"] == name else pair[yardstick.lead]["high"] < 0
            for pair in differences
            if name in (pair["first"], pair["second"]) and pair[yardstick.lead]["low"] is not None
        ]
        if len(leads) == len(configs) - 1 and all(leads):
            return f"{name} has a higher {yardstick.lead_name} than every other model, on the same patients."
    return f"No model is shown to have a higher {yardstick.lead_name} than all the others."


def differing_settings(configs: Sequence[Config], is_shared: bool = False) -> dict[str, dict[str, Any]]:
    """By setting, then by config. With `is_shared`, a value that may hold a path or a patient is withheld."""
    values = {config.name: _settings_of(config) for config in configs}
    if len({config.runs[0].summary["data_fingerprint"] for config in configs}) == 1:
        values = {name: {**own, "data.path": None} for name, own in values.items()}
    names = sorted({name for own in values.values() for name in own})
    # A model of another kind, or of an earlier release, lacks many settings, which says nothing new.
    differing = [name for name in names if len({repr(own[name]) for own in values.values() if name in own}) > 1]

    def shown(config: Config, name: str) -> Any:
        value, is_harmless = values[config.name].get(name), name in config.runs[0].shared_settings
        return "(private)" if is_shared and value is not None and not is_harmless else value

    return {name: {config.name: shown(config, name) for config in configs} for name in differing}


def _caveats_of(configs: Sequence[Config]) -> list[str]:
    owners: dict[str, list[str]] = {}
    for config in configs:
        for caveat in dict.fromkeys(caveat for run in config.runs for caveat in run.summary["caveats"]):
            owners.setdefault(caveat, []).append(config.name)
    return [f"{format_list(names, len(names), ' and ')}: {caveat}" for caveat, names in owners.items()]


def _settings_of(config: Config) -> dict[str, Any]:
    run = config.runs[0]
    seeds = sorted(pooled.seed for pooled in config.seeds if pooled.seed is not None)
    return run.settings | {
        "seed_everything": seeds[0] if len(seeds) == 1 else seeds,
        "data.path": run.config.get("data", {}).get("init_args", {}).get("path"),
        "ckpt_path": run.config.get("ckpt_path"),
    }


def _spread(tests: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float | None]]:
    """For each metric, over the `n` tests that have it. `sd` is the sample standard deviation."""
    values = pd.DataFrame(
        [{name: one["value"] for name, one in estimates_in(test).items()} for test in tests], dtype=float
    )
    spread = values.agg(["mean", "std", "min", "max"]).set_axis(["mean", "sd", "lowest", "highest"])
    return {
        name: {"n": int(values[name].count())} | {key: None if np.isnan(one) else one for key, one in column.items()}
        for name, column in spread.items()
    }


def _describe_pool(pooled: Pooled) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "model": format_list(dict.fromkeys(run.summary["model"] for run in pooled.runs), len(pooled.runs)),
        "runs": [str(run.folder) for run in pooled.runs],
        "test": pooled.test,
    }
    if len(pooled.runs) > 1:
        entry["folds"] = [
            {"fold": run.fold, "name": run.fold_name, "model": run.summary["model"], "test": run.test}
            for run in pooled.runs
        ]
        entry["spread"] = _spread([run.test for run in pooled.runs])
    asked = [run.summary.get("subgroups", []) for run in pooled.runs]
    if columns := [name for name in asked[0] if all(name in names for names in asked)]:
        table = pooled.table
        entry["subgroups"] = measure_subgroups(table, table[columns], pooled.yardstick.measure)
    return entry


def _describe_seeds(config: Config) -> dict[str, Any]:
    tests, samples = [pooled.test for pooled in config.seeds], _samples_of(config.tables, config.yardstick)
    means = resampled(_mean_over_seeds(config.tables, config.yardstick, samples), units_of(samples["patient"]))
    for name in estimates_in(tests[0]):
        ends = [(test[name]["low"], test[name]["high"]) for test in tests]
        # Resampling tests without an error would claim certainty, which each seed's own interval does not.
        if means[name]["low"] == means[name]["high"] and all(None not in pair for pair in ends):
            means[name]["low"], means[name]["high"] = np.mean(ends, axis=0).tolist()
    return {
        "models": {pooled.name: pooled.seed for pooled in config.seeds},
        "split_varies": config.split_varies,
        "test": {"n": len(samples), **{name: means[name] for name in estimates_in(tests[0])}},
        "spread": _spread(tests),
    }


def _samples_of(tables: Sequence[pd.DataFrame], yardstick: Yardstick) -> pd.DataFrame:
    """Each sample that any of them tested, once."""
    samples = pd.concat([table[["patient"]].assign(id=table[yardstick.key]) for table in tables])
    return samples.drop_duplicates("id").sort_values("id").reset_index(drop=True)


def _mean_over_seeds(tables: Sequence[pd.DataFrame], yardstick: Yardstick, samples: pd.DataFrame) -> Statistics:
    """From one weight for each of `samples`, which every seed shares: a patient who is tested again is not new."""
    ids = pd.Index(samples["id"])
    parts = (table[table[yardstick.key].isin(ids)] for table in tables)
    seeds = [(yardstick.statistics(part), ids.get_indexer(part[yardstick.key])) for part in parts if len(part)]

    def means(weights: np.ndarray) -> dict[str, np.ndarray]:
        each = [statistics(weights[:, rows]) for statistics, rows in seeds]
        return {name: np.mean([values[name] for values in each], axis=0) for name in each[0]}

    return means


def paired_differences(
    first: Sequence[pd.DataFrame], second: Sequence[pd.DataFrame], yardstick: Yardstick
) -> dict[str, Estimate]:
    """First minus second on the samples that they share, resampling the same patients. Each seed has a table."""
    samples = _samples_of(first, yardstick)
    samples = samples[samples["id"].isin(_samples_of(second, yardstick)["id"])]
    of_first, of_second = _mean_over_seeds(first, yardstick, samples), _mean_over_seeds(second, yardstick, samples)

    def differences(weights: np.ndarray) -> dict[str, np.ndarray]:
        one, other = of_first(weights), of_second(weights)
        return {name: one[name] - other[name] for name in yardstick.headline}

    return resampled(differences, units_of(samples["patient"]))


def _why_not_comparable(first: Config, second: Config) -> str | None:
    if first.classes != second.classes:
        return "their classes differ"
    if first.runs[0].summary["data_fingerprint"] != second.runs[0].summary["data_fingerprint"]:
        return "they were tested on different data"
    return None


def _always_wrong(pools: Sequence[Pooled]) -> pd.DataFrame:
    tables = (pooled.yardstick.predictions(pooled.table) for pooled in pools)
    errors = [table[table["label"] != table["prediction"]] for table in tables]
    everywhere = set.intersection(*(set(table["id"]) for table in errors))
    return errors[0].loc[errors[0]["id"].isin(everywhere), ["id", "patient", "label"]].sort_values("id")
