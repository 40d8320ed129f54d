"""The methods paragraphs of a comparison, joined from those that its runs wrote."""

from collections.abc import Sequence

from giemsa.errors import format_series
from giemsa.evaluation.pooling import Config, Pooled
from giemsa.report.methods import Methods
from giemsa.report.wording import describe_samples, format_count

# Of these, a fold's own sentence is not repeated where the folds differ.
_NOT_BY_FOLD = ("split", "explanations")
# Pooled folds have none of these results.
_OF_SINGLE_RUNS = ("clinical value", "odds ratios")


def describe_comparison(configs: Sequence[Config], has_differences: bool) -> Methods | None:
    """A paragraph for each config. None if a run has no record of its methods, as those of format 1 have none."""
    loaded = {run.folder: Methods.load(run.files) for config in configs for run in config.runs}
    records = {folder: record for folder, record in loaded.items() if record is not None}
    if len(records) < len(loaded):
        return None
    topics = {}
    for config in configs:
        first = config.seeds[0]
        own = _join_folds(first, [records[run.folder] for run in first.runs])
        if len(config.seeds) > 1:
            own["seeds"] = _describe_seeds(config)
        label, end = (f"{config.name}: ", "\n\n") if len(configs) > 1 else ("", "")
        topics[config.name] = label + " ".join(filter(None, own.values())) + end
    if has_differences:
        topics["paired differences"] = (
            "Models were compared on the test samples that they shared, by a paired bootstrap [@bootstrap] that "
            "resampled the same patients for both. The intervals are not corrected for multiple comparisons."
        )
    names = dict.fromkeys(name for record in records.values() for name in record.versions)
    used = {name: {record.versions.get(name, "") for record in records.values()} - {""} for name in names}
    return Methods(topics, {name: " or ".join(sorted(versions)) for name, versions in used.items()})


def _join_folds(pooled: Pooled, records: Sequence[Methods]) -> dict[str, str]:
    if len(records) == 1:
        return dict(records[0].topics)
    names = dict.fromkeys(name for record in records for name in record.topics if name not in _OF_SINGLE_RUNS)
    varying = [name for name in names if len({record.topics.get(name) for record in records}) > 1]
    topics = {name: "" if name in varying else records[0].topics[name] for name in names}
    topics["split"] = _describe_folds(pooled)
    for run, record in zip(pooled.runs, records, strict=True):
        if own := " ".join(filter(None, (record.topics.get(name) for name in varying if name not in _NOT_BY_FOLD))):
            topics[f"fold {run.fold}"] = f"{run.fold_name}: {own}"
    return topics


def _describe_folds(pooled: Pooled) -> str:
    first = pooled.runs[0]
    design = f"{first.folds}-fold cross-validation"
    if column := first.summary.get("held_out", "").partition(" is ")[0]:
        design += f" by “{column}” ({'; '.join(run.fold_name for run in pooled.runs)})"
    missing = f", of which {format_count(len(pooled.runs), 'fold')} were run" if pooled.missing_folds else ""
    key = pooled.yardstick.key
    tested = describe_samples(pooled.table.drop_duplicates(key), first.summary["unit"] if key == "id" else key)
    return (
        f"The model was evaluated by {design}{missing}. All of the training, tuning and calibration was repeated "
        f"within each fold, and the test predictions ({tested}) were pooled."
    )


def _describe_seeds(config: Config) -> str:
    first, *others = (str(pooled.seed) for pooled in config.seeds)
    split = {True: ", each with a division of its own", False: ", on the same division", None: ""}[config.split_varies]
    return (
        f"The above is the run with seed {first}. It was repeated with seed{'s' if len(others) > 1 else ''} "
        f"{format_series(others)}{split}. Metrics were averaged over the seeds, and the interval of that mean comes "
        "from resampling the same patients for all seeds."
    )
