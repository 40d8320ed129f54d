"""A third job, from outside the package: it finds the bright dots in rows of numbers, any number for each sample."""

import io

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from giemsa.datamodules import BatchedDataModule
from giemsa.evaluation.intervals import mean_of, units_of
from giemsa.files import read_csv
from giemsa.jobs.base import Job, Rows
from giemsa.lightning_modules import Model
from giemsa.report.results import Figure, Results, Verdict

WIDTH = 12


class Strips(BatchedDataModule):
    unit = "strip"

    def read(self, inputs, purpose):
        random = np.random.default_rng(0)
        self.dots = torch.from_numpy(random.random((90, WIDTH)) < 0.25).float()
        self.strips = self.dots + torch.from_numpy(random.normal(0, 0.05, self.dots.shape)).float()
        ids = [f"strip-{row}" for row in range(90)]
        patients = [f"SECRET{row // 3}" for row in range(90)]
        return pd.DataFrame({"id": ids, "patient": patients, "label": "", "split": "", "digest": ids})

    def reader(self):
        return lambda rows, draws: {"strips": self.strips[rows], "dots": self.dots[rows]}


class DotFinder(Model):
    job = "tests.toy_job.DotJob"
    monitor, mode = "val_hits", "max"

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(1, 1)

    def forward(self, strips):
        return self.layer(strips[..., None])[..., 0]

    def training_step(self, batch, batch_idx):
        losses = nn.functional.binary_cross_entropy_with_logits(self(batch["strips"]), batch["dots"], reduction="none")
        return losses.mean(dim=1) @ batch["weight"] * batch["scale"]

    def validation_step(self, batch, batch_idx):
        hits = (self(batch["strips"]) > 0) == batch["dots"]
        self.log("val_hits", hits.float().mean(), batch_size=len(hits), sync_dist=True)

    def predict_step(self, batch, batch_idx=0):
        return {"logits": self(batch["strips"])}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.2)


class DotJob(Job):
    def rows(self, samples, outputs):
        slots, places = (outputs["logits"] > 0).nonzero().T
        return {"dots": Rows(samples[slots], places)}

    def evaluate(self, rows, purpose, settings):
        samples, places = rows["dots"]
        found = self.data.samples.iloc[samples][["id", "patient", "split"]]
        self.files.write(self.files.predictions, found.assign(place=places, right=self.data.dots[samples, places]))
        for name in ("shared", "secret"):
            Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "PNG")
            self.files.write(self.files.plots / f"{name}.png", picture.getvalue())

    def results(self):
        dots = read_csv(self.files.predictions)
        test = dots[dots["split"] == "test"]
        return Results(
            Verdict(f"The model found {len(test)} dots."),
            dots,
            metrics={"test": {"dot_precision": mean_of(test["right"].to_numpy(), units_of(test["patient"]))}},
            figures=[
                Figure("shared", self.files.plots / "shared.png", "For anyone.", private=False),
                Figure("secret", self.files.plots / "secret.png", "For the clinic."),
            ],
        )
