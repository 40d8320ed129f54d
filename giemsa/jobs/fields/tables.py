"""The tables of a model for whole fields, of thin or thick smears."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from giemsa.evaluation.records import Summary
from giemsa.jobs.classification.tables import counts_table
from giemsa.jobs.fields.measures import COMPARED_SENSITIVITY
from giemsa.report.tables import Table, rows_of

_SOURCE_TITLES = {"not_found": "Missed by the finder", "lost_by_shortcut": "Lost by the shortcut"}
_GROUPS = {"local": "This laboratory, held out", "earlier": "Earlier laboratories"}
_AT_EQUAL = "_at_equal_sensitivity"
_SLIDE_COLUMNS = ["patient", "split", "fields", "boxed", "called", "false_alarms", "species", "species_called"]


def list_tables(
    summary: Summary, details: Mapping[str, Any], sources: pd.DataFrame, patients: pd.DataFrame
) -> list[Table]:
    is_thick = "finds_white_cells" in details
    sources = sources[["source", *sources.columns.drop("source")]].replace({"patients": {0: float("nan")}})
    tables = [
        counts_table(summary),
        Table("sources", sources, titles=_SOURCE_TITLES, formats={"patients": ",.0f"}),
        *(_adaptation(group, moments) for group, moments in details["adaptation"].items()),
    ]
    for kind, entries in details["subtypes"].items():
        titles = {"name": f"Labelled {kind}", "n": "Parasites" if is_thick else "Cells", "right": "Named rightly"}
        tables.append(Table(kind, rows_of(entries), section="subtypes", titles=titles, formats={"right": ".1%"}))
    if is_thick:
        titles = {"false_alarms": "False alarms", "species_called": "Called species"}
        tables.append(Table("slides", patients.filter(_SLIDE_COLUMNS), titles=titles))
    return tables


def _adaptation(group: str, moments: Mapping[str, Mapping[str, float]]) -> Table:
    rows = pd.DataFrame(
        {
            "metric": name.removesuffix(_AT_EQUAL),
            "at_sensitivity": COMPARED_SENSITIVITY if name.endswith(_AT_EQUAL) else None,
            "before": moments["before"].get(name),
            "after": after,
        }
        for name, after in moments["after"].items()
    )
    titles = {"metric": _GROUPS[group], "at_sensitivity": "At a sensitivity of"}
    return Table(f"adaptation-{group}", rows, section="adaptation", titles=titles, formats={"at_sensitivity": ".0%"})
