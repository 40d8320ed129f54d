"""One timed piece of work for speed.py, in a process of its own. It prints its figures as JSON."""

import copy
import json
import os
import sys
import time
import warnings
from pathlib import Path

import baselines
import numpy as np
import torch
from lightning import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image

from giemsa.batches import to_images
from giemsa.commands.fit import open_session
from giemsa.commands.options import parse_options
from giemsa.commands.session import Session
from giemsa.explain import Lime, Subject
from giemsa.lightning_modules import ImageClassifier
from giemsa.runtime import hardware, memory

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PRECISION = hardware.best_precision(DEVICE.type)
WARM_UP_STEPS = 5
STEPS_A_TURN = 5


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


class Clock(Callback):
    """When training ended, how long each epoch took, and the time of each step after the first few."""

    def __init__(self) -> None:
        self.epochs: list[float] = []

    def on_train_epoch_start(self, trainer: Trainer, module: object) -> None:
        self.epoch_start = now()

    def on_train_batch_end(self, trainer: Trainer, module: object, outputs: object, batch: object, index: int) -> None:
        if index == WARM_UP_STEPS - 1:
            self.warm = now()
        elif index >= WARM_UP_STEPS and index == trainer.num_training_batches - 1:
            self.seconds_a_step = (now() - self.warm) / (index + 1 - WARM_UP_STEPS)

    def on_train_epoch_end(self, trainer: Trainer, module: object) -> None:
        self.epochs.append(now() - self.epoch_start)

    def on_train_end(self, trainer: Trainer, module: object) -> None:
        self.end = now()


def session_of(preset: str, data: str, out: str, *flags: str) -> Session:
    weights = ["--model.weights=none"] if preset == "xception" else []
    quiet = ["--explanations.samples=0", "--wandb.mode=disabled", "--data.split_by=image"]
    return open_session(
        parse_options("fit", ["--config", preset, f"--data.path={data}", f"--run_dir={out}", *weights, *quiet, *flags])
    )


def giemsa(preset: str, data: str, out: str, *flags: str) -> dict:
    session, clock = session_of(preset, data, out, *flags), Clock()
    session.trainer.callbacks.append(clock)
    start = now()
    session.trainer.fit(session.model, datamodule=session.datamodule)
    predictions = session.datamodule.rows("test")
    figures = {"seconds": clock.end - start, "whole_job_seconds": now() - start, "test_cells": len(predictions)}
    figures["accuracy"] = json.loads(Path(out, "metrics.json").read_text())["test"]["accuracy"]["value"]
    if hasattr(clock, "seconds_a_step"):
        figures["cells_a_second"] = session.datamodule.batch_size / clock.seconds_a_step
    return figures


