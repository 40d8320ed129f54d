"""Stained spots beside the cells that the finder found: free parasites, and those of cells that it missed.

Most of them are platelets or dirt. They are only proposed here, and the classifier judges them.
"""

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.special import log_expit

from giemsa.fields.objects import PARASITE, centres, diameters, nearest_objects

# In the finder's working pixels.
_SMOOTHING, _SPACING = 1.2, 7
_FAINTEST = 1.1
# Within this share of a cell's radius, a spot shows plainly in that cell's own crop.
_ON_A_CELL = 0.9
# Up to here, that crop still shows some of it.
_BESIDE_A_CELL = 1.3
# A spot's box, in widths of a red cell.
_WIDTH = 0.6
# In widths of a red cell, to either side; and how many other places make a row.
_ROW_REACH, _ROW_HEIGHT, _FEWEST_LETTERS = 4.0, 0.35, 5
# Only the strongest are kept, since colour noise gives any number in a pale stain.
_FEWEST_KEPT, _KEPT_A_CELL = 4, 0.1


def stained_places(inputs: np.ndarray) -> np.ndarray:
    """From the first three layers of the finder's input, the `x`, `y` and strength of what is not red-cell coloured."""
    grey, *colours = ndimage.gaussian_filter(inputs, (0, _SMOOTHING, _SMOOTHING), truncate=2)
    red, blue = (colour - np.median(colour[::4, ::4]) for colour in colours)
    # Glass is at -1 and a red cell at 1.1. Colour without stain is the lens's or the lamp's.
    strength = np.sqrt(red**2 + blue**2) * np.clip((grey + 1) / 2.1, 0, 1.3)
    rows, columns = np.nonzero((strength >= _FAINTEST) & (strength == ndimage.maximum_filter(strength, _SPACING)))
    return np.column_stack([columns + 0.5, rows + 0.5, strength[rows, columns]])


def spots_beside(cells: pd.DataFrame, places: np.ndarray, cell_width: float) -> pd.DataFrame:
    """Of the `stained_places` of a photograph, in its own pixels, those that no cell's crop shows well."""
    places = places[np.argsort(-places[:, 2], kind="stable")]
    places = places[(nearest_objects(cells, places[:, :2])[1] > _ON_A_CELL) & ~_are_lettering(places, cell_width)]
    width = _WIDTH * cell_width
    weaker = KDTree(places[:, :2]).query_pairs(width / 2, output_type="ndarray")[:, 1]
    x, y, _ = np.delete(places, weaker, axis=0)[: _FEWEST_KEPT + int(_KEPT_A_CELL * len(cells))].T
    return pd.DataFrame({"x": x, "y": y, "width": width, "height": width, "kind": PARASITE, "score": 1.0})


def _are_lettering(places: np.ndarray, cell_width: float) -> np.ndarray:
    """A caption or a date stamp gives a long, level or upright row of places, all about as strong."""
    is_lettering, strength = np.zeros(len(places), bool), places[:, 2]
    for along, across in (places[:, :2].T / cell_width, places[:, 1::-1].T / cell_width):
        tree = KDTree(np.column_stack([along / _ROW_REACH, across / _ROW_HEIGHT]))
        pairs = tree.query_pairs(1, p=np.inf, output_type="ndarray")
        one, other = np.concatenate([pairs, pairs[:, ::-1]]).T
        is_alike = np.abs(np.log(strength[one] / strength[other])) < np.log(2)
        one, distance = one[is_alike], np.abs(along[one] - along[other])[is_alike]
        # A cluster of merozoites has near neighbours alone.
        near, far = (np.bincount(one[part], minlength=len(places)) for part in (distance < 1.5, distance >= 1.5))
        is_lettering |= (near >= 1) & (far >= 2) & (near + far >= _FEWEST_LETTERS)
    return is_lettering


def without_double_calls(objects: pd.DataFrame) -> pd.DataFrame:
    """A parasite at a cell's rim shows in two crops. The less likely of them is infected only if the other is not."""
    is_spot, own = objects["kind"].to_numpy() == PARASITE, objects["log_odds"].to_numpy()
    places, reach = centres(objects), _BESIDE_A_CELL * diameters(objects) / 2
    pairs = KDTree(places).query_pairs(reach.max(), output_type="ndarray")
    spots, hosts = np.concatenate([pairs, pairs[:, ::-1]]).T
    is_beside = is_spot[spots] & (np.linalg.norm(places[spots] - places[hosts], axis=1) < reach[hosts])
    spots, hosts, rival = spots[is_beside], hosts[is_beside], np.full(len(own), -np.inf)
    for one, other in ((spots, hosts), (hosts, spots)):
        loses = own[one] < own[other]
        np.maximum.at(rival, one[loses], own[other[loses]])
    # The odds of "this one, and not its rival" are this one's own, times the following.
    change = log_expit(-rival) + log_expit(-own - log_expit(rival))
    return objects.assign(log_odds=own + change, first_view=objects["first_view"].to_numpy() + change)
