"""What the evaluation adds for tables. It extends `predictions` and `summary` in place."""

from typing import Any

import numpy as np
import pandas as pd

from giemsa.datamodules import ClinicalTable
from giemsa.evaluation.metrics import measure
from giemsa.evaluation.predictions import Reason, refer
from giemsa.files import write_json
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.table_models import TITLES
from giemsa.run_files import RunFiles


def add_table_details(
    files: RunFiles,
    model: ClinicalEnsembles,
    data: ClinicalTable,
    predictions: pd.DataFrame,
    summary: dict[str, Any],
) -> None:
    from giemsa.report import plots, style, table_plots

    summary["target"] = data.target
    if any(data.unseen):
        predictions["unseen"] = np.array(data.unseen, dtype=object)[predictions.index]
        refer(predictions, Reason.UNSEEN_CATEGORY, predictions["unseen"].to_numpy())
    refer(predictions, Reason.OUT_OF_RANGE, np.array(data.out_of_range, dtype=object)[predictions.index])
    if summary["purpose"] == "predict":
        return
    test = predictions[predictions["split"] == "test"]
    tables, rows = {}, []
    for name, variant in model.variants:
        probability = model.probability(data.values[test.index], name, variant)
        table = test.assign(probability=probability, prediction=np.where(probability >= 0.5, *reversed(model.classes)))
        search = model.search[name] if variant == "tuned" else {}
        metrics = measure(table, model.classes)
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
    write_json(files.models, rows)
    style.save(plots.roc(tables, model.classes), files.plots / "models-roc.png")
    confusions = {f"{row['model']}, {row['variant']}": row["test"]["confusion"] for row in rows}
    style.save(plots.confusions(confusions, model.classes), files.plots / "models-confusion.png")
    if summary["purpose"] == "fit":
        train = data.rows("train")
        labels = data.class_indices()[train]
        style.save(
            table_plots.correlations(model.columns, data.values[train], labels, str(data.target)),
            files.plots / "correlations.png",
        )
        style.save(
            table_plots.class_counts(np.bincount(labels), model.classes, model.balancing),
            files.plots / "class-counts.png",
        )
