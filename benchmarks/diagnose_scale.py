"""Time and peak memory of giemsa diagnose on drawn fields, and on ten times as many."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from giemsa.datamodules.fields.drawn_patients import draw_patients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--patients", type=int, default=3, help="of the smaller run, with four fields each")
    options = parser.parse_args()
    for patients in (options.patients, 10 * options.patients):
        photos, run = options.out / f"photos-{patients}", options.out / f"run-{patients}"
        draw_patients(photos, {f"P{number}": 0.05 * (number % 3) for number in range(patients)}, 4, 0, (1280, 960))
        flags = ["--ckpt_path", options.checkpoint, "--data.path", photos, "--data.controls", photos / "P0"]
        command = [sys.executable, "-m", "giemsa", "diagnose", *flags, "--run_dir", run, "--wandb.mode", "disabled"]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("diagnose failed")
        print(f"{4 * patients} fields: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
