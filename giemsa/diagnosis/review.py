"""Laying a review's verdicts on the objects of the photographs."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from giemsa.class_names import SUBTYPES
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED
from giemsa.datamodules.fields.verdicts import agree
from giemsa.diagnosis.counts import CONFIRMED, REJECTED, UNREVIEWED, UNSURE
from giemsa.fields.objects import PARASITE, centres, nearest_objects, typical_width

_REVIEWS = {INFECTED: CONFIRMED, UNINFECTED: REJECTED, IGNORED: UNSURE}


def apply_verdicts(
    objects: pd.DataFrame, fields: pd.DataFrame, verdicts: pd.DataFrame, subtype: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both tables of `tabulate`, reviewed. A verdict goes to the object that holds its place, where that counts.

    A parasite that is marked where nothing was found becomes an object, and a field that is set aside only notes it as
    `confirmed_aside`. Where the model names a `subtype`, one that the reader gave replaces its `prediction`.
    """
    patients, rows = fields[~fields["is_control"]], objects.index.get_level_values("row").to_numpy()
    row_of, counted_as = pd.Series(patients.index, patients["id"]), objects["counted_as"].to_numpy()
    targets, parts, fields = np.full(len(verdicts), -1), [objects], fields.copy()
    for name, own in verdicts.groupby("id").indices.items():
        row, places = row_of[name], centres(verdicts.iloc[own])
        found = objects.iloc[(start := np.searchsorted(rows, row)) : np.searchsorted(rows, row, "right")]
        if len(found):
            nearest, depths = nearest_objects(found, places)
            targets[own] = np.where(depths <= 1, counted_as[start + nearest], -1)
        free = own[targets[own] < 0]
        width = typical_width(found)
        spots = _spots_of(centres(verdicts.iloc[free]), width / 2)
        marked = (agreed := agree(verdicts.iloc[free], spots))[agreed["kind"] == INFECTED]
        if not (fields["used"][row] or fields["repeated"][row]):
            fields.loc[row, "confirmed_aside"] = len(marked) * (not fields["is_shared"][row])
        elif len(marked):
            first = sum(map(len, parts))
            targets[free] = np.where((place := marked.index.get_indexer(spots)) < 0, -1, first + place)
            parts.append(_new_parasites(marked, row, width, first))
    objects, agreed = pd.concat(parts), agree(verdicts[targets >= 0], targets[targets >= 0])
    judged, is_sure = objects.index[agreed.index], (agreed["kind"] != IGNORED).to_numpy()
    objects.loc[judged[is_sure], "infected"] = (agreed["kind"] == INFECTED).to_numpy()[is_sure]
    said = agreed.assign(review=agreed["kind"].map(_REVIEWS), **{f"reviewed_{name}": agreed[name] for name in SUBTYPES})
    objects.loc[judged, list(UNREVIEWED)] = said[list(UNREVIEWED)].to_numpy()
    if subtype is not None:
        is_named = (agreed[subtype] != "").to_numpy()
        objects.loc[judged[is_named], "prediction"] = agreed[subtype].to_numpy()[is_named]
    # A verdict on the little that is new in an overlapping photograph must count, so that photograph does too.
    fields.loc[judged.get_level_values("row").unique(), ["used", "reason"]] = [True, ""]
    return fields, objects


def _spots_of(places: np.ndarray, reach: float) -> np.ndarray:
    """A number for each place, which is the same for marks on one thing."""
    linked = DisjointSet(range(len(places)))
    for pair in KDTree(places).query_pairs(reach):
        linked.merge(*pair)
    return np.array([linked[place] for place in range(len(places))], int)


def _new_parasites(marked: pd.DataFrame, row: int, width: float, first: int) -> pd.DataFrame:
    """Their places in the field are negative, since no record has them."""
    index = pd.MultiIndex.from_product([[row], -1 - np.arange(len(marked))], names=["row", "place"])
    unscored = {"prediction": "", "stage": "", "species": "", "called": False, "infected": True, "level": -1}
    box = {"width": width, "height": width, "kind": PARASITE, "counted_as": first + np.arange(len(marked))}
    return marked[["x", "y"]].set_axis(index).assign(**box, **unscored, **UNREVIEWED)
