"""Scores a model of whole fields through giemsa diagnose, on the patients that it was not trained or tuned on."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from giemsa.datamodules.fields.annotations import list_annotated_fields
from giemsa.fields.objects import match_objects


def diagnose(checkpoint: Path, photographs: Path, out: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The red cells and the patients that are new to the model."""
    flags = ["--ckpt_path", checkpoint, "--data.path", photographs, "--run_dir", out, "--wandb.mode", "disabled"]
    subprocess.run([sys.executable, "-m", "giemsa", "diagnose", *flags], check=True, stdout=subprocess.DEVNULL)
    cells, patients = (pd.read_csv(out / f"{name}.csv", dtype={"patient": str}) for name in ("objects", "patients"))
    patients = patients.set_index("patient")
    print(f"{(~patients['trained_on']).sum()} of {len(patients)} patients are new to the model")
    return cells[
        cells["patient"].isin(patients.index[~patients["trained_on"]]) & (cells["kind"] == "red_cell")
    ], patients


def score_boxes(cells: pd.DataFrame, patients: pd.DataFrame, folder: Path) -> None:
    """A boxed cell that was not found counts as called healthy, and a cell without a box is left out."""
    listing = list_annotated_fields(folder, None, {})
    boxes, rows = listing.boxes[listing.boxes["kind"].isin(["infected", "uninfected"])], []
    for name, found in cells.groupby("field"):
        truth = boxes[boxes["field"] == name]
        matches = match_objects(truth, found)
        calls = found[["probability", "infected"]].to_numpy(dtype=float)[matches] * (matches >= 0)[:, None]
        rows.append(np.column_stack([truth["kind"] == "infected", calls]))
    ill, probability, called = np.concatenate(rows).T
    ill = ill.astype(bool)
    needed = np.sort(probability[ill])[::-1][int(np.ceil(0.8 * ill.sum())) - 1]
    print(f"{ill.sum():,} infected and {(~ill).sum():,} healthy boxed cells")
    print(f"average precision {average_precision_score(ill, probability):.3f}, sensitivity {called[ill].mean():.3f}")
    print(f"false alarms in 1,000: {1000 * called[~ill].mean():.2f}")
    print(f"  at a sensitivity of 0.8: {1000 * (probability[~ill] >= needed).mean():.2f}")
    for is_known, results in patients.groupby("trained_on")["result"]:
        print("Known patients:" if is_known else "New patients:", results.value_counts().to_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the run folder of diagnose")
    truth = parser.add_mutually_exclusive_group(required=True)
    truth.add_argument("--boxed", action="store_true", help="the folder holds the annotations too")
    truth.add_argument("--healthy", action="store_true", help="no cell is infected")
    truth.add_argument("--counts", type=Path, help="a CSV with the columns patient and infected_cells")
    options = parser.parse_args()
    cells, patients = diagnose(options.checkpoint, options.photographs, options.out)
    if options.boxed:
        score_boxes(cells, patients, options.photographs)
    elif options.healthy:
        print(f"false alarms in 1,000: {1000 * cells['infected'].mean():.2f}, of {len(cells):,} cells")
    else:
        true = pd.read_csv(options.counts).groupby("patient")["infected_cells"].sum()
        print(patients.loc[~patients["trained_on"], ["red_cells", "infected", "result"]].join(true).to_string())


if __name__ == "__main__":
    main()
