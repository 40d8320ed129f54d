"""The cells whose label deserves a second look, with the pictures for judging them."""

import numpy as np
import pandas as pd
import torch
from lightning import Trainer
from PIL import Image

from giemsa.batches import to_images
from giemsa.datamodules.images.pictures import PictureDataModule
from giemsa.evaluation.patients import likely_mislabelled
from giemsa.evaluation.predictions import predictions_table
from giemsa.jobs.review import ReviewPictures
from giemsa.lightning_modules.images.model import ImageModel
from giemsa.runs.files import RunFiles
from giemsa.runtime import hardware
from giemsa.runtime.console import track
from giemsa.runtime.modes import evaluating, forward_only
from giemsa.runtime.ranks import device_of

# Of the training cells and of the others, each. More would not fit on a page that can be sent.
_MOST_PICTURES = 60


def write_review(files: RunFiles, model: ImageModel, data: PictureDataModule, calls: pd.DataFrame) -> None:
    """`calls` is indexed by row of the samples table."""
    review = likely_mislabelled(calls, model.classes).assign(picture="")
    pictures = ReviewPictures(model)
    for row, cell in review.groupby(review["split"] == "train").head(_MOST_PICTURES).iterrows():
        crop, name = np.array(data.pixels.array[row]), f"pictures/cell-{row + 1:06}.jpg"
        # What speaks for infection is the evidence either way: a parasite that was overlooked, or the lack of one.
        explained = 1 if len(model.classes) == 2 else model.classes.index(cell["prediction"])
        files.write(files.root / name, pictures.draw(Image.fromarray(crop), crop, explained))
        review.loc[row, "picture"] = name
    files.write(files.review, review)


def call_training_cells(trainer: Trainer, model: ImageModel, data: PictureDataModule, rows: np.ndarray) -> pd.DataFrame:
    """For the review only, so one orientation in the training's precision will do."""
    device, logits = device_of(trainer), [torch.empty(0, len(model.classes))]
    starts = range(0, len(rows), data.batch_size)
    precision = hardware.autocast(device, hardware.autocast_dtype(trainer.precision))
    with evaluating(model.to(device)), forward_only(device), precision:
        for start in track(starts, "Checking the training labels", len(starts)):
            # The last batch is filled up, so that all have one shape.
            pixels = data.pixels(rows[np.arange(start, start + data.batch_size) % len(rows)], None)["pixels"]
            logits.append(model.network(to_images(pixels.to(device))).float().cpu())
    model.cpu()
    return predictions_table(
        data.samples.iloc[rows], torch.cat(logits)[: len(rows)].numpy(), model.classes, model.decision
    )
