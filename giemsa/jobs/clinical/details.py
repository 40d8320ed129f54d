"""What the evaluation adds for tables."""

import numpy as np

from giemsa.datamodules import ClinicalTable
from giemsa.datamodules.tables.target import merged_classes
from giemsa.evaluation.decision import Decision
from giemsa.evaluation.metrics import measure_each
from giemsa.evaluation.predictions import Reason, probability_columns, refer
from giemsa.jobs.classification.job import Evaluated
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.tables.models import TITLES
from giemsa.runs.files import RunFiles


def add_details(files: RunFiles, model: ClinicalEnsembles, data: ClinicalTable, evaluated: Evaluated) -> None:
    from giemsa.jobs.clinical import plots as table_plots
    from giemsa.report import plots, style

    predictions, summary = evaluated.predictions, evaluated.summary
    summary["target"] = data.target or model.card.get("target")
    if merged := merged_classes(data.class_choice):
        summary["merged_classes"] = merged
    if any(unseen := data.referrals[Reason.UNSEEN_CATEGORY]):
        predictions["unseen"] = unseen[predictions.index]
    for reason, details in data.referrals.items():
        refer(predictions, reason, details[predictions.index])
    if not evaluated.purpose.needs_labels:
        return
    test = predictions[predictions["split"] == "test"]
    calls, columns = [], probability_columns(model.classes)
    for name, variant in model.variants:
        probabilities = model.probabilities(data.values[test.index], name, variant)
        table = test.assign(prediction=np.array(model.classes, dtype=object)[Decision().calls(probabilities)])
        table[columns] = probabilities[:, -len(columns) :]
        calls.append(table)
    tables, rows = {}, []
    for (name, variant), table, metrics in zip(model.variants, calls, measure_each(calls, model.classes), strict=True):
        search = model.search[name] if variant == "tuned" else {}
        rows.append(
            {
                "model": TITLES[name],
                "variant": variant,
                "winner": bool(search) and name == model.winner,
                **search,
                "test": metrics,
            }
        )
        if variant == "tuned":
            tables[TITLES[name]] = table
    files.write(files.models, rows)
    confusions = {f"{row['model']}, {row['variant']}": row["test"]["confusion"] for row in rows}
    figures = {
        "models-roc": plots.roc(tables, model.classes),
        "models-confusion": plots.confusions(confusions, model.classes),
    }
    if evaluated.purpose.learns:
        train = data.rows("train")
        labels = data.class_indices()[train]
        figures["correlations"] = table_plots.correlations(
            model.columns, data.values[train], labels, str(data.target), model.classes
        )
        figures["class-counts"] = table_plots.class_counts(np.bincount(labels), model.classes, model.balancing)
    style.save_all(files, files.plots, figures)
