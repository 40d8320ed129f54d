"""Thick smears: Fiocruz over folds by slide, and each fold's model on Lacuna, untouched and adapted.

Lacuna's photographs are dealt into parts. A fold's model is adapted on one part, from its boxes or from a review, and
scored on the others. It is also adapted on the others and scored on that part, so that the parts are folds. Flags
that this does not know go to giemsa fit, for the models of Fiocruz.
"""

import argparse
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from review import run

from giemsa import load
from giemsa.datamodules.fields.annotations import list_annotated_fields
from giemsa.datamodules.image_files import decode
from giemsa.evaluation.parasitaemia import RED_CELLS_A_MICROLITRE
from giemsa.evaluation.pooling import pooled_runs
from giemsa.evaluation.yardsticks import Detections
from giemsa.fields.objects import centres, inside_boxes
from giemsa.files import read_csv, read_json
from giemsa.report.wording import format_estimate
from giemsa.runs.files import RunFiles

PARTS, VERDICTS = 4, 150
WAYS = ("adapted", "reviewed", "folds")
# Slide numbers that are one slip of the keyboard from another, and so may be that slide.
TYPOS = {"2683": "283 2686", "4806": "406 806", "5048": "504 508 5083", "4986": "4968", "3778": "378 8378"}
# By its place among the sorted names, divided by 7: the photographs of Lacuna that guided the design.
GUIDING = (0, 3, 5)
CORNERS = ["xmin", "ymin", "xmax", "ymax"]
# For the first fold's model: the share of each side that is kept, and the factor by which that is resized.
COPIES = {"whole": (1, 1), "halved": (1, 0.5), "cropped": (0.7, 1), "zoomed": (0.5, 2)}
YARDSTICK = Detections(["uninfected", "infected"])


def fiocruz(data: Path, out: Path) -> Path:
    """A copy that names the slides."""
    if not (folder := out / "fiocruz").exists():
        shutil.copytree(data / "thick/fiocruz", folder, copy_function=shutil.copyfile)
        paths = sorted(path.relative_to(folder) for path in folder.glob("*/images/*"))
        slides = pd.Series([re.findall(r"\d+", path.name)[0] for path in paths])
        slides = slides.replace({typo: slide for slide, typos in TYPOS.items() for typo in typos.split()})
        pd.DataFrame({"path": paths, "patient": "L" + slides}).to_csv(folder / "fields.csv", index=False)
    return folder


def lacuna(data: Path, folder: Path, names: list[str]) -> Path:
    if not folder.exists():
        (folder / "images").mkdir(parents=True)
        for name in names:
            shutil.copyfile(data / "thick/lacuna/images" / name, folder / "images" / name)
        labels = pd.read_csv(data / "thick/lacuna/labels.csv")
        labels[labels["Image_ID"].isin(names)].to_csv(folder / "labels.csv", index=False)
    return folder


def changed(photographs: Path, share: float, zoom: float) -> Path:
    """Of each of Lacuna's, the middle `share` of both sides, resized, if it holds the centre of a box."""
    if not (folder := photographs.with_name(f"{photographs.name}-{share}-{zoom}")).exists():
        (folder / "images").mkdir(parents=True)
        tables = []
        for name, boxes in pd.read_csv(photographs / "labels.csv").groupby("Image_ID"):
            picture = decode((photographs / "images" / name).read_bytes())
            size = np.array(picture.size)
            start, kept = size * (1 - share) / 2, np.rint(size * share * zoom).astype(int)
            boxes[CORNERS] = corners = (boxes[CORNERS].to_numpy() - [*start, *start]) * zoom
            middles = (corners[:, :2] + corners[:, 2:]) / 2
            if len(boxes := boxes[((middles > 0) & (middles < kept)).all(axis=1)]):
                picture.resize(kept.tolist(), box=(*start, *(size - start))).save(folder / "images" / name, quality=95)
                tables.append(boxes)
        pd.concat(tables).to_csv(folder / "labels.csv", index=False)
    return folder


def tested(model: Path, photographs: Path, name: str) -> pd.DataFrame:
    flags = ("--ckpt_path", model / "checkpoints/best.ckpt", "--data.path", photographs, "--explanations.samples", 0)
    if not (folder := model.with_name(f"{model.name}-on-{name}")).joinpath("metrics.json").exists():
        run("test", *flags, "--run_dir", folder)
    return YARDSTICK.read(RunFiles(folder))


