"""giemsa beside (a) plain Lightning in fp32 and (b) the same tuned, on the same cells, with cold caches.

It uses a GPU where there is one. Run it on a quiet machine.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from PIL import Image

from giemsa.datamodules.images.listing import find_patients, list_images
from giemsa.datamodules.splits import assign_splits

ONE_EPOCH = ("--trainer.max_epochs=1", "--model.test_time_flips=false")
PARTS = ("inception_resnet_v2", "xception", "cells", "lime", "scale")


def contend(work: Path, *arguments: object) -> dict:
    """Run one function of contenders.py. `peak_mb` leaves mapped files out, and loader workers too."""
    folder = Path(tempfile.mkdtemp(dir=work))
    command = [
        sys.executable,
        Path(__file__).with_name("contenders.py"),
        *(str(part).replace("{out}", str(folder / "run")) for part in arguments),
    ]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            command, env=os.environ | {"GIEMSA_CACHE": str(folder / "cache")}, stdout=log, stderr=log
        )
        peak = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("RssAnon"))])
            time.sleep(0.1)
    lines = (folder / "log").read_text().splitlines()
    if process.returncode:
        sys.exit("\n".join(lines[-30:]))
    figures = json.loads(next(line for line in reversed(lines) if line.startswith("{")))
    return figures | {"peak_mb": peak // 1024, "run": folder / "run"}


def split_folders(cells: Path, samples: pd.DataFrame, folder: Path, count: int, copies: int = 1) -> Path:
    """train, val and test folders of `count` cells. Further copies differ in one pixel, so none is a duplicate."""
    if folder.exists():
        return folder
    for row in samples.sample(min(count, len(samples)), random_state=0).itertuples():
        target = folder / row.split / row.label / Path(row.file).name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to((cells / row.file).absolute())
        for copy in range(1, copies):
            if copy == 1:
                image = Image.open(io.BytesIO(target.read_bytes())).convert("RGB")
            image.putpixel((0, 0), (copy, 0, 0))
            image.save(target.with_name(f"{target.stem}_{copy}.png"), compress_level=1)
    return folder


def show(title: str, rows: dict[str, dict], measure: str, higher_is_better: bool = False) -> None:
    table = pd.DataFrame.from_dict(rows, orient="index").drop(columns="run")
    ratio = table[measure].iloc[0] / table[measure]
    table["giemsa is faster by"] = ratio if higher_is_better else 1 / ratio
    print(f"\n{title}\n{table.round(3).to_string()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", type=Path, help="the NIH folder with Parasitized and Uninfected")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--recipe_cells", type=int, default=400)
    parser.add_argument(
        "--baseline_epochs", type=int, nargs=2, default=[30, 30], help="for (a) and (b); fewer extrapolates each stage"
    )
    parser.add_argument("--work", type=Path, help="keep the cells and runs here")
    options = parser.parse_args()
    samples = list_images(options.cells, labelled=True).samples
    samples = samples.assign(patient=find_patients(samples, None), copies=samples["id"])
    samples["split"] = assign_splits(samples, {"train": 0.7, "val": 0.15, "test": 0.15}, 42)
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(exist_ok=True)

        def cells(count: int, copies: int = 1) -> Path:
            return split_folders(options.cells, samples, work / f"cells-{count}-{copies}", count, copies)

        for preset in (part for part in PARTS[:2] if part in options.parts):
            data = cells(options.recipe_cells)
            rows = {"giemsa": contend(work, "giemsa", preset, data, "{out}")}
            for name, kind, epochs in zip(("(a)", "(b)"), ("plain", "tuned"), options.baseline_epochs, strict=True):
                rows[name] = contend(work, "baseline", preset, data, "{out}", kind, epochs)
            show(f"The 30 epochs of {preset} on {options.recipe_cells} cells", rows, "seconds")
        if {"cells", "lime"} & set(options.parts):
            data = cells(6000)
            rows = {"giemsa": contend(work, "giemsa", "cells", data, "{out}", *ONE_EPOCH)}
            if "cells" in options.parts:
                rows["(b)"] = contend(work, "baseline", "cells", data, "{out}", "tuned", 1)
                show("One epoch of cells", rows, "cells_a_second", higher_is_better=True)
                turns = contend(work, "beside_bare_steps", "cells", data, "{out}", *ONE_EPOCH)
                ours, bare = turns["cells_a_second"], turns["bare_cells_a_second"]
                print(f"Taking turns with the bare step: {ours:.0f} and {bare:.0f} cells a second, {ours / bare:.1%}")
            if "lime" in options.parts:
                lime = contend(work, "lime", rows["giemsa"]["run"] / "checkpoints/best.ckpt", data)
                print(f"\nLIME: {lime['seconds']:.2f} s a cell, {lime['stock_seconds'] / lime['seconds']:.2f} × stock")
                print(f"Shared of the top 5 regions, by cell: {lime['shared_of_top_5']}", flush=True)
        if "scale" in options.parts:
            rows = {
                f"{copies} ×": contend(work, "giemsa", "cells", cells(len(samples), copies), "{out}", *ONE_EPOCH)
                for copies in (1, 10)
            }
            show(
                f"{len(samples):,} cells and ten times as many: decoding, one epoch, scoring and the report",
                rows,
                "seconds",
            )


if __name__ == "__main__":
    main()
