"""report.html for one run."""

from typing import Any

import pandas as pd

from giemsa.evaluation.metrics import HEADLINE_METRICS
from giemsa.files import read_json
from giemsa.report.figures import SPLIT_TITLES, draw_figures, figures_of
from giemsa.report.page import picture_uri, render
from giemsa.report.pictures import SIGNED_COLORMAP, colour_stops
from giemsa.report.verdict import verdict_of
from giemsa.run_files import RunFiles, csv_if_there, json_if_there

# The page stays under 15 MB whatever the number of cases; the run folder has them all.
_GALLERY_BYTES = 8_000_000
_MOST_ROWS = 20
STUDY_METRICS = ("roc_auc", "accuracy", "balanced_accuracy", "mcc", "kappa", "precision", "sensitivity", "f1")


def write_report(files: RunFiles) -> None:
    draw_figures(files)
    summary, methods = read_json(files.summary), json_if_there(files.methods)
    cases, scores = csv_if_there(files.cases), csv_if_there(files.case_scores)
    patients = csv_if_there(files.patients)
    if "share_infected" in patients and summary["unit"] == "image":
        patients = patients[patients["split"] != "val"].sort_values("share_infected", ascending=False)
    else:
        patients = pd.DataFrame()
    render(
        "run.html",
        files.report,
        summary=summary,
        verdict=verdict_of(files),
        metrics=json_if_there(files.metrics),
        split_titles=SPLIT_TITLES,
        headline_metrics=HEADLINE_METRICS,
        study_metrics=STUDY_METRICS,
        models=json_if_there(files.models),
        figures=figures_of(files),
        patients=patients.head(_MOST_ROWS).to_dict("records"),
        n_patients=len(patients),
        review=csv_if_there(files.review).head(_MOST_ROWS // 2).to_dict("records"),
        methods=methods,
        faithfulness=json_if_there(files.faithfulness),
        checks=json_if_there(files.checks),
        placement=_placement(cases, scores),
        scales={"plain": colour_stops(methods.get("colormap", "viridis")), "signed": colour_stops(SIGNED_COLORMAP)},
        gallery=_gallery(files, cases, scores),
        n_cases=len(cases),
    )


def _gallery(files: RunFiles, cases: pd.DataFrame, scores: pd.DataFrame) -> list[dict[str, Any]]:
    """The cases that fit on the page, taken from each outcome in turn, in the order of cases.csv."""
    if cases.empty:
        return []
    gallery, size = {}, 0
    for position in cases.groupby("outcome").cumcount().sort_values(kind="stable").index:
        case = cases.loc[position].to_dict()
        stem = case["case"]
        case["pictures"] = {kind: picture_uri(path, small=bool(kind)) for kind, path in files.pictures_of(stem).items()}
        case["scores"] = scores[scores["case"] == stem].set_index("method").to_dict("index") if len(scores) else {}
        size += sum(map(len, case["pictures"].values()))
        if size > _GALLERY_BYTES:
            break
        gallery[position] = case
    return [gallery[position] for position in sorted(gallery)]


def _placement(cases: pd.DataFrame, scores: pd.DataFrame) -> list[dict[str, Any]]:
    """For each outcome, the mean shares of attribution outside the cell and on its rim, by method."""
    if scores.empty:
        return []
    known = scores.dropna(subset="outside_cell").merge(cases[["case", "outcome"]], on="case")
    return [
        {
            "outcome": outcome,
            "n": part["case"].nunique(),
            "shares": part.groupby("method")[["outside_cell", "on_rim"]].mean().to_dict("index"),
        }
        for outcome, part in known.groupby("outcome", sort=False)
    ]
