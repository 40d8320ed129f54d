"""Plays a microscopist from Lahore's boxes: diagnose with the shipped model, judge, adapt, and score other blocks.

A cell in an infected box gets its stage. One in a `difficult` box is unsure, and so is a red cell without a box, since
the annotators skipped clumps. Each such answer costs a verdict. Flags that this does not know go to giemsa fit.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from laboratories import SEALED, annotated, photographs_of
from left_out import judge, measure

import giemsa
from giemsa.datamodules.image_files import decode
from giemsa.diagnosis.queue import SURVEY_EVERY
from giemsa.fields.objects import RED_CELL, centres, diameters, inside_boxes
from giemsa.files import read_csv, read_json


def run(*arguments: object) -> float:
    """The seconds that the command took."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "giemsa", *map(str, arguments), "--wandb.mode", "disabled"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def verdict_on(cell: pd.Series, boxes: pd.DataFrame) -> str:
    own, place = boxes[boxes["field"] == cell["field"].replace(cell["patient"], "images")], centres(cell.to_frame().T)
    is_held = 2 * np.linalg.norm(centres(own) - place, axis=1) <= diameters(cell.to_frame().T)
    if len(ill := own[is_held & (own["kind"] == "infected")]):
        return ill["stage"].iloc[0] or "infected"
    is_boxed = inside_boxes(own, place, margin=0.8).any() or cell["kind"] != RED_CELL
    return "uninfected" if is_boxed and not inside_boxes(own[own["kind"] == "ignored"], place).any() else "unsure"


def follow_queue(folder: Path, boxes: pd.DataFrame, count: int) -> pd.DataFrame:
    """As the page does: a patient's turn to be settled ends with their first parasite."""
    queue, judged, settled = read_csv(folder / "suspects.csv"), {}, set()
    while len(judged) < count:
        left, is_surveys_turn = queue.drop(list(judged)), len(judged) % SURVEY_EVERY == SURVEY_EVERY - 1
        suspects = pd.concat([left[left["settles"] & ~left["patient"].isin(settled)], left.sort_values("rank")])
        cell = (left[left["chosen"] == "survey"] if is_surveys_turn else suspects.assign(chosen="suspect")).iloc[0]
        judged[cell.name] = {**cell[["field", "x", "y", "chosen"]], "label": (label := verdict_on(cell, boxes))}
        if label not in ("uninfected", "unsure"):
            settled.add(cell["patient"])
    return pd.DataFrame(judged.values()).assign(model=read_json(folder / "review.json")["model"])


def choose_at_random(folder: Path, boxes: pd.DataFrame, count: int) -> pd.DataFrame:
    cells = read_csv(folder / "objects.csv").sample(count, random_state=0)
    labels = [verdict_on(cell, boxes) for _, cell in cells.iterrows()]
    return cells[["field", "x", "y"]].assign(
        label=labels, chosen="survey", model=read_json(folder / "review.json")["model"]
    )


def score(checkpoint: Path | str, data: Path, blocks: set[str]) -> dict[str, float]:
    listing, reader = annotated(data, "lahore"), giemsa.load(checkpoint)
    judged = pd.concat(
        judge(reader.read(decode(listing.source.read(field))), listing.boxes[listing.boxes["field"] == field], True)
        for field in listing.fields["id"][listing.fields["patient"].isin(blocks)]
    )
    return measure(judged) | {"alarms in 1,000": 1000 * judged["called"][~judged["is_ill"]].mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, help="the folder that holds thin/")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--queue", type=int, nargs="*", default=[50, 150, 500], help="numbers of verdicts")
    parser.add_argument("--random", type=int, nargs="*", default=[50, 150, 500, 750])
    parser.add_argument("--half", type=int, choices=(0, 1), help="leave the sealed blocks alone, and halve the others")
    parser.add_argument("--name", default="adapted", help="for trials with other flags")
    options, flags = parser.parse_known_args()
    listing, out = annotated(options.data, "lahore"), options.out.resolve()
    blocks = sorted(set(listing.fields["patient"]) - SEALED)
    reviewed = blocks if options.half is None else blocks[options.half :: 2]
    tested = set(listing.fields["patient"] if options.half is None else blocks) - set(reviewed)
    photographs, rows = ("--data.path", photographs_of(options.data, "lahore", reviewed, out / "photographs")), []
    if not (out / "diagnosed/report.html").exists():
        run("diagnose", *photographs, "--run_dir", out / "diagnosed")
        rows.append({"chosen": "none", "verdicts": 0, **score("shipped", options.data, tested)})
    for way, choose in (("queue", follow_queue), ("random", choose_at_random)):
        for count in vars(options)[way]:
            verdicts, folder = choose(out / "diagnosed", listing.boxes, count), out / f"{options.name}-{way}-{count}"
            verdicts.to_csv(corrections := out / f"{way}-{count}.csv", index=False)
            row = {"chosen": way, "verdicts": count}
            row["parasites judged"] = (~verdicts["label"].isin(["uninfected", "unsure"])).sum()
            adapt = ("fit", "--config", "adapt", *photographs, "--data.corrections", corrections, *flags)
            row["seconds"] = run(*adapt, "--run_dir", folder)
            if reported := read_json(folder / "metrics.json")["val"]:
                row["reported"] = "{value:.2f} ({low:.2f} to {high:.2f})".format(**reported["sensitivity"])
            rows.append(row | score(folder / "checkpoints/best.ckpt", options.data, tested))
    print(pd.DataFrame(rows).round(3).astype(object).fillna("").to_string(index=False))


if __name__ == "__main__":
    main()
