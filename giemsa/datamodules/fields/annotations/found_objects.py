"""The objects that `diagnose` found, as annotations: the classes that it gives them, and its objects.csv."""

import re

import numpy as np
import pandas as pd

from giemsa.class_names import SUBTYPES, means_infected
from giemsa.datamodules.sheets import find_column
from giemsa.errors import UserError
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL
from giemsa.files import unescape_formulas

RED, INFECTED_OBJECT, WHITE, ARTEFACT, UNSURE = "red blood cell", "infected", "white blood cell", "artefact", "unsure"
# In every export, so that a microscopist can give any of them.
USUAL_CLASSES = (RED, INFECTED_OBJECT, *SUBTYPES["stage"], WHITE, ARTEFACT, UNSURE)
# It lists the files of an export, with their checksums.
WRITTEN_FILE = "giemsa.json"
# What CVAT and Label Studio need to set up a project.
CVAT_LABELS, LABELING_CONFIG = "cvat_labels.json", "labeling_config.xml"
HELPER_FILES = (WRITTEN_FILE, CVAT_LABELS, LABELING_CONFIG)
# Tools keep a picture's name, and lose its folder and any table beside it. Some put a hash before it.
PATIENT_IN_NAME = re.compile(r"(?:^|/|-|__)patient-([^/]+?)__[^/]*$")
_COLUMNS = ("field", *BOX, "kind", "prediction", "infected", "review")


def classes_of(objects: pd.DataFrame, subtypes: pd.Series) -> pd.Series:
    """Empty for a spot that neither the model nor a review took for anything."""
    conditions = {
        UNSURE: objects["review"] == "unsure",
        INFECTED_OBJECT: objects["infected"],
        RED: objects["kind"] == RED_CELL,
        WHITE: objects["kind"] == WHITE_CELL,
        ARTEFACT: objects["review"] == "rejected",
    }
    classes = pd.Series(np.select([*conditions.values()], [*conditions], ""), objects.index, str)
    return classes.mask((classes == INFECTED_OBJECT) & (subtypes != ""), subtypes)


def as_box_sheet(sheet: pd.DataFrame) -> pd.DataFrame:
    """objects.csv with the headers of any table of boxes. Another table stays as it is."""
    spelled = {column: name for name in (*_COLUMNS, "patient") if (column := find_column(sheet, name))}
    if not set(_COLUMNS) <= set(spelled.values()):
        return sheet
    objects = sheet[list(spelled)].rename(columns=spelled).apply(unescape_formulas)
    words = objects[["kind", "prediction", "review"]].apply(lambda cells: cells.str.lower())
    infected = objects["infected"].map(means_infected)
    if len(unclear := objects.index[infected.isna()]):
        raise UserError(f"Row {unclear[0]} of a table of giemsa's objects has neither True nor False under infected.")
    subtypes = words["prediction"].where(words["prediction"].isin(sum(SUBTYPES.values(), ())), "")
    classes = classes_of(words.assign(infected=infected.astype(bool)), subtypes)
    boxes = objects[["field", *BOX]].rename(columns={"x": "x_center", "y": "y_center"}).assign(label=classes)
    boxes.loc[classes == "", ["x_center", "y_center", "width", "height"]] = ""
    if "patient" in objects:
        # A photograph whose patient is unknown goes by its own name.
        boxes["patient"] = objects["patient"].mask(objects["patient"] == objects["field"], "")
    boxes.attrs = sheet.attrs | {"is_predicted": True}
    return boxes
