"""Time of every command, and of the Python interface, on a small and a large drawn input.

The models are small, so the figures show giemsa's own costs. Each command starts with an empty cache.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_FROM_PYTHON = """
import sys
from lightning import Trainer
from giemsa import workflows
from giemsa.callbacks import Evaluation
from giemsa.datamodules import CellImages
from giemsa.lightning_modules import ImageClassifier

checkpoint, cells, out = sys.argv[1:]
trainer = Trainer(default_root_dir=out, logger=False, enable_progress_bar=False, callbacks=[Evaluation()])
workflows.predict(trainer, ImageClassifier.load_from_checkpoint(checkpoint), CellImages(cells))
"""
_CELLS = "--config demo --data.path {data} --trainer.max_epochs {epochs} --explanations.samples 0"
_TABLE = "--config clinical_demo --data.path {data} --model.candidates 1 --model.cv_folds 2 --explanations.samples 0"
_IMAGE_MODEL, _TABLE_MODEL = "fit-cells-small/checkpoints/best.ckpt", "fit-table-small/checkpoints/best.ckpt"


@dataclass
class Case:
    """A command line, and for each size its input: what to draw, or nothing."""

    line: str
    small: str
    large: str | None = None
    exit_status: int = 0


CASES = {
    "help": Case("fit --help", ""),
    "config-error": Case("fit --config cells --data.batch_size many", "", exit_status=1),
    "check": Case(f"check {_CELLS} --run_dir {{out}}", "300 cells", "5000 cells"),
    "fit-cells": Case(f"fit {_CELLS} --run_dir {{out}}", "300 cells", "2000 cells"),
    "validate": Case("validate --ckpt_path fit-cells-{size}/checkpoints/best.ckpt --run_dir {out}", "", ""),
    "test-cells": Case(
        "test --ckpt_path fit-cells-{size}/checkpoints/best.ckpt --explanations.samples 0 --run_dir {out}",
        "",
        "",
    ),
    "compare": Case("compare fit-cells-{size} test-cells-{size} --run_dir {out}", "", ""),
    "predict-cells": Case(
        f"predict --ckpt_path {_IMAGE_MODEL} --data.path {{data}} --run_dir {{out}}", "1 cells", "5000 cells"
    ),
    "python": Case(f"python {_IMAGE_MODEL} {{data}} {{out}}", "1 cells", "1000 cells"),
    "explain-cells": Case(
        f"explain --ckpt_path {_IMAGE_MODEL} --data.path {{data}} --explanations.samples 2 --run_dir {{out}}",
        "1 cells",
        "1000 cells",
    ),
    "export": Case(f"export --ckpt_path {_IMAGE_MODEL} --output {{out}}.onnx", ""),
    "diagnose": Case(
        f"diagnose --ckpt_path {_IMAGE_MODEL} --data.path {{data}} --run_dir {{out}}", "1 fields", "24 fields"
    ),
    "fit-table": Case(f"fit {_TABLE} --run_dir {{out}}", "500 rows"),
    "test-table": Case(
        f"test --ckpt_path {_TABLE_MODEL} --data.path {{data}} --explanations.samples 0 --run_dir {{out}}",
        "100 rows",
        "100000 rows",
    ),
    "predict-table": Case(
        f"predict --ckpt_path {_TABLE_MODEL} --data.path {{data}} --run_dir {{out}}", "1 rows", "100000 rows"
    ),
    "explain-table": Case(
        f"explain --ckpt_path {_TABLE_MODEL} --data.path {{data}} --explanations.samples 20 --run_dir {{out}}",
        "1 rows",
        "100000 rows",
    ),
}


def draw(folder: Path, count: int, unit: str) -> Path:
    """The input, which is drawn on first use."""
    from giemsa.datamodules.fields.drawn_patients import draw_patients
    from giemsa.datamodules.images.synthetic import draw_cells
    from giemsa.datamodules.tables.synthetic import draw_table

    folder = folder / f"{count}-{unit}"
    path = folder / ("table.csv" if unit == "rows" else "manifest.csv")
    if path.exists():
        return path
    folder.mkdir(exist_ok=True)
    if unit == "rows":
        draw_table(count, seed=count).to_csv(path, index=False)
    elif unit == "cells":
        patients = min(count, max(12, count // 100))
        draw_cells(folder, patients, count // patients, seed=count)
    else:
        patients = max(1, count // 4)
        draw_patients(
            folder, {f"P{number}": 0.04 * (number % 2) for number in range(patients)}, count // patients, count
        )
    return path


def run(folder: Path, name: str, size: str) -> str:
    """Run one case, after the runs that it reads. Returns its cells of the table."""
    case, out = CASES[name], f"{name}-{size}"
    count, _, unit = getattr(case, size).partition(" ")
    data = draw(folder, int(count), unit) if count.isdigit() else ""
    words = [
        word.format(data=data, out=out, size=size, epochs=4 if size == "small" else 1)
        for word in shlex.split(case.line)
    ]
    for word in words:
        earlier, _, its_size = word.partition("/")[0].rpartition("-")
        if (
            earlier in CASES
            and word != out
            and its_size in ("small", "large")
            and not (folder / f"{earlier}-{its_size}").exists()
        ):
            run(folder, earlier, its_size)
    program = ["-c", _FROM_PYTHON, *words[1:]] if name == "python" else ["-m", "giemsa", *words]
    with tempfile.TemporaryDirectory() as cache, (folder / f"{out}.log").open("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *program], cwd=folder, env=os.environ | {"GIEMSA_CACHE": cache}, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if os.waitstatus_to_exitcode(status) != case.exit_status:
            log.seek(0)
            sys.exit(f"{out} failed:\n{log.read()}")
    shown = f"{int(count):,} {unit.removesuffix('s' * (count == '1'))}" if data else ""
    return f"{shown} | {seconds:.1f} | {usage.ru_utime + usage.ru_stime:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--out", type=Path, help="keep the inputs, runs and logs in this folder")
    options = parser.parse_args()
    print("| Command |" + "".join(f" {size.title()} input | Seconds | CPU seconds |" for size in options.sizes))
    print("|---" * (1 + 3 * len(options.sizes)) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.out or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.only:
            cells = [
                " | | " if getattr(CASES[name], size) is None else run(folder, name, size) for size in options.sizes
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
