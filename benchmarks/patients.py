"""The result by patient, with no controls and no review, on real patients whom the model did not train on.

It trains the fields preset on three folds. Each leaves out a third of the patients, and one whole set of healthy
fields, which name no patients. The shipped model is scored on Lahore and ALL-IDB. Models and scores are kept in --out.
"""

import argparse
import pickle
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from damage import DARKENED, NOT_TRAINED_ON, TRAINED_ON
from laboratories import ANNOTATED, SEALED, annotated, train
from mixing import check_limits
from PIL import Image

import giemsa
from giemsa.datamodules.fields.photograph_files import prepare_photograph
from giemsa.datamodules.fields.photograph_listing import KNOWN_COLUMNS
from giemsa.datamodules.image_files import decode
from giemsa.diagnosis.reader import Reader
from giemsa.fields.objects import RED_CELL, diameters
from giemsa.fields.records import FieldRecord, record_all
from giemsa.paths import SHIPPED_MODEL

HEALTHY_SETS = ("chula", "all_idb", "txl_pbc")
DAMAGE = TRAINED_ON | NOT_TRAINED_ON | DARKENED
MANY_CELLS, MANY_PARASITES = 2500, 20


class Person(NamedTuple):
    """A patient, or a group of healthy fields. `boxes` has those of each of their `paths`."""

    laboratory: str
    name: str
    paths: list[Path]
    boxes: list[pd.DataFrame]

    def count(self, kind: str) -> int:
        return sum(int(boxes["kind"].eq(kind).sum()) for boxes in self.boxes)


class Scores:
    """One model's records, which are made once."""

    def __init__(self, reader: Reader, file: Path) -> None:
        self.reader, self._file = reader, file
        self._records: dict[tuple[Path, str], FieldRecord] = pickle.loads(file.read_bytes()) if file.exists() else {}

    def of(self, paths: list[Path], damage: str = "none") -> list[FieldRecord]:
        for path in paths:
            if (path, damage) not in self._records:
                photograph = prepare_photograph(partial(self._copy, path, damage), self.reader.scorer.film)
                (self._records[path, damage],) = record_all(self.reader.scorer, [photograph])
        return [self._records[path, damage] for path in paths]

    def save(self) -> None:
        self._file.write_bytes(pickle.dumps(self._records))

    def _copy(self, path: Path, damage: str) -> Image.Image:
        picture = decode(path.read_bytes())
        if damage == "none" or (plain := self.of([path])[0].scored).problem:
            return picture
        return DAMAGE[damage](picture, float(np.median(diameters(plain.objects[plain.objects["kind"] == RED_CELL]))))


def patients_of(data: Path, name: str) -> list[Person]:
    listing = annotated(data, name)
    return [
        Person(
            name,
            str(patient),
            [data / "thin" / name / field for field in fields],
            [listing.boxes[listing.boxes["field"] == field] for field in fields],
        )
        for patient, fields in listing.fields.groupby("patient")["id"]
    ]


