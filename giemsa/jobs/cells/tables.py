"""The tables of an image classifier's patients and explanations."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from giemsa.report.tables import Table, rows_of
from giemsa.runs.files import RunFiles, csv_if_there, json_if_there

_MOST_PATIENTS = 15
_SCORES = {"deletion_auc": "Deletion AUC ↓", "insertion_auc": "Insertion AUC ↑", "average_drop": "Average Drop ↓"}
_CHECKS = {
    "scrambled_correlation": "Rank correlation after scrambling ↓",
    "seed_correlation": "Rank correlation across seeds ↑",
    "seed_overlap": "Overlap across seeds ↑",
}


def patient_tables(patients: pd.DataFrame) -> list[Table]:
    if "share_infected" not in patients or (scored := patients[patients["split"] != "val"]).empty:
        return []
    rows = scored.sort_values("share_infected", ascending=False).rename(columns={"share_infected": "share"})
    columns = ["patient", "cells", "called_infected", "share", "share_low", "share_high", "labelled_infected"]
    return [Table("patients", rows.filter(columns), formats={"share": ".1%"}, most_rows=_MOST_PATIENTS)]


def explanation_tables(files: RunFiles) -> list[Table]:
    if not (titles := json_if_there(files.methods).get("titles")):
        return []
    tables = [_faithfulness(json_if_there(files.faithfulness), titles), *_placement(files, titles)]
    return tables + (_checks(checks, titles) if (checks := json_if_there(files.checks)) else [])


def _faithfulness(faithfulness: Mapping[str, Any], titles: Mapping[str, str]) -> Table:
    verdicts = {True: "yes", False: "no", None: "too few cases to say"}
    rows = rows_of(
        {
            "method": titles[name],
            **{
                score: dict(zip(("value", "low", "high"), (entry[score], *entry["intervals"][score]), strict=True))
                for score in _SCORES
            },
            "beats_random": "" if name == "random" else verdicts[entry["beats_random"]],
        }
        for name, entry in faithfulness.items()
    )
    headings = _SCORES | {"beats_random": "Beats a random map"}
    return Table("explanation-faithfulness", rows, titles=headings, flagged=("beats_random",))


def _placement(files: RunFiles, titles: Mapping[str, str]) -> list[Table]:
    """For each outcome and method, the mean shares of attribution outside the cell and on its rim."""
    cases = csv_if_there(files.cases)[["case", "outcome"]]
    known = csv_if_there(files.case_scores).dropna(subset="outside_cell").merge(cases, on="case")
    if known.empty:
        return []
    tables, sizes = [], known.groupby("outcome", sort=False)["case"].nunique().rename("cases")
    for share, heading in (("outside_cell", "Outside the cell"), ("on_rim", "On the rim")):
        means = known.pivot_table(share, "outcome", "method", sort=False)
        rows = sizes.to_frame().join(means).reset_index()
        name, formats = f"explanation-{share.replace('_', '-')}", dict.fromkeys(means, ".0%")
        tables.append(Table(name, rows, section="placement", titles={"outcome": heading, **titles}, formats=formats))
    return tables


def _checks(checks: Mapping[str, Any], titles: Mapping[str, str]) -> list[Table]:
    methods = pd.DataFrame(
        {
            "method": titles[name],
            "scrambled_correlation": result["rank_correlation"],
            "passes": result["passes"],
            "seed_correlation": checks["stability"].get(name, {}).get("rank_correlation"),
            "seed_overlap": checks["stability"].get(name, {}).get("top_overlap"),
        }
        for name, result in checks["randomisation"].items()
    )
    pairs = pd.DataFrame(
        {
            "methods": " and ".join(titles[name] for name in pair["methods"]),
            "rank_correlation": pair["rank_correlation"],
            "overlap": pair["top_overlap"],
        }
        for pair in checks["agreement"]
    )
    return [
        Table("explanation-checks", methods, section="checks", titles=_CHECKS, flagged=("passes",)),
        Table("explanation-agreement", pairs, section="checks", titles={"methods": "Agreement between"}),
    ]
