"""The tables of a comparison."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from giemsa.evaluation.comparison import Comparison, differing_settings
from giemsa.evaluation.metrics import HEADLINE_METRICS, PER_CLASS
from giemsa.report.subgroups import subgroups_table
from giemsa.report.tables import Table, rows_of
from giemsa.report.wording import METRIC_TITLES

_TITLES = {"n": "Samples", "chosen": "Chosen model"}
# The files have every metric.
_HIDDEN = tuple(name for name in METRIC_TITLES if name not in HEADLINE_METRICS)


def list_tables(comparison: Comparison) -> list[Table]:
    configs, models, seeds = comparison.configs, comparison.models, comparison.seeds
    metrics = pd.DataFrame(
        {"model": name, "n": test["n"], "metric": metric, **test[metric]}
        for name, test in comparison.tests.items()
        for metric in METRIC_TITLES
    )
    classes = rows_of(
        {"model": name, "class": label, **{key: entry[key] for key in ("n", *PER_CLASS)}}
        for name, model in models.items()
        for label, entry in model["test"]["per_class"].items()
    )
    folds = rows_of(
        {"model": name, "fold": fold["name"], "chosen": fold["model"], **_scores(fold["test"])}
        for name, model in models.items()
        for fold in model.get("folds", ())
    )
    each_seed = rows_of(
        {"model": name, "seed": seed, **_scores(models[pool]["test"])}
        for name, entry in seeds.items()
        for pool, seed in entry["models"].items()
    )
    winners_differ = any(len({fold["model"] for fold in model.get("folds", ())}) > 1 for model in models.values())
    hidden = _HIDDEN if winners_differ else (*_HIDDEN, "chosen")
    return [
        Table("comparison", metrics, private=False),
        Table("classes", classes, section="metrics", titles=_TITLES, caption="Each class"),
        Table("differences", rows_of(comparison.differences), False, "differences", _TITLES),
        _settings("settings", differing_settings(configs), section="settings"),
        _settings("differing_settings", differing_settings(configs, is_shared=True), private=False, is_saved=False),
        Table("folds", folds, section="folds", titles=_TITLES, hidden=hidden),
        Table("fold-spread", _spread(models), False, "folds", {"sd": "SD", "n": "Folds"}, caption="Over the folds"),
        Table("seeds", each_seed, False, "seeds", _TITLES, {"seed": "d"}, _HIDDEN),
        Table("seed-spread", _spread(seeds), False, "seeds", {"sd": "SD", "n": "Seeds"}, caption="Over the seeds"),
        _subgroups(models),
        Table("always-wrong", comparison.always_wrong, section="errors", titles={"id": "Sample"}, most_rows=15),
    ]


def _scores(test: Mapping[str, Any]) -> dict[str, Any]:
    return {name: test[name] for name in ("n", *METRIC_TITLES)}


def _subgroups(models: Mapping[str, Any]) -> Table:
    owned = [(name, group) for name, model in models.items() for group in model.get("subgroups", ())]
    table = subgroups_table([group for _, group in owned], HEADLINE_METRICS)
    table.rows.insert(0, "model", [name for name, _ in owned])
    return table


def _spread(entries: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": name, "metric": metric, **entry["spread"][metric]}
        for name, entry in entries.items()
        for metric in METRIC_TITLES
        if "spread" in entry
    )


def _settings(name: str, settings: Mapping[str, Mapping[str, Any]], **options: Any) -> Table:
    def as_text(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    rows = [{"setting": setting} | {model: as_text(own[model]) for model in own} for setting, own in settings.items()]
    titles = {model: model for own in settings.values() for model in own}
    return Table(name, pd.DataFrame(rows), titles=titles, **options)
