"""Photographs without boxes as a source: those that a review judged in part, and those that nobody has judged."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations import list_plain_fields
from giemsa.datamodules.fields.annotations.meanings import INFECTED
from giemsa.datamodules.fields.examples import Examples
from giemsa.datamodules.fields.overlaps import find_overlaps
from giemsa.datamodules.fields.sources import CellSource, Origin
from giemsa.datamodules.fields.verdicts import SURVEY, SUSPECT, agree, gather_verdicts, no_verdicts
from giemsa.datamodules.splits import linked_groups
from giemsa.datamodules.who.file_names import find_patients
from giemsa.errors import UserError, format_list
from giemsa.fields.laboratories import LOOK, Laboratory
from giemsa.fields.objects import RED_CELL, centres, nearest_objects
from giemsa.spelling import patient_key

# Of the photographs without a verdict. More would cost time and disk, and show nothing new.
_MOST_BESIDE_VERDICTS, _MOST_UNLABELLED = 100, 300


def read_reviewed(examples: Examples, path: Path, name: str, corrections: Path, seed: int) -> CellSource:
    """Each verdict is a point that labels its cell.

    A cell's `chosen` and `model` are its verdict's, and its `weight` is how many photographs its own stands for.
    """
    listing = list_plain_fields(path, examples.patient_pattern)
    verdicts, _ = gather_verdicts(corrections, no_verdicts(), listing.source, listing.fields["id"])
    if not verdicts["kind"].eq(INFECTED).any():
        raise UserError(
            f"{corrections} confirms no parasite, so it would teach the model to call none. Confirm the parasites in "
            "the review too. Slides of people without malaria serve diagnose as --data.controls."
        )
    verdicts = agree(verdicts, verdicts.groupby(["id", "x", "y"]).ngroup().to_numpy())
    boxes = verdicts.assign(field=verdicts["id"], name=verdicts["label"]).reindex(columns=listing.boxes.columns)
    is_judged = listing.fields["id"].isin(boxes["field"])
    others, notes = _some_of(listing.fields[~is_judged], _MOST_BESIDE_VERDICTS, seed)
    # Of a photograph's copies the first is used, which must be the judged one.
    fields = pd.concat([listing.fields[is_judged], others], ignore_index=True).assign(split="")
    source = examples.unjudged(name, "photographs", replace(listing, fields=fields, boxes=boxes, notes=notes))
    cells = source.cells.assign(chosen="", model="", weight=1.0)
    cells.loc[cells["picture"] >= is_judged.sum(), "weight"] = (~is_judged).sum() / max(len(others), 1)
    asked, of_picture = verdicts[verdicts["chosen"].isin([SUSPECT, SURVEY])], cells.groupby("picture").indices
    for picture, own in asked.groupby(pd.Index(fields["id"]).get_indexer(asked["id"])):
        if len(rows := of_picture.get(picture, ())):
            nearest, _ = nearest_objects(cells.iloc[rows], centres(examples.to_samples(source, int(picture), own)))
            cells.loc[cells.index[rows][nearest], ["chosen", "model"]] = own[["chosen", "model"]].to_numpy()
    return replace(source, cells=cells)


def read_unlabelled(examples: Examples, path: Path, name: str, seed: int) -> CellSource:
    if not examples.takes_unlabelled:
        raise UserError(
            f"A model of {examples.inputs.film.name} smears takes no --data.unlabelled. Review those photographs, and "
            "give the verdicts to adapt as --data.corrections."
        )
    listing = list_plain_fields(path, None)
    if examples.patient_pattern is not None:
        listing.fields["patient"] = find_patients(listing.fields, examples.patient_pattern)
    fields, notes = _some_of(listing.fields[["id", "patient"]], _MOST_UNLABELLED, seed)
    listing = replace(listing, fields=fields.assign(split="", healthy=False), notes=notes)
    return replace(examples.unjudged(name, "unlabelled photographs", listing), origin=Origin.UNLABELLED)


def keep_from_held_out(unboxed: pd.DataFrame, samples: pd.DataFrame, by_patient: bool) -> tuple[pd.Index, list[str]]:
    """The unlabelled cells that may be learned from, and why the others may not. The samples have their splits."""
    if (cells := unboxed[unboxed["origin"] == Origin.UNLABELLED]).empty:
        return cells.index, []
    pictures, known = cells.drop_duplicates("picture"), samples.drop_duplicates("picture")
    held, both = known[known["split"] != "train"], pd.concat([known, pictures])
    found = pd.concat([samples, unboxed])
    overlapping = _overlapping(found[found["picture"].isin(held["picture"]) & found["in_field"]], cells)
    groups = linked_groups(both.assign(patient=both["patient"].map(patient_key)))
    is_held = both["picture"].isin([*held["picture"], *overlapping])
    is_linked = np.isin(groups[len(known) :], groups[is_held])
    # The same person may lie under a site's folder here, and under none there.
    names = set(held["patient"].map(patient_key)) | set(held["patient"].str.split("/").str[-1].map(patient_key))
    parts = (pictures["patient"] + "/" + pictures["picture_id"]).str.split("/").map(lambda own: own[:-1])
    is_linked |= parts.map(lambda own: not (names - {""}).isdisjoint(map(patient_key, own))).to_numpy()
    laboratories = [Laboratory.around(own) for _, own in held.dropna(subset=LOOK).groupby("source")]
    is_alike = [any(one.fits(look) for one in laboratories) for look in pictures[LOOK].to_numpy(float)]
    is_doubtful = (pictures["patient"] == "").to_numpy() & is_alike & by_patient & ~is_linked
    reasons = {
        "show patients or pictures that are held out": is_linked,
        "name no patient, and look like held-out fields. Give each patient a folder": is_doubtful,
    }
    notes = [
        f"{int(are.sum()):,} of the unlabelled photographs ({format_list(pictures['picture_id'][are], 2)}) are left "
        f"out, since they {reason}."
        for reason, are in reasons.items()
        if are.any()
    ]
    return cells.index[~cells["picture"].isin(pictures["picture"][is_linked | is_doubtful])], notes


def _overlapping(held: pd.DataFrame, unlabelled: pd.DataFrame) -> np.ndarray:
    """The unlabelled pictures that show a part of a held-out one, as a cropped copy does."""
    cells = pd.concat([held, unlabelled]).sort_values("picture", kind="stable")
    cells = cells[cells["found"] & (cells["kind"] == RED_CELL)]
    owners, pictures = pd.factorize(cells["picture"])
    first = owners[find_overlaps(cells.assign(score=1.0, log_odds=0.0), owners, len(pictures)).counted_as]
    return pictures[owners[pictures[first].isin(held["picture"])]].unique().to_numpy()


def _some_of(fields: pd.DataFrame, most: int, seed: int) -> tuple[pd.DataFrame, list[str]]:
    if len(fields) <= most:
        return fields, []
    note = f"Of {len(fields):,} photographs without a verdict, {most} are drawn at random."
    return fields.sample(most, random_state=seed).sort_index(), [note]
