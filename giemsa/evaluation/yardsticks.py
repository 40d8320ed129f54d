"""What `compare` measures runs by: their calls on the same samples, or what they detect in the same fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from giemsa.evaluation.detections import DETECTION_METRICS, detection_statistics
from giemsa.evaluation.intervals import Statistics, resampled, units_of
from giemsa.evaluation.metrics import HEADLINE_METRICS, measure, statistics_of
from giemsa.evaluation.predictions import called
from giemsa.runs.files import RunFiles, read_own_columns


@dataclass(frozen=True)
class Calls:
    """A row for each sample."""

    classes: Sequence[str]

    # The column by which two runs' rows are paired, and what it names.
    key: ClassVar[str] = "id"
    unit: ClassVar[str] = "sample"
    headline: ClassVar[tuple[str, ...]] = HEADLINE_METRICS
    # The metric that ranks models, and its name in a sentence; and a share of right answers, with its sentence.
    lead: ClassVar[str] = "roc_auc"
    lead_name: ClassVar[str] = "ROC AUC"
    share: ClassVar[str] = "accuracy"
    of_one_run: ClassVar[str] = "called {share:.1%} of {n:,} test samples correctly"
    of_seeds: ClassVar[str] = "of the test samples were called correctly"

    def read(self, files: RunFiles) -> pd.DataFrame:
        table = read_own_columns(files, files.predictions, with_subgroups=True)
        # A model of whole fields is measured on those, and not on the cut-outs beside them.
        return called(table[(table["split"] == "test") & table.get("in_metrics", True)])

    def gives(self, table: pd.DataFrame, test: dict[str, Any]) -> bool:
        """Whether these rows give the stored figures."""
        right, n = int((table["label"] == table["prediction"]).sum()), test["n"]
        return (len(table), right) == (n, round(n * test["accuracy"]["value"]))

    def predictions(self, table: pd.DataFrame) -> pd.DataFrame:
        return table

    def statistics(self, table: pd.DataFrame) -> Statistics:
        return statistics_of(table, self.classes)

    def measure(self, table: pd.DataFrame) -> dict[str, Any]:
        return measure(table, self.classes)


@dataclass(frozen=True)
class Detections:
    """A row for each field, and one for each parasite that was proposed or boxed in it. Models propose other ones."""

    classes: Sequence[str]

    key: ClassVar[str] = "field"
    unit: ClassVar[str] = "field"
    headline: ClassVar[tuple[str, ...]] = DETECTION_METRICS
    lead: ClassVar[str] = "average_precision"
    lead_name: ClassVar[str] = "average precision"
    share: ClassVar[str] = "sensitivity"
    of_one_run: ClassVar[str] = "found {share:.1%} of the boxed parasites in {n:,} test fields"
    of_seeds: ClassVar[str] = "of the boxed test parasites were found"

    def read(self, files: RunFiles) -> pd.DataFrame:
        fields, parasites = (
            read_own_columns(files, path, with_subgroups=True) for path in (files.scored_fields, files.predictions)
        )
        parasites = parasites.assign(
            field=parasites["id"].str.rpartition("#")[0],
            boxed=parasites["label"] == self.classes[1],
            called=(parasites["prediction"] == self.classes[1]) & parasites["found"],
        )
        table = pd.concat([fields.assign(field=fields["id"]), parasites], ignore_index=True)
        return table[table["split"] == "test"]

    def gives(self, table: pd.DataFrame, test: dict[str, Any]) -> bool:
        return (table["field"].nunique(), table["boxed"].eq(True).sum()) == (test["n"], sum(test["confusion"][1]))

    def predictions(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["boxed"].notna()].dropna(axis=1, how="all").infer_objects()

    def statistics(self, table: pd.DataFrame) -> Statistics:
        return detection_statistics(table)

    def measure(self, table: pd.DataFrame) -> dict[str, Any]:
        fields = table.drop_duplicates("field")
        units = units_of(fields["patient"])[pd.Index(fields["field"]).get_indexer(table["field"])]
        sizes = {"n": len(fields), "patients": int(fields["patient"][fields["patient"] != ""].nunique())}
        return sizes | resampled(self.statistics(table), units) | {"per_class": {}}


Yardstick = Calls | Detections
