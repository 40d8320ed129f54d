"""The tables that every classifier has."""

import pandas as pd

from giemsa.evaluation.records import SplitMetrics, Summary
from giemsa.report.tables import Table, rows_of


def list_tables(summary: Summary, test: SplitMetrics | None) -> list[Table]:
    tables = [counts_table(summary)]
    if test is not None:
        rows = rows_of(
            {"class": name, **{key: entry[key] for key in ("n", "precision", "recall", "f1")}}
            for name, entry in test.per_class.items()
        )
        titles = {"class": "Class, in the test", "n": f"{summary['unit'].capitalize()}s"}
        tables.append(Table("classes", rows, section="evidence", titles=titles))
    return tables


def counts_table(summary: Summary) -> Table:
    columns = summary["counts"]["columns"]
    rows = pd.DataFrame(
        # The first column counts the patients, of whom none may be known.
        {"split": split, **dict(zip(columns, [patients or float("nan"), *others], strict=True))}
        for split, (patients, *others) in summary["counts"]["rows"].items()
    )
    titles = {name: name for name in columns}
    return Table("counts", rows, section="method", titles=titles, formats=dict.fromkeys(columns, ",.0f"))