def baseline(preset: str, data: str, out: str, kind: str, most_epochs: str) -> dict:
    """With fewer epochs than a stage has, its last epoch's time stands in for the rest."""
    session, tuned = session_of(preset, data, out), kind == "tuned"
    ours, batch_size, augment = session.model, session.datamodule.batch_size, preset == "cells"
    seed_everything(42)
    start = now()
    model = baselines.Plain(ours.backbone_name, ours.weights is not None, ours.drop_layers, channels_last=tuned)
    # One core is left for the training process.
    workers = max(1, min(8, len(os.sched_getaffinity(0)) - 1)) if tuned else 0
    train, val, test = (
        baselines.loader(Path(data, split), model, ours.image_size, batch_size, workers, augment and split == "train")
        for split in ("train", "val", "test")
    )
    skipped, best = 0.0, ModelCheckpoint(out, monitor="val_loss")
    for stage in session.config_init.finetuning.stages:
        model.enter_stage(stage.lr, stage.unfreeze)
        clock, epochs = Clock(), min(stage.epochs, int(most_epochs))
        trainer = Trainer(
            devices=1,
            max_epochs=epochs,
            precision=PRECISION if tuned else "32-true",
            benchmark=tuned,
            callbacks=[clock, best],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
        trainer.fit(model, train, val)
        skipped += (stage.epochs - epochs) * clock.epochs[-1]
    figures = {"seconds": now() - start + skipped, "extrapolated": bool(skipped)}
    if augment:
        return {"cells_a_second": batch_size / clock.seconds_a_step}
    if not skipped:
        figures["accuracy"] = trainer.test(model, test, ckpt_path=best.best_model_path, verbose=False)[0]["accuracy"]
    return figures


class BareSteps(Callback):
    """The same network, optimiser and precision, on one batch that is already on the device.

    They take turns with the real steps, since a shared machine's speed drifts by more than the two differ.
    """

    def on_train_start(self, trainer: Trainer, model: ImageClassifier) -> None:
        self.network, side = copy.deepcopy(model.network), model.image_size
        self.optimiser = torch.optim.AdamW(self.network.parameters(), 1e-4, fused=True)
        self.labels = torch.randint(2, (trainer.datamodule.batch_size,), device=DEVICE)
        self.images = self.network.normalised(torch.rand(len(self.labels), 3, side, side, device=DEVICE))
        self.turns: list[tuple[float, float]] = []
        self.start = now()

    def on_train_batch_end(self, trainer: Trainer, module: object, outputs: object, batch: object, index: int) -> None:
        if (index + 1) % STEPS_A_TURN:
            return
        middle = now()
        for _ in range(STEPS_A_TURN):
            with hardware.autocast(DEVICE, hardware.autocast_dtype(PRECISION)):
                logits = self.network.classify(self.network.backbone(self.images))
                loss = torch.nn.functional.cross_entropy(logits, self.labels)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
        self.turns.append((middle - self.start, now() - middle))
        self.start = now()


def beside_bare_steps(preset: str, data: str, out: str, *flags: str) -> dict:
    session, bare = session_of(preset, data, out, *flags), BareSteps()
    session.trainer.callbacks.append(bare)
    session.trainer.fit(session.model, datamodule=session.datamodule)
    # The first turn warms both up.
    ours, theirs = STEPS_A_TURN * session.datamodule.batch_size / np.mean(bare.turns[1:], axis=0)
    return {"cells_a_second": ours, "bare_cells_a_second": theirs}


def lime(checkpoint: str, data: str) -> dict:
    from lime.lime_image import LimeImageExplainer

    memory.reuse_freed_memory()  # As every giemsa command does; stock lime gains from it too.
    model = ImageClassifier.load_from_checkpoint(checkpoint, map_location=DEVICE)
    calibration = (model.decision.scale, model.decision.shift)
    exact, fast = (
        Subject(model.network, *calibration, dtype=dtype) for dtype in (None, hardware.autocast_dtype(PRECISION))
    )
    method, seconds, shared_regions = Lime(samples=1000, hide="black"), np.zeros(2), []

    @torch.no_grad()
    def classify(images: np.ndarray) -> np.ndarray:
        return exact(torch.from_numpy(images).permute(0, 3, 1, 2).to(DEVICE)).softmax(dim=1).cpu().numpy()

    for path in sorted(Path(data, "test", "Parasitized").iterdir())[:6]:
        pixels = np.array(Image.open(path).convert("RGB").resize((model.image_size,) * 2))
        image = to_images(pixels[None])[0].to(DEVICE)
        segments, start = method.segments(image), now()
        ours = method.attribute(fast, image, 1, 0).map
        middle = now()
        stock = LimeImageExplainer(random_state=0).explain_instance(
            (pixels / 255).astype(np.float32), classify, (1,), 0, None, num_samples=1000, random_seed=0,
            segmentation_fn=lambda _, segments=segments: segments,
        )  # fmt: skip
        # The first cell warms both up.
        seconds += np.array([middle - start, now() - middle]) * bool(shared_regions)
        our_top = np.argsort([-ours[segments == index][0] for index in range(segments.max() + 1)])[:5]
        stock_top = [index for index, _ in sorted(stock.local_exp[1], key=lambda pair: -pair[1])[:5]]
        shared_regions.append(len(set(our_top) & set(stock_top)))
    return {"seconds": seconds[0] / 5, "stock_seconds": seconds[1] / 5, "shared_of_top_5": shared_regions}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
