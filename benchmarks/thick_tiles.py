"""Cuts boxed thick smears into large tiles with one label each, and makes the tables of docs/thick-tiles.md.

A finished run is kept and an interrupted one resumes.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from giemsa.batches import to_images
from giemsa.datamodules.fields.annotations import list_annotated_fields
from giemsa.datamodules.image_files import decode, resized
from giemsa.datamodules.splits import SPLITS, stratified_group_split
from giemsa.evaluation.intervals import Estimate, mean_of, units_of
from giemsa.explain import GradCam, Subject
from giemsa.lightning_modules import ImageClassifier
from giemsa.runs.files import RunFiles, json_if_there

TILE = 500
# A field of 2,000 px that is seen at the preset's 768 px shows a tile at this size.
SEEN_AT = 192
INFECTED, UNINFECTED = "Thick_Infected", "Thick_Uninfected"
SHARES, SEED = (0.6, 0.2, 0.2), 42
# Numbers that may be typos of each other. One photograph is filed under both 4968 and 5048.
SAME_SLIDE = (
    ("4986", "4968", "5048", "504", "508", "5083"),
    ("4806", "806", "406"),
    ("2683", "283", "2686"),
    ("3778", "378", "8378"),
)
THICK_SMEARS = ["--config", "thick_smears", f"--model.image_size={SEEN_AT}"]
A1_WEIGHTS = [*THICK_SMEARS, "--model.backbone=resnet18.a1_in1k", "--model.lr=1e-3"]
CONTENDERS = {
    "study": ["--config", "resnet18"],
    "average": [*A1_WEIGHTS, "--model.pooling=average"],
    "max": A1_WEIGHTS,
    "max-shallow": [*A1_WEIGHTS, "--model.drop_layers=[layer3,layer4]"],
    "thick_smears": THICK_SMEARS,
}
EXPLAINED = ("average", "thick_smears")


def cut_tiles(fiocruz: Path, folder: Path) -> None:
    """Write the tiles, `manifest.csv`, and `boxes.csv` with the corners of every box that reaches into a tile."""
    listing = list_annotated_fields(fiocruz, r"^L_?(\d+)", {})
    if listing is None:
        sys.exit(f"{fiocruz} holds no annotations.")
    slide_of = {number: numbers[0] for numbers in SAME_SLIDE for number in numbers}
    tiles, tile_boxes, clipped = [], [], 0
    for label in (INFECTED, UNINFECTED):
        (folder / label).mkdir(parents=True, exist_ok=True)
    for field in listing.fields.itertuples():
        picture, boxes = decode(listing.source.read(field.id)), listing.boxes[listing.boxes["field"] == field.id]
        # Files with Roboflow's mark in their names are taken for copies of one picture.
        name = Path(field.id).stem.replace(".rf.", "-")
        sizes = boxes[["width", "height"]].to_numpy()
        for row, column in np.ndindex(picture.height // TILE, picture.width // TILE):
            left, top = column * TILE, row * TILE
            centres = boxes[["x", "y"]].to_numpy() - (left, top)
            low, high = centres - sizes / 2, centres + sizes / 2
            reaches_in = ((high > 0) & (low < TILE)).all(axis=1)
            holds_centre = ((centres >= 0) & (centres < TILE)).all(axis=1).any()
            # The boxes are loose, so a tile that one only clips may or may not show a part of the parasite.
            if reaches_in.any() and not holds_centre:
                clipped += 1
                continue
            label = INFECTED if holds_centre else UNINFECTED
            path = f"{label}/{name}_{row}_{column}.png"
            picture.crop((left, top, left + TILE, top + TILE)).save(folder / path, compress_level=0)
            tiles.append((path, label, slide_of.get(field.patient, field.patient)))
            tile_boxes += [(path, *corners) for corners in np.hstack([low, high])[reaches_in]]
    manifest = pd.DataFrame(tiles, columns=["path", "label", "patient"])
    parts = stratified_group_split(manifest["patient"].to_numpy(), manifest["label"].to_numpy(), SHARES, SEED)
    pd.DataFrame(tile_boxes, columns=["path", "left", "top", "right", "bottom"]).to_csv(
        folder / "boxes.csv", index=False
    )
    manifest.assign(split=np.array(SPLITS)[parts]).to_csv(folder / "manifest.csv", index=False)
    print(f"{len(manifest):,} tiles. {clipped:,} more are left out, because a box only clips them.")


def scores(files: RunFiles) -> dict[str, str]:
    metrics, tiles = json_if_there(files.metrics), pd.read_csv(files.predictions).query("split == 'test'")
    # Slides differ in their share of positive tiles, so a model can score by the look of a slide alone.
    slides = [(slide["label"] == INFECTED, slide["probability"]) for _, slide in tiles.groupby("patient")]
    aucs, pairs = zip(
        *(
            (roc_auc_score(truth, score), truth.sum() * (~truth).sum())
            for truth, score in slides
            if truth.nunique() > 1
        ),
        strict=True,
    )
    return {
        "Validation ROC AUC": with_interval(metrics["val"]["roc_auc"]),
        "Test ROC AUC": with_interval(metrics["test"]["roc_auc"]),
        "Test, within slides": f"{np.average(aucs, weights=pairs):.3f}",
    }


def grad_cam_on_boxes(files: RunFiles, folder: Path) -> dict[str, str]:
    """On every positive test tile, whatever the model calls it. A blank map is a miss."""
    model = ImageClassifier.load_from_checkpoint(files.best, map_location="cpu")
    subject, size = Subject(model.network), model.image_size
    tiles = pd.read_csv(folder / "manifest.csv").query("split == 'test' and label == @INFECTED")
    boxes = pd.read_csv(folder / "boxes.csv", index_col="path")
    y, x = (np.indices((size, size)) + 0.5) * TILE / size
    hits, areas = [], []
    for path in tiles["path"]:
        corners = boxes.loc[[path]].to_numpy()
        boxed = np.any(
            [(left <= x) & (x < right) & (top <= y) & (y < bottom) for left, top, right, bottom in corners], 0
        )
        image = to_images(resized(decode((folder / path).read_bytes()), size)[None])[0]
        attribution = GradCam().attribute(subject, image, model.classes.index(INFECTED), seed=0)
        hits.append(not attribution.blank and boxed.flat[attribution.map.argmax()])
        areas.append(boxed.mean())
    return {
        "Peak inside a box": f"{sum(hits)} of {len(hits)}",
        "Share": with_interval(mean_of(np.array(hits, dtype=float), units_of(tiles["patient"].astype(str)))),
        "Share of the area in boxes": f"{np.mean(areas):.3f}",
    }


def with_interval(estimate: Estimate) -> str:
    return "{value:.3f} ({low:.3f} to {high:.3f})".format(**estimate)


def print_table(rows: dict[str, dict[str, str]]) -> None:
    header = ["Run", *next(iter(rows.values()))]
    lines = [" | ".join(cells) for cells in (header, *([f"`{name}`", *row.values()] for name, row in rows.items()))]
    print("", f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:]), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fiocruz", type=Path, required=True, help="the folder with data.yaml")
    parser.add_argument("--runs", type=Path, default="runs/thick-tiles")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="make only these runs")
    options = parser.parse_args()
    folder = options.runs / "tiles"
    if not (manifest := folder / "manifest.csv").exists():
        cut_tiles(options.fiocruz, folder)
    runs = {name: RunFiles(options.runs / name) for name in options.only}
    for name, files in runs.items():
        if not json_if_there(files.state).get("finished"):
            flags = [f"--data.path={manifest}", "--explanations.samples=0", f"--run_dir={files.root}"]
            command = ["giemsa", "fit", *CONTENDERS[name], *flags]
            print(f"\n{shlex.join(command)}", flush=True)
            subprocess.run([sys.executable, "-m", *command], check=True)
    print_table({name: scores(files) for name, files in runs.items()})
    if explained := {name: grad_cam_on_boxes(files, folder) for name, files in runs.items() if name in EXPLAINED}:
        print_table(explained)


if __name__ == "__main__":
    main()