def adapt(model: Path, photographs: Path, way: str) -> Path:
    """For a review, the boxes play the microscopist, who judges the first cells of the queue."""
    folder, start = model.with_name(f"{way}-{model.name}"), ("--ckpt_path", model / "checkpoints/best.ckpt")
    if (folder / "metrics.json").exists():
        return folder
    data: tuple[object, ...] = ("--data.path", photographs)
    if way == "reviewed":
        data, diagnosed = ("--data.path", photographs / "images"), model.with_name(f"diagnosed-{model.name}")
        run("diagnose", *start, *data, "--run_dir", diagnosed)
        queue = read_csv(diagnosed / "suspects.csv")[:VERDICTS].assign(label="uninfected")
        for name, boxes in (
            list_annotated_fields(photographs, None, {}).boxes.query("kind == 'infected'").groupby("field")
        ):
            is_boxed = inside_boxes(boxes, centres(queue)).any(axis=0) & (queue["field"] == Path(name).name)
            queue.loc[is_boxed, "label"] = "infected"
        queue["model"] = read_json(diagnosed / "review.json")["model"]
        queue[["field", "x", "y", "label", "chosen", "model"]].to_csv(corrections := f"{diagnosed}.csv", index=False)
        data += ("--data.corrections", corrections)
    print(
        f"{folder.name} took {run('fit', '--config', 'adapt', *start, *data, '--run_dir', folder):.0f} s.", flush=True
    )
    return folder


def by_slide(model: Path, photographs: Path) -> pd.DataFrame:
    """Its test slides, with no controls or review. The truth sets the boxes against the white cells it found."""
    fields, tested = pd.read_csv(photographs / "fields.csv"), read_csv(model / "patients.csv").query("split == 'test'")
    reader, rows = load(model / "checkpoints/best.ckpt"), []
    for patient, boxed in tested[["patient", "boxed"]].to_numpy():
        row = reader.diagnose([photographs / path for path in fields["path"][fields["patient"] == patient]])
        truth = 8000 * boxed / row["white_cells"] if row["white_cells"] else np.nan
        low, high = (row[end] / 100 * RED_CELLS_A_MICROLITRE for end in ("low", "high"))
        figures = {"truth": truth, "estimate": row["per_microlitre"], "holds": low <= truth <= high}
        rows.append({"patient": patient, "boxed": boxed, **row[["fields", "result"]], **figures})
    return pd.DataFrame(rows)


def show(title: str, table: pd.DataFrame) -> None:
    measured = YARDSTICK.measure(table)
    figures = (f"{name} {format_estimate(measured[name], name)}" for name in YARDSTICK.headline)
    print(f"{title}, {measured['n']} fields: {'; '.join(figures)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, help="the folder that holds thick/")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--name", default="thick", help="for trials with other flags")
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--only", type=int, nargs="*", help="the folds to run")
    parser.add_argument("--trial", action="store_true", help="score only what may guide a choice")
    parser.add_argument("--adapt", nargs="*", choices=WAYS, default=WAYS)
    options, flags = parser.parse_known_args()
    out, names = options.out.resolve(), sorted(path.name for path in options.data.glob("thick/lacuna/images/*"))
    guiding = [name for place, name in enumerate(names) if place % 7 in GUIDING]
    folds, tables = options.only or range(options.folds), {way: [] for way in ("untouched", *WAYS)}
    models = [out / f"{options.name}-fold-{fold}" for fold in folds]
    kept, scored, parts = ("guiding", guiding, 2) if options.trial else ("all", names, PARTS)
    for fold, model in zip(folds, models, strict=True):
        if not (model / "metrics.json").exists():
            data = ("--data.path", fiocruz(options.data, out), "--data.folds", options.folds, "--data.fold", fold)
            seconds = run("fit", "--config", "thick_fields", *data, *flags, "--run_dir", model)
            print(f"{model.name} took {seconds:.0f} s.", flush=True)
        tables["untouched"].append(tested(model, lacuna(options.data, out / f"lacuna-{kept}", scored), kept))
        local = lacuna(options.data, out / f"lacuna-{kept}-{fold}", part := scored[fold % parts :: parts])
        others = lacuna(options.data, out / f"lacuna-{kept}-not-{fold}", [one for one in scored if one not in part])
        for way in options.adapt:
            learned, new = (others, local) if way == "folds" else (local, others)
            tables[way].append(tested(adapt(model, learned, way), new, "others"))
    for name, change in COPIES.items():
        show(f"Lacuna, {name}", tested(models[0], changed(out / f"lacuna-{kept}", *change), f"{kept}-{name}"))
    (pooled,) = pooled_runs(models)
    show("Fiocruz", pooled.table)
    print("  by fold:", ", ".join(f"{one.test['average_precision']['value']:.3f}" for one in pooled.runs))
    print(pd.concat([by_slide(model, fiocruz(options.data, out)) for model in models]).to_string(index=False))
    for moment, own in tables.items():
        if own:
            table = pd.concat(own, ignore_index=True)
            # A photograph is scored by several models, and is resampled as one.
            table["patient"] = table["field"]
            show(f"Lacuna, {moment}", table)
            if len(sealed := table[~table["field"].str.split("/").str[-1].isin(guiding)]):
                show("  those that guided no choice", sealed)


if __name__ == "__main__":
    main()
