"""What the evaluation adds for images."""

import numpy as np
import pandas as pd

from giemsa.datamodules import CellImages
from giemsa.errors import format_list
from giemsa.evaluation.embedding import projections
from giemsa.evaluation.image_domain import measure_images
from giemsa.evaluation.patients import healthy_false_positive_rates, per_patient
from giemsa.evaluation.predictions import Reason, called, refer, withhold
from giemsa.evaluation.records import Summary
from giemsa.inputs import Purpose
from giemsa.jobs.classification.figures import by_split
from giemsa.jobs.classification.job import Evaluated
from giemsa.lightning_modules import ImageClassifier
from giemsa.runs.files import RunFiles

_EXAMPLES_A_CLASS = 8
# New patients of the same laboratory reach about this share of unusual images, which earns a note and no caveat.
_USUAL_UNLIKE_SHARE = 0.02


def add_details(files: RunFiles, model: ImageClassifier, data: CellImages, evaluated: Evaluated) -> None:
    predictions, summary, purpose = evaluated.predictions, evaluated.summary, evaluated.purpose
    summary["parameters"] = {
        "all": sum(weights.numel() for weights in model.parameters()),
        "head": sum(weights.numel() for weights in model.network.head.parameters()),
    }
    summary["batch_size"], summary["corrections"] = data.batch_size, data.corrected
    if purpose is Purpose.TEST and data.local_patients:
        model.adapt_domain(data.training_data())
    _screen_images(model, data, predictions, summary)
    calls = called(predictions)
    summary["healthy_patients"] = healthy_false_positive_rates(
        per_patient(calls[calls["split"] != "val"], model.classes)
    )
    if purpose.needs_labels and len(calls):
        rows, features = (part.numpy() for part in evaluated.rows["embedding"])
        has_call = np.isin(rows, calls.index)
        embedding = projections(data.samples.iloc[rows[has_call]], features[has_call])
        files.write(files.embedding, embedding)
        _draw_figures(files, data, calls, embedding)


def _draw_figures(files: RunFiles, data: CellImages, calls: pd.DataFrame, embedding: pd.DataFrame) -> None:
    from giemsa.report import plots, style

    shuffled, pixels = calls.sample(frac=1, random_state=0), data.pixels.array
    examples = {name: pixels[shuffled.index[shuffled["label"] == name][:_EXAMPLES_A_CLASS]] for name in data.classes}
    figures = {
        "samples": plots.examples(examples),
        "batch-accuracy": plots.batch_accuracy(by_split(calls), data.batch_size),
    }
    if len(embedding):
        figures["embedding"] = plots.embeddings(by_split(embedding), data.classes)
    style.save_all(files, files.plots, figures)


def _screen_images(model: ImageClassifier, data: CellImages, predictions: pd.DataFrame, summary: Summary) -> None:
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
            f"No call was made on {_format_share(len(withheld), len(predictions))} ({format_list(withheld, 3)}). "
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
