"""Trains the model for thin smears that comes with giemsa, and puts it into the package. It resumes if it is stopped.

It learns from random weights, on drawn fields and the sources whose terms allow it: see docs/shipped-model.md.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from giemsa import checkpoint as checkpoints
from giemsa.paths import SHIPPED_MODEL

OPEN_SOURCES = ("thin/radboud", "thin/nlm", "nih/cell_images", "thin/chula", "thin/txl_pbc")
CREDITS = (
    "NIH's cells and NLM's photographs (courtesy of the U.S. National Library of Medicine), "
    "Abbas and Dijkstra's cultures (CC BY 4.0), Chula-RBC-12 (MIT) and TXL-PBC (MIT)"
)


def giemsa(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "giemsa", *arguments], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"the folder that holds {', '.join(OPEN_SOURCES)}")
    parser.add_argument("--run_dir", type=Path, default=Path("runs/shipped"))
    options = parser.parse_args()
    first, *others = (str(options.data / source) for source in OPEN_SOURCES)
    data = ("--data.path", first, "--data.also", f"[{', '.join(others)}]", "--data.only_parasites_boxed", "true")
    giemsa("fit", "--config", "fields", "--config", "from_scratch", *data, "--run_dir", options.run_dir)
    with tempfile.TemporaryDirectory() as folder:
        giemsa("export", "--ckpt_path", options.run_dir / "checkpoints/best.ckpt", "--output", f"{folder}/shared.ckpt")
        model = checkpoints.load(Path(folder, "shared.ckpt"))
    # Half precision halves the file. The weights are computed with in full precision again.
    for name, values in model["state_dict"].items():
        model["state_dict"][name] = values.half() if values.dim() > 1 and name.endswith("weight") else values
    model[checkpoints.KEY]["card"]["credits"] = CREDITS
    checkpoints.save(model, SHIPPED_MODEL)
    print(f"{SHIPPED_MODEL} has {SHIPPED_MODEL.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