def groups_of(data: Path, name: str, scores: Scores) -> list[Person]:
    """As many runs of consecutive fields as can each have `MANY_CELLS`."""
    paths = sorted(path for path in (data / "thin" / name).rglob("*") if path.suffix in (".jpg", ".png"))
    cells = np.array([red_cells(record) for record in scores.of(paths)])
    count = max(int(cells.sum() / (MANY_CELLS + cells.max())), 1)
    groups = pd.Series(paths).groupby((np.cumsum(cells) - 1) * count // cells.sum())
    return [Person(name, f"{name} {number}", own.tolist(), []) for number, (_, own) in enumerate(groups, 1)]


def red_cells(record: FieldRecord) -> int:
    return int(record.scored.objects["kind"].eq(RED_CELL).sum())


def samples_of(person: Person) -> pd.DataFrame:
    samples = pd.DataFrame({"id": map(str, person.paths), "patient": person.name, "sample": "", "is_control": False})
    return samples.reindex(columns=[*samples, *KNOWN_COLUMNS])


def true_share(person: Person, scores: Scores) -> float:
    """In percent. Where healthy cells are boxed it is of the boxed cells, since those annotators skipped clumps."""
    if not (infected := person.count("infected")):
        return 0.0
    if healthy := person.count("uninfected"):
        return 100 * infected / (infected + healthy)
    used = [(boxes, red_cells(record)) for boxes, record in zip(person.boxes, scores.of(person.paths), strict=True)]
    return 100 * sum(boxes["kind"].eq("infected").sum() for boxes, cells in used if cells) / sum(n for _, n in used)


def diagnose(person: Person, scores: Scores, damage: list[str]) -> Iterator[dict[str, object]]:
    about = {
        "laboratory": person.laboratory,
        "parasites": person.count("infected"),
        "truth": true_share(person, scores),
    }
    for kind in damage:
        if about["parasites"] or kind in ("none", *DARKENED):
            diagnosis = scores.reader.diagnose_records(samples_of(person), scores.of(person.paths, kind))
            yield about | {"damage": kind, "sealed": person.name in SEALED} | diagnosis.patients.iloc[0].to_dict()


def summarise(table: pd.DataFrame) -> pd.Series:
    ill, healthy = table[table["parasites"] > 0], table[table["parasites"] == 0]
    counted, read = ill[ill["parasites"] >= MANY_PARASITES], ill[ill["fields"] > 0]
    outcomes = {
        "infected: detected": ill["result"] == "detected",
        "not detected": ill["result"] == "not detected",
        "within 25%": (counted["parasitaemia"] / counted["truth"] - 1).abs() <= 0.25,
        "interval holds": read["truth"].between(read["low"], read["high"]),
        "healthy: detected": healthy["result"] == "detected",
        "many cells: not detected": healthy["result"][healthy["red_cells"] >= MANY_CELLS] == "not detected",
    }
    return pd.Series({name: f"{hits.sum()} of {len(hits)}" if len(hits) else "" for name, hits in outcomes.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, help="the folder that holds thin/ and nih/")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--models", nargs="+", default=["fold-1", "fold-2", "fold-3", "shipped"], help="or without-nlm")
    parser.add_argument("--damage", nargs="+", choices=DAMAGE, default=list(DAMAGE))
    parser.add_argument("--sealed", action="store_true", help="also score the sealed patients, once all is chosen")
    parser.add_argument("--trials", type=int, default=100, help="for each check of a limit of detection")
    options, flags = parser.parse_known_args()
    data, out, rows, limits = options.data.resolve(), options.out.resolve(), [], []
    out.mkdir(parents=True, exist_ok=True)
    patients = {name: patients_of(data, name) for name in ANNOTATED}
    for model in options.models:
        kind, _, which = model.partition("-")
        if kind == "fold":
            people = [person for own in patients.values() for person in own[int(which) - 1 :: len(HEALTHY_SETS)]]
            sets = [HEALTHY_SETS[int(which) - 1]]
            checkpoint = train(data, out / model, sets, [person.name for person in people], flags)
        elif kind == "without":
            people, sets, checkpoint = patients[which], [], train(data, out / model, [which], SEALED, flags)
        else:
            people, sets, checkpoint = patients["lahore"], ["all_idb"], SHIPPED_MODEL
        scores = Scores(giemsa.load(checkpoint), out / f"{model}.scores")
        people = [person for person in people if options.sealed or person.name not in SEALED]
        people += [group for name in sets for group in groups_of(data, name, scores)]
        rows += [
            {"model": model, "kind": kind} | row for one in people for row in diagnose(one, scores, options.damage)
        ]
        slides = [(person, samples_of(person), scores.of(person.paths)) for person in people]
        limits += [{"model": model} | row for row in check_limits(scores.reader, slides, options.trials)]
        scores.save()
    (table := pd.DataFrame(rows)).to_csv(out / "patients.csv", index=False)
    plain = table[table["damage"] == "none"]
    for part, by in ((plain, "kind"), (plain, ["kind", "laboratory"]), (plain, "sealed"), (table, ["damage"])):
        print(part.groupby(by, sort=False).apply(summarise).to_string(), end="\n\n")
    print(pd.DataFrame(limits).to_string(index=False))


if __name__ == "__main__":
    main()
