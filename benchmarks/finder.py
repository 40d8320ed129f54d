"""Measures the cell finder on real fields, and writes overlays to look at.

The folder holds thin/lahore, thin/txl_pbc, thin/bccd, thin/nlm, thin/chula, thick/fiocruz, thick/lacuna and nih.
Every other photograph of a set (in Lahore, every other block of ten) is held out from tuning.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from PIL import Image

from giemsa.datamodules.image_files import decode
from giemsa.fields.finding import find_cells
from giemsa.fields.network import SHIPPED_WEIGHTS, FinderNetwork, load_finder
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL, match_objects
from giemsa.fields.overlay import draw_overlay

HALVES = ("tuning", "held_out")
LAHORE_BOX_TO_CELL = 1.25
LAHORE_CELL_WIDTH = 68
COLUMNS = [*BOX, "kind", "infected"]


@cache
def coco_boxes(path: Path) -> dict[str, list[tuple]]:
    coco = json.loads(path.read_text())
    files = {image["id"]: Path(image["file_name"]).name for image in coco["images"]}
    names = {category["id"]: category["name"] for category in coco["categories"]}
    boxes: dict[str, list[tuple]] = {name: [] for name in files.values()}
    for annotation in coco["annotations"]:
        left, top, width, height = annotation["bbox"]
        infected = names[annotation["category_id"]] not in ("red blood cell", "difficult")
        size = (width / LAHORE_BOX_TO_CELL, height / LAHORE_BOX_TO_CELL)
        boxes[files[annotation["image_id"]]].append((left + width / 2, top + height / 2, *size, RED_CELL, infected))
    return boxes


def lahore_truth(path: Path, size: tuple[int, int]) -> list[tuple]:
    return coco_boxes(path.parents[1] / "annotations.json")[path.name]


def txl_truth(path: Path, size: tuple[int, int]) -> list[tuple]:
    rows = np.loadtxt(path.parents[1] / "labels" / f"{path.stem}.txt", ndmin=2)
    return [(*row[1:] * np.tile(size, 2), (WHITE_CELL, RED_CELL)[int(row[0])], False) for row in rows if row[0] < 2]


def bccd_truth(path: Path, size: tuple[int, int]) -> list[tuple]:
    rows = []
    for item in ElementTree.parse(path.parents[1] / "Annotations" / f"{path.stem}.xml").iter("object"):
        left, top, right, bottom = (float(item.findtext(f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax"))
        if kind := {"RBC": RED_CELL, "WBC": WHITE_CELL}.get(item.findtext("name")):
            rows.append(((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, kind, False))
    return rows


def darkened(image: Image.Image) -> Image.Image:
    """Blue-grey and nearly black cells on the same glass, with every difference inside a cell enlarged."""
    pixels = np.asarray(image, dtype=np.float32) + 1
    glass = np.quantile(pixels[::4, ::4], 0.95, axis=(0, 1)).astype(np.float32)
    density = np.log(glass / pixels)
    grey = density.mean(axis=2, keepdims=True)
    typical = np.median(density[grey[..., 0] > grey.mean()], axis=0)
    own_colour = density - grey * typical / typical.mean()
    stained = (grey * np.float32([1.1, 1.05, 0.75]) + own_colour / 2) * 1.6 / typical.mean()
    return Image.fromarray((glass * (0.05 + 0.95 * np.exp(-stained.clip(min=-0.05)))).clip(0, 255).astype(np.uint8))


def rescaled(cell_width: float, image: Image.Image) -> Image.Image:
    zoom = cell_width / LAHORE_CELL_WIDTH
    return image.resize((round(zoom * image.width), round(zoom * image.height)), Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class FieldSet:
    folder: str
    truth: Callable[[Path, tuple[int, int]], list[tuple]] | None = None
    change: Callable[[Image.Image], Image.Image] | None = None
    block: int = 1
    every: int = 1

    def paths(self, data: Path, half: str) -> list[Path]:
        paths = sorted(path for path in (data / self.folder).rglob("*") if path.suffix.lower() in (".jpg", ".png"))
        return [path for number, path in enumerate(paths) if HALVES[number // self.block % 2] == half][:: self.every]


lahore = partial(FieldSet, "thin/lahore", lahore_truth, block=10)
SETS = {
    "lahore": lahore(),
    "lahore_dark": lahore(change=darkened),
    "lahore_20px": lahore(change=partial(rescaled, 20)),
    "lahore_250px": lahore(change=partial(rescaled, 250), every=5),
    "txl_pbc": FieldSet("thin/txl_pbc", txl_truth),
    "txl_pbc_dark": FieldSet("thin/txl_pbc", txl_truth, darkened),
    "bccd": FieldSet("thin/bccd", bccd_truth),
    "nlm": FieldSet("thin/nlm"),
    "chula": FieldSet("thin/chula"),
    "fiocruz": FieldSet("thick/fiocruz"),
    "lacuna": FieldSet("thick/lacuna"),
    "nih": FieldSet("nih", every=100),
}


def compare(truth: pd.DataFrame, found: pd.DataFrame, size: tuple[int, int]) -> tuple[dict, pd.DataFrame]:
    """For each measure, whether each cell meets it; and the true cells that were missed."""
    red, white = truth[truth["kind"] == RED_CELL], truth[truth["kind"] == WHITE_CELL]
    found_red, found_white = found[found["kind"] == RED_CELL], found[found["kind"] == WHITE_CELL]
    matches, white_found = match_objects(red, found_red), match_objects(white, found_white) >= 0
    # Boxes are drawn to the border or just short of it.
    room = np.minimum(red[["x", "y"]].to_numpy(), size - red[["x", "y"]].to_numpy())
    whole = (room > red[["width", "height"]].to_numpy() / 2 + 0.005 * max(size)).all(axis=1)
    boxed = np.isin(np.arange(len(found_red)), matches)
    outcomes = {
        "red cells found": matches >= 0,
        "whole red cells found": matches[whole] >= 0,
        "infected cells found": matches[red["infected"].to_numpy(dtype=bool)] >= 0,
        "whole found cells with a box": boxed[~found_red["at_edge"].to_numpy()],
        "white cells found": white_found,
        "white cells counted as red": match_objects(white, found_red[~boxed]) >= 0,
    }
    return outcomes, pd.concat([red[matches < 0], white[~white_found]])


def measure(fields: FieldSet, paths: list[Path], finder: FinderNetwork, overlays: Path | None) -> list[str]:
    outcomes, problems, kinds, seconds, widths = {}, Counter(), Counter(), [], []
    for path in paths:
        original = decode(path.read_bytes())
        image = fields.change(original) if fields.change else original
        photograph, start = np.asarray(image), time.process_time()
        finding = find_cells(photograph, finder)
        seconds.append(time.process_time() - start)
        problems[finding.problem.split(":")[0] or "used"] += 1
        kinds.update(finding.objects["kind"])
        widths += [] if finding.problem else [finding.cell_width]
        missed = None
        if fields.truth:
            truth = pd.DataFrame(fields.truth(path, original.size), columns=COLUMNS)
            truth[BOX] *= image.width / original.width
            of_field, missed = compare(truth, finding.objects, image.size)
            for name, values in of_field.items():
                outcomes.setdefault(name, []).extend(values)
        if overlays:
            overlays.mkdir(parents=True, exist_ok=True)
            side = min(max(image.size), 1600)
            draw_overlay(photograph, finding.objects, side, missed).save(
                overlays / f"{path.stem}.png", compress_level=1
            )
    lines = [f"fields: {dict(problems)}; cells: {dict(kinds)}; median CPU time: {np.median(seconds):.3f} s"]
    lines += [f"cell widths: {min(widths):.0f} to {max(widths):.0f} px"] if widths else []
    return lines + [f"{name}: {sum(met)} of {len(met)}, {np.mean(met):.2%}" for name, met in outcomes.items() if met]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--overlays", type=Path, help="a folder for a marked copy of each field")
    parser.add_argument("--halves", nargs="+", choices=HALVES, default=HALVES)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--finder", type=Path, default=SHIPPED_WEIGHTS)
    options = parser.parse_args()
    finder = load_finder(options.finder)
    for name in options.sets:
        for half in options.halves:
            if not (paths := SETS[name].paths(options.data, half)):
                parser.error(f"{options.data / SETS[name].folder} holds no photographs")
            lines = measure(SETS[name], paths, finder, options.overlays and options.overlays / half / name)
            print(f"{name}, {half}", *lines, sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
