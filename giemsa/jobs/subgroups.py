"""What every job does with the user's extra columns: put them beside its rows, and measure each subgroup."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import pandas as pd

from giemsa.datamodules.grouping import Grouping
from giemsa.datamodules.subgroups import MISSING
from giemsa.evaluation.records import ColumnNames
from giemsa.evaluation.subgroups import Measure, measure_subgroups
from giemsa.report.subgroups import write_subgroups
from giemsa.runs.files import RunFiles
from giemsa.spelling import normalise_name

# Later commands read these from any table of predictions that has them, and `compare` adds a column `model`.
_RESERVED = ("in_metrics", "probability")


class Extras(NamedTuple):
    """The extra columns of some rows, under headers that the job's own table does not have."""

    columns: pd.DataFrame
    # The header of each subgroup's column, and the name that the report gives it.
    subgroups: dict[str, str]

    @property
    def names(self) -> ColumnNames:
        return {"extras": self.columns.columns.tolist(), "subgroups": list(self.subgroups)}

    def by_patient(self, patients: pd.Series) -> Self:
        """With a row for each patient, whose value may be written on any of their rows."""
        grouped = self.columns.replace(["", MISSING], None).groupby(patients, sort=False)
        columns = grouped.first().mask(grouped.nunique() > 1, "(several)")
        return self._replace(columns=columns.fillna(dict.fromkeys(self.subgroups, MISSING)).fillna(""))

    def measure(self, files: RunFiles, scored: pd.DataFrame, measure: Measure, metrics: Sequence[str]) -> None:
        """`scored` shares the index of `columns`. The report shows `metrics`, and the files have all."""
        if self.subgroups and len(scored):
            groups = self.columns.loc[scored.index, list(self.subgroups)].rename(columns=self.subgroups)
            write_subgroups(files, measure_subgroups(scored, groups, measure), metrics)


def extras_beside(table: pd.DataFrame, grouping: Grouping, samples: pd.Index | None = None) -> Extras:
    """For some rows of the samples table: by default, those in the index of `table`."""
    columns = grouping.extras.loc[table.index if samples is None else samples].fillna("")
    own = {*map(normalise_name, table.columns), "model"}
    headers = {
        name: f"{name} (data)" if normalise_name(name) in own or name.startswith(_RESERVED) else name
        for name in columns
    }
    return Extras(columns.rename(columns=headers), {headers[name]: name for name in grouping.subgroups})
