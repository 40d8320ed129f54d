"""Kill a run with SIGKILL at seeded random moments, and check that each resumes to the unbroken result."""

import argparse
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import torch

STAGES = '[{"epochs": 4, "lr": 0.001}, {"epochs": 6, "lr": 0.001, "unfreeze": ["layer2"]}]'
FIT = [
    *("fit", "--config", "demo", "--data.patients=9", "--data.cells_per_patient=20", "--data.batch_size=16"),
    *("--model.image_size=48", f"--finetuning.stages={STAGES}", "--explanations.samples=1", "--wandb.mode=disabled"),
    # Saving at every step puts many of the kills inside a write.
    "--checkpoints.every_minutes=0",
]
AVERAGING = '--trainer.callbacks+={"class_path": "EMAWeightAveraging", "init_args": {"decay": 0.9}}'
SAME_BYTES = ("predictions.csv", "metrics.json", "splits.csv", "explanations/faithfulness.json")


def started(run: Path, flags: list[str]) -> subprocess.Popen:
    """The process, once it is past its imports. Its cache is cold, so a kill can land in building that."""
    environment = os.environ | {"GIEMSA_CACHE": f"{run}-cache"}
    command = [sys.executable, "-m", "giemsa", *FIT, *flags, f"--run_dir={run}"]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while not run.exists() and process.poll() is None:
        time.sleep(0.01)
    return process


def same_result(run: Path, unbroken: Path) -> bool:
    ours, theirs = (torch.load(folder / "checkpoints/last.ckpt")["state_dict"] for folder in (run, unbroken))
    return (
        all(ours[name].equal(theirs[name]) for name in theirs)
        and all((run / name).read_bytes() == (unbroken / name).read_bytes() for name in SAME_BYTES)
        and pd.read_csv(run / "history.csv").equals(pd.read_csv(unbroken / "history.csv"))
        and (run / "report.html").exists()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--averaging", action="store_true", help="train with EMAWeightAveraging")
    options = parser.parse_args()
    flags = [AVERAGING] if options.averaging else []
    options.out.mkdir(parents=True)
    process, start = started(options.out / "unbroken", flags), time.monotonic()
    if process.wait():
        sys.exit("The unbroken run failed.")
    duration, moments = time.monotonic() - start, random.Random(options.seed)
    results, attempt = [], 0
    while len(results) < options.kills:
        attempt += 1
        run, moment = options.out / f"kill-{attempt}", moments.uniform(0, duration)
        process = started(run, flags)
        time.sleep(moment)
        process.kill()
        if process.wait() == 0:
            continue  # It had already finished.
        epochs = len(pd.read_csv(run / "history.csv")) if (run / "history.csv").exists() else 0
        results.append(started(run, flags).wait() == 0 and same_result(run, options.out / "unbroken"))
        print(f"killed at {moment:.1f} s, after {epochs} epochs: {'same' if results[-1] else 'DIFFERENT'}", flush=True)
    print(f"{sum(results)} of {len(results)} killed runs resumed to the unbroken result.")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
