"""Size and CPU speed of exported models."""

import argparse
import time
from pathlib import Path

import numpy as np
import onnxruntime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--size", type=int, default=96)
    options = parser.parse_args()
    for path in options.models:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        for batch in (1, 32):
            images = np.random.default_rng(0).integers(256, size=(batch, options.size, options.size, 3), dtype=np.uint8)
            times = []
            for _ in range(640 // batch):
                start = time.perf_counter()
                session.run(None, {"images": images})
                times.append(time.perf_counter() - start)
            print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB, batch {batch}: {batch / np.median(times):,.0f}/s")


if __name__ == "__main__":
    main()
