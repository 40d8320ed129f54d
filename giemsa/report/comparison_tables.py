"""The tables of a comparison."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from giemsa.evaluation.comparison import Comparison, differing_settings
from giemsa.evaluation.metrics import PER_CLASS
from giemsa.report.subgroups import subgroups_table
from giemsa.report.tables import Table, rows_of
from giemsa.report.wording import METRIC_TITLES, metric_title

_TITLES = {"n": "Samples", "chosen": "Chosen model"}


def metrics_of(comparison: Comparison) -> dict[str, str]:
    """The titles of those that its runs have."""
    measured = next(iter(comparison.tests.values()))
    names = METRIC_TITLES if "accuracy" in measured else comparison.yardstick.headline
    return {name: metric_title(name) for name in names}


def list_tables(comparison: Comparison) -> list[Table]:
    configs, models, seeds = comparison.configs, comparison.models, comparison.seeds
    names, headline = list(metrics_of(comparison)), comparison.yardstick.headline
    # The files have every metric.
    others = tuple(name for name in names if name not in headline)
    metrics = pd.DataFrame(
        {"model": name, "n": test["n"], "metric": metric, **test[metric]}
        for name, test in comparison.tests.items()
        for metric in names
    )
    classes = rows_of(
        {"model": name, "class": label, **{key: entry[key] for key in ("n", *PER_CLASS)}}
        for name, model in models.items()
        for label, entry in model["test"]["per_class"].items()
    )
    folds = rows_of(
        {"model": name, "fold": fold["name"], "chosen": fold["model"], **_scores(fold["test"], names)}
        for name, model in models.items()
        for fold in model.get("folds", ())
    )
    each_seed = rows_of(
        {"model": name, "seed": seed, **_scores(models[pool]["test"], names)}
        for name, entry in seeds.items()
        for pool, seed in entry["models"].items()
    )
    winners_differ = any(len({fold["model"] for fold in model.get("folds", ())}) > 1 for model in models.values())
    hidden = others if winners_differ else (*others, "chosen")
    return [
        Table("comparison", metrics, private=False),
        Table("classes", classes, section="metrics", titles=_TITLES, caption="Each class"),
        Table("differences", rows_of(comparison.differences), False, "differences", _TITLES),
        _settings("settings", differing_settings(configs), section="settings"),
        _settings("differing_settings", differing_settings(configs, is_shared=True), private=False, is_saved=False),
        Table("folds", folds, section="folds", titles=_TITLES, hidden=hidden),
        Table(
            "fold-spread", _spread(models, names), False, "folds", {"sd": "SD", "n": "Folds"}, caption="Over the folds"
        ),
        Table("seeds", each_seed, False, "seeds", _TITLES, {"seed": "d"}, others),
        Table(
            "seed-spread", _spread(seeds, names), False, "seeds", {"sd": "SD", "n": "Seeds"}, caption="Over the seeds"
        ),
        _subgroups(models, headline),
        Table("always-wrong", comparison.always_wrong, section="errors", titles={"id": "Sample"}, most_rows=15),
    ]


def _scores(test: Mapping[str, Any], metrics: Sequence[str]) -> dict[str, Any]:
    return {name: test[name] for name in ("n", *metrics)}


def _subgroups(models: Mapping[str, Any], shown: Sequence[str]) -> Table:
    owned = [(name, group) for name, model in models.items() for group in model.get("subgroups", ())]
    table = subgroups_table([group for _, group in owned], shown)
    table.rows.insert(0, "model", [name for name, _ in owned])
    return table


def _spread(entries: Mapping[str, Any], metrics: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": name, "metric": metric, **entry["spread"][metric]}
        for name, entry in entries.items()
        for metric in metrics
        if "spread" in entry
    )


def _settings(name: str, settings: Mapping[str, Mapping[str, Any]], **options: Any) -> Table:
    def as_text(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    rows = [{"setting": setting} | {model: as_text(own[model]) for model in own} for setting, own in settings.items()]
    titles = {model: model for own in settings.values() for model in own}
    return Table(name, pd.DataFrame(rows), titles=titles, **options)
