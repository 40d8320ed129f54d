"""The public thin smears as laboratories: who is kept out of all choices, and copies of the sources that say so."""

import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations import AnnotatedListing, list_annotated_fields

ANNOTATED = ("lahore", "radboud", "nlm")
HEALTHY = ("chula", "all_idb")
# No setting, threshold or drawing may be chosen on these patients, nor on every third field of a healthy set.
SEALED = {
    *("block18", "block24", "block27", "block30"),
    *("trip029", "trip061", "trip073", "trip807"),
    *("C39", "C77", "C201"),
}


def annotated(data: Path, name: str) -> AnnotatedListing:
    listing = list_annotated_fields(data / "thin" / name, None, {})
    assert listing is not None
    return listing


def healthy_fields(data: Path, name: str, sealed: bool) -> list[Path]:
    fields = sorted((data / "thin" / name / "uninfected").iterdir())
    return [field for number, field in enumerate(fields) if (number % 3 == 2) == sealed]


def train(data: Path, run: Path, left_out: Collection[str], tested: Collection[str], flags: list[str]) -> Path:
    """The checkpoint. A finished run is left as it is. It is silent, since it would print its test figures."""
    first, *others = _training_sources(data, run.with_name(f"sources-{run.name}"), left_out, tested)
    command = [sys.executable, "-m", "giemsa", "fit", "--config", "fields", "--run_dir", run, "--data.path", first]
    command += ["--data.also", f"[{', '.join(map(str, others))}]", "--data.only_parasites_boxed", "true"]
    command += ["--wandb.mode", "disabled", "--explanations.samples", "0", *flags]
    print(f"Training in {run}", flush=True)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return run / "checkpoints/best.ckpt"


def photographs_of(data: Path, name: str, patients: Collection[str], folder: Path) -> Path:
    """Without their boxes, in a folder for each patient."""
    for field, patient in annotated(data, name).fields[["id", "patient"]].to_numpy():
        if patient in patients:
            link(data / "thin" / name / field, folder / patient / Path(field).name)
    return folder


def _training_sources(data: Path, folder: Path, left_out: Collection[str], tested: Collection[str]) -> list[Path]:
    """Those of the reference run, as folders of links. The `tested` patients are their test split."""
    sources = [_annotated_copy(data, name, folder / name, tested) for name in ANNOTATED if name not in left_out]
    # NIH's cells come from NLM's patients, among others.
    without = set(annotated(data, "nlm").fields["patient"]) if "nlm" in left_out else set()
    sources.append(_cut_outs(data / "nih/cell_images", folder / "nih.csv", without, tested))
    if "txl_pbc" not in left_out:
        sources.append(data / "thin/txl_pbc")
    for name in (name for name in HEALTHY if name not in left_out):
        for field in healthy_fields(data, name, sealed=False):
            link(field, folder / name / "uninfected" / field.name)
        sources.append(folder / name)
    return sources


def _annotated_copy(data: Path, name: str, folder: Path, tested: Collection[str]) -> Path:
    listing = annotated(data, name)
    fields, boxes = listing.fields, listing.boxes
    for field in fields["id"]:
        link(data / "thin" / name / field, folder / field)
    listed = {"path": fields["id"], "patient": fields["patient"], "split": _splits(fields["patient"], tested)}
    pd.DataFrame(listed).to_csv(folder / "fields.csv", index=False)
    corners = {
        axis + end: boxes[axis] + sign * boxes[size] / 2
        for end, sign in (("min", -1), ("max", 1))
        for axis, size in (("x", "width"), ("y", "height"))
    }
    labels = boxes["stage"].where(boxes["stage"] != "", boxes["kind"])
    table = pd.DataFrame({"path": boxes["field"], "label": labels, **corners})
    # A field without a parasite gets an empty row.
    table.merge(fields["id"].rename("path"), how="outer").to_csv(folder / "boxes.csv", index=False)
    return folder


def _cut_outs(images: Path, manifest: Path, without: Collection[str], tested: Collection[str]) -> Path:
    paths = pd.Series(sorted(images.resolve().glob("*/*.png")))
    patients = paths.map(lambda path: path.name).str.extract(r"^(C\d+)")[0]
    cells = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths], "patient": patients})
    cells.assign(split=_splits(patients, tested))[~patients.isin(without)].to_csv(manifest, index=False)
    return manifest


def _splits(patients: pd.Series, tested: Collection[str]) -> np.ndarray:
    return np.where(patients.isin(tested), "test", "train")


def link(file: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if not place.exists():
        place.symlink_to(file.resolve())
