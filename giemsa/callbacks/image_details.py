"""What the evaluation adds for images. It extends `predictions` and `summary` in place."""

from typing import Any

import pandas as pd

from giemsa.callbacks.scoring import Scores
from giemsa.datamodules import CellImages
from giemsa.evaluation import appearance
from giemsa.evaluation.embedding import projections
from giemsa.evaluation.patients import likely_mislabelled
from giemsa.files import write_csv
from giemsa.lightning_modules import ImageClassifier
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
