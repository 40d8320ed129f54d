"""Time and peak memory of the whole clinical job on a large synthetic table."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from giemsa.datamodules.tables.synthetic import draw_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        draw_table(options.rows, seed=0).to_csv(Path(folder, "table.csv"), index=False)
        start = time.perf_counter()
        command = ["fit", "--config", "clinical", "--data.path", "table.csv", "--run_dir", "run"]
        subprocess.run([sys.executable, "-m", "giemsa", *command], cwd=folder, check=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        size = Path(folder, "run/checkpoints/best.ckpt").stat().st_size / 1e6
        print(
            f"{options.rows:,} rows: {time.perf_counter() - start:.0f} s, {peak:.1f} GB peak, best.ckpt {size:.0f} MB"
        )


if __name__ == "__main__":
    main()
