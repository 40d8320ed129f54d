"""Splitting several sources together, so that each is tested and no patient or picture crosses between them."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.cell_sources import CellSource
from giemsa.datamodules.images.near_copies import group_linked, group_near_copies
from giemsa.datamodules.images.roboflow import source_name
from giemsa.datamodules.splits import linked_groups, stratified_group_split
from giemsa.errors import UserError, format_list
from giemsa.spelling import patient_key

# A shorter name, such as 12 or IMG_1, is given to unrelated pictures everywhere.
_SHORTEST_TELLING_NAME = 8


def link_pictures(sources: Sequence[CellSource]) -> tuple[np.ndarray, np.ndarray]:
    """For the pictures of all sources, end to end: the first that each is a copy of, and the first it is tied to.

    A cut-out is also tied to a field whose name its own name holds, since it was probably cut from that field.
    """
    pictures = pd.concat([source.pictures for source in sources], ignore_index=True)
    rows = np.arange(len(pictures))
    is_field = np.concatenate([np.full(len(source.pictures), source.cut_outs is None) for source in sources])
    contents = pictures.get("copies", pictures["digest"]).fillna(pictures["digest"])
    pairs = [np.column_stack([rows, pd.Series(rows).groupby(contents).transform("first")])]
    signatures = np.concatenate([source.signatures for source in sources])
    # One source of cut-outs has already found its own copies.
    for among in [rows[is_field], *[rows[~is_field]] * (sum(source.cut_outs is not None for source in sources) > 1)]:
        if len(among):
            pairs.append(np.column_stack([among, among[group_near_copies(signatures[among])]]))
    copies = group_linked(len(rows), np.concatenate(pairs))
    # The later copy of a field is left out, and its patient must still stay with the earlier one.
    patients = pictures["patient"].map(patient_key)
    has_repeat = (patients != "") & patients.isin(patients[is_field & (copies != rows)])
    pairs.append(np.column_stack([rows, pd.Series(rows).groupby(patients).transform("first")])[has_repeat])
    exported = pictures["id"].map(source_name)
    # Roboflow's versions of one field may be cropped or turned beyond recognition.
    origins = np.repeat(np.arange(len(sources)), [len(source.pictures) for source in sources])
    versions = pd.Series(rows).groupby([exported, origins]).transform("first")[is_field & (exported != "")]
    pairs.append(np.column_stack([versions.index, versions]))
    names = exported.where(exported != "", pictures["id"].map(lambda name: PurePosixPath(name).stem))
    telling = names[
        is_field & (names.str.len() >= _SHORTEST_TELLING_NAME) & ~names.where(is_field).duplicated(keep=False)
    ]
    field_of = dict(zip(telling, telling.index, strict=True))
    for row, name in names[~is_field].items() if field_of else ():
        if tied := [field_of[part] for part in _parts_of(name) if part in field_of]:
            pairs.append(np.array([[row, field] for field in tied]))
    return copies, group_linked(len(rows), np.concatenate(pairs))


def _parts_of(name: str) -> set[str]:
    """Each run of its words. NIH adds a letter to the name of some fields."""
    starts = [word.start() for word in re.finditer(r"[^\W_]+", name)]
    ends = [word.end() for word in re.finditer(r"\d+|[^\W\d_]+", name)]
    return {name[start:end] for start in starts for end in ends if end - start >= _SHORTEST_TELLING_NAME}


def split_sources(
    samples: pd.DataFrame, shares: dict[str, float], seed: int, folds: int | None, fold: int
) -> tuple[np.ndarray, list[str]]:
    """Each cell's split, and notes. The sources are split in turn, so that adding one leaves those before it alone."""
    if folds is not None and (folds < 2 or not 0 <= fold < folds):
        raise UserError("--data.folds must be 2 or more, and --data.fold from 0 to one less than that.")
    groups, labels = linked_groups(samples), samples["label"].to_numpy()
    split_of, notes = np.full(groups.max() + 1, "", dtype=object), []
    to_split = {}
    for name, source in samples.groupby("source", sort=False):
        own, given = groups[source.index], source["split"].replace("", "train")
        has_patients, has_splits = source["patient"].ne("").any(), source["split"].ne("").any() and folds is None
        crossing = given.groupby(own).transform("nunique") > 1
        if has_splits and has_patients and (crossing.any() or "train" not in set(given)):
            notes.append(f"{name}: its own splits are not used, since patients cross them or none is for training.")
            has_splits = False
        if has_patients and not has_splits:
            to_split[name] = (source.index, list(shares))
            continue
        if not has_splits:
            notes.append(f"{name} names no patients, so it is used for training only.")
            given[:] = "train"
        given = given.where(given.isin(list(shares)), "train")
        if len(torn := source["id"][crossing & has_splits | ~((split_of[own] == "") | (split_of[own] == given))]):
            raise UserError(
                f"{name} shares patients or pictures between splits, within itself or with another source: "
                f"{format_list(torn.str.partition('#')[0].unique(), 3)}. The test score would be too high. "
                "Remove the copies, or name the patients and let giemsa split them."
            )
        split_of[own] = given
        if has_splits and has_patients and (lacking := [part for part in shares if part not in set(given)]):
            split_of[own[given == "train"]] = ""
            to_split[name] = (source.index, ["train", *lacking])
    for rows, parts in to_split.values():
        free = rows[split_of[groups[rows]] == ""]
        if folds is not None and len(free):
            split_of[groups[free[stratified_group_split(groups[free], labels[free], [1.0] * folds, seed) == fold]]] = (
                "test"
            )
            free, parts = free[split_of[groups[free]] == ""], [part for part in parts if part != "test"]
        if len(free):
            chosen = stratified_group_split(groups[free], labels[free], [shares[part] for part in parts], seed)
            split_of[groups[free]] = np.array(parts, dtype=object)[chosen]
    return split_of[groups], notes
