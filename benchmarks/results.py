"""Makes the runs behind docs/results.md, and rewrites that page's tables from them.

A finished run is kept and an interrupted one resumes. What has not been run is marked unmeasured.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from results_tables import STUDY, Results

from giemsa.files import read_csv, write_text
from giemsa.runs.files import RunFiles, json_if_there

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
HALF = "half-the-patients"


def commands(nih: Path, lahore: Path, runs: Path) -> dict[str, list[object]]:
    def fit(preset: str, *flags: object, data: Path = nih) -> list[object]:
        return ["fit", "--config", preset, "--data.path", data, *flags]

    def study(preset: str, *flags: object, data: Path = nih) -> list[object]:
        return fit(preset, *flags, "--explanations.samples", 0, data=data)

    on_lahore = ["test", "--ckpt_path", RunFiles(runs / "cells").best, "--data.path", lahore / "binary.csv"]
    deeper = ["blocks.4", "blocks.5", "blocks.6", "conv_head", "bn2"]
    deeper_stages = [{"epochs": 20, "lr": 1e-3}, {"epochs": 10, "lr": 1e-5, "unfreeze": deeper}]
    return {
        "cells": fit("cells"),
        **{f"fold-{fold}": fit("cells", "--data.folds", 5, "--data.fold", fold) for fold in range(5)},
        "lahore": on_lahore,
        "lahore-recalibrated": [*on_lahore, "--data.local_patients", 20],
        "stages": fit(
            "cells", "--config", "multiclass", "--data.patient_pattern", r"^(PA\d+)_", data=lahore / "stages"
        ),
        **{preset: study(preset) for preset in STUDY},
        "by-image": study("inception_resnet_v2", "--data.split_by", "image"),
        "one-stage": study("inception_resnet_v2", "--config", "one_stage"),
        "frozen-batchnorm": study("inception_resnet_v2", "--finetuning.freeze_batchnorm", "true"),
        "deeper": study("mobilenetv2", "--finetuning.stages", json.dumps(deeper_stages)),
        HALF: study("inception_resnet_v2", data=runs / f"{HALF}.csv"),
    }


def write_half_manifest(nih: Path, runs: Path) -> None:
    """The split of the inception_resnet_v2 run, less every other training patient by size."""
    samples = read_csv(RunFiles(runs / "inception_resnet_v2").splits)
    sizes = samples.query("split == 'train'").groupby("patient").size()
    kept = samples[~samples["patient"].isin(sizes.sort_values(kind="stable").index[1::2])]
    kept.assign(path=[nih / name for name in kept["id"]]).drop(columns="id").to_csv(runs / f"{HALF}.csv", index=False)


def rewrite_page(results: Results) -> None:
    """A table follows a comment that names the method of `Results` that makes it."""

    def rebuilt(match: re.Match[str]) -> str:
        header, *rows = getattr(results, match[1])()
        lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
        return "\n".join([f"<!-- {match[1]} -->", lines[0], "|---" * len(header) + "|", *lines[1:], ""])

    write_text(PAGE, re.sub(r"<!-- (\w+) -->\n(?:\|.*\n)*", rebuilt, PAGE.read_text(encoding="utf-8")))


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).expanduser().absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nih", type=path, required=True, help="the folder with Parasitized and Uninfected")
    parser.add_argument("--flagged", type=path, required=True, help="the cells of Fuhad et al., a file name a line")
    parser.add_argument("--lahore", type=path, required=True, help="the folder with binary.csv and stages/")
    parser.add_argument("--runs", type=path, default="runs/results")
    parser.add_argument("--only", nargs="*", metavar="RUN", help="make only these runs; with no name, none")
    options = parser.parse_args()
    planned = commands(options.nih, options.lahore, options.runs)
    if unknown := set(options.only or ()) - set(planned):
        parser.error(f"there is no run {', '.join(unknown)}; choose from {', '.join(planned)}")
    failed = []
    for name in planned if options.only is None else options.only:
        if json_if_there(RunFiles(options.runs / name).state).get("finished"):
            continue
        if name == HALF:
            write_half_manifest(options.nih, options.runs)
        command = ["giemsa", *map(str, planned[name]), "--run_dir", str(options.runs / name)]
        print(f"\n{shlex.join(command)}", flush=True)
        if subprocess.run([sys.executable, "-m", *command], check=False).returncode:
            failed.append(name)
    rewrite_page(Results(options.runs, set(options.flagged.read_text().split())))
    sys.exit(f"These runs failed, and are marked unmeasured: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
