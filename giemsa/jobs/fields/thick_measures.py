"""How well the objects of thick smears are found.

`objects` has a row for each object that was proposed or boxed, and `fields` one for each field. Both name a `unit`.
"""

from typing import Any

import pandas as pd

from giemsa.evaluation.detections import FIELD_COUNTS, detection_statistics
from giemsa.evaluation.intervals import Estimate, resampled, share_estimate, units_of
from giemsa.fields.objects import PARASITE, WHITE_CELL
from giemsa.jobs.fields.measures import at_compared_sensitivity, flat_estimates

COUNTED_FROM = 20
SOURCE_METRICS = ("average_precision", "sensitivity", "false_alarms_a_field", "white_cell_f1")
SLIDE_COLUMNS = ["patient", "split", "fields", "boxed", "called", "false_alarms", "species", "species_called"]


def measure_objects(objects: pd.DataFrame, fields: pd.DataFrame) -> dict[str, Any]:
    """With intervals from resampling slides."""
    parasites = objects[objects["kind"] == PARASITE].drop(columns=FIELD_COUNTS, errors="ignore")
    rows = pd.concat([parasites, count_by_field(objects, fields)], ignore_index=True)
    slides = count_by_slide(objects, fields)
    named = slides[(slides["species"] != "") & slides["species_called"].ne("").any()]
    by_slide = {
        "counts_within_25": share_estimate(is_counted_well(slides)),
        "species_by_slide": share_estimate(named["species"] == named["species_called"]),
    }
    confusion = [
        [int(((parasites["boxed"] == truth) & (parasites["called"] == call)).sum()) for call in (0, 1)]
        for truth in (0, 1)
    ]
    sizes = {"n": len(fields), "patients": int(fields["patient"][fields["patient"] != ""].nunique())}
    estimates = resampled(detection_statistics(rows), units_of(rows["unit"]))
    return sizes | estimates | by_slide | {"per_class": {}, "confusion": confusion}


def count_by_field(objects: pd.DataFrame, fields: pd.DataFrame) -> pd.DataFrame:
    """The fields with their `FIELD_COUNTS`."""
    white = objects[objects["kind"] == WHITE_CELL]
    marks = white["boxed"], white["called"], white["boxed"] & white["called"]
    counts = pd.DataFrame(dict(zip(FIELD_COUNTS[1:], marks, strict=True))).groupby(white["sample"]).sum()
    return fields.join(counts.reindex(fields.index, fill_value=0).astype(int))


def count_by_slide(objects: pd.DataFrame, fields: pd.DataFrame) -> pd.DataFrame:
    """patients.csv. A slide's species is that of most of its parasites. A field of no patient stands alone."""
    rows = []
    for unit, own in fields[fields["boxes_parasites"]].groupby("unit", sort=False):
        parasites = objects[(objects["unit"] == unit) & (objects["kind"] == PARASITE)]
        boxed, called = parasites[parasites["boxed"]], parasites[parasites["called"]]
        rows.append(
            {
                "patient": own["patient"].iloc[0] or own["picture_id"].iloc[0],
                "split": own["split"].iloc[0],
                "fields": len(own),
                "boxed": len(boxed),
                "called": len(called),
                "false_alarms": int((~called["boxed"]).sum()),
                "species": _commonest(boxed["species"]),
                "species_called": _commonest(called["species_called"]),
            }
        )
    return pd.DataFrame(rows, columns=SLIDE_COLUMNS)


def _commonest(names: pd.Series) -> str:
    return next(iter(names[names != ""].mode()), "")


def is_counted_well(slides: pd.DataFrame) -> pd.Series:
    """For each of `count_by_slide` that has enough parasites to count, whether its count is within 25%."""
    counted = slides[slides["boxed"] >= COUNTED_FROM]
    return (counted["called"] / counted["boxed"] - 1).abs() <= 0.25


def measure_sources(objects: pd.DataFrame, fields: pd.DataFrame) -> pd.DataFrame:
    """sources.csv."""
    rows = []
    for (split, source), own in fields.groupby(["split", "source"]):
        measured = measure_objects(objects[objects["sample"].isin(own.index)], own)
        counts = {"patients": measured["patients"], "fields": measured["n"], "parasites": sum(measured["confusion"][1])}
        rows.append({"split": split, "source": source, **counts, **flat_estimates(measured, SOURCE_METRICS)})
    return pd.DataFrame(rows)


def compare_scores(objects: pd.DataFrame, fields: pd.DataFrame) -> dict[str, float]:
    """The figures of one model for a comparison of two; NaN for a sensitivity that it cannot reach."""
    measured: dict[str, Estimate] = measure_objects(objects, fields)
    parasites = objects[objects["kind"] == PARASITE]
    needed = at_compared_sensitivity(parasites["probability"][parasites["boxed"]]) if parasites["boxed"].any() else 0
    alarms = (parasites["probability"][~parasites["boxed"]] >= needed).sum() / max(fields["boxes_parasites"].sum(), 1)
    names = ("false_alarms_a_field", "sensitivity", "white_cell_f1", "average_precision")
    figures = {name: measured[name]["value"] for name in names} | {
        "false_alarms_a_field_at_equal_sensitivity": alarms if needed else None
    }
    return {name: float(value) for name, value in figures.items() if value is not None}
