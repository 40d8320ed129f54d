"""Linking the copies that Roboflow makes of one source, which may be rotated or cropped beyond recognition."""

import hashlib
import re

import numpy as np
import pandas as pd

from giemsa.datamodules.images.near_copies import LUMA, MIDDLE, colours_in, thumbnails_in
from giemsa.datamodules.images.roboflow import source_name

# Roboflow makes no more versions of one image, so a name on more files belongs to several sources.
_MAX_VERSIONS = 50
# A name with this many digits holds a time or a serial number, which no other source has.
_UNIQUE_DIGITS = 8
_STRANGERS = 200
_MOST_ALIKE_SHARE = 0.05


def source_keys(samples: pd.DataFrame) -> np.ndarray:
    """Eight bytes for each sample's class and source name; zeros without one. The first says if it is unique."""

    def key_of(file: str, label: str) -> bytes:
        if not (name := source_name(file)):
            return bytes(8)
        is_unique = len("".join(re.findall(r"[1-9]\d*", name))) >= _UNIQUE_DIGITS
        return bytes([is_unique]) + hashlib.sha256(repr((name, label)).encode()).digest()[:7]

    keys = b"".join(map(key_of, samples["id"], samples["label"]))
    return np.frombuffer(keys, dtype=np.uint8).reshape(-1, 8)


def pairs_by_source(
    keys: np.ndarray, signatures: np.ndarray, sides: np.ndarray, patients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows with one source, and the pairs that share only a short name such as "cell_1".

    Keeping namesakes of one patient and side together costs nothing. Linking them across `sides` gets the data
    refused, so there the pictures must bear the names out.
    """
    rows = np.flatnonzero(keys.any(axis=1))
    named = pd.DataFrame({"row": rows, "key": keys[rows].view(np.uint64)[:, 0], "side": sides[rows]})
    named["patient"], is_unique = patients[rows], keys[rows, 0] == 1

    def paired_with_first(part: pd.DataFrame, *columns: str) -> np.ndarray:
        pairs = np.column_stack([part.groupby(list(columns))["row"].transform("first"), part["row"]]).astype(int)
        return pairs[pairs[:, 0] != pairs[:, 1]]

    short = named[~is_unique]
    short = short[short.groupby(["key", "side", "patient"])["row"].transform("size") <= _MAX_VERSIONS]
    pairs = [paired_with_first(named[is_unique], "key"), paired_with_first(short, "key", "side", "patient")]
    crossing = paired_with_first(short.drop_duplicates(["key", "side"]), "key")
    if len(crossing) and np.median(_share_of_closer_strangers(crossing, signatures)) <= _MOST_ALIKE_SHARE:
        return np.concatenate([*pairs, crossing]), crossing[:0]
    return np.concatenate(pairs), crossing


def _share_of_closer_strangers(pairs: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """For each pair, the share of other images that look more like its first than its second does."""
    strangers = np.random.default_rng(0).permutation(len(signatures))[:_STRANGERS]
    first, second, others = (_appearance(signatures[rows]) for rows in (*pairs.T, strangers))
    scale = others.std(axis=0) + 1e-6
    gaps = np.abs((first - second) / scale).sum(axis=1)
    closer = np.zeros(len(pairs))
    for row, other in zip(strangers, others, strict=True):
        closer += (np.abs((first - other) / scale).sum(axis=1) <= gaps) & (pairs != row).all(axis=1)
    return closer / len(strangers)


def _appearance(signatures: np.ndarray) -> np.ndarray:
    """The colour and contrast of the middle, which rotating, cropping and brightening hardly change."""
    colours = colours_in(signatures)
    levels = (colours @ LUMA + 1)[:, None]
    extremes = np.quantile(thumbnails_in(signatures)[:, MIDDLE], [0.05, 0.95], axis=1).T
    return np.hstack([colours, extremes]) / levels
