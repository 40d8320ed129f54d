"""A review's verdicts on places in photographs: the file that holds them, and the photographs that they are about."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.class_names import SUBTYPES, class_key, means_infected
from giemsa.datamodules.corrections import read_corrections, refuse_rows
from giemsa.datamodules.fields.annotations.frames import UPRIGHT, read_frames
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED, Meaning, meaning_of
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.datamodules.images.listing import normalise_path
from giemsa.datamodules.images.sources import Source

# `photograph` is a digest of the file. `chosen`, `chance` and `model` say how the queue came to show the cell.
COLUMNS = ["id", "x", "y", "label", "reader", "photograph", "chosen", "chance", "model", "time"]
SUSPECT, SURVEY = "suspect", "survey"
WITHDRAWN = "withdrawn"
DIGEST_LENGTH = 16
_ONE_VERDICT = ["photograph", "x", "y", "reader_key"]
_NO_MEANING = Meaning("")


def digest_of(content: bytes) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    return "p" + hashlib.sha256(content).hexdigest()[: DIGEST_LENGTH - 1]


def no_verdicts() -> pd.DataFrame:
    return with_meanings(
        pd.DataFrame(columns=[*COLUMNS, "reader_key"], dtype=str).astype(dict.fromkeys(("x", "y"), float))
    )


def read_verdicts(path: Path) -> pd.DataFrame:
    """The `COLUMNS`, with each label's `kind`, `stage` and `species`."""
    verdicts = with_meanings(read_corrections(path, COLUMNS[4:])[COLUMNS])
    if len(verdicts) and verdicts[["x", "y"]].le(1).all(axis=None):
        refuse_rows(path, verdicts, "has x and y from 0 to 1. Give them in pixels.")
    verdicts = verdicts.round({"x": 1, "y": 1}).assign(reader_key=verdicts["reader"].str.casefold())
    refuse_rows(path, verdicts[~np.isfinite(verdicts[["x", "y"]]).all(axis=1)], "needs the x and y of its cell.")
    refuse_rows(
        path,
        verdicts[verdicts["kind"] == ""],
        "has a label that is neither infected nor uninfected, nor a stage, a species, artefact or unsure.",
    )
    is_torn = verdicts.groupby(["id", *_ONE_VERDICT])["kind"].transform("nunique") > 1
    refuse_rows(path, verdicts[is_torn], "has a cell with two verdicts of one reader. Remove one of them.")
    # A row that was written by hand is as late as its file.
    written = pd.Timestamp(path.stat().st_mtime, unit="s", tz="UTC")
    times = pd.to_datetime(verdicts["time"], errors="coerce", utc=True, format="ISO8601")
    times = times.dt.as_unit("ms").fillna(written.floor("ms"))
    verdicts["time"] = times.dt.strftime("%Y-%m-%dT%H:%M:%S.%f").str[:-3] + "Z"
    lowered = {name: verdicts[name].str.lower() for name in ("photograph", "chosen", "model")}
    return verdicts.assign(id=verdicts["id"].map(normalise_path), **lowered)


def with_meanings(verdicts: pd.DataFrame) -> pd.DataFrame:
    meanings = [*map(_meaning, verdicts["label"])]
    return verdicts.assign(
        **{name: pd.Series([getattr(one, name) for one in meanings], verdicts.index, str) for name in vars(_NO_MEANING)}
    )


