"""The cells of several sources in one table, which knows the pictures that they share."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from giemsa.datamodules.extras import extra_names
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED
from giemsa.datamodules.fields.sources import CellSource, Origin
from giemsa.datamodules.images.near_copies import group_linked, group_near_copies
from giemsa.datamodules.images.roboflow import source_name
from giemsa.errors import UserError, format_list
from giemsa.fields.laboratories import LOOK
from giemsa.fields.objects import BOX, RED_CELL
from giemsa.spelling import patient_key

# A shorter name, such as 12 or IMG_1, is given to unrelated pictures everywhere.
_SHORTEST_TELLING_NAME = 8
_CELL_COLUMNS = [
    "id",
    "in_field",
    "digest",
    "kind",
    "label",
    "stage",
    "species",
    "found",
    "can_host",
    "on_black",
    "picture",
    *BOX,
    "stands_alone",
    "is_unjudged_source",
    "chosen",
    "model",
    "weight",
]


class JoinedSources(NamedTuple):
    """`cells` has the sources' rows end to end. Their `picture` is a row of `signatures` and of `names`."""

    cells: pd.DataFrame
    signatures: np.ndarray
    names: pd.Series
    notes: list[str]


def join_sources(sources: Sequence[CellSource]) -> JoinedSources:
    pictures = pd.concat(
        [source.pictures.assign(source=source.name, origin=source.origin) for source in sources], ignore_index=True
    )
    copies, ties = _link_pictures(sources)
    starts = np.cumsum([0, *(len(source.pictures) for source in sources)])
    parts = [source.cells.reindex(columns=_CELL_COLUMNS) for source in sources]
    parts = [part.assign(picture=part["picture"] + start) for part, start in zip(parts, starts, strict=False)]
    cells = pd.concat(parts, ignore_index=True).astype(
        {"picture": int, "found": bool, "can_host": bool, "in_field": bool}
    )
    names = pictures["id"].map(_stem)
    # What a model must remember beside each picture's own patient.
    pictures["aliases"] = names.where(names.str.len() >= _SHORTEST_TELLING_NAME, "")
    pictures["other_patients"] = (
        pictures["patient"].groupby(copies).transform("\n".join) if (copies != pictures.index).any() else ""
    )
    pictures["copies"] = pictures["digest"].to_numpy()[ties]
    described = ["source", "origin", "patient", "split", "aliases", "other_patients", "copies"]
    described += [*LOOK, *extra_names(pictures)]
    cells = cells.join(pictures.reindex(columns=described).assign(picture_id=pictures["id"]), on="picture")
    cells["is_unjudged_source"] = cells["is_unjudged_source"].eq(True)
    cells["kind"] = cells["kind"].astype("str").fillna(RED_CELL)
    cells["aliases"] = cells["aliases"].where(cells["in_field"], "")
    if sum(source.origin in (Origin.GIVEN, Origin.REMEMBERED) for source in sources) > 1:
        for name in ("id", "picture_id"):
            cells[name] = cells["source"] + "/" + cells[name]
    signatures = np.concatenate([source.signatures for source in sources])
    return JoinedSources(cells, signatures, names, _leave_out_repeats(cells, pictures, copies))


def _leave_out_repeats(cells: pd.DataFrame, pictures: pd.DataFrame, copies: np.ndarray) -> list[str]:
    """A field that is given twice would count twice in the scores."""
    is_repeat = (copies[cells["picture"]] != cells["picture"]) & cells["in_field"]
    if not is_repeat.any():
        return []
    repeats, paths = cells["picture"][is_repeat].unique(), pictures["source"] + "/" + pictures["id"]
    infected = set(cells["picture"][cells["label"] == INFECTED])
    unjudged = set(cells["picture"][cells["is_unjudged_source"]])
    if torn := [
        f"{paths[row]} and {paths[copies[row]]}"
        for row in repeats
        if (row in infected) != (copies[row] in infected) and unjudged.isdisjoint((row, copies[row]))
    ]:
        raise UserError(
            f"One photograph has parasites in one copy and none in another: {format_list(torn, 3, '; ')}. "
            "Remove the copy that is wrong."
        )
    cells.loc[is_repeat, "label"] = IGNORED
    examples = (f"{paths[row]} repeats {paths[copies[row]]}" for row in repeats)
    return [f"{len(repeats):,} of the fields are copies, and are left out: {format_list(examples, 2)}."]


def _stem(name: str) -> str:
    return source_name(name) or PurePosixPath(name).stem


def _link_pictures(sources: Sequence[CellSource]) -> tuple[np.ndarray, np.ndarray]:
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
    has_several = sum(source.cut_outs is not None for source in sources) > 1
    for among in (rows[is_field], rows[~is_field & has_several]):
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
    names = pictures["id"].map(_stem)
    telling = names[
        is_field & (names.str.len() >= _SHORTEST_TELLING_NAME) & ~names.where(is_field).duplicated(keep=False)
    ]
    field_of = dict(zip(telling, telling.index, strict=True))
    for row, name in names[~is_field].items() if field_of else ():
        if tied := [field_of[part] for part in name_parts(name) if part in field_of]:
            pairs.append(np.array([[row, field] for field in tied]))
    return copies, group_linked(len(rows), np.concatenate(pairs))


def name_parts(name: str) -> set[str]:
    """Each run of its words. NIH adds a letter to the name of some fields."""
    starts = [word.start() for word in re.finditer(r"[^\W_]+", name)]
    ends = [word.end() for word in re.finditer(r"\d+|[^\W\d_]+", name)]
    return {name[start:end] for start in starts for end in ends if end - start >= _SHORTEST_TELLING_NAME}
