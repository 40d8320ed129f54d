"""What the evaluation adds for images. It extends `predictions` and `summary` in place."""

from typing import Any

import numpy as np
import pandas as pd

from giemsa.callbacks.scoring import Scores
from giemsa.datamodules import CellImages
from giemsa.errors import some
from giemsa.evaluation.embedding import projections
from giemsa.evaluation.image_domain import measure_images
from giemsa.evaluation.patients import likely_mislabelled
from giemsa.evaluation.predictions import Reason, called, refer, withhold
from giemsa.files import write_csv
from giemsa.lightning_modules import ImageClassifier
from giemsa.run_files import RunFiles

_EXAMPLES_A_CLASS = 8
# New patients of the same laboratory reach about this share of unusual images, which earns a note and no caveat.
_USUAL_UNLIKE_SHARE = 0.02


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
    if summary["purpose"] == "test" and data.local_patients:
        model.adapt_domain(data)
    _screen_images(model, data, predictions, summary)
    calls = called(predictions)
    if summary["purpose"] == "predict" or calls.empty:
        return
    write_csv(files.review, likely_mislabelled(calls, model.classes))
    embedded = np.isin(scores.embedded_rows, calls.index)
    write_csv(
        files.embedding, projections(data.samples.iloc[scores.embedded_rows[embedded]], scores.embeddings[embedded])
    )
    shuffled = calls.sample(frac=1, random_state=0)
    examples = {name: pixels[shuffled.index[shuffled["label"] == name][:_EXAMPLES_A_CLASS]] for name in model.classes}
    style.save(plots.examples(examples), files.plots / "samples.png")


def _screen_images(
    model: ImageClassifier, data: CellImages, predictions: pd.DataFrame, summary: dict[str, Any]
) -> None:
    """Withhold the call on what the model was not made for, and refer what looks unlike its training data."""
    foreign, unusual = model.domain.screen(measure_images(data.pixels.array, data.sizes, predictions.index.to_numpy()))
    reason, kind = (
        (Reason.NOT_A_CELL, "single cells") if model.domain.takes_cells else (Reason.NOT_A_FIELD, "whole fields")
    )
    predictions["unusual"] = unusual
    refer(predictions, Reason.UNLIKE, np.char.replace(unusual, ";", ","))
    withhold(predictions, reason, foreign)
    if len(withheld := predictions["id"][foreign != ""]):
        summary["caveats"].append(
            f"No call was made on {_format_share(len(withheld), len(predictions))} ({some(withheld, 3)}). "
            f"Each is {reason}, and this model calls only {kind}. The reason in predictions.csv says what it shows."
        )
    if len(unlike := predictions["unusual"][unusual != ""]):
        traits = unlike.str.get_dummies("; ").sum().sort_values(ascending=False, kind="stable").index[:3]
        finding = (
            f"Referred as unlike the training data (in {', '.join(traits)}): "
            f"{_format_share(len(unlike), len(predictions))}."
        )
        if summary["own_data"] or len(unlike) <= _USUAL_UNLIKE_SHARE * len(called(predictions)):
            summary["notes"].append(finding)
        else:
            summary["caveats"].append(
                f"{finding} These calls are unvalidated: the model's earlier scores and its threshold do not hold for "
                "them. Recalibrate it on this laboratory with giemsa test --data.local_patients."
            )


def _format_share(count: int, total: int) -> str:
    return f"{count:,} of {total:,} image{'s' * (total != 1)}"
