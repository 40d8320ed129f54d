"""Faithfulness of several settings on a run's validation cells, from which the defaults were chosen."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa import hardware
from giemsa.batches import to_images
from giemsa.datamodules import CellImages
from giemsa.explain import GradCam, Lime, Shap, Subject, faithfulness
from giemsa.files import read_csv
from giemsa.lightning_modules import ImageClassifier

SETTINGS = {
    "random map": faithfulness.RandomMap(),
    "Grad-CAM": GradCam(),
    "Grad-CAM, not recentred": GradCam(recentre=False),
    "Grad-CAM, layer2": GradCam("layer2"),
    "SHAP": Shap(),
    "SHAP, not smoothed": Shap(smoothing=0),
    "LIME": Lime(),
    "LIME, hidden black": Lime(hide="black"),
    "LIME, the study's segments": Lime(superpixels=None, hide="black"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--cells", type=int, default=24)
    options = parser.parse_args()
    model, data = ImageClassifier.load_from_checkpoint(options.run / "checkpoints/best.ckpt"), CellImages()
    data.load(model, "test")
    dtype = hardware.autocast_dtype(hardware.best_precision("cpu"))
    subject = Subject(
        model.network.cpu(), model.decision.scale, model.decision.shift, to_images(model.background), dtype
    )
    table = read_csv(options.run / "predictions.csv")
    found = table[(table["split"] == "val") & (table[["label", "prediction"]] == model.classes[1]).all(axis=1)]
    rows = pd.Index(data.samples["id"]).get_indexer(found["id"].sample(options.cells, random_state=0))
    for name, method in SETTINGS.items():
        start, images = time.perf_counter(), to_images(data.pixels.array[rows])
        maps = [method.attribute(subject, image, 1, seed).map for seed, image in enumerate(images)]
        seconds = (time.perf_counter() - start) / len(rows)
        curves = np.array(
            [faithfulness.curves(subject, image, 1, values) for image, values in zip(images, maps, strict=True)]
        )
        deletion, insertion = curves.mean(axis=(0, 2))
        print(f"{name:28} deletion {deletion:.3f}  insertion {insertion:.3f}  {seconds:.2f} s a cell", flush=True)


if __name__ == "__main__":
    main()
