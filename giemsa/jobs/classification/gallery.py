"""The explained cases, as the report and the loggers show them."""

from typing import Any

from giemsa.report.page import picture_uri
from giemsa.report.results import Figure
from giemsa.runs.files import RunFiles, csv_if_there

# The page stays under 15 MB whatever the number of cases; the run folder has them all.
_GALLERY_BYTES = 8_000_000
_MOST_LOGGED_CASES = 32


def load_gallery(files: RunFiles) -> list[dict[str, Any]]:
    """The cases that fit on the page, taken from each outcome in turn, in the order of cases.csv."""
    cases, scores = csv_if_there(files.cases), csv_if_there(files.case_scores)
    gallery, size = {}, 0
    for position in cases.groupby("outcome").cumcount().sort_values(kind="stable").index if len(cases) else ():
        case = cases.loc[position].to_dict()
        stem = case["case"]
        case["pictures"] = {kind: picture_uri(path, small=bool(kind)) for kind, path in files.pictures_of(stem).items()}
        case["scores"] = scores[scores["case"] == stem].set_index("method").to_dict("index") if len(scores) else {}
        size += sum(map(len, case["pictures"].values()))
        if size > _GALLERY_BYTES:
            break
        gallery[position] = case
    return [gallery[position] for position in sorted(gallery)]


def list_cases(files: RunFiles, private: bool) -> list[Figure]:
    """A few cases of each outcome."""
    if (cases := csv_if_there(files.cases)).empty:
        return []
    chosen = cases.groupby("outcome").head(_MOST_LOGGED_CASES // cases["outcome"].nunique())
    return [
        Figure(kind or "patient", path, f"{case}: {outcome}", private, sample=sample)
        for case, outcome, sample in zip(chosen["case"], chosen["outcome"], chosen["id"], strict=True)
        for kind, path in files.pictures_of(case).items()
    ]
