"""What the evaluation adds for images, and for tables. Both extend `predictions` and `summary` in place."""

from typing import Any

import numpy as np
import pandas as pd

from giemsa.callbacks.scoring import Scores
from giemsa.datamodules import CellImages, ClinicalTable
from giemsa.evaluation import appearance
from giemsa.evaluation.embedding import projections
from giemsa.evaluation.metrics import measure
from giemsa.evaluation.patients import likely_mislabelled
from giemsa.files import write_csv, write_json
from giemsa.lightning_modules import ClinicalEnsembles, ImageClassifier
from giemsa.lightning_modules.table_models import TITLES
from giemsa.run_files import RunFiles

_EXAMPLES_A_CLASS = 8


def add_image_details(
    files: RunFiles,
    model: ImageClassifier,
    data: CellImages,
    scores: Scores,
    predictions: pd.DataFrame,
    summary: dict[str, Any],
) -> None:
    from giemsa.report import plots, style

    pixels = data.pixels.array
    summary["parameters"] = {
        "all": sum(weights.numel() for weights in model.parameters()),
        "head": sum(weights.numel() for weights in model.network.head.parameters()),
    }
    summary["batch_size"] = data.batch_size
    if summary["purpose"] == "fit":
        summary["global_batch_size"] = data.batch_size * model.trainer.accumulate_grad_batches
    if not summary["own_data"]:
        predictions["unusual"] = appearance.unusual_traits(
            appearance.traits(pixels, scores.rows), model.usual_appearance
        )
        if (share := predictions["unusual"].ne("").mean()) > appearance.UNLIKE_SHARE:
            counts = predictions["unusual"].str.get_dummies("; ").sum().sort_values(ascending=False)
            summary["caveats"].append(
                f"{share:.0%} of these images are unlike the training data (in {', '.join(counts.index[:3])}). "
                "The model's earlier scores may not hold for them."
            )
    if summary["purpose"] == "predict":
        return
    write_csv(files.review, likely_mislabelled(predictions, model.classes))
    write_csv(files.embedding, projections(data.samples.iloc[scores.embedded_rows], scores.embeddings))
    shuffled = predictions.sample(frac=1, random_state=0)
    examples = {name: pixels[shuffled.index[shuffled["label"] == name][:_EXAMPLES_A_CLASS]] for name in model.classes}
    style.save(plots.examples(examples), files.plots / "samples.png")


def add_table_details(
    files: RunFiles,
    model: ClinicalEnsembles,
    data: ClinicalTable,
    scores: Scores,
    predictions: pd.DataFrame,
    summary: dict[str, Any],
) -> None:
    from giemsa.report import plots, style, table_plots

    summary["target"] = data.target
    if any(data.unseen):
        predictions["unseen"] = np.array(data.unseen, dtype=object)[predictions.index]
        predictions["refer"] |= predictions["unseen"] != ""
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
