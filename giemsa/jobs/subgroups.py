"""What every job does with the user's extra columns: put them beside its rows, and measure each subgroup."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from giemsa.datamodules.grouping import Grouping
from giemsa.evaluation.records import ColumnNames
from giemsa.evaluation.subgroups import Measure, measure_subgroups
from giemsa.report.subgroups import write_subgroups
from giemsa.runs.files import RunFiles
from giemsa.spelling import normalise_name

# Later commands read these from any table of predictions that has them.
_RESERVED = ("in_metrics", "probability")


class Extras(NamedTuple):
    """The extra columns of some rows, under headers that the job's own table does not have."""

    columns: pd.DataFrame
    subgroups: list[str]

    @property
    def names(self) -> ColumnNames:
        return {"extras": self.columns.columns.tolist(), "subgroups": self.subgroups}

    def measure(self, files: RunFiles, scored: pd.DataFrame, measure: Measure, metrics: Sequence[str]) -> None:
        """`scored` shares the index of `columns`. The report shows `metrics`, and the files have all."""
        if self.subgroups and len(scored):
            groups = self.columns.loc[scored.index, self.subgroups]
            write_subgroups(files, measure_subgroups(scored, groups, measure), metrics)


def extras_beside(table: pd.DataFrame, grouping: Grouping, samples: pd.Index | None = None) -> Extras:
    """`samples` gives each row's place in the samples table, unless the table's own index does."""
    columns = grouping.extras.reindex(table.index if samples is None else samples).set_axis(table.index).fillna("")
    own = set(map(normalise_name, table.columns))
    headers = {
        name: f"{name} (data)" if normalise_name(name) in own or name.startswith(_RESERVED) else name
        for name in columns
    }
    return Extras(columns.rename(columns=headers), [headers[name] for name in grouping.subgroups])
