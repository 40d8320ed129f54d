"""The check that a source's boxes lie on stained objects, and the likely cause if they do not."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations.frames import UPRIGHT, read_frames
from giemsa.datamodules.fields.annotations.listing import AnnotatedListing
from giemsa.datamodules.fields.annotations.meanings import IGNORED, OTHER
from giemsa.datamodules.fields.annotations.repairs import Repair, turns, zooms
from giemsa.datamodules.fields.annotations.stain_evidence import LONGEST_SIDE, POINT_SIZES, Stain
from giemsa.datamodules.image_files import decode
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.datamodules.images.pixel_cache import checksums_of
from giemsa.datamodules.images.sources import Source
from giemsa.errors import UserError, format_list
from giemsa.fields.objects import BOX, numbers_in
from giemsa.files import read_json, write_json
from giemsa.runtime import cache
from giemsa.runtime.console import track

# Raise it when the same boxes would get another verdict.
_VERSION = 2
# Boxes score 0 by chance. Real sources score from 1.0 to 2.9, and a field below this is looked at again.
_DOUBTFUL = 0.7
# With no better place for them, boxes are refused once their scores fall short of this by so much in all.
_CHANCE_OR_STAIN, _SHORTFALL = 0.3, 7
# A repair must lift the mean score this high, lie so many deviations beyond luck, and gain so much in all.
_REPAIRED, _BEYOND_LUCK, _GAIN = 1.0, 1.5, 3.5
_FIELDS_SEARCHED = 8
_UNKNOWN = (
    "The pictures may have been cropped, turned or resized since, or the annotations may be those of other pictures. "
    "YOLO's poses are misread too, unless data.yaml has their kpt_shape."
)


@dataclass(frozen=True)
class _Field:
    stain: Stain
    size: np.ndarray
    corners: np.ndarray

    def repaired(self, point_size: float, at_every_size: bool) -> dict[Repair, np.ndarray]:
        """The scores after each repair with which the boxes fit the picture."""
        tried = [*turns(self.corners, self.size), *(zooms(self.corners, self.size) if at_every_size else ())]
        return {repair: self.stain.scores(corners, point_size) for repair, corners in tried if self._holds(corners)}

    def _holds(self, corners: np.ndarray) -> bool:
        centres = (corners[:, :2] + corners[:, 2:]) / 2
        return bool(((centres > -0.02 * self.size) & (centres < 1.02 * self.size)).mean() > 0.9)


def require_on_stain(name: str, listing: AnnotatedListing) -> AnnotatedListing:
    """The listing with its `faint` fields, whose boxes are too few to be refused."""
    # Platelets and doubtful objects may be too pale to show.
    boxes = listing.boxes[~listing.boxes["kind"].isin([OTHER, IGNORED])]
    if boxes.empty:
        return listing

    def build(folder: Path) -> None:
        write_json(folder / "verdict.json", judge_places(listing.source, boxes))

    checksums = checksums_of(listing.source, boxes["field"].unique().tolist())
    key = cache.key_of("stain", _VERSION, checksums, boxes[["field", *BOX]].to_numpy().tolist())
    fault, faint = read_json(cache.built_once("fields", key, build) / "verdict.json")
    if fault:
        raise UserError(
            f"{name}: {fault} Give the pictures as they were annotated, or mend the annotations. If the boxes are "
            "right, add --data.confirmed '[places]'."
        )
    note = f"The boxes of {len(faint):,} fields hardly stand out, so look at their places: {format_list(faint, 3)}."
    return replace(listing, faint=faint, notes=[*listing.notes, note] if faint else listing.notes)


def judge_places(source: Source, boxes: pd.DataFrame) -> tuple[str, list[str]]:
    """What is wrong, if that is clear; and the fields whose boxes score no better than by chance."""
    boxes_of = {str(name): own for name, own in boxes.groupby("field")}
    point_sizes = POINT_SIZES if boxes["width"].isna().any() else POINT_SIZES[:1]
    by_size: dict[float, dict[str, np.ndarray]] = {size: {} for size in point_sizes}
    for name, own in track(boxes_of.items(), "Checking the boxes", len(boxes_of)):
        field = _open(source, name, own)
        for size in point_sizes:
            by_size[size][name] = field.stain.scores(field.corners, size)
    point_size = max(by_size, key=lambda size: sum(own.sum() for own in by_size[size].values()))
    scores = by_size[point_size]
    # One picture may have been turned, and many resized. Searching all sizes is slow, so only some fields get that.
    doubtful = sorted((name for name in scores if scores[name].mean() < _DOUBTFUL), key=lambda name: -len(scores[name]))
    repaired = {
        name: _open(source, name, boxes_of[name]).repaired(point_size, at_every_size=number < _FIELDS_SEARCHED)
        for number, name in enumerate(doubtful)
    }
    faint = [name for name in doubtful if scores[name].mean() < _CHANCE_OR_STAIN]
    astray, cause = _astray(scores, repaired)
    fault = (
        f"the boxes of {len(astray):,} of {len(scores):,} fields do not lie on stained objects "
        f"({format_list(astray, 3)}). {cause}"
    )
    return fault if astray else "", sorted(faint, key=lambda name: scores[name].sum())


def _astray(scores: dict[str, np.ndarray], repaired: dict[str, dict[Repair, np.ndarray]]) -> tuple[list[str], str]:
    """The fields whose boxes are misplaced, and the cause. `repaired` has the doubtful fields."""
    if cause := _best_repair(scores, repaired):
        return [*repaired], cause
    if causes := {name: cause for name, own in repaired.items() if (cause := _best_repair(scores, {name: own}))}:
        return [*causes], next(iter(causes.values()))
    is_all_astray = _is_at_chance(np.concatenate([*scores.values()]))
    return [name for name in repaired if is_all_astray or _is_at_chance(scores[name])], _UNKNOWN


def _open(source: Source, name: str, boxes: pd.DataFrame) -> _Field:
    try:
        size = read_frames(source, name).size(UPRIGHT)
        stain = Stain(decode(source.read(name), max(size) / LONGEST_SIDE), size)
    except UnreadableImage as error:
        raise UserError(f"{name} cannot be read ({error}). Replace or remove it.") from error
    centres, sizes = np.hsplit(np.nan_to_num(numbers_in(boxes, BOX)), 2)
    return _Field(stain, np.array(size), np.hstack([centres - sizes / 2, centres + sizes / 2]))


def _best_repair(scores: dict[str, np.ndarray], repaired: dict[str, dict[Repair, np.ndarray]]) -> str:
    """The cause, if one repair clearly helps these fields together."""
    pairs = defaultdict(list)
    for name, own in repaired.items():
        for repair, after in own.items():
            pairs[repair].append((scores[name], after))
    # The best of so many tries scores this high by chance, in standard deviations.
    luck, gains = np.sqrt(2 * np.log(len(pairs) + 1)), {}
    for repair, both in pairs.items():
        before, after = np.hstack(both)
        if after.mean() >= max(_REPAIRED, (luck + _BEYOND_LUCK) / np.sqrt(len(after))):
            gains[repair] = (after - before).sum() - luck * np.sqrt(len(after)) / 2
    best = max(gains, key=gains.__getitem__, default=None)
    return best.cause if best and gains[best] > _GAIN else ""


def _is_at_chance(scores: np.ndarray) -> bool:
    return bool((_CHANCE_OR_STAIN - scores).sum() > _SHORTFALL)
