"""Splitting several sources together, so that each is tested and no patient or picture crosses between them."""

import numpy as np
import pandas as pd

from giemsa.datamodules.splits import linked_groups, stratified_group_split
from giemsa.errors import UserError, format_list


def split_sources(
    samples: pd.DataFrame, shares: dict[str, float], seed: int, folds: int | None, fold: int
) -> tuple[np.ndarray, list[str]]:
    """Each cell's split, and notes. The sources are split in turn, so that adding one leaves those before it alone."""
    if folds is not None and (folds < 2 or not 0 <= fold < folds):
        raise UserError("--data.folds must be 2 or more, and --data.fold from 0 to one less than that.")
    groups, labels = linked_groups(samples), samples["label"].to_numpy()
    split_of, notes = np.full(groups.max() + 1, "", dtype=object), []
    to_split, named = {}, groups[samples["patient"] != ""]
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
            # What is tied to a named patient's field goes wherever that does.
            is_free = ~np.isin(own, named)
            source, own, crossing, given = source[is_free], own[is_free], crossing[is_free], given[is_free]
            given[:] = "train"
        given = given.where(given.isin(list(shares)), "train")
        if len(
            torn := source["picture_id"][crossing & has_splits | ~((split_of[own] == "") | (split_of[own] == given))]
        ):
            raise UserError(
                f"{name} shares patients or pictures between splits, within itself or with another source: "
                f"{format_list(torn.unique(), 3)}. The test score would be too high. "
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