def gather_verdicts(
    path: Path | None, kept: pd.DataFrame, source: Source, names: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each reader's latest, in the file or among the `kept`: those that count, and those that are only to be kept.

    The second are on other photographs, or are withdrawn, which an older file must not undo.
    A verdict follows its photograph to a new name, and does not pass to another photograph of the old name.
    """
    given = no_verdicts() if path is None else read_verdicts(path)
    # A file without digests that is given again must not carry its verdicts over to a replaced photograph.
    repeated = given.merge(kept.drop_duplicates(COLUMNS[:5]), "left", COLUMNS[:5], suffixes=(" given", ""))
    given["photograph"] = given["photograph"].mask(given["photograph"] == "", repeated["photograph"].fillna("").array)
    given, kept = (_located(part, source, set(names)) for part in (given, kept))
    if path is not None:
        is_kept = given["photograph"].isin(kept["photograph"]) | (given["kind"] == WITHDRAWN)
        _refuse_strays(path, given[~given["is_here"] & ~is_kept], names)
        moved = given[given["named"].isin(set(names)) & (given["id"] != given["named"])]
        is_known = (moved["named"] + moved["photograph"]).isin(kept["named"] + kept["photograph"])
        refuse_rows(path, moved[~is_known].assign(id=lambda rows: rows["named"]), "has another photograph's digest.")
        _refuse_outside(path, given[given["is_here"]], source)
    verdicts = pd.concat([kept, given], ignore_index=True).sort_values("time", kind="stable")
    verdicts = verdicts.drop_duplicates(_ONE_VERDICT, keep="last")
    # Those on identical files go to one of them.
    verdicts["id"] = verdicts.groupby("photograph")["id"].transform("first")
    counts = verdicts["is_here"] & (verdicts["kind"] != WITHDRAWN)
    return verdicts[counts], verdicts[~counts]


def agree(verdicts: pd.DataFrame, objects: np.ndarray) -> pd.DataFrame:
    """A row for each of the `objects` that the verdicts are on. Where readers contradict each other, it is unsure."""

    def only(values: pd.Series) -> pd.Series:
        given = values.mask(values == "").groupby(objects)
        return given.first().where(given.nunique() == 1, "")

    # A verdict that the queue asked for goes before one that a reader came upon.
    first = verdicts.assign(object=objects).sort_values("chosen", key=lambda names: ~names.isin([SUSPECT, SURVEY]))
    kinds = only(verdicts["kind"].replace(IGNORED, "")).replace("", IGNORED)
    named = {name: only(verdicts[name]).where(kinds == INFECTED, "") for name in SUBTYPES}
    return first.groupby("object").first().assign(kind=kinds, **named)


@cache
def _meaning(label: str) -> Meaning:
    """A stage or a species confirms a parasite, and a platelet or an artefact rejects it."""
    if class_key(label) == WITHDRAWN:
        return Meaning(WITHDRAWN)
    if (meaning := meaning_of(label, {})) is None:
        return {True: Meaning(INFECTED), False: Meaning(UNINFECTED), None: _NO_MEANING}[means_infected(label)]
    return meaning if meaning.kind in (INFECTED, IGNORED) else Meaning(UNINFECTED)


def _located(verdicts: pd.DataFrame, source: Source, names: set[str]) -> pd.DataFrame:
    """With `is_here`, each photograph's present `id`, and what it was `named` when it was judged.

    Other files are read only if a judged one is missing.
    """

    @cache
    def digest(name: str) -> str | None:
        with suppress(UnreadableImage):
            return digest_of(source.read(name)) if name in names else None
        return None

    found, stated = verdicts["id"].map(digest).astype("str"), verdicts["photograph"]
    stated = stated.mask((stated == "") & found.notna(), found)
    now = verdicts["id"].where(found == stated)
    if (now.isna() & (stated != "")).any():
        now = now.fillna(stated.map({digest(name): name for name in sorted(names, reverse=True)}))
    return verdicts.assign(named=verdicts["id"], id=now.fillna(verdicts["id"]), photograph=stated, is_here=now.notna())


def _refuse_strays(path: Path, strays: pd.DataFrame, names: Collection[str]) -> None:
    is_listed = strays["id"].isin(set(names))
    refuse_rows(path, strays[~is_listed], "is not among these photographs.")
    refuse_rows(
        path,
        strays[is_listed],
        "is no longer the file that was judged. If it still shows the same field, empty the column photograph.",
    )


def _refuse_outside(path: Path, verdicts: pd.DataFrame, source: Source) -> None:
    for name, own in verdicts.groupby("id"):
        try:
            width, height = read_frames(source, str(name)).size(UPRIGHT)
        except UnreadableImage as error:
            refuse_rows(path, own, f"cannot be read: {error}.")
        is_inside = own["x"].between(-1, width + 1) & own["y"].between(-1, height + 1)
        refuse_rows(path, own[~is_inside], f"is {width} by {height} pixels, and that place lies outside it.")
