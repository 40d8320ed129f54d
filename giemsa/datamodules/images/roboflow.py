"""What Roboflow's exports say in their `_classes.csv` and in their file names."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

import pandas as pd

from giemsa.datamodules.images.sources import Source, sheet_in
from giemsa.errors import UserError, format_list

CLASSES_FILE = "_classes.csv"
# "a.png" becomes "a_png.rf.<hash>.jpg", and exporting that again adds "_jpg.rf.<hash>".
_EXPORTED = re.compile(r"(.+?)(?:[_.](?:png|jpe?g|bmp|tiff?|webp))*\.rf\.[0-9a-z]{6,}", re.IGNORECASE)


def source_name(file: str) -> str:
    """The name of the image that an exported file was made from; empty for any other file."""
    match = _EXPORTED.match(file.rpartition("/")[2])
    return match[1] if match else ""


def read_classes(source: Source, sheets: Iterable[str], labelled: bool) -> dict[str, str]:
    """The class of each file that these sheets list. A sheet has a column of 0 and 1 for each class."""
    labels: dict[str, str] = {}
    for name in sorted(sheets):
        sheet = sheet_in(source, name)
        files, marks = sheet.iloc[:, 0], sheet.iloc[:, 1:].apply(pd.to_numeric, errors="coerce")
        if marks.empty or not marks.isin([0, 1]).all(axis=None):
            raise UserError(f"{name} must have the file names, and then a column of 0 and 1 for each class.")
        classes = marks.idxmax(axis=1)
        unclear = (marks.sum(axis=1) != 1) | (classes.str.casefold() == "unlabeled")
        unclear |= classes.groupby(files).transform("nunique") > 1
        if labelled and unclear.any():
            raise UserError(
                f"{name} gives no class, or more than one, to {format_list(files[unclear], 3)}. "
                "Give each image one class, or remove it and its row."
            )
        paths = (str(PurePosixPath(name).parent / file) for file in files)
        labels.update(zip(paths, classes.mask(unclear, ""), strict=True))
    return labels
