"""Annotations that can be read, and are still more likely a slip than the truth."""

from typing import Literal

import pandas as pd

from giemsa.datamodules.fields.annotations import AnnotatedListing
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED, WHITE_CELL
from giemsa.errors import UserError, format_list
from giemsa.fields.objects import diameters

# What the user can confirm with --data.confirmed.
Doubt = Literal["places", "empty_fields", "classes"]

_FEWEST_CELLS, _MOST_UNUSUAL = 20, 0.5
_LARGEST_PARASITE = 1.3
_IF_SWAPPED = (
    "The classes were probably numbered in another order when these were annotated. Mend them; or, if they are right, "
    "add --data.confirmed '[classes]'."
)


def require_checked(name: str, listing: AnnotatedListing, are_learned: bool) -> None:
    """A field that nobody annotated must not be learned as free of parasites."""
    if not listing.unchecked:
        return
    fields = format_list(listing.unchecked, 10)
    if listing.boxes.empty:
        raise UserError(
            f"{name}: all of its annotations are empty ({fields}). Export them again with their boxes; or, if the "
            "fields are of people without malaria, move them to a folder named uninfected."
        )
    if are_learned:
        raise UserError(
            f"{name}: {len(listing.unchecked):,} of {len(listing.fields):,} fields have no box ({fields}), and "
            "would be learned as free of parasites. Its tool lists a picture whether or not it was annotated. Remove "
            "the pictures that nobody has annotated. If somebody searched all these and found nothing, add "
            "--data.confirmed '[empty_fields]'."
        )


def require_mostly_healthy(name: str, boxes: pd.DataFrame, red_cells: pd.Series) -> None:
    """For a thin smear. `red_cells` has the number that the finder found in each field."""
    unusual = boxes[~boxes["kind"].isin([UNINFECTED, IGNORED])].groupby(["field", "kind"]).size().reset_index(name="n")
    unusual["cells"] = unusual["field"].map(red_cells)
    swapped = unusual[(unusual["cells"] >= _FEWEST_CELLS) & (unusual["n"] > _MOST_UNUSUAL * unusual["cells"])]
    if len(swapped):
        examples = (f"{field} ({n:,} {kind} among {cells:,.0f} cells)" for field, kind, n, cells in swapped.to_numpy())
        raise UserError(
            f"{name}: in {len(swapped):,} fields, most cells are not boxed as healthy red cells: "
            f"{format_list(examples, 3)}. {_IF_SWAPPED}"
        )


def require_small_parasites(name: str, boxes: pd.DataFrame) -> None:
    """For a thick smear, in which a white cell is several times as wide as a parasite."""
    widths = pd.Series(diameters(boxes)).groupby([boxes["field"].array, boxes["kind"].array]).median().unstack()
    widths = widths.reindex(columns=[INFECTED, WHITE_CELL])
    if len(swapped := widths.index[widths[INFECTED] > _LARGEST_PARASITE * widths[WHITE_CELL]]):
        raise UserError(
            f"{name}: in {len(swapped):,} fields, the parasites are boxed larger than the white cells: "
            f"{format_list(swapped, 3)}. {_IF_SWAPPED}"
        )
