"""Trains the fields preset with each laboratory left out in turn, and scores it there, also on damaged copies.

The crops are cached after the first run. Flags that this does not know go to giemsa fit, so a short trial is
`left_out.py DATA --out trial --without lahore+radboud+nlm --damage none --data.cells_per_epoch 4096`.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from damage import TRAINED_ON as DAMAGE
from laboratories import ANNOTATED, HEALTHY, SEALED, annotated, healthy_fields, photographs_of, train
from sklearn.metrics import average_precision_score

import giemsa
from giemsa.datamodules.image_files import decode
from giemsa.diagnosis.reader import Reader
from giemsa.fields.finding import find_cells
from giemsa.fields.objects import RED_CELL, centres, diameters, inside_boxes


def judge(objects: pd.DataFrame, boxes: pd.DataFrame, boxes_healthy_cells: bool) -> pd.DataFrame:
    """A row for each parasite and each healthy object, with `is_ill`, its `probability`, and whether it is `called`.

    A parasite takes the likeliest object whose outline holds its middle, and a second call on it is a false alarm.
    One that no scored object holds has no probability.
    """
    objects = objects.dropna(subset="probability").reset_index(drop=True)
    holds = 2 * np.linalg.norm(centres(boxes)[:, None] - centres(objects), axis=2) <= diameters(objects)
    held = holds[boxes["kind"] == "infected"]
    ill = {int(np.where(row, objects["probability"], -1).argmax()) for row in held if row.any()}
    counts = ~inside_boxes(boxes[boxes["kind"] == "ignored"], centres(objects)).any(axis=0)
    if boxes_healthy_cells:
        # Its annotators skipped clumps, parasites and all.
        counts &= inside_boxes(boxes, centres(objects), margin=0.8).any(axis=0) | (objects["kind"] != RED_CELL)
    found = objects[["probability"]].assign(is_ill=objects.index.isin(ill), called=objects["infected"])
    missed = pd.DataFrame({"is_ill": True, "called": False}, index=range((~held.any(axis=1)).sum()))
    return pd.concat([found[counts | found["is_ill"]], missed])


def measure(judged: pd.DataFrame) -> dict[str, float]:
    """A parasite without a score is missed at every threshold."""
    ill, scored = judged[judged["is_ill"]], judged.dropna(subset="probability")
    share = ill["probability"].notna().mean()
    precision = average_precision_score(scored["is_ill"], scored["probability"]) if share else 0.0
    return {"parasites": len(ill), "scored": share, "AP": share * precision, "sensitivity": ill["called"].mean()}


def interval(by_patient: list[pd.DataFrame]) -> str:
    """Of the average precision, from resampling patients."""
    draws = np.random.default_rng(0).integers(len(by_patient), size=(200, len(by_patient)))
    samples = (pd.concat([by_patient[patient] for patient in draw]) for draw in draws)
    low, high = np.quantile([measure(sample)["AP"] for sample in samples if sample["is_ill"].any()], [0.025, 0.975])
    return f"{low:.2f} to {high:.2f}"


def lost_by_screening(reader: Reader, photograph: np.ndarray, called: pd.DataFrame) -> tuple[int, int]:
    """How many objects the large network calls when it sees them all, and how many of those were not `called`."""
    (whole,) = reader.model.evaluation_scorer().score([photograph])
    calls = whole.objects[reader.point.probabilities(whole.objects) >= reader.point.decision.threshold]
    return len(calls), int((~inside_boxes(called, centres(calls), margin=0.1).any(axis=0)).sum())


def score_laboratory(reader: Reader, data: Path, name: str, sealed: bool, damage: list[str]) -> list[dict[str, object]]:
    listing = annotated(data, name)
    fields, boxes_healthy_cells = listing.fields, listing.boxes["kind"].eq("uninfected").any()
    judged: dict[str, list[pd.DataFrame]] = {kind: [] for kind in damage}
    screened = np.zeros(2, int)
    for field, patient in fields[fields["patient"].isin(SEALED) == sealed][["id", "patient"]].to_numpy():
        picture, boxes = decode(listing.source.read(field)), listing.boxes[listing.boxes["field"] == field]
        cell = find_cells(np.asarray(picture)).cell_width
        for kind in damage:
            objects = reader.read(copy := DAMAGE[kind](picture, cell))
            objects[["x", "y", "width", "height"]] *= picture.width / copy.width
            judged[kind].append(judge(objects, boxes, boxes_healthy_cells).assign(patient=patient))
            if kind == "none":
                screened += lost_by_screening(reader, np.asarray(picture), objects[objects["infected"]])
    rows = []
    for kind, parts in judged.items():
        table = pd.concat(parts)
        rows.append({"on": name, "damage": kind, **measure(table)})
        if kind == "none":
            rows[-1]["interval"] = interval([own for _, own in table.groupby("patient")])
            rows[-1]["screened out"] = "{1} of {0}".format(*screened)
    return rows


def score_healthy(reader: Reader, data: Path, name: str, sealed: bool) -> dict[str, object]:
    objects = pd.concat(map(reader.read, healthy_fields(data, name, sealed)))
    cells = int(objects["kind"].eq(RED_CELL).sum())
    return {"on": name, "damage": "none", "cells": cells, "alarms in 1,000": 1000 * objects["infected"].sum() / cells}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, help="the folder that holds thin/ and nih/")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--without", nargs="*", default=[*ANNOTATED, "none"], help="join several with +")
    parser.add_argument("--shipped", action="store_true", help="also score the shipped model, on Lahore and ALL-IDB")
    parser.add_argument("--unlabelled", action="store_true", help="also train with the others' photographs, unlabelled")
    parser.add_argument("--damage", nargs="+", choices=DAMAGE, default=list(DAMAGE))
    parser.add_argument("--sealed", action="store_true", help="score the sealed patients, once all is chosen")
    options, flags = parser.parse_known_args()
    if "none" in options.without and not options.sealed:
        parser.error("With no laboratory left out, only the sealed patients are new. Give --sealed, or --without.")
    if unknown := {name for names in options.without for name in names.split("+")} - {*ANNOTATED, "none"}:
        parser.error(f"There is no laboratory {', '.join(unknown)}.")
    warnings.filterwarnings("ignore", message=".* is set aside")
    data, out, rows = options.data.resolve(), options.out.resolve(), []
    models = {"shipped": ("shipped", ["lahore"], ["all_idb"])} if options.shipped else {}
    for without in options.without:
        laboratories = ANNOTATED if without == "none" else without.split("+")
        # The healthy fields that are not sealed were trained on.
        checkpoint = train(data, out / f"without-{without}", without.split("+"), SEALED, flags)
        models[f"without {without}"] = (checkpoint, laboratories, HEALTHY * options.sealed)
        if options.unlabelled and without in ANNOTATED:
            unsealed = set(annotated(data, without).fields["patient"]) - SEALED
            added = [*flags, "--data.unlabelled", f"[{photographs_of(data, without, unsealed, out / without)}]"]
            checkpoint = train(data, out / f"unlabelled-{without}", [without], SEALED, added)
            models[f"unlabelled {without}"] = (checkpoint, laboratories, HEALTHY * options.sealed)
    for model, (checkpoint, laboratories, healthy) in models.items():
        reader = giemsa.load(checkpoint)
        own = [
            row for name in laboratories for row in score_laboratory(reader, data, name, options.sealed, options.damage)
        ]
        own += [score_healthy(reader, data, name, options.sealed) for name in healthy]
        rows += [{"model": model, **row} for row in own]
    out.mkdir(parents=True, exist_ok=True)
    (table := pd.DataFrame(rows)).to_csv(out / "figures.csv", index=False)
    print(table.round(3).astype(object).fillna("").to_string(index=False))


if __name__ == "__main__":
    main()
