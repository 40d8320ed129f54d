"""What the evaluation adds for tables."""

import numpy as np
import pandas as pd

from giemsa.datamodules import ClinicalTable
from giemsa.datamodules.tables.target import merged_classes
from giemsa.evaluation.decision import Decision
from giemsa.evaluation.metrics import measure_each
from giemsa.evaluation.predictions import Reason, probability_columns, refer
from giemsa.jobs.classification.job import Evaluated
from giemsa.jobs.clinical import plots as table_plots
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.tables.models import TITLES
from giemsa.report import plots, style
from giemsa.runs.files import RunFiles


def add_details(files: RunFiles, model: ClinicalEnsembles, data: ClinicalTable, evaluated: Evaluated) -> None:
    predictions, summary = evaluated.predictions, evaluated.summary
    summary["target"] = data.target or model.card.get("target")
    if merged := merged_classes(data.class_choice):
        summary["merged_classes"] = merged
    if any(unseen := data.referrals[Reason.UNSEEN_CATEGORY]):
        predictions["unseen"] = unseen[predictions.index]
    for reason, details in data.referrals.items():
        refer(predictions, reason, details[predictions.index])
    if evaluated.purpose.needs_labels:
        _compare_models(files, model, data, predictions[predictions["split"] == "test"])
    if evaluated.purpose.learns:
        _plot_training_rows(files, model, data)


def _compare_models(files: RunFiles, model: ClinicalEnsembles, data: ClinicalTable, test: pd.DataFrame) -> None:
    calls, columns = {}, probability_columns(model.classes)
    for name, variant in model.variants:
        probabilities = model.probabilities(data.values[test.index], name, variant)
        table = test.assign(prediction=np.array(model.classes, dtype=object)[Decision().calls(probabilities)])
        table[columns] = probabilities[:, -len(columns) :]
        calls[name, variant] = table
    rows = []
    for (name, variant), metrics in zip(calls, measure_each([*calls.values()], model.classes), strict=True):
        search = model.search[name] if variant == "tuned" else {}
        is_winner = (name, variant) == (model.winner, "tuned")
        rows.append({"model": TITLES[name], "variant": variant, "winner": is_winner, **search, "test": metrics})
    files.write(files.models, rows)
    tuned = {TITLES[name]: table for (name, variant), table in calls.items() if variant == "tuned"}
    confusions = {f"{row['model']}, {row['variant']}": row["test"]["confusion"] for row in rows}
    style.save_all(files, files.plots, {"models-roc": plots.roc(tuned, model.classes)})
    style.save_all(files, files.plots, {"models-confusion": plots.confusions(confusions, model.classes)})


def _plot_training_rows(files: RunFiles, model: ClinicalEnsembles, data: ClinicalTable) -> None:
    train = data.rows("train")
    values, labels = data.values[train], data.class_indices()[train]
    correlations = table_plots.correlations(model.columns, values, labels, str(data.target), model.classes)
    counts = table_plots.class_counts(np.bincount(labels), model.classes, model.balancing)
    style.save_all(files, files.plots, {"correlations": correlations, "class-counts": counts})
