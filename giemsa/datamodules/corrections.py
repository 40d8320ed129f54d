"""The file that a report's review saves: `id, x, y, label`, with `x` and `y` only for a cell within a field."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.labels import as_model_classes
from giemsa.datamodules.sheets import find_column, read_sheet
from giemsa.errors import UserError, format_list
from giemsa.files import unescape_formulas


def read_corrections(path: Path, texts: Sequence[str] = ()) -> pd.DataFrame:
    """Indexed by the row number that a spreadsheet shows. A row without a label is not yet decided, and is left out.

    `texts` are further columns, which are empty if the file lacks them.
    """
    if not path.is_file():
        raise UserError(f"--data.corrections takes the file that a report's review saves, and there is no {path}.")
    sheet = read_sheet(path)
    names, label = find_column(sheet, "id", "field"), find_column(sheet, "label")
    if names is None or label is None:
        raise UserError(
            f"Corrections need the columns id and label, and {path.name} has {format_list(sheet.columns, 8)}."
        )
    table = pd.DataFrame({"id": unescape_formulas(sheet[names]), "label": unescape_formulas(sheet[label])})
    for axis in ("x", "y"):
        column = find_column(sheet, axis)
        table[axis] = pd.to_numeric(sheet[column].str.replace(",", "."), errors="coerce") if column else np.nan
    for name in texts:
        table[name] = unescape_formulas(sheet[column]) if (column := find_column(sheet, name)) else ""
    return table[table["label"] != ""]


def corrected_labels(samples: pd.DataFrame, classes: Sequence[str], path: Path) -> dict[str, str]:
    """The class that the file gives each of its samples, by id."""
    corrections = read_corrections(path)
    labels = corrections["label"].map(lambda label: as_model_classes([label], classes, None).get(label))
    refuse_rows(
        path, corrections[corrections["x"].notna()], "names a cell within a field, so it is for diagnose or adapt."
    )
    refuse_rows(path, corrections[~corrections["id"].isin(samples["id"])], "is not in this data.")
    refuse_rows(path, corrections[labels.isna()], f"has a label that is none of {format_list(classes, 8)}.")
    refuse_rows(path, corrections[labels.groupby(corrections["id"]).transform("nunique") > 1], "has two labels.")
    return dict(zip(corrections["id"], labels, strict=True))


def refuse_rows(path: Path, rows: pd.DataFrame, problem: str) -> None:
    if len(rows):
        raise UserError(f"{path.name}, row {format_list(rows.index)}: '{rows['id'].iloc[0]}' {problem}")
