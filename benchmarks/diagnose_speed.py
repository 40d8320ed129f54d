"""Times giemsa diagnose from file to report, beside YOLO11n's network alone, on the same cores.

Ultralytics is AGPL, so it is no dependency of giemsa. Install it in an environment of its own, and give its Python.
"""

import argparse
import os
import pstats
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd

from giemsa.datamodules.image_files import decode

# The functions of each part, by file and name. None of them may call another, and a film may lack some.
PARTS = {
    "decoding": ["photograph_files.py:prepare_photograph"],
    "finding": ["thin.py:find_thin_objects", "thick.py:__call__"],
    "calling": ["classifier.py:classify"],
    "drawing": ["pictures.py:draw_pictures"],
}
# It holds all the parts, and few of the imports, whose time varies by more than many fields take.
WHOLE = "trainer.py:predict"
FIELDS_A_PATIENT = 10
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
# It prints the median seconds of a pass, by the clock and of the CPU.
YOLO_SCRIPT = """
import sys, time
import numpy as np, torch
from ultralytics import YOLO

width, height, threads = map(int, sys.argv[1:])
network = YOLO("yolo11n.yaml").model.fuse(verbose=False).eval().float()
torch.set_num_threads(threads)
picture, stamps = torch.rand(1, 3, height + -height % 32, width + -width % 32), []
with torch.inference_mode():
    for _ in range(10):
        network(picture)
        stamps.append((time.perf_counter(), time.process_time()))
print(*np.median(np.diff(stamps[2:], axis=0), axis=0))
"""


def write_manifest(photographs: Sequence[Path], path: Path) -> Path:
    patients = [f"timed{number // FIELDS_A_PATIENT}" for number in range(len(photographs))]
    pd.DataFrame({"path": [photo.resolve() for photo in photographs], "patient": patients}).to_csv(path, index=False)
    return path


def time_diagnose(checkpoint: Path, manifest: Path, python_flags: Sequence[str | Path] = ()) -> np.ndarray:
    """Seconds by the clock and of the CPU, in a new run folder, so that no record is used again."""
    with tempfile.TemporaryDirectory(dir=manifest.parent) as run:
        flags = ["--ckpt_path", checkpoint, "--data.path", manifest, "--run_dir", run, "--wandb.mode", "disabled"]
        command = [sys.executable, *python_flags, "-m", "giemsa", "diagnose", *flags, "--trainer.accelerator", "cpu"]
        start = perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        seconds = perf_counter() - start
        if status or not Path(run, "report.html").exists():
            sys.exit("diagnose failed")
        if not (used := pd.read_csv(Path(run, "fields.csv"))["used"]).all():
            print(f"{(~used).sum()} of {len(used)} fields were set aside, which flatters the times.")
    return np.array([seconds, usage.ru_utime + usage.ru_stime])


def time_yolo(python: Path, size: tuple[int, int], threads: int, scratch: Path) -> np.ndarray:
    # Without the first, Ultralytics looks up outside hosts.
    environment = os.environ | {"YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": str(scratch)}
    command = [python, "-c", YOLO_SCRIPT, *map(str, (*size, threads))]
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return np.array(printed.splitlines()[-1].split(), dtype=float)


def profile_parts(checkpoint: Path, manifest: Path) -> pd.Series:
    """The seconds that each part takes in one run."""
    path = manifest.with_suffix(".profile")
    time_diagnose(checkpoint, manifest, ["-m", "cProfile", "-o", path])
    stats = pstats.Stats(str(path))
    rows = [(f"{Path(file).name}:{name}", times[3]) for (file, _, name), times in stats.stats.items()]
    seconds = pd.DataFrame(rows, columns=["function", "seconds"]).groupby("function")["seconds"].sum()
    if missing := [part for part, names in PARTS.items() if not seconds.index.isin(names).any()]:
        print(f"Never called, so PARTS may be out of date: {', '.join(missing)}")
    parts = pd.Series({part: seconds.reindex(names).sum() for part, names in PARTS.items()})
    parts["the rest"] = seconds[WHOLE] - parts.sum()
    return parts


def describe(values: np.ndarray, digits: int = 0) -> str:
    """The median and range of the rounds, by the clock and of the CPU."""
    columns = (np.quantile(column, [0.5, 0, 1]) for column in values.T)
    return "".join("{1:.{0}f} ({2:.{0}f} to {3:.{0}f})".format(digits, *column).ljust(26) for column in columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("photos", type=Path, help="a folder of distinct photographs of one size")
    parser.add_argument("--yolo_python", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--few", type=int, default=FIELDS_A_PATIENT)
    parser.add_argument("--many", type=int, default=120)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    photographs = sorted(path for path in options.photos.rglob("*") if path.suffix.lower() in SUFFIXES)[: options.many]
    if not 0 < options.few < len(photographs):
        parser.error(f"--few must be above 0, and below the {len(photographs)} photographs of the larger run")
    cores = sorted(os.sched_getaffinity(0))[-options.threads :]
    if len(cores) != options.threads or options.rounds < 1:
        parser.error("--threads must be from 1 to the number of cores, and --rounds 1 or more")
    # Every process that is started from here inherits both.
    os.sched_setaffinity(0, cores)
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(len(cores))))
    size, further = decode(photographs[0].read_bytes()).size, len(photographs) - options.few
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        few = write_manifest(photographs[: options.few], scratch / "few.csv")
        many = write_manifest(photographs, scratch / "many.csv")
        # First, so that the timed runs find the libraries and the photographs in the file cache.
        parts = (profile_parts(options.checkpoint, many) - profile_parts(options.checkpoint, few)) / further
        rounds = [
            (
                time_diagnose(options.checkpoint, few),
                time_yolo(options.yolo_python, size, options.threads, scratch),
                time_diagnose(options.checkpoint, many),
            )
            for _ in range(options.rounds)
        ]
    short, yolo, long = np.swapaxes(rounds, 0, 1)
    each = (long - short) / further
    print(f"{options.few} and {len(photographs)} fields of {size[0]} x {size[1]}, on cores {cores}")
    print(f"{f'Median of {options.rounds} (range)':28}{'clock':26}CPU")
    print(f"{'start-up, s':28}{describe(short - options.few * each, 1)}")
    print(f"{'each further field, ms':28}{describe(1000 * each)}")
    print(f"{'YOLO11n, ms':28}{describe(1000 * yolo)}")
    print(f"{'times as fast as YOLO11n':28}{describe(yolo / each, 2)}")
    print("Each further field under cProfile, which slows Python but not the libraries' kernels:")
    for part, seconds in parts.items():
        print(f"  {part:10}{1000 * seconds:7.1f} ms{seconds / parts.sum():6.0%}")


if __name__ == "__main__":
    main()
