"""Testing on one site or period, and training on the others."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from giemsa.datamodules.conditions import Condition
from giemsa.datamodules.extras import categories_of, require_column
from giemsa.datamodules.splits import linked_groups, stratified_group_split
from giemsa.errors import UserError, format_list
from giemsa.runs.provenance import UNUSED
from giemsa.spelling import looks_misspelled

MAX_SITES = 1000


@dataclass
class HeldOut:
    """`is_test` has the samples whose column holds a value. `phrase` completes "the samples whose ..."."""

    cells: pd.Series
    is_test: pd.Series
    phrase: str
    folds: int | None = None
    caveats: list[str] = field(default_factory=list)


def parse_hold_out(text: str) -> Condition:
    if (condition := Condition.parse(text)) is None:
        raise UserError(
            f"--data.hold_out is '{text}', and takes a column with a value, as in site=Accra or 'date>=2021-06'. "
            "Put quotes around one with > or <, which a shell takes for its own."
        )
    return condition


def hold_out(extras: pd.DataFrame, condition: Condition, decimal_mark: str | None) -> HeldOut:
    cells = extras[require_column(extras, condition.column, "hold_out")]
    is_test = condition.holds(cells, decimal_mark)
    caveats = _about_misspellings(cells[is_test.index], is_test) if condition.sign == "=" else []
    return HeldOut(cells, is_test, condition.describe(cells), None, caveats)


def site_fold(extras: pd.DataFrame, column: str, labels: pd.Series, folds: int | None, fold: int, seed: int) -> HeldOut:
    """Each site is a fold, in alphabetical order. With fewer `folds`, whole sites are dealt out among them."""
    cells = extras[require_column(extras, column, "folds_by")]
    sites = categories_of(cells)
    names = sorted(set(sites), key=lambda name: (len(name) if name.isdigit() else 0, name.casefold()))
    if not 2 <= (folds := len(names) if folds is None else folds) <= len(names) <= MAX_SITES:
        raise UserError(
            f"Column '{cells.name}' has {len(names):,} values ({format_list(names)}). --data.folds_by needs from 2 to "
            f"{MAX_SITES:,}, and one for each of --data.folds."
        )
    if not 0 <= fold < folds:
        raise UserError(f"Column '{cells.name}' gives {folds} folds, so --data.fold is from 0 to {folds - 1}.")
    fold_of = pd.Index(names).get_indexer(sites)
    if folds < len(names):
        fold_of = stratified_group_split(fold_of, labels[sites.index].to_numpy(), [1.0] * folds, seed)
    is_test = pd.Series(fold_of == fold, sites.index)
    phrase = f"{cells.name} is {format_list(sorted(set(sites[is_test])), 5, ' or ')}"
    return HeldOut(cells, is_test, phrase, folds, _about_misspellings(sites, is_test))


def held_out_splits(samples: pd.DataFrame, held_out: HeldOut, unit: str) -> tuple[pd.Series, list[str]]:
    """Each sample's split, train or test or none, and a sentence on those that have none."""
    is_test = held_out.is_test.reindex(samples.index, fill_value=False).to_numpy(dtype=bool)
    # A source that lacks the column altogether is another data set, and is trained on.
    is_blank = held_out.cells.notna().to_numpy() & ~samples.index.isin(held_out.is_test.index)
    if not is_test.any() or (is_test | is_blank).all():
        raise UserError(
            f"There are {'only' if is_test.any() else 'no'} {unit}s whose {held_out.phrase}, so nothing is left to "
            f"{'train' if is_test.any() else 'test'} on."
        )
    groups = linked_groups(samples)
    crosses = np.isin(groups, groups[is_test]) & ~is_test & ~is_blank
    sentences = list(held_out.caveats)
    if is_blank.any():
        sentences.append(f"{is_blank.sum():,} {unit}s have no {held_out.cells.name}, and are left out.")
    if crosses.any():
        known = samples["patient"][crosses].where(samples["patient"] != "", samples["id"])
        cause = f"{crosses.sum():,} other {unit}s are of tested patients, or copies ({format_list(known.unique(), 3)})"
        if crosses.sum() > 0.5 * (~is_test & ~is_blank).sum():
            raise UserError(
                f"Most patients lie on both sides of '{held_out.phrase}': {cause}. That leaves too little to train on. "
                "If each site numbers its own patients, put the site into their ids."
            )
        sentences.append(f"{cause}, so they are left out of training.")
    split = pd.Series(np.select([is_test, is_blank | crosses], ["test", UNUSED], "train"), samples.index, dtype=object)
    if lost := sorted(set(samples["label"]) - set(samples["label"][split == "train"])):
        raise UserError(
            f"Without the {unit}s whose {held_out.phrase}, no {format_list(map(repr, lost))} is left to learn from. "
            "Hold out others, or leave that class out; for a table, --data.classes does that."
        )
    return split, sentences


def _about_misspellings(cells: pd.Series, is_test: pd.Series) -> list[str]:
    tested, others = (cells[side].unique()[:MAX_SITES] for side in (is_test, ~is_test))
    return [
        f"'{other}' in column '{cells.name}' was trained on. If it means '{name}', the test site is not new."
        for name in tested[:20]
        for other in others
        if looks_misspelled(name, other)
    ][:3]
